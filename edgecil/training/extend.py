"""Adds classes to a run, with none of the old audio."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import torch

from edgecil.core import storage
from edgecil.core.augment import Augmenter
from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip, Data, find_clips, labels_of, split_clips
from edgecil.core.errors import EdgecilError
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
    progress: bool = False,
    **settings: Any,
) -> Run:
    """Teaches `run` the classes in `data` and saves the result in `out`. Other keywords are `MethodSettings`."""
    require_method(method, METHODS)
    if settings and method == "head":
        raise EdgecilError(f"The head method has no setting {next(iter(settings))!r}.", "Name a method that trains.")
    method_settings, run, clips = MethodSettings(**settings), open_run(run), find_clips(data, folds)
    require_room_for(len({*run.labels, *labels_of(clips)}))
    storage.prepare_folder(out, "run")
    corpus = Corpus(clips, run.front_end, progress)
    corpus.require_labels(labels_of(clips))
    extended = extend_on(run, corpus, corpus.clips, method, method_settings, progress)
    extended.save(out)
    return extended


def require_method(method: str, known: Collection[str]) -> None:
    if method not in known:
        raise EdgecilError(f"There is no method named {method!r}.", f"Choose one of {', '.join(known)}.")


def extend_on(
    run: Run, corpus: Corpus, clips: Sequence[Clip], method: str, settings: MethodSettings, progress: bool = False
) -> Run:
    recipe = run.info.recipe
    outputs = list(dict.fromkeys([*run.labels, *labels_of(clips)]))
    training, validation = split_clips(clips, recipe.validation, recipe.seed)
    batches = Batches(corpus, training, outputs, Augmenter(run.front_end, run.info.graph.stride), recipe.augment)
    run = replace(run, weights=_with_outputs(run.weights, len(outputs)))
    if method_type := METHODS[method]:
        run = _train_backbone(run, batches, method_type, settings, progress)

    embedded = EmbeddedClips(run.embedder(), corpus, clips, recipe.augment, progress)
    accuracy = embedded.validate(run.table, training, validation)
    recorded = msgspec.structs.asdict(settings) if method_type else {}
    stage = Stage(
        method, tuple(labels_of(clips)), recorded, tuple(training), tuple(validation), accuracy, tuple(corpus.skipped)
    )
    calibration, _ = batches.mels(CALIBRATION_VIEWS // 4, np.random.default_rng(recipe.seed))
    peaks = run.stream().peaks(run.front_end, calibration, at_least=run.info.peaks)
    info = msgspec.structs.replace(run.info, stages=(*run.info.stages, stage), peaks=peaks)
    return replace(run, info=info, table=embedded.enter(run.table, run.weights, outputs))


def _with_outputs(weights: Arrays, count: int) -> Arrays:
    """Each new output starts as the mean of the old ones, so that it neither wins nor loses at first."""
    old = {name: weights[name] for name in ("classifier.weight", "classifier.bias")}
    return weights | {
        n: np.concatenate([x, x.mean(0, keepdims=True).repeat(count - len(x), 0)]) for n, x in old.items()
    }


def _train_backbone(
    run: Run, batches: Batches, method_type: type[FineTuning], settings: MethodSettings, progress: bool
) -> Run:
    network = Network(run.info.graph, run.front_end, len(run.weights["classifier.bias"]))
    network.load_arrays(run.weights)
    # Evaluation mode freezes the batch-norm statistics, which one new class would drag to itself.
    network.to(best_device()).eval()
    method, recipe = method_type(network, run, settings), run.info.recipe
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
