"""Adds classes to a run, with none of the old audio."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from edgecil.core import storage
from edgecil.core.augment import Augmenter
from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip, Data, find_clips, labels_of, split_clips
from edgecil.core.errors import EdgecilError, require_choice
from edgecil.core.labels import require_room_for
from edgecil.core.run import Run, Stage, open_run
from edgecil.core.units import Arrays, PathLike
from edgecil.training.aft import Aft
from edgecil.training.batches import Batches
from edgecil.training.importance import measure_importance
from edgecil.training.lessons import EmbeddedClips
from edgecil.training.loop import Loop, best_device
from edgecil.training.methods import FineTuning, MethodSettings
from edgecil.training.network import Network
from edgecil.training.rivals import Ewc, Ldc, Lwf, SynapticIntelligence
from edgecil.training.search import search_weights
from edgecil.training.train import CALIBRATION_VIEWS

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
    search: bool = False,
    search_data: Data | None = None,
    progress: bool = False,
    **settings: Any,
) -> Run:
    """Teaches `run` the classes in `data` and saves the result in `out`. Other keywords are `MethodSettings`.

    `search` chooses AFT's weights on the new held-out clips and on `search_data`, by default the run's held-out clips.
    """
    require_choice("method", method, METHODS)
    if settings and method == "head":
        raise EdgecilError(f"The head method has no setting {next(iter(settings))!r}.", "Name a method that trains.")
    if (search and method != "aft") or (search_data is not None and not search):
        raise EdgecilError("The search is for AFT's weights.", "Pass --method aft and --search.")
    chosen, run, clips = MethodSettings(**settings), open_run(run), find_clips(data, folds)
    require_room_for(len({*run.labels, *labels_of(clips)}))
    old_validation = _old_validation(run, search_data) if search else []
    storage.prepare_folder(out, "run")
    corpus = Corpus(clips, run.front_end, progress)
    corpus.require_labels(labels_of(clips))
    if search:
        step = _Step(run, corpus, corpus.clips)
        validation = Corpus([*old_validation, *step.validation], run.front_end, progress)
        chosen = search_weights(partial(step.train, Aft), chosen, settings, validation, step.outputs, progress)
    extended = extend_on(run, corpus, corpus.clips, method, chosen, progress)
    extended.save(out)
    return extended


def extend_on(
    run: Run, corpus: Corpus, clips: Sequence[Clip], method: str, settings: MethodSettings, progress: bool = False
) -> Run:
    step, method_type, recipe = _Step(run, corpus, clips), METHODS[method], run.info.recipe
    run = step.train(method_type, settings, progress) if method_type else step.run
    embedded = EmbeddedClips(run.embedder(), corpus, clips, recipe.augment, progress)
    stage = Stage(
        method,
        tuple(labels_of(clips)),
        msgspec.structs.asdict(settings) if method_type else {},
        tuple(step.training),
        tuple(step.validation),
        embedded.validate(run.table, step.training, step.validation),
        tuple(corpus.skipped),
    )
    calibration, _ = step.batches.mels(CALIBRATION_VIEWS // 4, np.random.default_rng(recipe.seed))
    peaks = run.stream().peaks(run.front_end, calibration, at_least=run.info.peaks)
    info = msgspec.structs.replace(run.info, stages=(*run.info.stages, stage), peaks=peaks)
    return replace(run, info=info, table=embedded.enter(run.table, run.weights, step.outputs))


class _Step:
    """A run with outputs for the new classes, and their clips."""

    def __init__(self, run: Run, corpus: Corpus, clips: Sequence[Clip]) -> None:
        recipe, augmenter = run.info.recipe, Augmenter(run.front_end, run.info.graph.stride)
        self.outputs = list(dict.fromkeys([*run.labels, *labels_of(clips)]))
        self.training, self.validation = split_clips(clips, recipe.validation, recipe.seed)
        self.batches = Batches(corpus, self.training, self.outputs, augmenter, recipe.augment)
        self.run = replace(run, weights=_with_outputs(run.weights, len(self.outputs)))

    def train(self, method_type: type[FineTuning], settings: MethodSettings, progress: bool = False) -> Run:
        run, batches, recipe = self.run, self.batches, self.run.info.recipe
        network = Network(run.info.graph, run.front_end, len(run.weights["classifier.bias"]))
        network.load_arrays(run.weights)
        # Evaluation mode freezes the batch-norm statistics, which one new class would drag to itself.
        network.to(best_device()).eval()
        method = method_type(network, run, settings)
        loop = Loop(
            network,
            torch.optim.Adam(method.parameter_groups(), foreach=True),
            lambda rng: batches.draw(recipe.batch_size, rng, run.front_end),
            method.loss,
            settings.batches,
            recipe.seed + len(run.info.stages),
        )
        loop.run(progress)
        views, _ = batches.draw(CALIBRATION_VIEWS, np.random.default_rng(recipe.seed), run.front_end)
        table = run.table.moved(*method.feature_map(views.to(best_device())))
        importance = measure_importance(loop, method.old.backbone_vector(), run.importance)
        return replace(run, weights=network.arrays(), table=table, importance=importance)


def _old_validation(run: Run, data: Data | None) -> list[Clip]:
    own = [clip for stage in run.info.stages for clip in stage.validation_clips if Path(clip.path).is_file()]
    if not (clips := [clip for clip in (own if data is None else find_clips(data)) if clip.label in run.labels]):
        raise EdgecilError("The search needs validation clips of the old classes.", "Name some with --search-data.")
    return clips


def _with_outputs(weights: Arrays, count: int) -> Arrays:
    """Each new output starts as the mean of the old ones, so that it neither wins nor loses at first."""
    old = {name: weights[name] for name in ("classifier.weight", "classifier.bias")}
    return weights | {
        n: np.concatenate([x, x.mean(0, keepdims=True).repeat(count - len(x), 0)]) for n, x in old.items()
    }
