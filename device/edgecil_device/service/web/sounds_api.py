"""The requests that show and change what the device listens for."""

from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.routing import Route

from edgecil_core.labels import clean_label
from edgecil_device.event import clock_time
from edgecil_device.service.service import Service
from edgecil_device.state.records import Entry, Records
from edgecil_device.state.settings import REST, SENSITIVITIES, SettingsChange, nearest_sensitivity
from edgecil_device.teaching import editing, undoing
from edgecil_device.teaching.listing import lessons_of
from edgecil_device.web.routes import Body, json_body, route

_LISTED_CHANGES = 50


class _Forgetting(Body):
    label: str | None  # None for background
    erase: bool = False
    built_in: bool = False


class _Renaming(Body):
    label: str
    new_label: str


class _Reversal(Body):
    # The change that the user has in mind.
    id: str | None = None


class SoundsApi:
    def __init__(self, service: Service) -> None:
        self._service, self._watcher, self._controls = service, service.watcher, service.controls

    def routes(self) -> list[Route]:
        return [
            route("GET", "/api/sounds", self._sounds),
            route("PUT", "/api/switches", self._switch),
            route("PUT", "/api/thresholds", self._set_thresholds),
            route("POST", "/api/rename", self._rename),
            route("POST", "/api/forget", self._forget),
            route("DELETE", "/api/lessons/{id}", lambda x: editing.retract(self._watcher, x.path_params["id"])),
            route("GET", "/api/changes", self._changes),
            route("POST", "/api/undo", lambda x: {"undid": undoing.undo(self._watcher, json_body(x, _Reversal).id)}),
            route("POST", "/api/redo", lambda x: {"redid": undoing.redo(self._watcher, json_body(x, _Reversal).id)}),
        ]

    def _sounds(self, _: Request) -> object:
        active, labels_on = self._watcher.active, self._controls.labels_on()
        knowledge = active.knowledge
        built_in = set(map(knowledge.name_of, knowledge.built_in))

        def sensitivity_of(label: str) -> dict[str, Any]:
            threshold = self._controls.threshold_of(label)
            is_set = label in active.settings.thresholds
            return {"threshold": threshold, "sensitivity": nearest_sensitivity(threshold), "is_set": is_set}

        sounds = [
            {"label": x, "on": x in labels_on, "built_in": x in built_in, "examples": knowledge.counts.get(x, 0)}
            | sensitivity_of(x)
            for x in sorted(knowledge.labels)
        ]
        lessons = [
            {"id": x.ids[0], "kind": x.kind, "label": x.label, "time": _clock(x.time), "examples": x.examples}
            for x in reversed(lessons_of(knowledge))
        ]
        return {
            "sounds": sounds,
            "rest": sensitivity_of(REST),
            "switches": active.settings.switches,
            "lessons": lessons,
            "sensitivities": SENSITIVITIES,
        }

    def _switch(self, request: Request) -> None:
        self._controls.change(SettingsChange(switches=json_body(request, dict[str, bool | None])))

    def _set_thresholds(self, request: Request) -> None:
        self._controls.change(SettingsChange(thresholds=json_body(request, dict[str, float | None])))

    def _rename(self, request: Request) -> None:
        body = json_body(request, _Renaming)
        self._service.model.rename(body.label, body.new_label)

    def _forget(self, request: Request) -> object:
        body = json_body(request, _Forgetting)
        label = None if body.label is None else clean_label(body.label)
        if body.erase:
            self._service.erase(label)
        else:
            editing.forget(self._watcher, label, cautiously=not body.built_in)
        return {"built_in_remains": label in self._watcher.active.knowledge.labels}

    def _changes(self, _: Request) -> object:
        active = self._watcher.current()
        changes = [
            {"id": undoing.mark_of(x.entry), "description": x.description, "time": _clock(x.what.time)}
            for x in reversed(undoing.own_moments(active)[-_LISTED_CHANGES:])
        ]
        return {"changes": changes, "redo": self._watcher.store.read(partial(_redo_in, active.timeline.undone))}


def _redo_in(undone: Entry | None, records: Records) -> object:
    if undone and undone in records.entries:
        return {"id": undoing.mark_of(undone), "description": undoing.describe(undone, records)}
    return None


def _clock(time: int) -> str | None:
    return clock_time(time) if time else None
