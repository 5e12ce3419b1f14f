"""Batches of random views, with every class equally likely."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import python_speech_features
import torch
from torch import Tensor

from edgecil.core.augment import Augmenter, Recording
from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip
from edgecil.core.frontend import FrontEnd, FrontEndSettings
from edgecil.core.units import Floats

MIXING_CHANCE = 0.3


def new_front_end(settings: FrontEndSettings) -> FrontEnd:
    """A front end that does not standardize yet."""
    filter_bank = python_speech_features.get_filterbanks(
        settings.bands, settings.fft_size, settings.sample_rate, settings.low_hz, settings.high_hz
    )
    zeros = np.zeros(settings.columns, np.float32)
    return FrontEnd(settings, np.ascontiguousarray(filter_bank.T, np.float32), zeros, zeros + 1)


class Batches:
    def __init__(
        self, corpus: Corpus, clips: Sequence[Clip], labels: Sequence[str], augmenter: Augmenter, augment: bool
    ) -> None:
        self._augmenter, self._augment = augmenter, augment
        target_of = {label: target for target, label in enumerate(labels)}
        self._recordings: dict[int, list[Recording]] = defaultdict(list)
        for clip in clips:
            self._recordings[target_of[clip.label]].append(corpus[clip])
        self._targets = sorted(self._recordings)

    def mels(self, size: int, rng: np.random.Generator) -> tuple[Floats, list[int]]:
        """[size, frames, bands] of mel power, and each one's class."""
        targets = rng.choice(self._targets, size).tolist()
        recordings = [self._recordings[t][rng.integers(len(self._recordings[t]))] for t in targets]
        return np.stack([self._view(recordings[i], recordings[i - 1], rng) for i in range(size)]), targets

    def draw(self, size: int, rng: np.random.Generator, front_end: FrontEnd) -> tuple[Tensor, Tensor]:
        """[size, frames, columns] of features, and each one's class."""
        mels, targets = self.mels(size, rng)
        return torch.from_numpy(np.stack([front_end.features(mel) for mel in mels])), torch.tensor(targets)

    def _view(self, recording: Recording, other: Recording, rng: np.random.Generator) -> Floats:
        if not self._augment:
            return self._augmenter.crop(recording, rng.random(), rng)
        return self._augmenter.view(recording, rng.random(), rng, other if rng.random() < MIXING_CHANCE else None)
