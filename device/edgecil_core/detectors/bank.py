"""The everyday sounds that ship in the package: what a taught sound is not, and what it is heard through."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from safetensors import safe_open

from edgecil_core.types import Arrays, Floats

FILE = Path(__file__).with_name("bank.safetensors")
# Of the stored integers.
DIRECTION_STEPS, NOISE_STEPS_A_NEPER, NOISE_OFFSET = 100, 4, 30


@dataclass(frozen=True)
class Whitening:
    """Damps the ways in which everyday sounds differ most. What is left says which sound a view holds."""

    centre: Floats  # [size]
    axes: Floats  # [size, axes], orthonormal
    gains: Floats  # [axes], at most 1

    def damped(self, vectors: Floats) -> Floats:
        return vectors - (vectors @ self.axes * (1 - self.gains)) @ self.axes.T

    def oddities(self, views: Floats) -> Floats:
        """How far each is from the average sound."""
        return np.linalg.norm(self.damped(views - self.centre), axis=1)

    def directions(self, views: Floats) -> Floats:
        """Of unit length."""
        damped = self.damped(views - self.centre)
        return damped / np.sqrt(np.vecdot(damped, damped))[:, None]


class Bank:
    """Listening needs only the whitening, so the rest is read when something is taught."""

    def __init__(self, path: Path) -> None:
        self._path = path
        stored = self._read("id", "centre", "axes", "gains")
        self.id = stored.pop("id").tobytes()
        self.whitening = Whitening(**{name: array.astype(np.float32) for name, array in stored.items()})

    @cached_property
    def directions(self) -> Floats:
        """[views, size]."""
        return self._read("directions")["directions"] * np.float32(1 / DIRECTION_STEPS)

    @cached_property
    def noise(self) -> Floats:
        """[slices, bands] of talk, music and chores."""
        return np.exp(self._read("noise")["noise"] * np.float32(1 / NOISE_STEPS_A_NEPER) - NOISE_OFFSET)

    def _read(self, *names: str) -> Arrays:
        with safe_open(self._path, "numpy") as file:
            return {name: file.get_tensor(name) for name in names}


@cache
def everyday_bank() -> Bank:
    return Bank(FILE)
