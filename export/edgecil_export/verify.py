"""Holds a bundle, run as a device runs it, to the float model."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from edgecil_core.datasets.clips import labels_of
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.errors import EdgecilError
from edgecil_core.evaluation.clips import corpus_scores, evaluate_scores
from edgecil_core.formats.bundle import Bundle
from edgecil_core.formats.run import Run
from edgecil_core.heads.scoring import Scorer
from edgecil_core.network.embedding import Embedder
from edgecil_core.progress import track
from edgecil_core.types import Floats
from edgecil_device.engines.choosing import engine_for
from edgecil_device.engines.self_test import signal_to_noise

MIN_SIGNAL_TO_NOISE_DB = 15.0
SIGNAL_CLIPS = 100


class Comparison(msgspec.Struct, frozen=True):
    domain: str
    engine: str
    clips: int
    # By the top score, or lwlrap with several labels a clip. None where no clip is of a known class.
    float_accuracy: float | None
    int8_accuracy: float | None
    # Of the backbone's part of the embedding.
    signal_to_noise_db: float
    # From spectrogram to scores.
    float_ms_per_clip: float
    int8_ms_per_clip: float


class _Pass(NamedTuple):
    accuracy: float | None
    learned: Floats
    ms_per_clip: float


def compare(run: Run, bundle: Bundle, corpora: Mapping[str, Corpus], progress: bool) -> list[Comparison]:
    """For each domain in `corpora`, and each of the bundle's formats."""
    engines = {name: engine_for(bundle, name) for name in bundle.backbones}
    comparisons = []
    for domain, corpus in corpora.items():
        scorer = Scorer(run.domains[domain].table(), detectors=run.domains[domain].detectors, tagger=run.tagger)
        exact = _run_through(run.embedder(domain), scorer, corpus, progress)
        for name, engine in engines.items():
            embedder = Embedder(run.front_end, engine.stream(bundle.domains[domain]))
            int8 = _run_through(embedder, scorer, corpus, progress)
            accuracies, times = (exact.accuracy, int8.accuracy), (exact.ms_per_clip, int8.ms_per_clip)
            decibels = signal_to_noise(exact.learned, int8.learned)
            comparisons.append(Comparison(domain, name, len(corpus.clips), *accuracies, decibels, *times))
    return comparisons


def require_agreement(found: Comparison, max_loss: float) -> None:
    lost_clips = ((found.float_accuracy or 0) - (found.int8_accuracy or 0)) * found.clips
    # One clip near a boundary can flip either way, however few clips there are.
    if round(lost_clips, 6) > max(max_loss / 100 * found.clips, 1 if max_loss else 0):
        cause = f"{found.int8_accuracy:.1%} against {found.float_accuracy:.1%} in float"
    elif not found.signal_to_noise_db >= MIN_SIGNAL_TO_NOISE_DB:
        cause = (
            f"a signal to noise ratio of {found.signal_to_noise_db:.1f} dB, where {MIN_SIGNAL_TO_NOISE_DB:g} is needed"
        )
    else:
        return
    raise EdgecilError(
        f"int8 has lost too much in {found.engine}, in the domain {found.domain!r}: {cause}.",
        "Nothing was written. Calibrate on more typical audio with --data, or train again.",
    )


def _run_through(embedder: Embedder, scorer: Scorer, corpus: Corpus, progress: bool) -> _Pass:
    started = time.perf_counter()
    scores = corpus_scores(embedder, scorer, corpus, track(corpus.clips, "verifying", progress))
    ms_per_clip = 1e3 * (time.perf_counter() - started) / len(scores)
    is_known = set(labels_of(corpus.clips)) & set(scorer.labels)
    accuracy = evaluate_scores(corpus.clips, scorer.labels, scores, scorer.rule).ranking if is_known else None
    starts = (corpus[clip].mel[: embedder.window * embedder.stride] for clip in corpus.clips[:SIGNAL_CLIPS])
    learned = [next(embedder.clip_windows([start]))[0][0, : embedder.learned_size] for start in starts]
    return _Pass(accuracy, np.array(learned), ms_per_clip)
