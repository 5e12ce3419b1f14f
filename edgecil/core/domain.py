"""A domain: all that a model keeps for one room or microphone. The first is the one that it was trained in."""

from dataclasses import dataclass, replace
from pathlib import PureWindowsPath
from typing import NamedTuple

import msgspec
import numpy as np

from edgecil.core import storage
from edgecil.core.errors import EdgecilError
from edgecil.core.labels import clean_label
from edgecil.core.table import PrototypeTable
from edgecil.core.units import Arrays, Floats

BASE = "base"
# Rules that choose a domain, and so cannot name one.
AUTO, ENTROPY = "auto", "entropy"
MAX_DOMAINS = 64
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


class Room(NamedTuple):
    """How the same sounds differ here from the base domain's."""

    shift: Floats  # [size], on average
    # [1]: the logit that a class typically loses because it does not move by just that much.
    credit: Floats


class DomainInfo(msgspec.Struct, frozen=True):
    name: str
    # Names the embedding space, which the backbone's weights and this domain's batch norms make together.
    space: str
    prototypes: tuple[str | None, ...]


@dataclass(frozen=True)
class Domain:
    info: DomainInfo
    # In a run, float batch norms and a classifier that replace the base ones. In a bundle, int8 scales and biases.
    adapter: Arrays
    # The table stays packed until it is needed, so that an idle domain costs little.
    packed_table: Arrays
    # What its audio is like; see `router`.
    profile: Arrays
    room: Room
    # None where the backbone is the base domain's.
    from_base: FeatureMap | None = None
    to_base: FeatureMap | None = None

    @classmethod
    def of(cls, name: str, space: str, table: PrototypeTable, profile: Arrays) -> "Domain":
        return cls(
            DomainInfo(name, space, table.labels),
            {},
            table.arrays(),
            profile,
            Room(np.zeros_like(table.centre), np.zeros(1)),
        )

    @classmethod
    def bare(cls, space: str) -> "Domain":
        """A base domain with no table yet, which is enough to run its backbone."""
        return cls(DomainInfo(BASE, space, ()), {}, {}, {}, Room(np.zeros(0), np.zeros(1)))

    @property
    def labels(self) -> list[str]:
        return sorted({label for label in self.info.prototypes if label is not None})

    def way_to_base(self) -> FeatureMap:
        return self.to_base or FeatureMap.identity(len(self.packed_table["learned_variance"]))

    def table(self) -> PrototypeTable:
        return PrototypeTable.from_arrays(self.info.prototypes, self.packed_table)

    def with_table(self, table: PrototypeTable) -> "Domain":
        info = msgspec.structs.replace(self.info, prototypes=table.labels)
        return replace(self, info=info, packed_table=table.arrays())

    def pack(self) -> bytes:
        maps = {name: x.arrays() for name, x in (("from_base", self.from_base), ("to_base", self.to_base)) if x}
        groups = {"adapter": self.adapter, "table": self.packed_table, "profile": self.profile}
        return storage.pack_groups(groups | maps | {"room": self.room._asdict()})

    @classmethod
    def unpack(cls, info: DomainInfo, data: bytes) -> "Domain":
        groups = storage.unpack_groups(data)
        maps = [FeatureMap(**groups[name]) if name in groups else None for name in ("from_base", "to_base")]
        return cls(info, groups.get("adapter", {}), groups["table"], groups["profile"], Room(**groups["room"]), *maps)


def clean_domain_name(text: str) -> str:
    if (name := clean_label(text, "domain's name")) in (BASE, AUTO, ENTROPY):
        raise EdgecilError(f"{name!r} cannot name a new domain.", "Choose another name, such as the room's.")
    if (path := PureWindowsPath(name)).root or ".." in path.parts:
        raise EdgecilError(
            f"The domain's name {name!r} is a path that leads outside its folder.", "Choose a plain name."
        )
    return name
