"""What runs and bundles have in common, and how it is stored."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec

from edgecil_core.arrays import pack, unpack
from edgecil_core.audio.front_end import FrontEnd, FrontEndSettings
from edgecil_core.domains.domain import BASE, Domain, DomainInfo
from edgecil_core.domains.feature_map import FeatureMap, pack_maps, unpack_maps
from edgecil_core.formats import storage
from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.heads.settings import LabelRule
from edgecil_core.network.tagger import Tagger

Info = TypeVar("Info")


class Manifest(msgspec.Struct, Generic[Info]):
    info: Info
    front_end: FrontEndSettings
    domains: list[DomainInfo]
    tags: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()


@dataclass(frozen=True)
class StoredModel:
    front_end: FrontEnd
    domains: dict[str, Domain]
    # By the id of each embedding that this model once had, the way to its base domain's, so
    # that what a device learned there still counts.
    earlier_embeddings: dict[str, FeatureMap]
    tagger: Tagger | None = field(default=None, kw_only=True)
    # The datasets that it has learned from, as `licences` names them.
    origins: frozenset[str] = field(default=frozenset(), kw_only=True)

    @property
    def tags(self) -> tuple[str, ...]:
        return self.tagger.labels if self.tagger else ()

    @property
    def model_id(self) -> str:
        """The embedding id of its base domain."""
        return self.domains[BASE].info.embedding_id

    @property
    def known_ids(self) -> set[str]:
        """Its own id, and those that it once had. What a device stored under any of them is this model's."""
        return {self.model_id, *self.earlier_embeddings}

    @property
    def table(self) -> PrototypeTable:
        return self.domains[BASE].table()

    @property
    def rule(self) -> LabelRule:
        return self.domains[BASE].info.head.rule(bool(self.domains[BASE].packed_table["multi_label"]))

    def _stored(self, info: object, files: dict[str, bytes]) -> tuple[msgspec.Struct, dict[str, bytes]]:
        """The manifest, and `files` with those of the common parts."""
        files = files | {f"domain{i}.safetensors": domain.pack() for i, domain in enumerate(self.domains.values())}
        files["front_end.safetensors"] = pack(self.front_end.arrays())
        files["former_spaces.safetensors"] = pack_maps(self.earlier_embeddings)
        if self.tagger:
            files["tagger.safetensors"] = pack(self.tagger.arrays)
        infos = [domain.info for domain in self.domains.values()]
        return Manifest(info, self.front_end.settings, infos, self.tags, tuple(sorted(self.origins))), files


def stored_fields(manifest: Manifest[Any], files: storage.Readers) -> dict[str, Any]:
    """The fields of `StoredModel`."""
    front_end = FrontEnd(manifest.front_end, **unpack(files["front_end.safetensors"]()))
    domains = {x.name: Domain.unpack(x, files[f"domain{i}.safetensors"]()) for i, x in enumerate(manifest.domains)}
    former = unpack_maps(files["former_spaces.safetensors"]())
    tagger = Tagger(manifest.tags, unpack(files["tagger.safetensors"]())) if manifest.tags else None
    return {
        "front_end": front_end,
        "domains": domains,
        "earlier_embeddings": former,
        "tagger": tagger,
        "origins": frozenset(manifest.origins),
    }
