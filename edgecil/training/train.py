"""The first training: labelled clips in, a run out."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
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
from edgecil.core.domain import BASE, Domain, FeatureMap
from edgecil.core.embedding import Embedder
from edgecil.core.errors import EdgecilError
from edgecil.core.frontend import FrontEnd
from edgecil.core.run import Recipe, Run, RunInfo, Stage, read_run, space_of
from edgecil.core.starter import open_run
from edgecil.core.units import Arrays, Floats, PathLike
from edgecil.training.batches import Batches
from edgecil.training.filter_banks import new_front_end
from edgecil.training.importance import measure_importance
from edgecil.training.lessons import EmbeddedClips
from edgecil.training.loop import CHECKPOINT_NAME, Checkpoint, Loop, best_device, seeded
from edgecil.training.network import Network, classification_loss
from edgecil.training.readout import discriminant_classifier
from edgecil.training.spaces import fit_maps, former_spaces_after

CALIBRATION_VIEWS = 256
# The covariance of the run that training starts from counts as at most this many examples.
INHERITED_EXAMPLES = 300


def train(
    data: Data,
    out: PathLike,
    *,
    from_run: Run | PathLike | None = None,
    folds: Collection[int] | None = None,
    progress: bool = False,
    **recipe: Any,
) -> Run:
    """Trains on `data` and saves the run in `out`. Other keywords are the fields of `Recipe`.

    `from_run` is a run, or "starter", whose backbone it starts from. That stays as it is, unless `epochs` is given.
    If the same call was interrupted before, it goes on from where that one stopped.
    """
    clips = find_clips(data, folds)
    start = None if from_run is None else open_run(from_run)
    settings = recipe_for(clips, recipe, start)
    if len(labels_of(clips)) < 2:
        raise EdgecilError(
            f"The data has only one class, {clips[0].label!r}.", "Add a second, such as a folder of other sounds."
        )
    if start and storage.kind_of(out) == "run" and read_run(out).info == start.info:
        raise EdgecilError(f"That would overwrite the run at {out}, which it starts from.", "Choose another folder.")
    checkpoint = storage.prepare_folder(out, "run") / CHECKPOINT_NAME
    corpus = read_corpus(clips, settings, progress, start)
    if start:
        run = train_from(start, corpus, settings, progress, checkpoint)
    else:
        run = train_on(corpus, corpus.clips, settings, progress, checkpoint)
    run.save(out)
    checkpoint.unlink(missing_ok=True)
    return run


def recipe_for(clips: Sequence[Clip], given: dict[str, Any], start: Run | None = None) -> Recipe:
    inherited = {name: getattr(start.info.recipe, name) for name in ("backbone", "width", "window") if start}
    if clash := next((name for name, value in inherited.items() if given.get(name, value) != value), None):
        raise EdgecilError(f"The {clash} comes from the run that it starts from.", f"Leave --{clash} out.")
    if (recipe := Recipe(**given | inherited)).pretrained and not start:
        raise EdgecilError(
            f"{recipe.backbone} is pretrained.", "Start from the starter or an imported run with --from."
        )
    return msgspec.structs.replace(recipe, multi_label=recipe.multi_label or is_multi_label(clips))


def read_corpus(clips: Sequence[Clip], recipe: Recipe, progress: bool, start: Run | None = None) -> Corpus:
    front_end = start.front_end if start else new_front_end(ARCHITECTURES[recipe.backbone].front_end)
    corpus = Corpus(clips, front_end, progress)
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
    loop.run(progress, _checkpoint(checkpoint, [recipe, training], calibration))

    weights = network.arrays()
    embedded = EmbeddedClips(Embedder(front_end, FloatStream(graph, weights)), corpus, clips, recipe, progress)
    table = embedded.first_table()
    accuracy = embedded.validate(table, training, validation)
    stage = Stage("train", tuple(labels), {}, tuple(training), tuple(validation), accuracy, tuple(corpus.skipped))
    info = RunInfo(recipe, (stage,), graph, {BASE: FloatStream(graph, weights).peaks(front_end, calibration)})
    table = embedded.enter(table, weights, labels)
    base = Domain.of(BASE, space_of(weights, front_end), table, profile_of(front_end, corpus, clips))
    return Run(front_end, {BASE: base}, {}, info, weights, measure_importance(loop, start, {}))


def train_from(start: Run, corpus: Corpus, recipe: Recipe, progress: bool, checkpoint: Path) -> Run:
    """Only the new labels remain. The table keeps what `start` knows of sound in general."""
    clips, labels, graph, front_end = corpus.clips, labels_of(corpus.clips), start.info.graph, start.front_end
    training, validation = split_clips(clips, recipe.validation, recipe.seed)
    batches = Batches(corpus, training, labels, graph, recipe)
    calibration, _ = batches.mels(CALIBRATION_VIEWS // 4, np.random.default_rng(recipe.seed))
    table = replace(start.table.without_classes(INHERITED_EXAMPLES), multi_label=recipe.multi_label)
    weights, importance, onward = start.weights, start.importance, FeatureMap.identity(graph.learned_size)

    def embed() -> EmbeddedClips:
        return EmbeddedClips(Embedder(front_end, FloatStream(graph, weights)), corpus, clips, recipe, progress)

    embedded = embed()
    weights = weights | discriminant_classifier(table.taught(embedded.lessons(training)), labels)
    if recipe.epochs:
        # A few clips would drag a pretrained backbone's statistics to themselves.
        network = Network.of(graph, front_end, weights).to(best_device()).train(not recipe.pretrained)
        before, loop = (
            network.backbone_vector().detach(),
            first_loop(network, batches, front_end, recipe, len(training)),
        )
        loop.run(progress, _checkpoint(checkpoint, [recipe, training, start.space], calibration))
        weights, importance = network.arrays(), measure_importance(loop, before, {})
        onward, _ = fit_maps(start, weights, batches)
        table, embedded = table.moved(*onward), embed()
    accuracy = embedded.validate(table, training, validation)
    stage = Stage("train", tuple(labels), {}, tuple(training), tuple(validation), accuracy, tuple(corpus.skipped))
    peaks = FloatStream(graph, weights).peaks(front_end, calibration, start.info.peaks[BASE])
    # Even with the same backbone it needs a space of its own, since the adapters of `start` have other classes.
    space = space_of(weights | {"outputs": weights["classifier.weight"]}, front_end)
    base = Domain.of(BASE, space, embedded.enter(table, weights, labels), profile_of(front_end, corpus, clips))
    info = RunInfo(recipe, (stage,), graph, {BASE: peaks})
    return Run(front_end, {BASE: base}, former_spaces_after(start, onward), info, weights, importance)


def _checkpoint(path: Path | None, job: object, calibration: Floats) -> Checkpoint | None:
    return Checkpoint(path, storage.digest(msgspec.json.encode(job) + calibration.tobytes())) if path else None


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
