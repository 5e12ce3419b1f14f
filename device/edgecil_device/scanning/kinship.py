"""Whether a row is of the examples' kind, by what the starter makes of both."""

from collections.abc import Sequence

import numpy as np

from edgecil_core.detectors.features import SIZE
from edgecil_core.types import Floats

# How far the average is moved, at most: towards the wrong answers, and towards what came before a stretch.
_WRONG_SHARE, _BEFORE_SHARE = 0.5, 0.5
# A squared distance, in the archive's own spread.
_LEAST_GAP = 3
# In mean variances. The archive holds the examples' kind too, and with less, that would be discounted with the rest.
_RIDGE = 10


def kinship_plane(right: list[Floats], wrong: Sequence[Floats], before: list[Floats], usual: Floats) -> Floats:
    """A linear discriminant, with its bias last. It counts least the ways in which the archive varies anyway.

    `usual` holds rows from all over the archive. Each item of the other three holds the rows of one stretch.
    """
    usual = usual[:, SIZE:]
    size, centre = usual.shape[1], usual.mean(0)
    covariance = (usual - centre).T @ (usual - centre) / len(usual)
    if before:
        centre = centre + _BEFORE_SHARE * len(before) / len(right) * (_mean_of(before) - centre)
    if wrong:
        share = _WRONG_SHARE * len(wrong) / (len(wrong) + len(right))
        centre = centre + share * (_mean_of(wrong) - centre)
    gap = _mean_of(right) - centre
    ridge = _RIDGE * max(np.trace(covariance), 0.3) / size
    weights = np.linalg.solve(covariance + ridge * np.eye(size), gap)
    # Where the archive holds little else, the gap is only noise, and must not be blown up.
    weights /= max(weights @ gap, _LEAST_GAP)
    return np.concatenate((np.zeros(SIZE), weights, [-weights @ centre]), dtype=np.float32)


def _mean_of(stretches: Sequence[Floats]) -> Floats:
    """Of the starter's part of their rows. A long stretch counts no more than a short one."""
    return np.mean([rows[:, SIZE:].mean(0) for rows in stretches], 0)
