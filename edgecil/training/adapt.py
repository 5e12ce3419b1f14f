"""Adds a domain to a run, with none of the old audio. Earlier domains are never touched."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from edgecil.training import distributed
from edgecil.training.background import background_clips, read_with_background
from edgecil.training.domain_methods.adil import ADIL, BN_STATISTICS, AdaptSettings, Plan, fit_domain
from edgecil.training.domain_methods.site import site_domain
from edgecil.training.domain_methods.tables import (
    TableAndRoom,
    add_beside_base,
    blend_with_base,
    recentre,
    with_room_tone,
)
from edgecil.training.first_stage import profile_of
from edgecil.training.fit_maps import fit_maps
from edgecil.training.fit_prototypes import EmbeddedClips
from edgecil.training.readout import outputs_with, with_outputs
from edgecil.training.stage import CALIBRATION_VIEWS, FEWER_CALIBRATION_VIEWS, StageData
from edgecil_core.datasets.clips import Clip, labels_of, require_single_label
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.datasets.finding import Data, find_any_clips
from edgecil_core.domains.domain import BASE, MAX_DOMAINS, Domain, clean_domain_name
from edgecil_core.errors import EdgecilError, require_range
from edgecil_core.formats import storage
from edgecil_core.formats.run import DetectorRecord, Run, Stage, embedding_id_of
from edgecil_core.formats.starter import is_starter, open_run
from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.heads.step_detectors import StepDetectors
from edgecil_core.licences import origins_of
from edgecil_core.network.backbone import FloatStream
from edgecil_core.network.embedding import Embedder
from edgecil_core.types import Arrays, PathLike


def adapt(
    run: Run | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    domain: str,
    folds: Collection[int] | None = None,
    channel: int | None = None,
    unlabelled: bool = False,
    background: bool = False,
    progress: bool = False,
    **settings: Any,
) -> Run:
    """Adds or replaces `domain`, and saves the run in `out`, or else where it was. Other keywords are `AdaptSettings`.

    Audio that is not in class folders is unlabelled. With `unlabelled`, labels serve only to measure the result.
    With `background`, the audio holds none of the sounds, and whatever it would raise is a false alarm.
    """
    distributed.require_alone("adapt")
    if out is None and not isinstance(run, Run):
        if is_starter(run):
            raise EdgecilError("The starter itself cannot be changed.", "Name a folder for the adapted run with -o.")
        out = run
    name = clean_domain_name(domain)
    chosen = AdaptSettings(**settings) if settings else None
    if background and (folds or settings or unlabelled):
        option = "folds" if folds else next(iter(settings), "unlabelled").replace("_", "-")
        raise EdgecilError(f"--{option} has no meaning with --background.", "Leave one of them out.")
    run = open_run(run)
    clips = (
        background_clips(data, channel)
        if background
        else find_any_clips(data, folds, channel=channel, known=run.labels)
    )
    require_range("number of domains", len({*run.domains, name}), 1, max(MAX_DOMAINS, len(run.domains)))
    if unknown := sorted(set(labels_of(clips)) - set(run.labels)):
        raise EdgecilError(f"The run has no class {unknown[0]!r}.", "Rename it, or add it first with `edgecil extend`.")
    if not run.info.recipe.multi_label:
        require_single_label(clips)
    if out is not None:
        storage.prepare_folder(out, "run")
    corpus = read_with_background(data, clips, run.front_end, progress)
    if background:
        adapted = _ignoring(run, corpus, name, progress)
    else:
        adapted = adapt_on(run, corpus, corpus.clips, name, chosen, unlabelled or not labels_of(clips), progress)
    if out is not None:
        adapted.save(out)
    return adapted


def _ignoring(run: Run, corpus: Corpus, name: str, progress: bool) -> Run:
    data = StageData(corpus, corpus.clips, run.info.graph, run.info.recipe, run.outputs)
    peaks = _PretrainedFitting(run, data, progress).peaks(run.weights)
    stage = data.record("background", None, domain=name)
    return _with_domain(run, site_domain(run, corpus, name, progress), stage, peaks)


def adapt_on(
    run: Run,
    corpus: Corpus,
    clips: Sequence[Clip],
    name: str,
    settings: AdaptSettings | None,
    unlabelled: bool = False,
    progress: bool = False,
) -> Run:
    graph, recipe = run.info.graph, run.info.recipe
    data = StageData(corpus, clips, graph, recipe, labels_of(clips) or run.outputs)
    fitting = _PretrainedFitting(run, data, progress) if recipe.pretrained else _Fitting(run, data, progress)
    # With one class there is nothing to tell apart, and so nothing to train.
    plan = BN_STATISTICS if unlabelled or len(data.labels) < 2 else ADIL
    method, weights = fitting.fit_backbone(plan, settings)
    from_base, to_base = (None, None) if weights is run.weights else fit_maps(run, weights, data.batches)
    embedder = Embedder(run.front_end, FloatStream(graph, weights))
    base_table = run.table
    known = base_table.moved(*from_base) if from_base else base_table

    if unlabelled:
        table, room = fitting.unlabelled_table(base_table, known, embedder)
        accuracy = data.accuracy(embedder, table, run.tagger)
    else:
        embedded = data.embedded(embedder, progress)
        outputs = outputs_with(run, data.labels)
        start = fitting.first_table(known, embedded)
        accuracy = data.accuracy(
            embedder, fitting.join(start.taught(embedded.lessons(data.training)), known)[0], run.tagger
        )
        table, room = fitting.join(embedded.enter(start, with_outputs(weights, len(outputs)), outputs), known)
    detectors, records = (fitting.base_detectors(), ()) if unlabelled else fitting.detectors(weights)
    # Even with the base domain's batch norms, it needs an id of its own.
    embedding_id = embedding_id_of(weights if from_base else {"means": table.means}, run.front_end)
    domain = replace(
        Domain.of(name, embedding_id, table, profile_of(run.front_end, corpus, clips), detectors),
        adapter={key: array for key, array in weights.items() if not key.startswith("convs.")},
        room=room,
        from_base=from_base,
        to_base=to_base,
    )
    before = data.accuracy(run.embedder(), base_table, run.tagger)
    used = (settings or AdaptSettings()) if method == "adil" else None
    stage = data.record(method, accuracy, used, domain=name, accuracy_before=before, detectors=records)
    return _with_domain(run, domain, stage, fitting.peaks(weights))


@dataclass(frozen=True)
class _Fitting:
    """How a model that knows only its user's classes meets a room: it makes a table of its own there."""

    run: Run
    data: StageData
    progress: bool

    def fit_backbone(self, plan: Plan, settings: AdaptSettings | None) -> tuple[str, Arrays]:
        """The method's name, and the weights."""
        batches, labels = self.data.batches, self.data.labels
        weights = fit_domain(
            self.run, self.run.weights, batches, labels, plan, settings or AdaptSettings(), self.progress
        )
        return "bn-statistics" if plan is BN_STATISTICS else "adil", weights

    def unlabelled_table(self, base: PrototypeTable, known: PrototypeTable, embedder: Embedder) -> TableAndRoom:
        """`known` is the `base` table as the new weights would embed it."""
        return recentre(base, embedder, self.data.batches)

    def first_table(self, known: PrototypeTable, embedded: EmbeddedClips) -> PrototypeTable:
        return embedded.first_table()

    def join(self, taught: PrototypeTable, known: PrototypeTable) -> TableAndRoom:
        return blend_with_base(taught, known)

    def base_detectors(self) -> StepDetectors | None:
        """Their weights stay, since the new batch norms make the room's taps like the base domain's."""
        base = self.run.domains[BASE].detectors
        return base and base.for_another_room()

    def detectors(self, weights: Arrays) -> tuple[StepDetectors | None, tuple[DetectorRecord, ...]]:
        """The room's classes get new ones. The others keep the base domain's."""
        base = self.base_detectors()
        own, records = self.data.new_detectors(
            weights, self.run.front_end, self.progress, particular=_particular_labels(base)
        )
        kept = base and base.renamed(lambda label: None if label in self.data.labels else label)
        return own.after(kept) if own else base, records

    def peaks(self, weights: Arrays) -> dict[str, float]:
        calibration = self.data.calibration(CALIBRATION_VIEWS)
        return FloatStream(self.run.info.graph, weights).peaks(self.run.front_end, calibration)


class _PretrainedFitting(_Fitting):
    """A pretrained model must go on knowing the classes, and the levels, that the room's few clips lack."""

    def fit_backbone(self, plan: Plan, settings: AdaptSettings | None) -> tuple[str, Arrays]:
        """It gains nothing from a few clips, so it trains only when it is asked to."""
        return super().fit_backbone(plan, settings) if settings and plan is ADIL else ("prototypes", self.run.weights)

    def unlabelled_table(self, base: PrototypeTable, known: PrototypeTable, embedder: Embedder) -> TableAndRoom:
        return with_room_tone(known, embedder, self.data.corpus)

    def first_table(self, known: PrototypeTable, embedded: EmbeddedClips) -> PrototypeTable:
        return known

    def join(self, taught: PrototypeTable, known: PrototypeTable) -> TableAndRoom:
        return add_beside_base(taught, len(known.labels))

    def base_detectors(self) -> StepDetectors | None:
        return self.run.domains[BASE].detectors

    def detectors(self, weights: Arrays) -> tuple[StepDetectors | None, tuple[DetectorRecord, ...]]:
        """All stay. The room's classes get a second one, which may find little but must keep to the budget."""
        run, base = self.run, self.base_detectors()
        if base and weights is not run.weights:
            base = self.data.carried(base, run.weights, weights, run.front_end)
        if not (base or run.tagger):
            return None, ()
        own, _ = self.data.new_detectors(
            weights, run.front_end, self.progress, works_alone=True, particular=_particular_labels(base)
        )
        return own.after(base) if own else base, ()

    def peaks(self, weights: Arrays) -> dict[str, float]:
        calibration = self.data.calibration(FEWER_CALIBRATION_VIEWS)
        known = self.run.info.peaks[BASE]
        return FloatStream(self.run.info.graph, weights).peaks(self.run.front_end, calibration, known)


def _particular_labels(detectors: StepDetectors | None) -> set[str]:
    """A room's clips are all alike in its hum, so they cannot say which labels are one sound."""
    return {detectors.labels[row] for row in detectors.particular} if detectors else set()


def _with_domain(run: Run, domain: Domain, stage: Stage, peaks: dict[str, float]) -> Run:
    name, former = stage.domain, dict(run.earlier_embeddings)
    if replaced := run.domains.get(name):
        former[replaced.info.embedding_id] = replaced.way_to_base()
    former.pop(domain.info.embedding_id, None)
    stages = (*(earlier for earlier in run.info.stages if earlier.domain != name), stage)
    info = msgspec.structs.replace(run.info, stages=stages, peaks=run.info.peaks | {name: peaks})
    origins = run.origins | origins_of(stage.clips)
    return replace(run, info=info, domains=run.domains | {name: domain}, earlier_embeddings=former, origins=origins)
