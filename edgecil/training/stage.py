"""What every stage of training shares: its clips, how they are split, and the record that it leaves."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from edgecil.training.batches import Batches
from edgecil.training.fit_prototypes import EmbeddedClips
from edgecil_core.datasets.clips import Clip, labels_of, split_clips
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.evaluation.clips import corpus_scores, evaluate_scores
from edgecil_core.formats.run import Recipe, Stage
from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.heads.scoring import Scorer
from edgecil_core.network.embedding import Embedder
from edgecil_core.network.graph import Graph
from edgecil_core.types import Arrays, Floats

CALIBRATION_VIEWS = 256
# Enough where the backbone's ranges are known already, and need only be widened.
FEWER_CALIBRATION_VIEWS = 64


class StageData:
    """`outputs` are the labels of the classifier that it trains through, by default its own."""

    def __init__(
        self, corpus: Corpus, clips: Sequence[Clip], graph: Graph, recipe: Recipe, outputs: Sequence[str] = ()
    ) -> None:
        self.corpus, self.clips, self.recipe = corpus, clips, recipe
        self.labels = labels_of(clips)
        self.training, self.validation = split_clips(clips, recipe.validation if self.labels else 0, recipe.seed)
        self.batches = Batches(corpus, self.training, outputs or self.labels, graph, recipe)

    def calibration(self, views: int) -> Floats:
        """Crops of mel power, on which to measure the ranges that int8 must cover."""
        return self.batches.mels(views, np.random.default_rng(self.recipe.seed))[0]

    def embedded(self, embedder: Embedder, progress: bool) -> EmbeddedClips:
        return EmbeddedClips(embedder, self.corpus, self.clips, self.recipe, progress)

    def accuracy(self, embedder: Embedder, table: PrototypeTable) -> float | None:
        """The share of the held-out clips that get their label, or with several labels a clip, lwlrap."""
        if not (clips := [clip for clip in self.validation if clip.labels]):
            return None
        scorer = Scorer(table, embedder.tagger.labels if embedder.tagger else ())
        found = evaluate_scores(clips, scorer.labels, corpus_scores(embedder, scorer, self.corpus, clips), scorer.rule)
        return found.lwlrap if found.multi_label else found.accuracy

    def record(self, method: str, accuracy: float | None, settings: msgspec.Struct | None = None, **more: Any) -> Stage:
        return Stage(
            method=method,
            labels=tuple(self.labels),
            settings=msgspec.structs.asdict(settings) if settings else {},
            training_clips=tuple(self.training),
            validation_clips=tuple(self.validation),
            validation_accuracy=accuracy,
            skipped=tuple(self.corpus.skipped),
            **more,
        )

    def finish(
        self,
        embedded: EmbeddedClips,
        table: PrototypeTable,
        weights: Arrays,
        outputs: Sequence[str],
        method: str = "train",
        settings: msgspec.Struct | None = None,
    ) -> tuple[PrototypeTable, Stage]:
        """Measures `table` with the training clips alone, and then enters every clip in it."""
        accuracy = self.accuracy(embedded.embedder, table.taught(embedded.lessons(self.training)))
        return embedded.enter(table, weights, outputs), self.record(method, accuracy, settings)
