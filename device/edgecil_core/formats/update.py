"""An update: a small signed offer, and the body that it describes.

The offer travels first, so that a device can refuse it without taking in the body.
"""

import base64
import time
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

import msgspec

from edgecil_core.arrays import digest
from edgecil_core.domains.domain import Domain, DomainInfo
from edgecil_core.errors import EdgecilError, require_range
from edgecil_core.formats import migrations, signing, storage
from edgecil_core.types import Buffer, PathLike

if TYPE_CHECKING:
    from nacl.signing import SigningKey

FORMAT = "edgecil-update"
MAX_BYTES = storage.MAX_RECORD_BYTES - 10_000
# What JavaScript and Prometheus can hold exactly.
MAX_REVISION = 2**53
# The last two are commands, and have no body.
Kind: TypeAlias = Literal["adapter", "classes", "bundle", "rollback", "status"]
_SIGNED_AS = b"edgecil update\n"


class Terms(msgspec.Struct, frozen=True):
    kind: Kind
    # Of a rollback: the revision to take back.
    revision: Annotated[int, msgspec.Meta(ge=0, le=MAX_REVISION)]
    # The domain's name, the labels or the backbone's name.
    subject: str
    # The id of the model that it fits or brings.
    backbone: str
    size: Annotated[int, msgspec.Meta(ge=0)]
    sha256: str
    version: int


class Offer(msgspec.Struct, frozen=True):
    packed_terms: bytes
    key: str | None = None
    signature: bytes = b""

    @property
    def terms(self) -> Terms:
        """What it claims, before any check."""
        try:
            return msgspec.msgpack.decode(self.packed_terms, type=Terms)
        except (msgspec.DecodeError, ValueError) as error:
            raise EdgecilError(f"The update is damaged: {error}.", "Export it again.") from error

    @property
    def is_signed(self) -> bool:
        return self.key is not None and signing.is_signed(_SIGNED_AS + self.packed_terms, self.signature, self.key)

    def to_text(self) -> str:
        return base64.b64encode(msgspec.msgpack.encode(self)).decode()

    @staticmethod
    def from_text(text: str) -> "Offer":
        try:
            return msgspec.msgpack.decode(base64.b64decode(text), type=Offer)
        except (msgspec.DecodeError, ValueError) as error:
            raise EdgecilError("The update comes with no signed offer.", "Send it with `edgecil push`.") from error


class Update(msgspec.Struct, frozen=True):
    offer: Offer
    body: Buffer

    def save(self, path: PathLike) -> int:
        return storage.write_record(path, FORMAT, self)


class Adapter(msgspec.Struct, frozen=True):
    """The body of an adapter's update."""

    model_id: str = msgspec.field(name="backbone_space")
    info: DomainInfo
    packed_domain: bytes
    # What its run was made of, as `licences` names it.
    origins: tuple[str, ...] = ()

    @staticmethod
    def unpack(data: Buffer) -> "Adapter":
        return msgspec.convert(migrations.adapter(msgspec.msgpack.decode(data)), Adapter)

    def domain(self) -> Domain:
        return Domain.unpack(self.info, self.packed_domain)


def make_update(
    kind: Kind, subject: str, backbone: str, body: Buffer, key: "SigningKey | None", revision: int | None = None
) -> Update:
    """By default the revision is the time in milliseconds, so a later update is a newer one."""
    revision = time.time_ns() // 10**6 if revision is None else revision
    require_range("revision", revision, 0, MAX_REVISION)
    require_size(len(body))
    version = storage.FORMAT_VERSION if kind in ("adapter", "bundle") else storage.VERSION_WITHOUT_MODEL
    terms = Terms(kind, revision, subject[:200], backbone, len(body), digest(body), version)
    packed = msgspec.msgpack.encode(terms)
    signed = (signing.public_key(key), key.sign(_SIGNED_AS + packed).signature) if key else (None, b"")
    return Update(Offer(packed, *signed), body)


def require_size(size: int) -> None:
    if size > MAX_BYTES:
        raise EdgecilError(
            f"The update has {size / 1e6:,.0f} MB, and the limit is {MAX_BYTES / 1e6:.0f} MB.",
            "Export one format only.",
        )


def open_update(path: PathLike) -> Update:
    return storage.read_record(path, FORMAT, _decode, "`edgecil export`")


class _UpdateFile(msgspec.Struct):
    offer: Offer | None = None
    body: memoryview = memoryview(b"")


def _decode(data: memoryview) -> Update:
    if (file := msgspec.msgpack.decode(data, type=_UpdateFile)).offer:
        return Update(file.offer, file.body)
    return make_update(body=data, key=None, **migrations.terms_of_bare_adapter(msgspec.msgpack.decode(data)))
