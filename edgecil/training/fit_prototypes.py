"""Passes a stage's clips through the trained backbone, and enters them in the prototype table."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from edgecil.training.readout import linear_logits
from edgecil_core.audio.augmentation import Spectrogram
from edgecil_core.datasets.clips import Clip, clips_by_label
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.formats.run import Recipe
from edgecil_core.heads.examples import ExampleMaker
from edgecil_core.heads.prototypes import ClassExamples, PrototypeTable, seed_table
from edgecil_core.network.embedding import Embedder
from edgecil_core.parallel import map_on_cores
from edgecil_core.progress import track
from edgecil_core.sampling import evenly
from edgecil_core.types import Arrays, Floats

MOST_BACKGROUND_PROTOTYPES = 64


class EmbeddedClips:
    def __init__(
        self, embedder: Embedder, corpus: Corpus, clips: Sequence[Clip], recipe: Recipe, progress: bool
    ) -> None:
        self.embedder, self._clips, self._recipe = embedder, clips, recipe
        self._background = list(corpus.background.values())
        self._maker = ExampleMaker(embedder, recipe.augment)
        self._examples: dict[Clip, Floats] = {}
        self._view_scatter = np.zeros((embedder.size, embedder.size), np.float32)
        pending: list[Floats] = []
        found = map_on_cores(lambda: lambda clip: self._maker.views(corpus[clip]), clips)
        with threadpool_limits(os.cpu_count() if embedder.graph.is_large else 1, "blas"):
            for clip, views in zip(clips, track(found, "embedding", progress, len(clips)), strict=True):
                self._examples[clip] = views.mean(1)
                pending.append((views - self._examples[clip][:, None]).reshape(-1, embedder.size))
                # One large product is many times faster than many small ones.
                if len(pending) == 64 or clip is clips[-1]:
                    offsets, pending = np.concatenate(pending), []
                    self._view_scatter += offsets.T @ offsets

    def lessons(self, clips: Sequence[Clip]) -> list[ClassExamples]:
        groups = clips_by_label(clips).items()
        return [
            ClassExamples(label, np.concatenate([self._examples[clip] for clip in group])) for label, group in groups
        ]

    def first_table(self) -> PrototypeTable:
        """A table that suits these clips, and so far knows only what to ignore."""
        covariance = self._view_scatter / (self.embedder.graph.views * sum(map(len, self._examples.values())))
        table = seed_table(self.lessons(self._clips), covariance, self.embedder.learned_size, self._recipe.multi_label)
        return table.taught([ClassExamples(None, example[None]) for example in self._maker.quiet_rooms()])

    def with_background(self, table: PrototypeTable) -> PrototypeTable:
        """With a prototype to ignore for each of some evenly chosen stretches of the background."""
        frames = 2 * self.embedder.window * self.embedder.stride
        pieces = [x.mel[start : start + frames] for x in self._background for start in range(0, len(x.mel), frames)]
        pieces = [mel for mel in pieces if len(mel) >= frames / 4 and mel.any()]
        chosen = evenly(pieces, MOST_BACKGROUND_PROTOTYPES)
        examples = (self._maker.examples(Spectrogram(mel, self.embedder.front_end))[:1] for mel in chosen)
        return table.taught([ClassExamples(None, example) for example in examples])

    def enter(self, table: PrototypeTable, weights: Arrays, outputs: Sequence[str]) -> PrototypeTable:
        """Teaches `table` every clip. `weights` holds the network's classifier, and `outputs` its labels."""
        lessons = self.lessons(self._clips)
        selected = [_selected_mean(lesson, weights, outputs) for lesson in lessons]
        return replace(table.taught(lessons), selected_means=np.vstack((table.selected_means, *selected)))


def _selected_mean(lesson: ClassExamples, weights: Arrays, outputs: Sequence[str]) -> Floats:
    """AFT's selective compression: the mean of the examples that the network gets right, or else of all."""
    features = lesson.examples[:, : weights["classifier.weight"].shape[1]]
    correct = np.array(outputs)[linear_logits(weights, features).argmax(1)] == lesson.label
    return (features[correct] if correct.any() else features).mean(0)
