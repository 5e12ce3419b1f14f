"""An update: one domain's adapter as a single file, for the backbone that it names."""

import msgspec

from edgecil.core import storage
from edgecil.core.domain import Domain, DomainInfo
from edgecil.core.units import PathLike

FORMAT = "edgecil-update"


class Update(msgspec.Struct, frozen=True):
    backbone_space: str
    info: DomainInfo
    packed_domain: bytes

    def domain(self) -> Domain:
        return Domain.unpack(self.info, self.packed_domain)

    def save(self, path: PathLike) -> int:
        return storage.write_record(path, FORMAT, self)


def open_update(path: PathLike) -> Update:
    return storage.read_record(path, FORMAT, Update, "`edgecil export --domain`")
