"""What every stage of training shares: its clips, how they are split, and the record that it leaves."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from edgecil.training.batches import Batches
from edgecil.training.detection.fitting import DetectorFitter
from edgecil.training.detection.head import DetectorHead
from edgecil.training.detection.mixtures import Mixtures, mixtures_of
from edgecil.training.detection.particular import with_planes
from edgecil.training.fit_prototypes import EmbeddedClips
from edgecil.training.loop import frozen_network
from edgecil.training.network import Network
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.datasets.clips import Clip, labels_of, split_clips
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.evaluation.clips import corpus_scores, evaluate_scores
from edgecil_core.formats.run import DetectorRecord, Recipe, Stage
from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.heads.scoring import Scorer
from edgecil_core.heads.step_detectors import StepDetectors
from edgecil_core.network.embedding import Embedder
from edgecil_core.network.graph import Graph
from edgecil_core.network.tagger import Tagger
from edgecil_core.types import Arrays, Floats

CALIBRATION_VIEWS = 256
# Enough where the backbone's ranges are known already, and need only be widened.
FEWER_CALIBRATION_VIEWS = 64
# To learn detectors from: for each second of audio, and in all.
MIXTURES_A_SECOND, FEWEST_MIXTURES, MOST_MIXTURES = 30, 300, 6_000


class StageData:
    """`outputs` are the labels of the classifier that it trains through, by default its own."""

    def __init__(
        self, corpus: Corpus, clips: Sequence[Clip], graph: Graph, recipe: Recipe, outputs: Sequence[str] = ()
    ) -> None:
        self.corpus, self.clips, self.recipe, self._graph = corpus, clips, recipe, graph
        self.labels = labels_of(clips)
        self.training, self.validation = split_clips(clips, recipe.validation if self.labels else 0, recipe.seed)
        self.batches = Batches(corpus, self.training, outputs or self.labels, graph, recipe)

    @cached_property
    def mixtures(self) -> tuple[Mixtures, Mixtures]:
        """Those to learn detectors from, and those to calibrate them on."""
        return mixtures_of(self.corpus, self.training, self.validation, self.labels, self._graph)

    def fitter(self, network: Network, front_end: FrontEnd, progress: bool) -> DetectorFitter:
        frames = sum(len(x.mel) for x in (*map(self.corpus.__getitem__, self.clips), *self.corpus.background.values()))
        wanted = MIXTURES_A_SECOND * frames * front_end.settings.frame_seconds
        return DetectorFitter(network, front_end, round(min(max(wanted, FEWEST_MIXTURES), MOST_MIXTURES)), progress)

    def new_detectors(
        self,
        weights: Arrays,
        front_end: FrontEnd,
        progress: bool,
        works_alone: bool = False,
        particular: Collection[str] | None = None,
    ) -> tuple[StepDetectors | None, tuple[DetectorRecord, ...]]:
        """For its labels, on a backbone that stays as it is."""
        if not self.recipe.detectors:
            return None, ()
        fitter = self.fitter(frozen_network(self._graph, front_end, weights), front_end, progress)
        return self.finished_detectors(fitter, fitter.learn(self.mixtures[0]), works_alone, particular=particular)

    def finished_detectors(
        self,
        fitter: DetectorFitter,
        head: DetectorHead,
        works_alone: bool = False,
        guards_clips: bool = False,
        particular: Collection[str] | None = None,
    ) -> tuple[StepDetectors, tuple[DetectorRecord, ...]]:
        """`particular` are the labels that may be one particular sound. By default any may."""
        detectors, records = fitter.finish(head, self.mixtures[1], works_alone, guards_clips)
        return with_planes(detectors, records, self.corpus, self.clips, particular)

    def carried(self, detectors: StepDetectors, old: Arrays, new: Arrays, front_end: FrontEnd) -> StepDetectors:
        """From one set of the backbone's weights to another."""
        before, after = (frozen_network(self._graph, front_end, weights) for weights in (old, new))
        return self.fitter(after, front_end, progress=False).carry(detectors, before, self.mixtures[0])

    def calibration(self, views: int) -> Floats:
        """Crops of mel power, on which to measure the ranges that int8 must cover."""
        return self.batches.mels(views, np.random.default_rng(self.recipe.seed))[0]

    def embedded(self, embedder: Embedder, progress: bool) -> EmbeddedClips:
        return EmbeddedClips(embedder, self.corpus, self.clips, self.recipe, progress)

    def accuracy(self, embedder: Embedder, table: PrototypeTable, tagger: Tagger | None = None) -> float | None:
        """The share of the held-out clips that get their label, or with several labels a clip, lwlrap."""
        if not (clips := [clip for clip in self.validation if clip.labels]):
            return None
        scorer = Scorer(table, tagger=tagger)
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
        detectors: tuple[DetectorRecord, ...],
        method: str = "train",
        settings: msgspec.Struct | None = None,
        tagger: Tagger | None = None,
    ) -> tuple[PrototypeTable, Stage]:
        """Measures `table` with the training clips alone, and then enters every clip in it."""
        accuracy = self.accuracy(embedded.embedder, table.taught(embedded.lessons(self.training)), tagger)
        return embedded.enter(table, weights, outputs), self.record(method, accuracy, settings, detectors=detectors)
