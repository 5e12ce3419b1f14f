"""The first training: labelled clips in, a run out."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch.nn import functional

from edgecil.core import storage
from edgecil.core.augment import Augmenter
from edgecil.core.backbone import FloatStream
from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip, Data, find_clips, labels_of, split_clips
from edgecil.core.embedding import Embedder
from edgecil.core.errors import EdgecilError
from edgecil.core.frontend import FrontEndSettings
from edgecil.core.graph import build_graph
from edgecil.core.run import Recipe, Run, RunInfo, Stage
from edgecil.core.units import PathLike
from edgecil.training.batches import Batches, new_front_end
from edgecil.training.importance import measure_importance
from edgecil.training.lessons import EmbeddedClips
from edgecil.training.loop import CHECKPOINT_NAME, Checkpoint, Loop, best_device
from edgecil.training.network import Network

CALIBRATION_VIEWS = 256


def train(
    data: Data, out: PathLike, *, folds: Collection[int] | None = None, progress: bool = False, **recipe: Any
) -> Run:
    """Trains on `data` and saves the run in `out`. Other keywords are the fields of `Recipe`.

    If the same call was interrupted before, it goes on from where that one stopped.
    """
    settings = Recipe(**recipe)
    front_end = new_front_end(FrontEndSettings())
    clips = find_clips(data, folds)
    if len(labels_of(clips)) < 2:
        raise EdgecilError(
            f"The data has only one class, {clips[0].label!r}.", "Add a second, such as a folder of other sounds."
        )
    checkpoint = storage.prepare_folder(out, "run") / CHECKPOINT_NAME
    corpus = Corpus(clips, front_end, progress)
    corpus.require_labels(labels_of(clips))
    run = train_on(corpus, corpus.clips, settings, progress, checkpoint)
    run.save(out)
    checkpoint.unlink()
    return run


def train_on(
    corpus: Corpus, clips: Sequence[Clip], recipe: Recipe, progress: bool = False, checkpoint: Path | None = None
) -> Run:
    labels = labels_of(clips)
    training, validation = split_clips(clips, recipe.validation, recipe.seed)
    front_end = corpus[clips[0]].front_end
    graph = build_graph(recipe.backbone, recipe.width, front_end.settings.coefficients)
    batches = Batches(corpus, training, labels, Augmenter(front_end, graph.stride), recipe.augment)
    calibration, _ = batches.mels(CALIBRATION_VIEWS, np.random.default_rng(recipe.seed))
    front_end = front_end.standardized_on(np.concatenate(calibration))

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        network = Network(graph, front_end, len(labels)).to(best_device())
    start = network.backbone_vector().detach()
    loop = Loop(
        network,
        torch.optim.AdamW(network.parameters(), recipe.learning_rate, weight_decay=0.05, foreach=True),
        lambda rng: batches.draw(recipe.batch_size, rng, front_end),
        lambda features, targets: functional.cross_entropy(network(features), targets, label_smoothing=0.1),
        _steps(recipe, len(training)),
        recipe.seed,
    )
    job = storage.digest(msgspec.json.encode([recipe, training]) + calibration.tobytes())
    loop.run(progress, Checkpoint(checkpoint, job) if checkpoint else None)

    weights = network.arrays()
    embedded = EmbeddedClips(Embedder(front_end, FloatStream(graph, weights)), corpus, clips, recipe.augment, progress)
    table = embedded.first_table()
    accuracy = embedded.validate(table, training, validation)
    stage = Stage("train", tuple(labels), {}, tuple(training), tuple(validation), accuracy, tuple(corpus.skipped))
    info = RunInfo(recipe, (stage,), graph, FloatStream(graph, weights).peaks(front_end, calibration))
    return Run(info, front_end, weights, embedded.enter(table, weights, labels), measure_importance(loop, start, {}))


def _steps(recipe: Recipe, clips: int) -> int:
    batches = math.ceil(clips / recipe.batch_size)
    return recipe.epochs * batches if recipe.epochs else min(max(50 * batches, 200), 2_000)
