"""Adds classes to a run, with none of the old audio."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from edgecil.core import storage
from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip, Data, find_clips, labels_of, require_single_label, split_clips
from edgecil.core.domain import BASE, Domain
from edgecil.core.embedding import Embedder
from edgecil.core.errors import EdgecilError, require_choice
from edgecil.core.labels import require_room_for
from edgecil.core.run import Run, Stage, space_of
from edgecil.core.starter import open_run
from edgecil.core.table import PrototypeTable
from edgecil.core.units import Arrays, PathLike
from edgecil.training import team
from edgecil.training.aft import Aft
from edgecil.training.batches import Batches
from edgecil.training.first_stage import CALIBRATION_VIEWS
from edgecil.training.importance import measure_importance
from edgecil.training.lessons import EmbeddedClips
from edgecil.training.loop import Loop, best_device
from edgecil.training.methods import FineTuning, MethodSettings
from edgecil.training.network import Network
from edgecil.training.readout import with_outputs
from edgecil.training.rivals import Ewc, Ldc, Lwf, SynapticIntelligence
from edgecil.training.search import search_weights
from edgecil.training.spaces import fit_maps, former_spaces_after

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
    method: str = "head",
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
    team.require_alone("extend")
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
    corpus = Corpus(clips, run.front_end, progress)
    corpus.require_labels(labels_of(clips))
    if search:
        step = _Step(run, corpus, corpus.clips)
        validation = Corpus([*old_validation, *step.validation], run.front_end, progress)
        chosen = search_weights(step.try_aft, chosen, settings, validation, step.outputs, progress)
    extended = extend_on(run, corpus, corpus.clips, method, chosen, progress)
    extended.save(out)
    return extended


def extend_on(
    run: Run, corpus: Corpus, clips: Sequence[Clip], method: str, settings: MethodSettings, progress: bool = False
) -> Run:
    step, method_type, recipe = _Step(run, corpus, clips), METHODS[method], run.info.recipe
    run = step.with_new_backbone(method_type, settings, progress) if method_type else step.run
    embedded, table = EmbeddedClips(run.embedder(), corpus, clips, recipe, progress), run.table
    stage = Stage(
        method,
        tuple(labels_of(clips)),
        msgspec.structs.asdict(settings) if method_type else {},
        tuple(step.training),
        tuple(step.validation),
        embedded.validate(table, step.training, step.validation),
        tuple(corpus.skipped),
    )
    calibration, _ = step.batches.mels(CALIBRATION_VIEWS // 4, np.random.default_rng(recipe.seed))
    peaks = {n: run.stream(x).peaks(run.front_end, calibration, run.info.peaks[n]) for n, x in run.domains.items()}
    info = msgspec.structs.replace(run.info, stages=(*run.info.stages, stage), peaks=peaks)
    grown = embedded.enter(table, run.weights, step.outputs)
    rows = list(range(len(table.labels), len(table.labels) + len(stage.labels)))
    return replace(run, info=info, domains={name: _with_rows(x, grown, rows) for name, x in run.domains.items()})


def _with_rows(domain: Domain, base: PrototypeTable, rows: list[int]) -> Domain:
    """The new classes were heard in the base domain. Another gets them as they should sound there."""
    if domain.info.name == BASE:
        return domain.with_table(base)
    (shift, (credit,)), moved = domain.room, base.moved(*domain.from_base) if domain.from_base else base
    return domain.with_table(domain.table().with_prototypes_of(moved, rows, shift, credit))


class _Step:
    """A run with outputs for the new classes, and their clips."""

    def __init__(self, run: Run, corpus: Corpus, clips: Sequence[Clip]) -> None:
        recipe = run.info.recipe
        self.outputs = list(dict.fromkeys([*run.outputs, *labels_of(clips)]))
        self.training, self.validation = split_clips(clips, recipe.validation, recipe.seed)
        self.batches = Batches(corpus, self.training, self.outputs, run.info.graph, recipe)
        self.run = replace(run, weights=with_outputs(run.weights, len(self.outputs)))

    def try_aft(self, settings: MethodSettings) -> tuple[Arrays, Embedder]:
        weights = self._train(Aft, settings, progress=False)[0].network.arrays()
        return weights, replace(self.run, weights=weights).embedder()

    def with_new_backbone(self, method_type: type[FineTuning], settings: MethodSettings, progress: bool) -> Run:
        """Adapters fit the old backbone only, so the new run has none."""
        method, loop = self._train(method_type, settings, progress)
        old, new = self.run, replace(self.run, weights=method.network.arrays())
        measured, _ = fit_maps(old, new.weights, self.batches)
        table = old.table.moved(*method.feature_map(measured))
        return replace(
            new,
            info=msgspec.structs.replace(old.info, stages=old.stages_in(BASE)),
            domains={BASE: Domain.of(BASE, space_of(new.weights, new.front_end), table, old.domains[BASE].profile)},
            former_spaces=former_spaces_after(old, measured),
            importance=measure_importance(loop, method.old.backbone_vector(), old.importance),
        )

    def _train(
        self, method_type: type[FineTuning], settings: MethodSettings, progress: bool
    ) -> tuple[FineTuning, Loop]:
        run, recipe = self.run, self.run.info.recipe
        # Evaluation mode freezes the batch-norm statistics, which one new class would drag to itself.
        network = Network.of(run.info.graph, run.front_end, run.weights).to(best_device()).eval()
        method = method_type(network, run, settings)
        loop = Loop(
            network,
            torch.optim.Adam(method.parameter_groups(), foreach=True),
            lambda rng: self.batches.draw(recipe.batch_size, rng, run.front_end),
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
        if storage.kind_of(out) == "run" and open_run(out).space == run.space:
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
