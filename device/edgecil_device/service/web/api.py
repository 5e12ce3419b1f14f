"""The HTTP API, which docs/http.md describes."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from edgecil_core.errors import require_choice
from edgecil_core.formats.update import Offer
from edgecil_device.service.service import Service
from edgecil_device.service.web import status
from edgecil_device.service.web.events_api import EventsApi
from edgecil_device.service.web.paths import OFFER_HEADER, UPDATE_PATH
from edgecil_device.service.web.sounds_api import SoundsApi
from edgecil_device.state.settings import SettingsChange
from edgecil_device.updates.report import make_report
from edgecil_device.web.routes import Body, application, json_body, read_body, respond, route

_TOP_LABELS = 3


class _Lesson(Body):
    label: str | None  # None for background
    takes: int = 3
    source: str | None = None


class _Domain(Body):
    domain: str | None
    source: str | None = None


class Api:
    def __init__(self, service: Service) -> None:
        self._service, self._model = service, service.model

    def app(self) -> ASGIApp:
        service = self._service
        routes = [
            route("GET", "/health", self._health),
            route("GET", "/metrics", self._metrics),
            route("GET", "/api/status", lambda _: status.status(service)),
            route("GET", "/api/live", self._live),
            route("POST", "/api/lesson", self._teach),
            route("DELETE", "/api/lesson", lambda _: service.teaching.cancel()),
            route("PUT", "/api/domain", self._set_domain),
            # Its errors are for the command line.
            route("POST", UPDATE_PATH, self._update, str),
            *EventsApi(service).routes(),
            *SoundsApi(service).routes(),
        ]
        return application("edgecil_device.service.web", routes, service.config.web.token, UPDATE_PATH)

    def _health(self, _: Request) -> Response:
        found = status.health(self._service)
        return respond(found, 200 if found["healthy"] else 503)

    def _metrics(self, _: Request) -> Response:
        from edgecil_device.service.web.metrics import metrics  # Late: most devices are never asked.

        return Response(metrics(self._service), media_type="text/plain; version=0.0.4")

    def _live(self, request: Request) -> object:
        pipeline = self._service.pipelines[self._source(request.query_params.get("source"))]
        latest, (column, spectrogram) = pipeline.latest, pipeline.picture()
        best = latest.scores.argsort()[: -_TOP_LABELS - 1 : -1] if latest else ()
        top = [{"label": latest.labels[i], "score": float(latest.scores[i])} for i in best if latest]
        return {"level_db": pipeline.level(), "top": top, "column": column, "spectrogram": spectrogram}

    def _teach(self, request: Request) -> Response:
        lesson, service = json_body(request, _Lesson), self._service
        service.teaching.start(service.pipelines[self._source(lesson.source)], lesson.label, lesson.takes)
        return respond(service.teaching.progress, 202)

    def _set_domain(self, request: Request) -> None:
        chosen = json_body(request, _Domain)
        self._service.controls.change(SettingsChange(domains={self._source(chosen.source): chosen.domain or None}))

    def _update(self, request: Request) -> object:
        offer = Offer.from_text(request.headers.get(OFFER_HEADER, ""))
        installer = self._model.installer
        installer.receive(offer, lambda: read_body(request, offer.terms.size))
        # An update file gets passed around. Whoever has one need not learn what the device hears.
        activity = self._service.activity.read() if offer.terms.kind == "status" else None
        return make_report(self._service.name, installer, self._service.problem(), activity, {})

    def _source(self, name: str | None) -> str:
        require_choice("source", name := name or next(iter(self._service.pipelines)), self._service.pipelines)
        return name
