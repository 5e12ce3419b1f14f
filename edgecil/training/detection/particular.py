"""Planes for the labels that are one particular, lasting sound, such as one machine.

A backbone's taps say what kind of sound there is, and blur its fine spectrum. The views that taught sounds are heard by
keep that. They find one machine far better, and hardly ever find a broad class.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from statistics import median
from typing import NamedTuple

import msgspec
import numpy as np

from edgecil.training.detection.layers import LOUD_DB
from edgecil_core.audio.augmentation import power_ratio
from edgecil_core.datasets.clips import Clip, clips_by_label
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.detectors import spectrum
from edgecil_core.detectors.bank import everyday_bank
from edgecil_core.detectors.features import unpack_views
from edgecil_core.detectors.fitting import Points, fit_plane
from edgecil_core.detectors.learning import Weight, parts_of
from edgecil_core.detectors.locating import by_loudness
from edgecil_core.detectors.mixing import QUIET_EVERY, mixed_views
from edgecil_core.detectors.planes import ALERT_MARGIN, TRAINED_PLANES
from edgecil_core.detectors.takes import MOST_TAKES, background_takes
from edgecil_core.formats.run import DetectorRecord
from edgecil_core.heads.step_detectors import Particular, StepDetectors
from edgecil_core.sampling import evenly
from edgecil_core.types import Floats, Seconds, Truth

VIEWS, RIDGE = 1_200, 15
PIECE_SECONDS: Seconds = 4
FEWEST_PIECES = 4
SOUND, RIVALS, BACKGROUND = Weight(1_000), Weight(600, 3), Weight(1_500, 40)
# A sound must lead the mean of the bank's nearest views by this much, which gave 0.6 false alarms a busy hour in
# validation. The bank has few tones, so it says too little of how low a tone's threshold may be.
LEAD, NEAREST_IN_THE_BANK, LOWEST_THRESHOLD = 0.33, 30, -0.24
# Makes margins like those of taught sounds.
STRETCH = 1.6
# The shares of the held-out clips that planes must find under noise: to be kept, and to be their label's only ear.
LEAST_USEFUL, LEAST_ALONE = 0.4, 0.65
LEAST_ALONE_IN_QUIET = 0.85
# The same in quiet for a sound from one recording, or with no other label. The taps would take any hum for it.
LEAST_IF_LONE = 0.4
# A sound has another chance to be found after this long.
CHANCE_SECONDS: Seconds = 0.64
# A briefer sound has too few chances, and a shape in time that the taps hear well.
LASTING_SECONDS: Seconds = 2.2
_MOST_NEGATIVES, _NEAR_MARGIN = 600, -0.6


class _Learned(NamedTuple):
    particular: Particular
    # The shares found of the held-out clips.
    quiet: float
    noisy: float


class _Viewed(NamedTuple):
    clip: Clip
    directions: Floats
    chances: int


def with_planes(
    detectors: StepDetectors,
    records: Sequence[DetectorRecord],
    corpus: Corpus,
    clips: Sequence[Clip],
    among: Collection[str] | None,
) -> tuple[StepDetectors, tuple[DetectorRecord, ...]]:
    """Each label has one of the `detectors`. `among` are those to try, or None for all."""
    learned = _learn(corpus, clips, detectors.labels if among is None else among)
    particular, records = {}, list(records)
    for row, label in enumerate(detectors.labels):
        if label in learned:
            particular[row], quiet, noisy = learned[label]
            if particular[row].is_alone:
                records[row] = msgspec.structs.replace(records[row], quiet=quiet, noisy=noisy, is_particular=True)
    return replace(detectors, particular=particular), tuple(records)


def _learn(corpus: Corpus, clips: Sequence[Clip], tried: Collection[str]) -> dict[str, _Learned]:
    groups = clips_by_label(clips) if tried else {}
    sounds = {label: _some_slices(corpus, own) for label, own in groups.items()}
    views_of = cache(lambda label: _views(sounds[label]))
    background = cache(lambda: _background(corpus))
    found = {}
    for label in groups:
        if label not in tried or not _lasts(sounds[label]):
            continue
        quiet, noisy = _found_when_held_out(own := views_of(label))
        is_lone = len(groups) == 1 or len({x.clip.recording for x in own}) == 1
        is_good = (noisy >= LEAST_ALONE and quiet >= LEAST_ALONE_IN_QUIET) or (is_lone and quiet >= LEAST_IF_LONE)
        is_alone = is_good and len(own) >= FEWEST_PIECES
        if is_alone or noisy >= LEAST_USEFUL:
            others = [x.directions for other in groups for x in views_of(other) if label not in x.clip.labels]
            planes = _fit(own, background() + ([(np.concatenate(others), RIVALS)] if others else []))
            found[label] = _Learned(Particular(_scored_like_taught(planes), is_alone), round(quiet, 2), round(noisy, 2))
    return found


def _some_slices(corpus: Corpus, clips: Sequence[Clip]) -> dict[Clip, Floats]:
    return {clip: _slices(corpus, clip, corpus[clip].mel) for clip in evenly(clips, MOST_TAKES)}


def _are_loud(slices: Floats) -> Truth:
    powers = spectrum.power_of(slices)
    return powers >= powers.max(initial=0) / power_ratio(LOUD_DB)


def _lasts(clips: dict[Clip, Floats]) -> bool:
    return median(int(_are_loud(x).sum()) for x in clips.values()) * spectrum.SLICE_SECONDS >= LASTING_SECONDS


def _pieces(clips: dict[Clip, Floats]) -> Iterator[tuple[Clip, Floats]]:
    """A long clip counts as several. So does each of very few, since some must be held out."""
    for clip, slices in clips.items():
        count = max(round(len(slices) * spectrum.SLICE_SECONDS / PIECE_SECONDS), math.ceil(FEWEST_PIECES / len(clips)))
        parts = zip(np.array_split(slices, count), np.array_split(_are_loud(slices), count), strict=True)
        yield from ((clip, piece) for piece, are_loud in parts if are_loud.any())


def _views(clips: dict[Clip, Floats]) -> list[_Viewed]:
    pieces, rng, viewed = list(_pieces(clips)), np.random.default_rng(0), []
    pieces = evenly(pieces, MOST_TAKES)
    for clip, piece in pieces:
        sound = by_loudness(piece)
        directions = everyday_bank().whitening.directions(mixed_views(sound, VIEWS // len(pieces), rng))
        chances = math.ceil(sound.is_on.sum() * spectrum.SLICE_SECONDS / CHANCE_SECONDS)
        viewed.append(_Viewed(clip, directions, chances))
    return viewed


def _background(corpus: Corpus) -> list[tuple[Floats, Weight]]:
    takes = background_takes(_slices(corpus, clip, x.mel) for clip, x in corpus.background.items())
    return [(everyday_bank().whitening.directions(unpack_views(x.views)), BACKGROUND) for x in takes]


def _slices(corpus: Corpus, clip: Clip, mel: Floats) -> Floats:
    return spectrum.slices_for(corpus.front_end, lambda: mel, clip.audio, None)


def _found_when_held_out(viewed: Sequence[_Viewed]) -> tuple[float, float]:
    """Each half is held out in turn, by whole recordings where there are several."""
    recordings = list(dict.fromkeys(x.clip.recording for x in viewed))
    is_by_recording = len(recordings) > 1
    sides = [(recordings.index(x.clip.recording) if is_by_recording else i) % 2 for i, x in enumerate(viewed)]
    halves = [[x for x, own in zip(viewed, sides, strict=True) if own == side] or viewed for side in (0, 1)]
    quiet, noisy = [], []
    for learned, held_out in (halves, halves[::-1]):
        threshold = _threshold_of(planes := _fit(learned, []))
        for clip in held_out:
            is_missed = _margins(planes, clip.directions) < threshold
            quiet.append(1 - is_missed[::QUIET_EVERY].mean() ** clip.chances)
            noisy.append(1 - np.delete(is_missed, np.s_[::QUIET_EVERY]).mean() ** clip.chances)
        # A broad class needs no second try.
        if np.mean(quiet) < LEAST_IF_LONE / 4:
            break
    return float(np.mean(quiet)), float(np.mean(noisy))


def _fit(viewed: Sequence[_Viewed], negatives: Sequence[tuple[Floats, Weight]]) -> Floats:
    """First against the bank alone, and then against those of the `negatives` that come near."""
    sound, bank = np.concatenate([x.directions for x in viewed]), everyday_bank().directions
    parts = [Points.of(part, SOUND.of_each(len(sound))) for part in parts_of(sound, TRAINED_PLANES)]
    planes = np.array([fit_plane([part], bank, ridge=RIDGE) for part in parts])
    against = []
    for directions, weight in negatives:
        margins = _margins(planes, directions)
        nearest = np.argsort(margins)[-_MOST_NEGATIVES:]
        if len(near := directions[nearest[margins[nearest] > _NEAR_MARGIN]]):
            against.append(Points.of(near, -weight.of_each(len(near))))
    if not against:
        return planes
    return np.array([fit_plane([part, *against], bank, x, RIDGE) for part, x in zip(parts, planes, strict=True)])


def _margins(planes: Floats, directions: Floats) -> Floats:
    return (directions @ planes[:, :-1].T + planes[:, -1]).max(1)


def _threshold_of(planes: Floats) -> float:
    nearest = np.sort(_margins(planes, everyday_bank().directions))[-NEAREST_IN_THE_BANK:]
    return max(float(nearest.mean()) + LEAD, LOWEST_THRESHOLD)


def _scored_like_taught(planes: Floats) -> Floats:
    stretched = STRETCH * planes
    stretched[:, -1] += ALERT_MARGIN - STRETCH * _threshold_of(planes)
    return stretched.astype(np.float32)
