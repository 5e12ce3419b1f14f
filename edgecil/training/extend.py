"""Adds classes to a run, with none of the old audio."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from edgecil.training import distributed
from edgecil.training.background import read_with_background
from edgecil.training.class_methods.aft import Aft
from edgecil.training.class_methods.baselines import Ewc, Ldc, Lwf, SynapticIntelligence
from edgecil.training.class_methods.fine_tuning import FineTuning, MethodSettings
from edgecil.training.class_methods.search import search_weights
from edgecil.training.fit_maps import earlier_embeddings_after, fit_maps
from edgecil.training.importance import measure_importance
from edgecil.training.loop import Loop, frozen_network
from edgecil.training.readout import outputs_with, with_outputs
from edgecil.training.stage import FEWER_CALIBRATION_VIEWS, StageData
from edgecil_core import defaults
from edgecil_core.datasets.clips import Clip, labels_of, require_single_label
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.datasets.finding import Data, find_clips
from edgecil_core.domains.domain import BASE, Domain
from edgecil_core.errors import EdgecilError, require_choice
from edgecil_core.formats import storage
from edgecil_core.formats.run import Run, embedding_id_of
from edgecil_core.formats.starter import open_run
from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.heads.step_detectors import StepDetectors
from edgecil_core.labels import require_room_for
from edgecil_core.licences import origins_of
from edgecil_core.network.embedding import Embedder
from edgecil_core.types import Arrays, PathLike

# "head" leaves the backbone frozen, and only enters the new classes in the prototype table.
METHODS: dict[str, type[FineTuning] | None] = {
    "head": None,
    "aft": Aft,
    "finetune": FineTuning,
    "ewc": Ewc,
    "si": SynapticIntelligence,
    "lwf": Lwf,
    "ldc": Ldc,
}


def extend(
    run: Run | PathLike,
    data: Data,
    out: PathLike,
    *,
    method: str = defaults.EXTEND_METHOD,
    folds: Collection[int] | None = None,
    channel: int | None = None,
    search: bool = False,
    search_data: Data | None = None,
    progress: bool = False,
    **settings: Any,
) -> Run:
    """Teaches `run` the classes in `data` and saves the result in `out`. Other keywords are `MethodSettings`.

    `search` chooses AFT's weights on the new held-out clips and on `search_data`, by default the run's held-out clips.
    """
    distributed.require_alone("extend")
    require_choice("method", method, METHODS)
    if settings and method == "head":
        raise EdgecilError(f"The head method has no setting {next(iter(settings))!r}.", "Name a method that trains.")
    if (search and method != "aft") or (search_data is not None and not search):
        raise EdgecilError("The search is for AFT's weights.", "Pass --method aft and --search.")
    chosen, run = MethodSettings(**settings), open_run(run)
    clips = find_clips(data, folds, channel=channel, known=run.labels, imported=set(run.tags) - set(run.outputs))
    _require_fit(run, clips, method, out)
    old_validation = _old_validation(run, search_data) if search else []
    storage.prepare_folder(out, "run")
    corpus = read_with_background(data, clips, run.front_end, progress)
    if search:
        step = _Step(run, corpus, corpus.clips)
        validation = Corpus([*old_validation, *step.data.validation], run.front_end, progress)
        chosen = search_weights(step.try_aft, chosen, settings, validation, step.outputs, progress)
    extended = extend_on(run, corpus, corpus.clips, method, chosen, progress)
    extended.save(out)
    return extended


def extend_on(
    run: Run, corpus: Corpus, clips: Sequence[Clip], method: str, settings: MethodSettings, progress: bool = False
) -> Run:
    step, method_type = _Step(run, corpus, clips), METHODS[method]
    run = step.with_new_backbone(method_type, settings, progress) if method_type else step.run
    table = run.table
    embedded = step.data.embedded(run.embedder(), progress)
    detectors, records = step.data.new_detectors(run.weights, run.front_end, progress)
    used = settings if method_type else None
    grown, stage = step.data.finish(embedded, table, run.weights, step.outputs, records, method, used, run.tagger)
    calibration = step.data.calibration(FEWER_CALIBRATION_VIEWS)
    peaks = {n: run.stream(x).peaks(run.front_end, calibration, run.info.peaks[n]) for n, x in run.domains.items()}
    info = msgspec.structs.replace(run.info, stages=(*run.info.stages, stage), peaks=peaks)
    rows = list(range(len(table.labels), len(table.labels) + len(stage.labels)))
    domains = {name: _with_rows(domain, grown, rows) for name, domain in run.domains.items()}
    if detectors:
        domains = {name: _with_detectors(domain, detectors, run, step.data) for name, domain in domains.items()}
    return replace(run, info=info, domains=domains, origins=run.origins | origins_of(clips))


def _with_rows(domain: Domain, base: PrototypeTable, rows: list[int]) -> Domain:
    """The new classes were heard in the base domain. Another gets them as they should sound there."""
    if domain.info.name == BASE:
        return domain.with_table(base)
    (shift, (credit,)) = domain.room
    moved = base.moved(*domain.from_base) if domain.from_base else base
    return domain.with_table(domain.table().with_prototypes_of(moved, rows, shift, credit))


def _with_detectors(domain: Domain, new: StepDetectors, run: Run, data: StageData) -> Domain:
    """The new detectors were learned with the base domain's batch norms."""
    if domain.from_base:
        new = data.carried(new, run.weights, run.weights | domain.adapter, run.front_end).for_another_room()
    return domain.with_detectors(new.after(domain.detectors))


class _Step:
    """A run with outputs for the new classes, and their clips."""

    def __init__(self, run: Run, corpus: Corpus, clips: Sequence[Clip]) -> None:
        self.outputs = outputs_with(run, labels_of(clips))
        self.data = StageData(corpus, clips, run.info.graph, run.info.recipe, self.outputs)
        self.run = replace(run, weights=with_outputs(run.weights, len(self.outputs)))

    def try_aft(self, settings: MethodSettings) -> tuple[Arrays, Embedder]:
        weights = self._train(Aft, settings, progress=False)[0].network.arrays()
        return weights, replace(self.run, weights=weights).embedder()

    def with_new_backbone(self, method_type: type[FineTuning], settings: MethodSettings, progress: bool) -> Run:
        """Adapters fit the old backbone only, so the new run has none."""
        method, loop = self._train(method_type, settings, progress)
        old, new = self.run, replace(self.run, weights=method.network.arrays())
        measured, _ = fit_maps(old, new.weights, self.data.batches)
        table = old.table.moved(*method.feature_map(measured))
        base = old.domains[BASE]
        detectors = base.detectors and self.data.carried(base.detectors, old.weights, new.weights, old.front_end)
        return replace(
            new,
            info=msgspec.structs.replace(old.info, stages=old.stages_in(BASE)),
            domains={
                BASE: Domain.of(BASE, embedding_id_of(new.weights, new.front_end), table, base.profile, detectors)
            },
            earlier_embeddings=earlier_embeddings_after(old, measured),
            importance=measure_importance(loop, method.old.backbone_vector(), old.importance),
        )

    def _train(
        self, method_type: type[FineTuning], settings: MethodSettings, progress: bool
    ) -> tuple[FineTuning, Loop]:
        run, recipe = self.run, self.run.info.recipe
        # Evaluation mode freezes the batch-norm statistics, which one new class would drag to itself.
        network = frozen_network(run.info.graph, run.front_end, run.weights)
        method = method_type(network, run, settings)
        loop = Loop(
            network,
            torch.optim.Adam(method.parameter_groups(), foreach=True),
            lambda rng: self.data.batches.draw(recipe.batch_size, rng, run.front_end),
            method.loss,
            method.batches,
            recipe.seed + len(run.info.stages),
        )
        loop.run(progress)
        return method, loop


def _require_fit(run: Run, clips: Sequence[Clip], method: str, out: PathLike) -> None:
    require_room_for(len({*run.labels, *labels_of(clips)}))
    if not run.info.recipe.multi_label:
        require_single_label(clips)
    elif METHODS[method]:
        raise EdgecilError(f"The {method} method is for one label a clip.", "Extend a multi-label run with head.")
    if METHODS[method] and (adapted := ", ".join(name for name in run.domains if name != BASE)):
        if storage.kind_of(out) == "run" and open_run(out).model_id == run.model_id:
            raise EdgecilError(f"That would overwrite the adapters for {adapted}.", "Choose another folder.")
        logging.getLogger("edgecil").warning("The new backbone will need new adapters for %s.", adapted)


def _old_validation(run: Run, data: Data | None) -> list[Clip]:
    own = [clip for stage in run.stages_in(BASE) for clip in stage.validation_clips if Path(clip.path).is_file()]
    if not (
        clips := [
            clip for clip in (own if data is None else find_clips(data, known=run.labels)) if clip.label in run.outputs
        ]
    ):
        raise EdgecilError("The search needs validation clips of the old classes.", "Name some with --search-data.")
    return clips
