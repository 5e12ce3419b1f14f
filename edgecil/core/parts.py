"""What runs and bundles have in common, and how it is stored."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec

from edgecil.core import storage
from edgecil.core.domain import BASE, Domain, DomainInfo, FeatureMap
from edgecil.core.frontend import FrontEnd, FrontEndSettings
from edgecil.core.table import PrototypeTable
from edgecil.core.tagger import Tagger

Info = TypeVar("Info")


class Manifest(msgspec.Struct, Generic[Info]):
    info: Info
    front_end: FrontEndSettings
    domains: list[DomainInfo]
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Parts:
    front_end: FrontEnd
    domains: dict[str, Domain]
    # From each space that this model once had to its base space, so that what a device learned there still counts.
    former_spaces: dict[str, FeatureMap]
    tagger: Tagger | None = field(default=None, kw_only=True)

    @property
    def tags(self) -> tuple[str, ...]:
        return self.tagger.labels if self.tagger else ()

    @property
    def space(self) -> str:
        return self.domains[BASE].info.space

    @property
    def table(self) -> PrototypeTable:
        return self.domains[BASE].table()

    @property
    def multi_label(self) -> bool:
        return bool(self.domains[BASE].packed_table["multi_label"])

    def _stored(self, info: object, files: dict[str, bytes]) -> tuple[msgspec.Struct, dict[str, bytes]]:
        """The manifest, and `files` with those of the common parts."""
        files = files | {f"domain{i}.safetensors": domain.pack() for i, domain in enumerate(self.domains.values())}
        files["front_end.safetensors"] = storage.pack(self.front_end.arrays())
        files["former_spaces.safetensors"] = storage.pack_groups({s: x.arrays() for s, x in self.former_spaces.items()})
        if self.tagger:
            files["tagger.safetensors"] = storage.pack(self.tagger.arrays)
        manifest = Manifest(info, self.front_end.settings, [x.info for x in self.domains.values()], self.tags)
        return manifest, files


def parts_of(manifest: Manifest[Any], files: storage.Readers) -> dict[str, Any]:
    """The fields of `Parts`."""
    front_end = FrontEnd(manifest.front_end, **storage.unpack(files["front_end.safetensors"]()))
    domains = {x.name: Domain.unpack(x, files[f"domain{i}.safetensors"]()) for i, x in enumerate(manifest.domains)}
    former = {
        space: FeatureMap(**x) for space, x in storage.unpack_groups(files["former_spaces.safetensors"]()).items()
    }
    tagger = Tagger(manifest.tags, storage.unpack(files["tagger.safetensors"]())) if manifest.tags else None
    return {"front_end": front_end, "domains": domains, "former_spaces": former, "tagger": tagger}
