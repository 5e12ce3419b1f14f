"""Passes a stage's clips through the trained backbone, and enters them in the prototype table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip, labels_of
from edgecil.core.embedding import Embedder
from edgecil.core.examples import VIEWS, ExampleMaker
from edgecil.core.head import Head
from edgecil.core.progress import track
from edgecil.core.table import Lesson, PrototypeTable, seed_table
from edgecil.core.units import Arrays, Floats
from edgecil.training.readout import linear_logits


class EmbeddedClips:
    def __init__(
        self, embedder: Embedder, corpus: Corpus, clips: Sequence[Clip], augment: bool, progress: bool
    ) -> None:
        self._embedder, self._corpus, self._clips = embedder, corpus, clips
        self._maker = ExampleMaker(embedder, augment)
        self._examples: dict[Clip, Floats] = {}
        self._view_scatter = np.zeros((embedder.size, embedder.size), np.float32)
        pending: list[Floats] = []
        for clip in track(clips, "embedding", progress):
            views = self._maker.views(corpus[clip])
            self._examples[clip] = views.mean(1)
            pending.append((views - self._examples[clip][:, None]).reshape(-1, embedder.size))
            # One large product is many times faster than many small ones.
            if len(pending) == 64 or clip is clips[-1]:
                offsets, pending = np.concatenate(pending), []
                self._view_scatter += offsets.T @ offsets

    def lessons(self, clips: Sequence[Clip]) -> list[Lesson]:
        return [Lesson(x, np.concatenate([self._examples[c] for c in clips if c.label == x])) for x in labels_of(clips)]

    def first_table(self) -> PrototypeTable:
        """A table that suits these clips, and so far knows only what to ignore."""
        covariance = self._view_scatter / (VIEWS * sum(map(len, self._examples.values())))
        table = seed_table(self.lessons(self._clips), covariance, self._embedder.learned_size)
        return table.taught([Lesson(None, example[None]) for example in self._maker.quiet_rooms()])

    def validate(self, table: PrototypeTable, training: Sequence[Clip], validation: Sequence[Clip]) -> float | None:
        """Accuracy on `validation` of `table` taught `training` alone."""
        if not validation:
            return None
        head = Head(table.taught(self.lessons(training)))
        scores = (head.clip_scores(self._embedder.clip_windows([self._corpus[clip].mel])) for clip in validation)
        return float(np.mean([head.label_of(s) == clip.label for s, clip in zip(scores, validation, strict=True)]))

    def enter(self, table: PrototypeTable, weights: Arrays, outputs: Sequence[str]) -> PrototypeTable:
        """Teaches `table` every clip. `weights` holds the network's classifier, and `outputs` its labels."""
        lessons = self.lessons(self._clips)
        selected = [_selected_mean(lesson, weights, outputs) for lesson in lessons]
        return replace(table.taught(lessons), selected_means=np.vstack((table.selected_means, *selected)))


def _selected_mean(lesson: Lesson, weights: Arrays, outputs: Sequence[str]) -> Floats:
    """AFT's selective compression: the mean of the examples that the network gets right, or else of all."""
    features = lesson.examples[:, : weights["classifier.weight"].shape[1]]
    correct = np.array(outputs)[linear_logits(weights, features).argmax(1)] == lesson.label
    return (features[correct] if correct.any() else features).mean(0)
