"""Holds a bundle, run as a device runs it, to the float model."""

import time
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from edgecil.core.bundle import Bundle
from edgecil.core.corpus import Corpus
from edgecil.core.errors import EdgecilError
from edgecil.core.head import Head
from edgecil.core.progress import track
from edgecil.core.run import Run
from edgecil.core.units import Floats
from edgecil_device.engine import signal_to_noise
from edgecil_device.model import classifier_of

MIN_SIGNAL_TO_NOISE_DB = 20.0


class Comparison(msgspec.Struct, frozen=True):
    clips: int
    float_accuracy: float
    int8_accuracy: float
    # Of the backbone's part of the embedding.
    signal_to_noise_db: float
    # From spectrogram to scores.
    float_ms_per_clip: float
    int8_ms_per_clip: float


class _Pass(NamedTuple):
    accuracy: float
    learned: Floats
    ms_per_clip: float


def compare(run: Run, bundle: Bundle, corpus: Corpus, progress: bool) -> Comparison:
    exact, int8 = _run_through(run, corpus, progress), _run_through(bundle, corpus, progress)
    decibels = signal_to_noise(exact.learned, int8.learned)
    return Comparison(len(corpus.clips), exact.accuracy, int8.accuracy, decibels, exact.ms_per_clip, int8.ms_per_clip)


def require_agreement(comparison: Comparison, max_loss: float) -> None:
    lost_clips = round((comparison.float_accuracy - comparison.int8_accuracy) * comparison.clips)
    hint = "Nothing was written. Calibrate on more typical audio with --data, or train again."
    # One clip near a boundary can flip either way, however few clips there are.
    if lost_clips > max(max_loss / 100 * comparison.clips, 1 if max_loss else 0):
        accuracies = f"{comparison.int8_accuracy:.1%} against {comparison.float_accuracy:.1%} in float"
        raise EdgecilError(f"int8 has lost too much: {accuracies}.", hint)
    if not comparison.signal_to_noise_db >= MIN_SIGNAL_TO_NOISE_DB:
        ratio = f"{comparison.signal_to_noise_db:.1f} dB, and {MIN_SIGNAL_TO_NOISE_DB:g} dB is needed"
        raise EdgecilError(f"int8 has lost too much: its signal to noise ratio is {ratio}.", hint)


def _run_through(model: Run | Bundle, corpus: Corpus, progress: bool) -> _Pass:
    embedder, head = classifier_of(model).embedder, Head(model.table)
    hits, learned, started = [], [], time.perf_counter()
    for clip in track(corpus.clips, "verifying", progress):
        windows = embedder.clip_windows([corpus[clip].mel])
        first = next(windows)
        learned.append(first[0][0, : embedder.learned_size])
        expected = clip.label if clip.label in head.labels else None
        hits.append(head.label_of(head.clip_scores(chain([first], windows))) == expected)
    return _Pass(float(np.mean(hits)), np.array(learned), 1e3 * (time.perf_counter() - started) / len(hits))
