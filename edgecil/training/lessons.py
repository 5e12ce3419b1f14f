"""Passes a stage's clips through the trained backbone, and enters them in the prototype table."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip, clips_by_label, truth_of
from edgecil.core.embedding import Embedder
from edgecil.core.examples import ExampleMaker
from edgecil.core.head import label_of
from edgecil.core.metrics import lwlrap
from edgecil.core.parallel import map_on_cores
from edgecil.core.progress import track
from edgecil.core.run import Recipe
from edgecil.core.scoring import Scorer
from edgecil.core.table import Lesson, PrototypeTable, seed_table
from edgecil.core.units import Arrays, Floats
from edgecil.training.readout import linear_logits


class EmbeddedClips:
    def __init__(
        self, embedder: Embedder, corpus: Corpus, clips: Sequence[Clip], recipe: Recipe, progress: bool
    ) -> None:
        self._embedder, self._corpus, self._clips, self._recipe = embedder, corpus, clips, recipe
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

    def lessons(self, clips: Sequence[Clip]) -> list[Lesson]:
        groups = clips_by_label(clips).items()
        return [Lesson(label, np.concatenate([self._examples[clip] for clip in group])) for label, group in groups]

    def first_table(self) -> PrototypeTable:
        """A table that suits these clips, and so far knows only what to ignore."""
        covariance = self._view_scatter / (self._embedder.graph.views * sum(map(len, self._examples.values())))
        table = seed_table(self.lessons(self._clips), covariance, self._embedder.learned_size, self._recipe.multi_label)
        return table.taught([Lesson(None, example[None]) for example in self._maker.quiet_rooms()])

    def validate(self, table: PrototypeTable, training: Sequence[Clip], validation: Sequence[Clip]) -> float | None:
        """Accuracy on `validation` of `table` taught `training` alone."""
        return measure(self._embedder, table.taught(self.lessons(training)), self._corpus, validation)

    def enter(self, table: PrototypeTable, weights: Arrays, outputs: Sequence[str]) -> PrototypeTable:
        """Teaches `table` every clip. `weights` holds the network's classifier, and `outputs` its labels."""
        lessons = self.lessons(self._clips)
        selected = [_selected_mean(lesson, weights, outputs) for lesson in lessons]
        return replace(table.taught(lessons), selected_means=np.vstack((table.selected_means, *selected)))


def measure(embedder: Embedder, table: PrototypeTable, corpus: Corpus, clips: Sequence[Clip]) -> float | None:
    """The share of `clips` that get their label, or with several labels a clip, lwlrap."""
    if not (clips := [clip for clip in clips if clip.labels]):
        return None
    scorer = Scorer(table, embedder.tagger.labels if embedder.tagger else ())
    scores = np.array([scorer.clip_scores(embedder, [corpus[clip].mel]) for clip in clips])
    if table.multi_label:
        return lwlrap(truth_of(clips, scorer.labels), scores)
    return float(np.mean([label_of(scorer.labels, row) == clip.label for row, clip in zip(scores, clips, strict=True)]))


def _selected_mean(lesson: Lesson, weights: Arrays, outputs: Sequence[str]) -> Floats:
    """AFT's selective compression: the mean of the examples that the network gets right, or else of all."""
    features = lesson.examples[:, : weights["classifier.weight"].shape[1]]
    correct = np.array(outputs)[linear_logits(weights, features).argmax(1)] == lesson.label
    return (features[correct] if correct.any() else features).mean(0)
