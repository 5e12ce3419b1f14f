"""Batches of random views, with every class equally likely."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from edgecil_core.audio.augmentation import Augmenter
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.datasets.clips import Clip, class_groups, truth_of
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.formats.run import Recipe
from edgecil_core.network.graph import Graph
from edgecil_core.types import Floats

MIXING_CHANCE = 0.3


class Batches:
    def __init__(
        self, corpus: Corpus, clips: Sequence[Clip], outputs: Sequence[str], graph: Graph, recipe: Recipe
    ) -> None:
        self._corpus, self._outputs, self._recipe = corpus, outputs, recipe
        self._augmenter = Augmenter(corpus.front_end, graph.crop_shape(graph.lead))
        self._groups = class_groups(clips)

    def mels(self, size: int, rng: np.random.Generator) -> tuple[Floats, list[Clip]]:
        """[size, frames, bands] of mel power, and each one's clip."""
        groups = [self._groups[index] for index in rng.integers(len(self._groups), size=size)]
        clips = [group[rng.integers(len(group))] for group in groups]
        return np.stack([self._view(clips[i], clips[i - 1], rng) for i in range(size)]), clips

    def draw(self, size: int, rng: np.random.Generator, front_end: FrontEnd) -> tuple[Tensor, Tensor]:
        """[size, frames, columns] of features, and the targets that `classification_loss` takes."""
        mels, clips = self.mels(size, rng)
        truth = torch.from_numpy(truth_of(clips, self._outputs)).float()
        features = torch.from_numpy(np.stack([front_end.features(mel) for mel in mels]))
        return features, truth if self._recipe.multi_label else truth.argmax(1)

    def _view(self, clip: Clip, other: Clip, rng: np.random.Generator) -> Floats:
        if not self._recipe.augment:
            return self._augmenter.crop(self._corpus[clip], rng.random(), rng)
        # Where every sound counts, one mixed in behind would be a wrong label.
        mixed = rng.random() < MIXING_CHANCE and not self._recipe.multi_label
        return self._augmenter.view(self._corpus[clip], rng.random(), rng, self._corpus[other] if mixed else None)
