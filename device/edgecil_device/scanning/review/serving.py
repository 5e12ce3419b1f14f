"""`edgecil.review`, and the API behind its page."""

import logging
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from edgecil_core import defaults
from edgecil_core.errors import require_range
from edgecil_core.types import Excerpt, PathLike, Seconds
from edgecil_device.scanning.clock import about_times
from edgecil_device.scanning.hits import Hit
from edgecil_device.scanning.review import media
from edgecil_device.scanning.review.review import Review, accepted
from edgecil_device.scanning.scan import Scan
from edgecil_device.scanning.summary import summarize
from edgecil_device.web.routes import Body, application, json_body, query, route
from edgecil_device.web.server import bound, serving

_LISTED_HITS = 30


class _Stretch(Body):
    # Its place among the scan's files. No other file can be named.
    file: int
    start: Seconds
    end: Seconds
    label: str = ""


class _Answer(_Stretch):
    is_right: bool | None = None


class _Lesson(Body):
    label: str
    name: str


def review(scan: Scan, *, answers: PathLike | None = None, port: int = defaults.REVIEW_PORT, **model: Any) -> Scan:
    """Serves a page on this computer alone, until Finish is pressed there or it is interrupted.

    Returns the scan as the answers leave it. They are saved in the file `answers` as they come. Other keywords are
    those of `load`, for the page's Teach button.
    """
    require_range("port", port, 0, 65_535)
    with bound(defaults.HOST, port) as listener:
        going_on, logger = Review(scan, answers, model), logging.getLogger("edgecil")
        if not (scan.files and going_on.finder.labels):
            logger.warning("There is nothing to review.")
            return scan
        logger.info("Your answers are saved in %s. Finish on the page, or with Ctrl-C.", going_on.answers.path)
        api = _Api(going_on)
        with suppress(KeyboardInterrupt), serving(api.app, listener):
            api.finished.wait()
    hits = [hit for label in going_on.finder.labels for hit in accepted(*going_on.ranked(label))]
    if not going_on.finder.examples:
        order = {file.path: number for number, file in enumerate(scan.files)}
        hits.sort(key=lambda hit: (order[hit.file], hit.start, hit.label))
    return replace(scan, hits=hits)


class _Api:
    def __init__(self, review: Review) -> None:
        self.finished = threading.Event()
        self._review, self._files = review, review.archive.files
        self._numbers = {file.path: number for number, file in enumerate(self._files)}

    def app(self) -> ASGIApp:
        routes = [
            route("GET", "/api/ranking", self._ranking),
            route("GET", "/api/picture", lambda x: Response(media.as_png(self._part(x)), media_type="image/png")),
            route("GET", "/api/audio", lambda x: Response(media.as_wav(self._part(x)), media_type="audio/wav")),
            route("PUT", "/api/answer", self._answer),
            route("POST", "/api/lesson", self._teach),
            route("POST", "/api/finish", lambda _: self.finished.set()),
        ]
        return application("edgecil_device.scanning.review", routes)

    def _ranking(self, request: Request) -> object:
        labels = self._review.finder.labels
        answers, ranking = self._review.ranked(label := request.query_params.get("label") or labels[0])
        summary = summarize(accepted(answers, ranking), self._files)
        return {
            "label": label,
            "labels": labels,
            "hits": list(map(self._described, ranking.hits[:_LISTED_HITS])),
            "to_ask": list(map(self._described, self._review.to_ask(label, answers, ranking)[:_LISTED_HITS])),
            "hit_count": len(ranking.hits),
            "near_misses": list(map(self._described, ranking.near_misses)),
            "answers": [self._described(x.hit) | {"is_right": x.is_right} for x in reversed(answers)],
            "answers_file": _as_text(str(self._review.answers.path)),
            "by_hour": summary.by_hour,
            "by_day": summary.by_day,
            "about_times": about_times(file.start for file in self._files),
        }

    def _answer(self, request: Request) -> None:
        answer = json_body(request, _Answer)
        self._review.answer(self._hit(answer), answer.is_right)

    def _teach(self, request: Request) -> object:
        lesson = json_body(request, _Lesson)
        return {"message": str(self._review.teach(lesson.label, lesson.name))}

    def _described(self, hit: Hit) -> dict[str, object]:
        number = self._numbers[hit.file]
        part = media.shown_part(self._files[number], hit, None)
        return msgspec.structs.asdict(hit) | {"file": number, "name": _as_text(hit.file), "shown": part[1:3]}

    def _part(self, request: Request) -> Excerpt:
        stretch = query(request, _Stretch)
        hit = self._hit(stretch)
        return media.shown_part(self._files[stretch.file], hit, self._review.archive.channel)

    def _hit(self, stretch: _Stretch) -> Hit:
        require_range("file's number", stretch.file, 0, len(self._files) - 1)
        require_range("start", stretch.start, 0, stretch.end)
        return Hit.of(self._files[stretch.file], stretch.label, 0, stretch.start, stretch.end)


def _as_text(path: str) -> str:
    """A file's name need not be UTF-8."""
    return path.encode(errors="backslashreplace").decode()
