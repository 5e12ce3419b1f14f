"""Teaching from a live source, at the press of a button."""

import threading
from itertools import takewhile
from typing import Literal

import msgspec

from edgecil.core.errors import EdgecilError, require_range
from edgecil.core.labels import clean_label
from edgecil_device import takes, teaching
from edgecil_device.runtime import Runtime
from edgecil_device.service.channel import Channel

MOST_TAKES = 20


class Progress(msgspec.Struct, frozen=True):
    state: Literal["idle", "recording", "done", "failed"] = "idle"
    message: str = ""


class Lessons:
    """One at a time. The takes are held in memory until they are learned."""

    def __init__(self, runtime: Runtime) -> None:
        self.progress = Progress()
        self._runtime, self._busy, self._cancelled = runtime, threading.Lock(), False

    def start(self, channel: Channel, label: str | None, count: int, choice: str | None) -> None:
        """With no label, it learns what to ignore."""
        label = None if label is None else clean_label(label)
        require_range("number of takes", count, 1, MOST_TAKES)
        if not self._busy.acquire(blocking=False):
            raise EdgecilError("Another lesson is going on.", "Wait for it, or cancel it.")
        self._cancelled, self.progress = False, Progress("recording", "Stay quiet for a moment.")
        threading.Thread(target=self._run, args=(channel, label, count, choice), daemon=True).start()

    def cancel(self) -> None:
        self._cancelled = True

    def _run(self, channel: Channel, label: str | None, count: int, choice: str | None) -> None:
        def prompt(message: str) -> None:
            self.progress = Progress("recording", message)

        try:
            cut = takes.cut_background if label is None else takes.cut_takes
            with channel.tapped() as (chunks, rate):
                recordings = cut(takewhile(lambda _: not self._cancelled, chunks), rate, count, prompt)
            if self._cancelled:
                raise EdgecilError("Cancelled.")
            self.progress = Progress(
                "done", str(teaching.teach(self._runtime.current(), label, recordings, rate, choice))
            )
        except EdgecilError as error:
            self.progress = Progress("failed", "Cancelled, so nothing was learned." if self._cancelled else str(error))
        finally:
            self._busy.release()
