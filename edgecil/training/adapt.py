"""Adds a domain to a run, with none of the old audio. Earlier domains are never touched."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from edgecil.core import storage
from edgecil.core.backbone import FloatStream
from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip, Data, find_any_clips, labels_of, require_single_label, split_clips
from edgecil.core.domain import BASE, MAX_DOMAINS, Domain, FeatureMap, clean_domain_name
from edgecil.core.embedding import Embedder
from edgecil.core.errors import EdgecilError, require_range
from edgecil.core.run import Run, Stage, space_of
from edgecil.core.starter import is_starter, open_run
from edgecil.core.units import PathLike
from edgecil.training import team
from edgecil.training.adil import ADIL, BN_STATISTICS, AdaptSettings, fit_domain, outputs_with
from edgecil.training.batches import Batches
from edgecil.training.domain_tables import beside, blended, recentred, with_room_tone
from edgecil.training.first_stage import CALIBRATION_VIEWS, profile_of
from edgecil.training.lessons import EmbeddedClips, measure
from edgecil.training.readout import with_outputs
from edgecil.training.spaces import fit_maps


def adapt(
    run: Run | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    domain: str,
    folds: Collection[int] | None = None,
    channel: int | None = None,
    unlabelled: bool = False,
    progress: bool = False,
    **settings: Any,
) -> Run:
    """Adds or replaces `domain`, and saves the run in `out`, or else where it was. Other keywords are `AdaptSettings`.

    Audio that is not in class folders is unlabelled. With `unlabelled`, labels serve only to measure the result.
    """
    team.require_alone("adapt")
    if out is None and not isinstance(run, Run):
        if is_starter(run):
            raise EdgecilError("The starter itself cannot be changed.", "Name a folder for the adapted run with -o.")
        out = run
    name, chosen, run = clean_domain_name(domain), AdaptSettings(**settings) if settings else None, open_run(run)
    clips = find_any_clips(data, folds, channel=channel, known=run.labels)
    require_range("number of domains", len({*run.domains, name}), 1, MAX_DOMAINS)
    if unknown := sorted(set(labels_of(clips)) - set(run.labels)):
        raise EdgecilError(f"The run has no class {unknown[0]!r}.", "Rename it, or add it first with `edgecil extend`.")
    if not run.info.recipe.multi_label:
        require_single_label(clips)
    if out is not None:
        storage.prepare_folder(out, "run")
    corpus = Corpus(clips, run.front_end, progress)
    corpus.require_labels(labels_of(clips))
    adapted = adapt_on(run, corpus, corpus.clips, name, chosen, unlabelled or not labels_of(clips), progress)
    if out is not None:
        adapted.save(out)
    return adapted


def adapt_on(
    run: Run,
    corpus: Corpus,
    clips: Sequence[Clip],
    name: str,
    settings: AdaptSettings | None,
    unlabelled: bool = False,
    progress: bool = False,
) -> Run:
    recipe, graph, labels = run.info.recipe, run.info.graph, labels_of(clips)
    training, validation = split_clips(clips, recipe.validation if labels else 0, recipe.seed)
    batches = Batches(corpus, training, labels or run.outputs, graph, recipe)
    # With one class there is nothing to tell apart, and so nothing to train.
    plan = BN_STATISTICS if unlabelled or len(labels) < 2 else ADIL
    maps: tuple[FeatureMap, FeatureMap] | tuple[None, None] = None, None
    # A pretrained backbone gains nothing from a few clips, so it trains only when it is asked to.
    if recipe.pretrained and (plan is BN_STATISTICS or not settings):
        method, weights = "prototypes", run.weights
    else:
        method, settings = "bn-statistics" if plan is BN_STATISTICS else "adil", settings or AdaptSettings()
        weights = fit_domain(run, run.weights, batches, labels, plan, settings, progress)
        maps = fit_maps(run, weights, batches)
    embedder = Embedder(run.front_end, FloatStream(graph, weights), run.tagger)
    base_table = run.table
    known = base_table.moved(*maps[0]) if maps[0] else base_table

    if unlabelled:
        table, room = (
            with_room_tone(known, embedder, corpus) if recipe.pretrained else recentred(base_table, embedder, batches)
        )
        accuracy = measure(embedder, table, corpus, validation)
    else:
        embedded = EmbeddedClips(embedder, corpus, clips, recipe, progress)
        start, finish = (
            (known, partial(beside, known=len(known.labels)))
            if recipe.pretrained
            else (embedded.first_table(), partial(blended, base=known))
        )
        accuracy = measure(embedder, finish(start.taught(embedded.lessons(training)))[0], corpus, validation)
        outputs = outputs_with(run, labels)
        table, room = finish(embedded.enter(start, with_outputs(weights, len(outputs)), outputs))
    # Even with the base domain's batch norms, it needs a space of its own.
    space = space_of(weights if maps[0] else {"means": table.means}, run.front_end)
    domain = replace(
        Domain.of(name, space, table, profile_of(run.front_end, corpus, clips)),
        adapter={key: array for key, array in weights.items() if not key.startswith("convs.")},
        room=room,
        from_base=maps[0],
        to_base=maps[1],
    )
    stage = Stage(
        method,
        tuple(labels),
        msgspec.structs.asdict(settings) if settings and method == "adil" else {},
        tuple(training),
        tuple(validation),
        accuracy,
        tuple(corpus.skipped),
        name,
        measure(run.embedder(), base_table, corpus, validation),
    )
    # A pretrained model must go on hearing louder sounds than the room's few clips hold.
    views, at_least = (CALIBRATION_VIEWS // 4, run.info.peaks[BASE]) if recipe.pretrained else (CALIBRATION_VIEWS, {})
    calibration, _ = batches.mels(views, np.random.default_rng(recipe.seed))
    return _with_domain(run, domain, stage, FloatStream(graph, weights).peaks(run.front_end, calibration, at_least))


def _with_domain(run: Run, domain: Domain, stage: Stage, peaks: dict[str, float]) -> Run:
    name, former = stage.domain, dict(run.former_spaces)
    if replaced := run.domains.get(name):
        former[replaced.info.space] = replaced.way_to_base()
    former.pop(domain.info.space, None)
    stages = (*(earlier for earlier in run.info.stages if earlier.domain != name), stage)
    info = msgspec.structs.replace(run.info, stages=stages, peaks=run.info.peaks | {name: peaks})
    return replace(run, info=info, domains=run.domains | {name: domain}, former_spaces=former)
