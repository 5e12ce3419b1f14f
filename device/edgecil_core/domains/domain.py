"""A domain: all that a model keeps for one room or microphone. The first is the one that it was trained in."""

from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import NamedTuple

import msgspec
import numpy as np

from edgecil_core.arrays import pack_groups, unpack_groups
from edgecil_core.domains.feature_map import FeatureMap
from edgecil_core.errors import EdgecilError
from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.heads.settings import NEW_HEAD, HeadSettings
from edgecil_core.heads.step_detectors import StepDetectors
from edgecil_core.labels import clean_label
from edgecil_core.types import Arrays, Buffer, Floats

BASE = "base"
# Rules that choose a domain, and so cannot name one.
AUTO, ENTROPY = "auto", "entropy"
MAX_DOMAINS = 16


class Room(NamedTuple):
    """How the same sounds differ here from the base domain's."""

    shift: Floats  # [size], on average
    # [1]: the logit that a class typically loses because it does not move by just that much.
    credit: Floats


class DomainInfo(msgspec.Struct, frozen=True):
    name: str
    # Names the embedding space, which the backbone's weights and this domain's batch norms make together.
    embedding_id: str = msgspec.field(name="space")
    prototypes: tuple[str | None, ...]
    head: HeadSettings
    # The label of each of its detectors.
    detected: tuple[str, ...] = ()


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
    # Packed views of its recordings that held nothing, which are negatives for the detectors.
    background: bytes = b""
    # None in a model that was trained without them.
    detectors: StepDetectors | None = None
    # By label: the embeddings of its false alarms in those recordings.
    mistakes: Arrays = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        name: str,
        embedding_id: str,
        table: PrototypeTable,
        profile: Arrays,
        detectors: StepDetectors | None = None,
    ) -> "Domain":
        domain = cls(
            DomainInfo(name, embedding_id, table.labels, table.settings),
            {},
            table.arrays(),
            profile,
            Room(np.zeros_like(table.centre), np.zeros(1)),
        )
        return domain.with_detectors(detectors)

    @classmethod
    def bare(cls, embedding_id: str) -> "Domain":
        """A base domain with no table yet, which is enough to run its backbone."""
        return cls(DomainInfo(BASE, embedding_id, (), NEW_HEAD), {}, {}, {}, Room(np.zeros(0), np.zeros(1)))

    @property
    def labels(self) -> list[str]:
        return sorted({label for label in self.info.prototypes if label is not None})

    def way_to_base(self) -> FeatureMap:
        return self.to_base or FeatureMap.identity(len(self.packed_table["learned_variance"]))

    def table(self) -> PrototypeTable:
        return PrototypeTable.from_arrays(self.info.prototypes, self.info.head, self.packed_table)

    def with_table(self, table: PrototypeTable) -> "Domain":
        info = msgspec.structs.replace(self.info, prototypes=table.labels)
        return replace(self, info=info, packed_table=table.arrays())

    def with_detectors(self, detectors: StepDetectors | None) -> "Domain":
        info = msgspec.structs.replace(self.info, detected=detectors.labels if detectors else ())
        return replace(self, info=info, detectors=detectors)

    def pack(self) -> bytes:
        maps = {name: x.arrays() for name, x in (("from_base", self.from_base), ("to_base", self.to_base)) if x}
        groups = {"adapter": self.adapter, "table": self.packed_table, "profile": self.profile}
        if self.background:
            groups["background"] = {"views": np.frombuffer(self.background, np.uint8)}
        if self.detectors:
            groups["detectors"] = self.detectors.arrays()
        # A label is no safe name for an array.
        groups["mistakes"] = {str(self.labels.index(label)): array for label, array in self.mistakes.items()}
        return pack_groups(groups | maps | {"room": self.room._asdict()})

    @classmethod
    def unpack(cls, info: DomainInfo, data: Buffer) -> "Domain":
        groups = unpack_groups(data)
        from_base, to_base = (FeatureMap(**groups[x]) if x in groups else None for x in ("from_base", "to_base"))
        domain = cls(
            info=info,
            adapter=groups.get("adapter", {}),
            packed_table=groups["table"],
            profile=groups["profile"],
            room=Room(**groups["room"]),
            from_base=from_base,
            to_base=to_base,
            background=groups["background"]["views"].tobytes() if "background" in groups else b"",
            detectors=StepDetectors.from_arrays(info.detected, groups["detectors"]) if info.detected else None,
        )
        return replace(domain, mistakes={domain.labels[int(x)]: own for x, own in groups.get("mistakes", {}).items()})


def clean_domain_name(text: str) -> str:
    if (name := clean_label(text, "domain's name")) in (BASE, AUTO, ENTROPY):
        raise EdgecilError(f"{name!r} cannot name a new domain.", "Choose another name, such as the room's.")
    if (path := PureWindowsPath(name)).root or ".." in path.parts:
        raise EdgecilError(
            f"The domain's name {name!r} is a path that leads outside its folder.", "Choose a plain name."
        )
    return name
