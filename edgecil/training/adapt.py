"""Adds a domain to a run, with none of the old audio. Earlier domains are never touched."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgecil.core import storage
from edgecil.core.audio import find_audio, is_audio
from edgecil.core.backbone import FloatStream
from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip, Data, find_clips, labels_of, require_single_label, split_clips
from edgecil.core.domain import MAX_DOMAINS, Domain, clean_domain_name
from edgecil.core.embedding import Embedder
from edgecil.core.errors import EdgecilError, require_range
from edgecil.core.run import Run, Stage, open_run, space_of
from edgecil.core.units import PathLike
from edgecil.training.adil import ADIL, BN_STATISTICS, AdaptSettings, fit_domain
from edgecil.training.batches import Batches
from edgecil.training.domain_tables import blended, recentred
from edgecil.training.lessons import EmbeddedClips, measure
from edgecil.training.spaces import fit_maps
from edgecil.training.train import CALIBRATION_VIEWS, profile_of


def adapt(
    run: Run | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    domain: str,
    folds: Collection[int] | None = None,
    unlabelled: bool = False,
    progress: bool = False,
    **settings: Any,
) -> Run:
    """Adds or replaces `domain`, and saves the run in `out`, or else where it was. Other keywords are `AdaptSettings`.

    Audio that is not in class folders is unlabelled. With `unlabelled`, labels serve only to measure the result.
    """
    if out is None and not isinstance(run, Run):
        out = run
    name, chosen, run, clips = clean_domain_name(domain), AdaptSettings(**settings), open_run(run), _clips(data, folds)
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
    settings: AdaptSettings,
    unlabelled: bool = False,
    progress: bool = False,
) -> Run:
    recipe, graph, labels = run.info.recipe, run.info.graph, labels_of(clips)
    training, validation = split_clips(clips, recipe.validation if labels else 0, recipe.seed)
    batches = Batches(corpus, training, labels or run.labels, graph, recipe)
    # With one class there is nothing to tell apart, and so nothing to train.
    plan = BN_STATISTICS if unlabelled or len(labels) < 2 else ADIL
    weights = fit_domain(run, run.weights, batches, labels, plan, settings, progress)
    base, embedder = run.embedder(), Embedder(run.front_end, FloatStream(graph, weights))
    from_base, to_base = fit_maps(run, weights, batches)

    if unlabelled:
        table, room = recentred(run.table, embedder, batches)
        accuracy = measure(embedder, table, corpus, validation)
    else:
        embedded = EmbeddedClips(embedder, corpus, clips, recipe, progress)
        table, known = embedded.first_table(), run.table.moved(*from_base)
        accuracy = measure(embedder, blended(table.taught(embedded.lessons(training)), known)[0], corpus, validation)
        table, room = blended(embedded.enter(table, weights, run.labels), known)
    domain = replace(
        Domain.of(name, space_of(weights, run.front_end), table, profile_of(run.front_end, corpus, clips)),
        adapter={key: array for key, array in weights.items() if not key.startswith("convs.")},
        room=room,
        from_base=from_base,
        to_base=to_base,
    )
    stage = Stage(
        "bn-statistics" if plan is BN_STATISTICS else "adil",
        tuple(labels),
        {} if plan is BN_STATISTICS else msgspec.structs.asdict(settings),
        tuple(training),
        tuple(validation),
        accuracy,
        tuple(corpus.skipped),
        name,
        measure(base, run.table, corpus, validation),
    )
    calibration, _ = batches.mels(CALIBRATION_VIEWS, np.random.default_rng(recipe.seed))
    return _with_domain(run, domain, stage, FloatStream(graph, weights).peaks(run.front_end, calibration))


def _with_domain(run: Run, domain: Domain, stage: Stage, peaks: dict[str, float]) -> Run:
    name, former = stage.domain, dict(run.former_spaces)
    if (replaced := run.domains.get(name)) and replaced.to_base:
        former[replaced.info.space] = replaced.to_base
    former.pop(domain.info.space, None)
    stages = (*(earlier for earlier in run.info.stages if earlier.domain != name), stage)
    info = msgspec.structs.replace(run.info, stages=stages, peaks=run.info.peaks | {name: peaks})
    return replace(run, info=info, domains=run.domains | {name: domain}, former_spaces=former)


def _clips(data: Data, folds: Collection[int] | None) -> list[Clip]:
    if isinstance(data, Sequence) and not isinstance(data, str):
        return find_clips(data, folds)
    path = Path(data).absolute()
    files = find_audio(path) if path.is_dir() else [path] if is_audio(path) else []
    if files and all(path in (file, file.parent) for file in files):
        return find_clips([Clip(str(file), (), str(file)) for file in files], folds)
    return find_clips(data, folds)
