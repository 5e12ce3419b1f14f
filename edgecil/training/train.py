"""The first training: labelled clips in, a run out."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgecil.core import storage
from edgecil.core.architectures import ARCHITECTURES
from edgecil.core.backbone import FloatStream
from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip, Data, find_clips, is_multi_label, labels_of, split_clips
from edgecil.core.domain import BASE, Domain
from edgecil.core.embedding import Embedder
from edgecil.core.errors import EdgecilError
from edgecil.core.run import Recipe, Run, RunInfo, Stage, read_run, space_of
from edgecil.core.starter import open_run
from edgecil.core.units import PathLike
from edgecil.training import team
from edgecil.training.batches import Batches
from edgecil.training.filter_banks import new_front_end
from edgecil.training.first_stage import CALIBRATION_VIEWS, checkpoint_for, first_loop, profile_of
from edgecil.training.importance import measure_importance
from edgecil.training.lessons import EmbeddedClips
from edgecil.training.loop import CHECKPOINT_NAME, best_device, seeded
from edgecil.training.network import Network
from edgecil.training.transfer import train_from


def train(
    data: Data,
    out: PathLike,
    *,
    from_run: Run | PathLike | None = None,
    folds: Collection[int] | None = None,
    channel: int | None = None,
    progress: bool = False,
    **recipe: Any,
) -> Run:
    """Trains on `data` and saves the run in `out`. Other keywords are the fields of `Recipe`.

    `from_run` is a run, or "starter", whose backbone it starts from. That stays as it is, unless `epochs` is given.
    If the same call was interrupted before, it goes on from where that one stopped. Under `torchrun`, the
    processes share each batch, and the first one saves the run.
    """
    clips = find_clips(data, folds, channel=channel)
    start = None if from_run is None else open_run(from_run)
    settings = recipe_for(clips, recipe, start)
    if len(labels_of(clips)) < 2:
        raise EdgecilError(
            f"The data has only one class, {clips[0].label!r}.", "Add a second, such as a folder of other sounds."
        )
    if start and storage.kind_of(out) == "run" and read_run(out).info == start.info:
        raise EdgecilError(f"That would overwrite the run at {out}, which it starts from.", "Choose another folder.")
    checkpoint = storage.prepare_folder(out, "run") / CHECKPOINT_NAME
    progress = progress and not team.rank()
    corpus = read_corpus(clips, settings, progress, start)
    with team.joined():
        if start:
            run = train_from(start, corpus, settings, progress, checkpoint)
        else:
            run = train_on(corpus, corpus.clips, settings, progress, checkpoint)
        if not team.rank():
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
    loop.run(progress, checkpoint_for(checkpoint, [recipe, training], calibration))

    def finish() -> Run:
        weights = network.arrays()
        embedded = EmbeddedClips(Embedder(front_end, FloatStream(graph, weights)), corpus, clips, recipe, progress)
        table = embedded.first_table()
        accuracy = embedded.validate(table, training, validation)
        stage = Stage("train", tuple(labels), {}, tuple(training), tuple(validation), accuracy, tuple(corpus.skipped))
        info = RunInfo(recipe, (stage,), graph, {BASE: FloatStream(graph, weights).peaks(front_end, calibration)})
        table = embedded.enter(table, weights, labels)
        base = Domain.of(BASE, space_of(weights, front_end), table, profile_of(front_end, corpus, clips))
        return Run(front_end, {BASE: base}, {}, info, weights, measure_importance(loop, start, {}))

    return team.from_first(finish)
