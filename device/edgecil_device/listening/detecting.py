"""The detectors' side of a stream. Their ticks need not fall on the backbone's steps."""

from typing import NamedTuple

import numpy as np

from edgecil_core.audio.front_end import FrontEnd, MelStream
from edgecil_core.detectors import spectrum
from edgecil_core.detectors.features import TICK_SLICES, ViewStream
from edgecil_core.detectors.rhythm import RHYTHM_SLICES
from edgecil_core.types import Floats
from edgecil_device.active_detectors import DetectorScorer

_TICK_FRAMES = TICK_SLICES * spectrum.SLICE_FRAMES
# -40 dB. Audio that starts fainter starts with the room's own noise.
_ROOM_POWER = 1e-4


class Detection(NamedTuple):
    scores: Floats | None = None  # [labels]
    views: Floats | None = None  # [ticks, size]


_NOTHING = Detection()


class DetectorStream:
    """It does no work while nothing needs its views."""

    def __init__(self, front_end: FrontEnd, hop_samples: int) -> None:
        self._front_end = spectrum.front_end_at(front_end.settings.sample_rate)
        self._is_shared = spectrum.is_shared_with(front_end)
        self._hop_samples, self._hop_frames = hop_samples, hop_samples // self._front_end.settings.frame_hop
        # Those that no decision has covered yet, where the model's own mel power will not do.
        self._samples: Floats = np.zeros(0, np.float32)
        self._rest()

    def _rest(self) -> None:
        self._scorer: DetectorScorer | None = None
        self._is_resting = True
        self._mel, self._views = MelStream(self._front_end, self._hop_frames), ViewStream(_ROOM_POWER)
        # Of the tick that is not complete.
        self._frames: Floats = np.zeros((0, spectrum.BANDS), np.float32)
        self._slices: Floats = np.zeros((RHYTHM_SLICES, spectrum.BANDS), np.float32)
        # It stands for a decision in which no tick ends.
        self._latest: Detection = _NOTHING

    def add_samples(self, samples: Floats) -> None:
        if not self._is_shared:
            self._samples = np.concatenate((self._samples, samples))

    def skip(self) -> None:
        """The audio of one decision."""
        if not self._is_shared:
            self._samples = self._samples[self._hop_samples :]

    def push(self, mel: Floats, decisions: int, scorer: DetectorScorer | None, needs_views: bool) -> list[Detection]:
        """One for each of the decisions that the model's `mel` completes. A `scorer` always needs the views."""
        needs_views = needs_views or scorer is not None
        if not self._is_shared:
            used = decisions * self._hop_samples
            mel, self._samples = self._mel.push(self._samples[:used]) if needs_views else mel, self._samples[used:]
        if not needs_views:
            if not self._is_resting:
                self._rest()
            return [_NOTHING] * decisions
        self._is_resting = False
        if scorer is not self._scorer:
            self._scorer, self._latest = scorer, _NOTHING
        waiting = len(self._frames)
        frames = np.concatenate((self._frames, mel)) if waiting else mel
        whole = len(frames) // _TICK_FRAMES * _TICK_FRAMES
        self._frames = frames[whole:]
        if not whole:
            return [self._latest] * decisions
        views = self._views.push(slices := spectrum.slices_of(frames[:whole]))
        self._slices = np.concatenate((self._slices[-RHYTHM_SLICES:], slices))
        scores, detections, first = scorer.scores(views, self._slices) if scorer else None, [], 0
        for number in range(1, decisions + 1):
            if (end := (waiting + number * self._hop_frames) // _TICK_FRAMES) > first:
                highest = None if scores is None else np.maximum.reduce(scores[first:end])
                self._latest, first = Detection(highest, views[first:end]), end
            detections.append(self._latest)
        return detections
