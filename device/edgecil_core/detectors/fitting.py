"""A linear support vector machine with the squared hinge loss. It is convex, and far negatives cost no time."""

from typing import NamedTuple

import numpy as np

from edgecil_core.types import Floats

RIDGE = 5.0
_ROUNDS, _STEPS, _NEAREST = 3, 12, 1_200


class Points(NamedTuple):
    directions: Floats  # [points, size]
    # Positive for the sound, and negative for what it is not.
    weights: Floats  # [points]

    @classmethod
    def of(cls, directions: Floats, each: float) -> "Points":
        return cls(directions, np.full(len(directions), each, np.float32))

    @classmethod
    def joined(cls, groups: list["Points"]) -> "Points":
        return cls(*(np.concatenate(parts) for parts in zip(*groups, strict=True)))


def fit_plane(points: list[Points], bank: Floats, start: Floats | None = None, ridge: float = RIDGE) -> Floats:
    """[size + 1], the last a bias. It aims at +1 or more for the sound, and -1 or less for all else.

    Each round takes in only the nearest of the bank's directions. From a `start`, one round is enough.
    """
    own, weights = Points.joined(points)
    rows = np.ones((len(own) + _NEAREST, own.shape[1] + 1), np.float32)
    rows[: len(own), :-1] = own
    weights = np.append(weights, np.full(_NEAREST, -1, np.float32))
    plane = np.append(own[weights[: len(own)] > 0].mean(0), np.float32(-1)) if start is None else start
    for _ in range(_ROUNDS if start is None else 1):
        rows[len(own) :, :-1] = bank[np.argpartition(bank @ plane[:-1], -_NEAREST)[-_NEAREST:]]
        plane = _descend(rows, np.sign(weights), np.abs(weights), plane, ridge)
    return plane


def _descend(rows: Floats, targets: Floats, costs: Floats, plane: Floats, ridge: float) -> Floats:
    """Conjugate gradients on `sum(costs * shortfall ** 2) + ridge * plane @ plane`."""
    errors = rows @ plane - targets
    heading, last_slope = np.zeros_like(plane), np.ones_like(plane)
    for _ in range(_STEPS):
        slope = (costs * errors * (errors * targets < 0)) @ rows + ridge * plane
        if slope @ slope < 1e-6:
            break
        heading = max(float(slope @ (slope - last_slope) / (last_slope @ last_slope)), 0) * heading - slope
        change, length = rows @ heading, np.float32(0)
        # Newton's method finds how far to go, as points cross their margins on the way.
        for _ in range(3):
            moved = errors + length * change
            pull = costs * change * (moved * targets < 0)
            length -= (pull @ moved + ridge * (plane + length * heading) @ heading) / (
                pull @ change + ridge * heading @ heading
            )
        plane, errors, last_slope = plane + length * heading, errors + length * change, slope
    return plane
