"""The first training: labelled clips in, a run out."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from edgecil.core import router, storage
from edgecil.core.architectures import ARCHITECTURES
from edgecil.core.backbone import FloatStream
from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip, Data, class_groups, find_clips, is_multi_label, labels_of, split_clips
from edgecil.core.domain import BASE, Domain
from edgecil.core.embedding import Embedder
from edgecil.core.errors import EdgecilError
from edgecil.core.frontend import FrontEnd
from edgecil.core.run import Recipe, Run, RunInfo, Stage, space_of
from edgecil.core.units import Arrays, PathLike
from edgecil.training.batches import Batches
from edgecil.training.filter_banks import new_front_end
from edgecil.training.importance import measure_importance
from edgecil.training.lessons import EmbeddedClips
from edgecil.training.loop import CHECKPOINT_NAME, Checkpoint, Loop, best_device, seeded
from edgecil.training.network import Network, classification_loss

CALIBRATION_VIEWS = 256


def train(
    data: Data, out: PathLike, *, folds: Collection[int] | None = None, progress: bool = False, **recipe: Any
) -> Run:
    """Trains on `data` and saves the run in `out`. Other keywords are the fields of `Recipe`.

    If the same call was interrupted before, it goes on from where that one stopped.
    """
    clips = find_clips(data, folds)
    settings = recipe_for(clips, recipe)
    if len(labels_of(clips)) < 2:
        raise EdgecilError(
            f"The data has only one class, {clips[0].label!r}.", "Add a second, such as a folder of other sounds."
        )
    checkpoint = storage.prepare_folder(out, "run") / CHECKPOINT_NAME
    corpus = read_corpus(clips, settings, progress)
    run = train_on(corpus, corpus.clips, settings, progress, checkpoint)
    run.save(out)
    checkpoint.unlink()
    return run


def recipe_for(clips: Sequence[Clip], given: dict[str, Any]) -> Recipe:
    recipe = Recipe(**given)
    return msgspec.structs.replace(recipe, multi_label=recipe.multi_label or is_multi_label(clips))


def read_corpus(clips: Sequence[Clip], recipe: Recipe, progress: bool) -> Corpus:
    corpus = Corpus(clips, new_front_end(ARCHITECTURES[recipe.backbone].front_end), progress)
    corpus.require_labels(labels_of(clips))
    return corpus


def train_on(
    corpus: Corpus, clips: Sequence[Clip], recipe: Recipe, progress: bool = False, checkpoint: Path | None = None
) -> Run:
    labels = labels_of(clips)
    training, validation = split_clips(clips, recipe.validation, recipe.seed)
    graph = ARCHITECTURES[recipe.backbone].graph(recipe.width, recipe.window)
    batches = Batches(corpus, training, labels, graph, recipe)
    calibration, _ = batches.mels(CALIBRATION_VIEWS, np.random.default_rng(recipe.seed))
    front_end = corpus.front_end.standardized_on(np.concatenate(calibration))

    with seeded(recipe.seed):
        network = Network(graph, front_end, len(labels)).to(best_device())
    start = network.backbone_vector().detach()
    loop = first_loop(network, batches, front_end, recipe, len(training))
    job = storage.digest(msgspec.json.encode([recipe, training]) + calibration.tobytes())
    loop.run(progress, Checkpoint(checkpoint, job) if checkpoint else None)

    weights = network.arrays()
    embedded = EmbeddedClips(Embedder(front_end, FloatStream(graph, weights)), corpus, clips, recipe, progress)
    table = embedded.first_table()
    accuracy = embedded.validate(table, training, validation)
    stage = Stage("train", tuple(labels), {}, tuple(training), tuple(validation), accuracy, tuple(corpus.skipped))
    info = RunInfo(recipe, (stage,), graph, {BASE: FloatStream(graph, weights).peaks(front_end, calibration)})
    table = embedded.enter(table, weights, labels)
    base = Domain.of(BASE, space_of(weights, front_end), table, profile_of(front_end, corpus, clips))
    return Run(front_end, {BASE: base}, {}, info, weights, measure_importance(loop, start, {}))


def first_loop(network: Network, batches: Batches, front_end: FrontEnd, recipe: Recipe, clips: int) -> Loop:
    per_epoch = math.ceil(clips / recipe.batch_size)
    return Loop(
        network,
        torch.optim.AdamW(network.parameters(), recipe.rate, weight_decay=0.05, foreach=True),
        lambda rng: batches.draw(recipe.batch_size, rng, front_end),
        lambda features, targets: classification_loss(network(features), targets),
        recipe.epochs * per_epoch if recipe.epochs else min(max(50 * per_epoch, 200), 2_000),
        recipe.seed,
    )


def profile_of(front_end: FrontEnd, corpus: Corpus, clips: Sequence[Clip]) -> Arrays:
    groups = class_groups(clips)
    return router.make_profile(front_end, ([corpus[clip].mel for clip in group] for group in groups))
