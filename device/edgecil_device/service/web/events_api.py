"""The requests about what was heard: the latest events, the history, corrections and clips."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from edgecil_device.event import clock_time
from edgecil_device.results import csv_header, csv_lines
from edgecil_device.service.service import Service
from edgecil_device.state.event_history import Heard, Milliseconds, Place, Selection
from edgecil_device.web.routes import Body, Missing, json_body, query, route

_CSV_COLUMNS = ("time", "label", "source", "seconds", "score", "correction", "id")
_CSV_ROWS_AT_ONCE = 2_000


class _Correction(Body):
    label: str | None = None


class _Query(Body):
    since: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    until: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    label: str | None = None
    source: str | None = None
    # The `place` of the newest event that is wanted.
    start: Annotated[str, msgspec.Meta(pattern=r"^\d{1,15}-\d{1,15}$")] | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=1_000)] = 50

    @property
    def selection(self) -> Selection:
        times = {"since": self.since, "until": self.until}
        bounds = {name: _milliseconds(time) for name, time in times.items() if time}
        return Selection(label=self.label, source=self.source, **bounds)

    @property
    def place(self) -> Place | None:
        began, _, number = (self.start or "").partition("-")
        return (int(began), int(number)) if self.start else None


class EventsApi:
    def __init__(self, service: Service) -> None:
        self._service, self._events = service, service.watcher.store.events
        self._clips = service.watcher.store.folder.clips

    def routes(self) -> list[Route]:
        return [
            route("GET", "/api/events", self._latest),
            route("POST", "/api/events/{id:int}/correction", self._correct),
            route("GET", "/api/history", self._history),
            route("GET", "/api/history.csv", self._csv),
            route("GET", "/api/history/counts", self._counts),
            route("GET", "/api/clips", self._describe_clips),
            route("DELETE", "/api/clips", lambda _: self._clips.remove()),
            route("GET", "/api/clips/{id:int}", self._clip),
            route("DELETE", "/api/clips/{id:int}", lambda request: self._clips.remove([request.path_params["id"]])),
        ]

    def _latest(self, _: Request) -> object:
        return self._annotated([event.fields() for event in reversed(self._service.recent)])

    def _correct(self, request: Request) -> object:
        taught = self._service.model.correct(request.path_params["id"], json_body(request, _Correction).label)
        return msgspec.structs.asdict(taught) | {"message": str(taught)}

    def _history(self, request: Request) -> object:
        asked = query(request, _Query)
        rows = self._events.history(asked.selection, asked.place, asked.limit + 1)
        correctable = {event.id for event in self._service.model.events()}
        events = [
            {
                "id": row.id or None,
                "label": row.label,
                "source": row.source,
                "time": clock_time(row.began / 1_000),
                "seconds": row.seconds,
                "score": row.score,
                "ongoing": self._service.is_sounding(row.id),
                "correctable": row.id in correctable,
                "place": _place_of(row),
            }
            for row in rows[: asked.limit]
        ]
        return {"events": self._annotated(events), "next": _place_of(rows[-1]) if rows[asked.limit :] else None}

    def _counts(self, request: Request) -> object:
        tally = self._events.tally(query(request, _Query).selection)
        hours = [{"time": clock_time(start / 1_000), "count": count} for start, count in tally.hours]
        return msgspec.structs.asdict(tally) | {"hours": hours, "total": sum(x.count for x in tally.labels)}

    def _csv(self, request: Request) -> Response:
        selection, corrections = query(request, _Query).selection, self._service.watcher.active.knowledge.corrections

        def cells(row: Heard) -> list[object]:
            correction = corrections.get(row.id)
            verdict = (correction.label or "false alarm") if correction else ""
            return [clock_time(row.began / 1_000), row.label, row.source, row.seconds, row.score, verdict, row.id]

        def parts(rows: list[Heard]) -> Iterator[str]:
            """Each is read by itself, so that a slow download keeps no event from being stored."""
            yield csv_header(_CSV_COLUMNS)
            while len(rows) > _CSV_ROWS_AT_ONCE:
                following = rows.pop()
                yield csv_lines(map(cells, rows))
                rows = self._events.history(selection, (following.began, following.id), _CSV_ROWS_AT_ONCE + 1)
            yield csv_lines(map(cells, rows))

        first = self._events.history(selection, None, _CSV_ROWS_AT_ONCE + 1)
        headers = {"content-disposition": 'attachment; filename="history.csv"'}
        return StreamingResponse(parts(first), headers=headers, media_type="text/csv")

    def _describe_clips(self, _: Request) -> object:
        return msgspec.structs.asdict(self._service.config.clips) | {"count": len(self._clips.files())}

    def _clip(self, request: Request) -> Response:
        with suppress(KeyError, FileNotFoundError):
            return Response(self._clips.files()[request.path_params["id"]].path.read_bytes(), media_type="audio/wav")
        raise Missing("That event has no clip.")

    def _annotated(self, events: list[dict[str, Any]]) -> list[dict[str, Any]]:
        corrections, clips = self._service.watcher.active.knowledge.corrections, self._clips.files()
        for event in events:
            if part := corrections.get(event["id"]):
                event["correction"] = {"label": part.label, "lesson": part.examples.id}
            if event["id"] in clips:
                event["clip"] = True
        return events


def _place_of(row: Heard) -> str:
    return f"{row.began}-{row.id}"


def _milliseconds(time: datetime) -> Milliseconds:
    return round(1_000 * time.timestamp())
