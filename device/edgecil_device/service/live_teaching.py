"""Teaching from a live source, at the press of a button."""

import threading
from itertools import takewhile
from typing import Literal

import msgspec
from msgspec.structs import replace

from edgecil_core.errors import EdgecilError, require_range
from edgecil_core.labels import clean_label
from edgecil_device.service.controls import Controls
from edgecil_device.service.source_pipeline import SourcePipeline
from edgecil_device.state.settings import STRICTEST
from edgecil_device.watcher import Watcher

MOST_TAKES = 20


class Progress(msgspec.Struct, frozen=True):
    state: Literal["idle", "recording", "done", "failed"] = "idle"
    message: str = ""
    # None for background.
    label: str | None = None
    source: str = ""


class LiveTeaching:
    """One at a time. The takes are held in memory until they are learned."""

    def __init__(self, watcher: Watcher, controls: Controls) -> None:
        self._watcher, self._controls = watcher, controls
        self._progress = Progress()
        self._busy, self._cancelled = threading.Lock(), False
        # Of the last lesson's record.
        self._checksum = ""

    @property
    def progress(self) -> Progress:
        progress, entries = self._progress, self._watcher.active.change_entries
        if progress.state == "done" and all(entry.sha256 != self._checksum for entry in reversed(entries)):
            return replace(progress, state="idle", message="That lesson was undone.")
        return progress

    def start(self, pipeline: SourcePipeline, label: str | None, count: int) -> None:
        """With no label, it learns what to ignore."""
        label = None if label is None else clean_label(label)
        require_range("number of takes", count, 1, MOST_TAKES)
        if not self._busy.acquire(blocking=False):
            raise EdgecilError("Another lesson is going on.", "Wait for it, or cancel it.")
        self._cancelled = False
        self._progress = Progress("recording", "", label, pipeline.reader.name)
        self._prompt("Stay quiet for a moment.")
        threading.Thread(target=self._run, args=(pipeline, label, count), daemon=True).start()

    def cancel(self) -> None:
        self._cancelled = True

    def _prompt(self, message: str) -> None:
        self._progress = replace(self._progress, message=f"Listening on {self._progress.source}. {message}")

    def _run(self, pipeline: SourcePipeline, label: str | None, count: int) -> None:
        outcome = replace(self._progress, state="failed", message="The device met a fault, so nothing was learned.")
        try:
            outcome = replace(outcome, state="done", message=self._learn(pipeline, label, count))
        except EdgecilError as error:
            message = "Cancelled, so nothing was learned." if self._cancelled else error.for_a_page()
            outcome = replace(outcome, message=message)
        finally:
            self._progress = outcome
            self._busy.release()

    def _learn(self, pipeline: SourcePipeline, label: str | None, count: int) -> str:
        # Late: most days have no lesson.
        from edgecil_device.teaching import takes
        from edgecil_device.teaching.lessons import teach
        from edgecil_device.teaching.recordings import Material

        cut = takes.cut_background if label is None else takes.cut_takes
        with pipeline.tapped() as (chunks, rate):
            recordings = cut(takewhile(lambda _: not self._cancelled, chunks), rate, count, self._prompt)
        if self._cancelled:
            raise EdgecilError("Cancelled.")
        self._progress = replace(self._progress, message="Learning…")
        domain = self._controls.domain_of(pipeline.reader.name)
        taught = teach(self._watcher, label, Material([*recordings], []), rate, domain)
        self._checksum = self._watcher.active.change_entries[-1].sha256
        if taught.label and (threshold := self._controls.threshold_of(taught.label)) > STRICTEST:
            return f"{taught} The configuration sets its threshold to {threshold:g}, so raise its sensitivity."
        return str(taught)
