"""A dataset's spectrograms, decoded once and read back from a temporary file as they are needed."""

import logging
import os
import tempfile
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import platformdirs

from edgecil_core.audio.augmentation import Spectrogram, require_sound
from edgecil_core.audio.files import describe
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.datasets.clips import Clip, labels_of
from edgecil_core.errors import AudioError, EdgecilError
from edgecil_core.parallel import map_on_cores
from edgecil_core.progress import track
from edgecil_core.types import Floats


class Corpus:
    """`clips` are those that could be read, and `skipped` says what was wrong with each of the others."""

    def __init__(self, clips: Sequence[Clip], front_end: FrontEnd, progress: bool = False) -> None:
        self.front_end = front_end
        self.skipped: list[str] = []
        # Audio that goes with the clips, and holds none of their sounds.
        self.background: dict[Clip, Spectrogram] = {}
        spans: dict[Clip, slice] = {}
        frames = 0
        results = map_on_cores(lambda: partial(_read, front_end), clips)
        folder = scratch_folder()
        with tempfile.TemporaryFile(dir=folder) as store:
            for clip, mel in zip(clips, track(results, "reading", progress, len(clips)), strict=True):
                if isinstance(mel, AudioError):
                    self.skipped.append(str(mel))
                    continue
                try:
                    store.write(mel.data)
                except OSError as error:
                    cause = f"Cannot keep the spectrograms in {folder}: {error.strerror}."
                    raise EdgecilError(
                        cause, "Set TMPDIR to a folder with 100 MB free for each hour of audio."
                    ) from error
                spans[clip] = slice(frames, frames := frames + len(mel))
            if not spans:
                raise AudioError(f"None of the {len(clips)} clips can be used.", self.skipped[0])
            store.flush()
            mels = np.asarray(np.memmap(store, np.float32, "r", shape=(frames, front_end.settings.bands)))
        self._recordings = {clip: Spectrogram(mels[span], front_end) for clip, span in spans.items()}
        self.clips = list(spans)

    def __getitem__(self, clip: Clip) -> Spectrogram:
        return self._recordings[clip]

    def log_skipped(self) -> None:
        for problem in self.skipped:
            logging.getLogger("edgecil").warning("Skipped: %s", problem)

    def require_labels(self, labels: Iterable[str]) -> None:
        if lost := sorted(set(labels) - set(labels_of(self.clips))):
            raise AudioError(f"No clip of {lost[0]!r} can be used.", " ".join(self.skipped[:3]))


def scratch_folder() -> str:
    """For large temporary files. The system's own folder is often in memory."""
    return os.environ.get("TMPDIR") or platformdirs.user_cache_dir("edgecil", ensure_exists=True)


def _read(front_end: FrontEnd, clip: Clip) -> Floats | AudioError:
    try:
        require_sound(mel := front_end.spectrogram(clip.audio), front_end, describe(clip.audio))
    except AudioError as error:
        return error
    return mel
