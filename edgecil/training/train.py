"""The first training: labelled clips in, a run out."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgecil.training import distributed
from edgecil.training.background import background_clips, read_with_background, without_background
from edgecil.training.filter_banks import new_front_end
from edgecil.training.first_stage import checkpoint_for, first_detectors, first_loop, profile_of
from edgecil.training.importance import measure_importance
from edgecil.training.loop import CHECKPOINT_NAME, best_device, seeded
from edgecil.training.network import Network
from edgecil.training.stage import CALIBRATION_VIEWS, StageData
from edgecil.training.transfer import train_from
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.datasets.clips import Clip, is_multi_label, labels_of
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.datasets.finding import Data, find_clips
from edgecil_core.domains.domain import BASE, Domain
from edgecil_core.errors import EdgecilError
from edgecil_core.formats import storage
from edgecil_core.formats.run import Recipe, Run, RunInfo, embedding_id_of, read_run
from edgecil_core.formats.starter import open_run
from edgecil_core.licences import origins_of
from edgecil_core.network.architectures import ARCHITECTURES
from edgecil_core.network.backbone import FloatStream
from edgecil_core.network.embedding import Embedder
from edgecil_core.types import PathLike


def train(
    data: Data,
    out: PathLike,
    *,
    from_run: Run | PathLike | None = None,
    background: PathLike | None = None,
    folds: Collection[int] | None = None,
    channel: int | None = None,
    progress: bool = False,
    **recipe: Any,
) -> Run:
    """Trains on `data` and saves the run in `out`. Other keywords are the fields of `Recipe`.

    `from_run` is a run, or "starter", whose backbone it starts from. That stays as it is, unless `epochs` is given.
    `background` is a recording, or a folder of them, that holds none of the sounds.
    If the same call was interrupted before, it goes on from where that one stopped. Under `torchrun`, the
    processes share each batch, and the first one saves the run.
    """
    ignored = [] if background is None else background_clips(background, channel)
    clips = without_background(find_clips(data, folds, channel=channel), ignored)
    start = None if from_run is None else open_run(from_run)
    settings = recipe_for(clips, recipe, start)
    if len(labels_of(clips)) < 2 and not settings.detectors:
        raise EdgecilError(f"The data has only one class, {clips[0].label!r}.", "Leave --no-detectors out.")
    if start and storage.kind_of(out) == "run" and read_run(out).info == start.info:
        raise EdgecilError(f"That would overwrite the run at {out}, which it starts from.", "Choose another folder.")
    checkpoint = storage.prepare_folder(out, "run") / CHECKPOINT_NAME
    progress = progress and not distributed.rank()
    front_end = start.front_end if start else front_end_for(settings)
    corpus = read_with_background(data, clips, front_end, progress, ignored)
    with distributed.joined():
        if start:
            run = train_from(start, corpus, settings, progress, checkpoint)
        else:
            run = train_on(corpus, corpus.clips, settings, progress, checkpoint)
        if not distributed.rank():
            run.save(out)
            checkpoint.unlink(missing_ok=True)
    return run


def recipe_for(clips: Sequence[Clip], given: dict[str, Any], start: Run | None = None) -> Recipe:
    inherited = {
        name: getattr(start.info.recipe, name) for name in ("backbone", "width", "window", "pretrained") if start
    }
    if clash := next((name for name, value in inherited.items() if given.get(name, value) != value), None):
        raise EdgecilError(f"The {clash} comes from the run that it starts from.", f"Leave --{clash} out.")
    if given.get("backbone") in ("starter", "yamnet", "panns-cnn14") and not start:
        raise EdgecilError("That backbone is pretrained.", "Start from the starter or an imported run with --from.")
    recipe = Recipe(**given | inherited)
    return msgspec.structs.replace(recipe, multi_label=recipe.multi_label or is_multi_label(clips))


def front_end_for(recipe: Recipe) -> FrontEnd:
    return new_front_end(ARCHITECTURES[recipe.backbone].front_end)


def train_on(
    corpus: Corpus, clips: Sequence[Clip], recipe: Recipe, progress: bool = False, checkpoint: Path | None = None
) -> Run:
    graph = ARCHITECTURES[recipe.backbone].graph(recipe.width, recipe.window)
    data = StageData(corpus, clips, graph, recipe)
    calibration = data.calibration(CALIBRATION_VIEWS)
    front_end = corpus.front_end.standardized_on(np.concatenate(calibration))

    with seeded(recipe.seed):
        network = Network(graph, front_end, len(data.labels)).to(best_device())
    start = network.backbone_vector().detach()
    fitter = data.fitter(network, front_end, progress)
    with seeded(recipe.seed):
        head = fitter.new_head(len(data.labels)) if recipe.detectors else None
    loop = first_loop(network, head, data, front_end)
    loop.run(progress, checkpoint_for(checkpoint, data, calibration))

    def finish() -> Run:
        weights = network.arrays()
        embedded = data.embedded(Embedder(front_end, FloatStream(graph, weights)), progress)
        detectors, records = first_detectors(fitter, head, data)
        table = embedded.with_background(embedded.first_table())
        table, stage = data.finish(embedded, table, weights, data.labels, records)
        info = RunInfo(recipe, (stage,), graph, {BASE: FloatStream(graph, weights).peaks(front_end, calibration)})
        base = Domain.of(
            BASE, embedding_id_of(weights, front_end), table, profile_of(front_end, corpus, clips), detectors
        )
        return Run(
            front_end, {BASE: base}, {}, info, weights, measure_importance(loop, start, {}), origins=origins_of(clips)
        )

    return distributed.from_first(finish)
