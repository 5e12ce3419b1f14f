"""The HTTP API, which docs/http.md describes."""

import mimetypes
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.resources import files
from typing import Any

import msgspec
from anyio import from_thread
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from edgecil_core.errors import EdgecilError, StateError, require_choice
from edgecil_core.formats.update import Offer
from edgecil_core.types import Buffer
from edgecil_device.service.service import Service
from edgecil_device.service.web import status
from edgecil_device.service.web.guard import OFFER_HEADER, PAGE_FILES, UPDATE_PATH, Guard
from edgecil_device.updates.report import make_report

MAX_REQUEST_BYTES = 256_000
_TOP_LABELS = 3


class _TooLarge(EdgecilError):
    pass


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Correction(_Body):
    label: str | None = None


class _Forgetting(_Body):
    label: str
    erase: bool = False


class _Lesson(_Body):
    label: str | None  # None for background
    takes: int = 3
    source: str | None = None


class _Domain(_Body):
    domain: str | None
    source: str | None = None


class Api:
    """Each method runs on a thread of the pool, and returns what to send as JSON."""

    def __init__(self, service: Service) -> None:
        self._service, self._model = service, service.model

    def app(self) -> ASGIApp:
        service = self._service
        routes = [
            _route("GET", "/health", self._health),
            _route("GET", "/metrics", self._metrics),
            _route("GET", "/api/status", lambda _: status.status(service)),
            _route("GET", "/api/live", self._live),
            _route("GET", "/api/events", lambda _: [event.fields() for event in list(service.recent)[::-1]]),
            _route("POST", "/api/events/{id:int}/correction", self._correct),
            _route("POST", "/api/lesson", self._teach),
            _route("DELETE", "/api/lesson", lambda _: service.teaching.cancel()),
            _route("POST", "/api/forget", self._forget),
            _route("POST", "/api/undo", lambda _: {"undid": self._model.undo()}),
            _route("PUT", "/api/thresholds", self._set_thresholds),
            _route("PUT", "/api/domain", self._set_domain),
            _route("POST", UPDATE_PATH, self._update),
            *(_route("GET", path, partial(_page_file, name)) for path, name in PAGE_FILES.items()),
        ]
        return Guard(Starlette(routes=routes), service.config.web.token)

    def _health(self, _: Request) -> Response:
        found = status.health(self._service)
        return _respond(found, 200 if found["healthy"] else 503)

    def _metrics(self, _: Request) -> Response:
        from edgecil_device.service.web.metrics import metrics  # Late: most devices are never asked.

        return Response(metrics(self._service), media_type="text/plain; version=0.0.4")

    def _forget(self, request: Request) -> None:
        body = _json(request, _Forgetting)
        self._model.forget(body.label, erase=body.erase)

    def _set_thresholds(self, request: Request) -> None:
        self._service.controls.set_thresholds(_json(request, dict[str, float | None]))

    def _live(self, request: Request) -> object:
        pipeline = self._service.pipelines[self._source(request.query_params.get("source"))]
        latest, (column, spectrogram) = pipeline.latest, pipeline.picture()
        best = latest.scores.argsort()[: -_TOP_LABELS - 1 : -1] if latest else ()
        top = [{"label": latest.labels[i], "score": float(latest.scores[i])} for i in best if latest]
        return {"level_db": pipeline.level(), "top": top, "column": column, "spectrogram": spectrogram}

    def _correct(self, request: Request) -> object:
        taught = self._model.correct(request.path_params["id"], _json(request, _Correction).label)
        return msgspec.structs.asdict(taught) | {"message": str(taught)}

    def _teach(self, request: Request) -> Response:
        lesson, service = _json(request, _Lesson), self._service
        source = self._source(lesson.source)
        service.teaching.start(
            service.pipelines[source], lesson.label, lesson.takes, service.controls.domain_of(source)
        )
        return _respond(service.teaching.progress, 202)

    def _set_domain(self, request: Request) -> None:
        chosen = _json(request, _Domain)
        self._service.controls.set_domain(self._source(chosen.source), chosen.domain)

    def _update(self, request: Request) -> object:
        offer = Offer.from_text(request.headers.get(OFFER_HEADER, ""))
        installer = self._model.installer
        installer.receive(offer, lambda: _read(request, offer.terms.size))
        # An update file gets passed around. Whoever has one need not learn what the device hears.
        activity = self._service.activity.read() if offer.terms.kind == "status" else None
        return make_report(self._service.name, installer, self._service.problem(), activity, {})

    def _source(self, name: str | None) -> str:
        require_choice("source", name := name or next(iter(self._service.pipelines)), self._service.pipelines)
        return name


def _route(method: str, path: str, handler: Callable[[Request], object]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            result = await run_in_threadpool(handler, request)
        except EdgecilError as error:
            code = 413 if isinstance(error, _TooLarge) else 507 if isinstance(error, StateError) else 400
            return _respond({"error": str(error)}, code)
        return result if isinstance(result, Response) else _respond({} if result is None else result)

    return Route(path, endpoint, methods=[method])


def _respond(content: object, code: int = 200) -> Response:
    return Response(msgspec.json.encode(content), code, media_type="application/json")


def _page_file(name: str, _: Request) -> Response:
    return Response(files(__package__).joinpath("page", name).read_bytes(), media_type=mimetypes.guess_type(name)[0])


def _json(request: Request, body_type: Any) -> Any:
    try:
        return msgspec.json.decode(_read(request, MAX_REQUEST_BYTES) or b"{}", type=body_type)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise EdgecilError(f"The request cannot be used: {error}.", "docs/http.md describes it.") from error


def _read(request: Request, most_bytes: int) -> Buffer:
    async def read() -> Buffer:
        body = bytearray()
        with suppress(ClientDisconnect):
            async for block in request.stream():
                body += block
                if len(body) > most_bytes:
                    raise _TooLarge(f"The request is larger than its limit of {most_bytes:,} bytes.")
        return body

    return from_thread.run(read)
