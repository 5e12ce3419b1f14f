"""Teaching from a live source, at the press of a button."""

import threading
from itertools import takewhile
from typing import Literal

import msgspec

from edgecil_core.errors import EdgecilError, require_range
from edgecil_core.labels import clean_label
from edgecil_device.service.source_pipeline import SourcePipeline
from edgecil_device.teaching import takes
from edgecil_device.teaching.lessons import teach
from edgecil_device.teaching.recordings import Material
from edgecil_device.watcher import Watcher

MOST_TAKES = 20


class Progress(msgspec.Struct, frozen=True):
    state: Literal["idle", "recording", "done", "failed"] = "idle"
    message: str = ""


class LiveTeaching:
    """One at a time. The takes are held in memory until they are learned."""

    def __init__(self, watcher: Watcher) -> None:
        self.progress = Progress()
        self._watcher = watcher
        self._busy, self._cancelled = threading.Lock(), False

    def start(self, pipeline: SourcePipeline, label: str | None, count: int, domain: str | None) -> None:
        """With no label, it learns what to ignore."""
        label = None if label is None else clean_label(label)
        require_range("number of takes", count, 1, MOST_TAKES)
        if not self._busy.acquire(blocking=False):
            raise EdgecilError("Another lesson is going on.", "Wait for it, or cancel it.")
        self._cancelled = False
        self.progress = Progress("recording", "Stay quiet for a moment.")
        threading.Thread(target=self._run, args=(pipeline, label, count, domain), daemon=True).start()

    def cancel(self) -> None:
        self._cancelled = True

    def _run(self, pipeline: SourcePipeline, label: str | None, count: int, domain: str | None) -> None:
        def prompt(message: str) -> None:
            self.progress = Progress("recording", message)

        try:
            cut = takes.cut_background if label is None else takes.cut_takes
            with pipeline.tapped() as (chunks, rate):
                recordings = cut(takewhile(lambda _: not self._cancelled, chunks), rate, count, prompt)
            if self._cancelled:
                raise EdgecilError("Cancelled.")
            taught = teach(self._watcher, label, Material([*recordings], []), rate, domain)
            self.progress = Progress("done", str(taught))
        except EdgecilError as error:
            self.progress = Progress("failed", "Cancelled, so nothing was learned." if self._cancelled else str(error))
        finally:
            self._busy.release()
