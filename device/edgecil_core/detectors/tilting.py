"""Corrections for planes that came with a model. A device lacks their sound's views, so it cannot fit them again."""

import numpy as np

from edgecil_core.detectors.learning import directions_of, near_views
from edgecil_core.detectors.planes import ALERT_MARGIN, Planes
from edgecil_core.types import Floats

# Where a view that is not the sound ends up, so that it also fails when it is heard a little otherwise.
_CORRECTED_MARGIN = ALERT_MARGIN - 0.2
_MOST_TILTS = 100


def tilted_from(planes: Floats, packed_views: bytes) -> Floats:
    """`planes` is [planes, size + 1]. Each tilts away from what sets those views apart from its own sound."""
    (near,) = near_views(Planes(planes[None]), packed_views)
    if not near:
        return planes
    directions = directions_of(near)
    return np.array([_tilted(plane, directions) for plane in planes])


def _tilted(plane: Floats, directions: Floats) -> Floats:
    weights, own = plane[:-1].copy(), plane[:-1] / np.linalg.norm(plane[:-1])
    for _ in range(_MOST_TILTS):
        excess = directions @ weights + plane[-1] - _CORRECTED_MARGIN
        if excess.max() < 0.01:
            break
        worst = directions[excess.argmax()]
        apart = worst - (worst @ own) * own
        weights -= excess.max() / (apart @ apart + 1e-6) * apart
    return np.append(weights, plane[-1])
