"""How an embedding moves when its backbone or its adapter changes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edgecil_core.arrays import pack_groups, unpack_groups
from edgecil_core.types import Arrays, Buffer, Floats

_INVERSE_DAMPING = 0.01


class FeatureMap(NamedTuple):
    """How the learned part of an embedding moves from one space to another: `old @ matrix + offset`."""

    matrix: Floats
    offset: Floats

    @classmethod
    def identity(cls, size: int) -> "FeatureMap":
        return cls(np.eye(size, dtype=np.float32), np.zeros(size, np.float32))

    @classmethod
    def fit(cls, old: Floats, new: Floats, ridge: float = 1e-2) -> "FeatureMap":
        """Least squares, pulled towards no change in the directions that these pairs do not cover."""
        centred, change = old - old.mean(0, dtype=np.float64), new - old
        scatter, identity = centred.T @ centred, np.eye(old.shape[1])
        drift = np.linalg.solve(scatter + identity * (ridge * scatter.diagonal().mean() + 1e-6), centred.T @ change)
        return cls((identity + drift).astype(np.float32), (change.mean(0) - old.mean(0) @ drift).astype(np.float32))

    def apply(self, embeddings: Floats) -> Floats:
        size = len(self.offset)
        return np.hstack((embeddings[:, :size] @ self.matrix + self.offset, embeddings[:, size:]))

    def then(self, other: "FeatureMap") -> "FeatureMap":
        return FeatureMap(self.matrix.astype(np.float32) @ other.matrix, self.offset @ other.matrix + other.offset)

    def inverse(self) -> "FeatureMap":
        """Damped, since a map may all but lose a direction."""
        matrix = self.matrix.astype(np.float64)
        damping = _INVERSE_DAMPING * np.eye(len(matrix))
        back = np.linalg.solve(matrix.T @ matrix + damping, matrix.T + damping).astype(np.float32)
        return FeatureMap(back, -self.offset @ back)

    def arrays(self) -> Arrays:
        return {"matrix": self.matrix.astype(np.float16), "offset": self.offset}


def chained(first: FeatureMap | None, second: FeatureMap | None) -> FeatureMap | None:
    return first.then(second) if first and second else first or second


def pack_maps(maps: Mapping[str, FeatureMap]) -> bytes:
    return pack_groups({name: feature_map.arrays() for name, feature_map in maps.items()})


def unpack_maps(data: Buffer) -> dict[str, FeatureMap]:
    return {name: FeatureMap(**arrays) for name, arrays in unpack_groups(data).items()}
