"""Picks a domain from statistics of the input alone, so that it costs no pass through the backbone.

A domain's profile holds the mean statistics of each of its classes, and their covariance within a class.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.types import Arrays, Floats, Seconds

PIECE_SECONDS: Seconds = 3.0
# Frames below this are digital silence, which says nothing about a microphone.
SILENCE_DB = -88.0
# Frames count by their power raised to these: the sound, everything, and the room behind it.
LOUDNESS_EXPONENTS = (0.6, 0.0, -0.6)
# A covariance is pulled towards its diagonal as if by this many pieces.
PRIOR_PIECES = 100
# Audio fits no domain where it is this many times farther than the domain's own audio mostly is.
FIT_MARGIN = 1.25
_EXPONENTS_PER_DECIBEL = (np.array(LOUDNESS_EXPONENTS) * np.log(10) / 10).astype(np.float32)
_FIT_QUANTILE = 0.95
_FOLDS = 4


def statistics(front_end: FrontEnd, mel: Floats) -> Floats | None:
    """One piece of mel power to one vector, or to None where it is silent."""
    features = front_end.features(mel)[:, -front_end.settings.statistics_columns :]
    decibels = front_end.decibels(features[:, -1])
    features, decibels = features[heard := decibels > SILENCE_DB], decibels[heard]
    if len(features) < 4:
        return None
    # The quietest frames are few and noisy, and may be a fade.
    decibels = np.maximum(decibels, np.partition(decibels, len(decibels) // 5)[len(decibels) // 5])
    weights = np.exp(np.outer(_EXPONENTS_PER_DECIBEL, decibels))
    weights /= weights.sum(1, keepdims=True)
    changes = np.abs(np.diff(features, axis=0, prepend=features[1:2]))
    return np.concatenate(((weights @ features).ravel(), np.log(weights[::2] @ changes + 0.02).ravel()))


def piece_statistics(front_end: FrontEnd, mel: Floats) -> list[Floats]:
    pieces = np.array_split(mel, max(round(len(mel) * front_end.settings.frame_seconds / PIECE_SECONDS), 1))
    return [found for piece in pieces if (found := statistics(front_end, piece)) is not None]


def make_profile(front_end: FrontEnd, groups: Iterable[Sequence[Floats]]) -> Arrays:
    """Each group holds the spectrograms of one class."""
    clips = [[x for mel in group if (x := piece_statistics(front_end, mel))] for group in groups]
    profile = _fit([np.concatenate(group) for group in clips if group])
    distances = []
    for fold in range(_FOLDS):
        kept = [[clip for i, clip in enumerate(group) if i % _FOLDS != fold] for group in clips]
        if any(kept) and (held := [clip for group in clips for clip in group[fold::_FOLDS]]):
            gaussian = _Gaussian.of(_fit([np.concatenate(group) for group in kept if group]))
            distances += gaussian.distances(np.concatenate(held)).min(1).tolist()
    return profile | {"reach": np.array([np.quantile(distances, _FIT_QUANTILE) if distances else np.inf])}


def _fit(groups: Sequence[Floats]) -> Arrays:
    offsets = np.concatenate([group - group.mean(0) for group in groups])
    return {
        "means": np.array([group.mean(0) for group in groups]),
        "covariance": (offsets.T @ offsets / max(len(offsets) - len(groups), 1)).astype(np.float16),
        "pieces": np.array([len(offsets) - len(groups)]),
    }


class _Gaussian(NamedTuple):
    whitening: Floats
    centres: Floats  # whitened

    @classmethod
    def of(cls, profile: Arrays) -> "_Gaussian":
        covariance = profile["covariance"].astype(np.float64)
        share = PRIOR_PIECES / (PRIOR_PIECES + profile["pieces"][0])
        # The constant outweighs the rounding to 16 bits.
        covariance += np.diag(covariance.diagonal() * (share + 0.01) + 0.01 * share + 1e-4)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T.astype(np.float32)
        return cls(whitening, profile["means"] @ whitening)

    def distances(self, pieces: Floats) -> Floats:
        """Squared, [pieces, centres]."""
        whitened = pieces @ self.whitening
        return (
            np.vecdot(whitened, whitened)[:, None]
            - 2 * whitened @ self.centres.T
            + np.vecdot(self.centres, self.centres)
        )


class Router:
    def __init__(self, profiles: Mapping[str, Arrays]) -> None:
        self.names = list(profiles)
        counts = np.array([profile["pieces"][0] + 1 for profile in profiles.values()])
        shared: Any = sum(
            p["covariance"] * np.float32(n / counts.sum()) for p, n in zip(profiles.values(), counts, strict=True)
        )
        means = np.concatenate([profile["means"] for profile in profiles.values()])
        self._shared = _Gaussian.of({"means": means, "covariance": shared, "pieces": counts.sum(keepdims=True)})
        self._owners = np.repeat(np.arange(len(profiles)), [len(profile["means"]) for profile in profiles.values()])
        self._own = [(_Gaussian.of(profile), float(profile["reach"][0])) for profile in profiles.values()]

    def chances(self, pieces: Floats) -> Floats:
        """[pieces, size] to the chance of each domain."""
        distances = self._shared.distances(pieces).mean(0)
        odds = np.bincount(self._owners, np.exp((distances.min() - distances) / 2))
        return odds / odds.sum()

    def fits(self, pieces: Floats, first: int) -> bool:
        """Whether any domain has heard the like. Domain number `first` is tried first."""
        candidates = self._own[first:] + self._own[:first]
        return any(own.distances(pieces).min(1).mean() < FIT_MARGIN * reach for own, reach in candidates)
