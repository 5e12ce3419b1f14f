"""An update: a small signed offer, and the body that it describes.

The offer travels first, so that a device can refuse it without taking in the body.
"""

import base64
import time
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from nacl.signing import SigningKey

from edgecil.core import keys, storage
from edgecil.core.domain import Domain, DomainInfo
from edgecil.core.errors import EdgecilError, require_range
from edgecil.core.units import PathLike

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
    # The space of the backbone that it fits or brings.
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
        return self.key is not None and keys.is_signed(_SIGNED_AS + self.packed_terms, self.signature, self.key)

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
    body: bytes

    def save(self, path: PathLike) -> int:
        return storage.write_record(path, FORMAT, self)


class Adapter(msgspec.Struct, frozen=True):
    """The body of an adapter's update."""

    backbone_space: str
    info: DomainInfo
    packed_domain: bytes

    def domain(self) -> Domain:
        return Domain.unpack(self.info, self.packed_domain)


def make_update(
    kind: Kind, subject: str, backbone: str, body: bytes, key: SigningKey | None, revision: int | None = None
) -> Update:
    """By default the revision is the time in milliseconds, so a later update is a newer one."""
    revision = time.time_ns() // 10**6 if revision is None else revision
    require_range("revision", revision, 0, MAX_REVISION)
    require_size(len(body))
    terms = Terms(kind, revision, subject[:200], backbone, len(body), storage.digest(body), storage.FORMAT_VERSION)
    packed = msgspec.msgpack.encode(terms)
    signed = (keys.public_key(key), key.sign(_SIGNED_AS + packed).signature) if key else (None, b"")
    return Update(Offer(packed, *signed), body)


def require_size(size: int) -> None:
    if size > MAX_BYTES:
        raise EdgecilError(
            f"The update has {size / 1e6:,.0f} MB, and the limit is {MAX_BYTES / 1e6:.0f} MB.",
            "Export one format only.",
        )


def open_update(path: PathLike) -> Update:
    fields = storage.read_record(path, FORMAT, dict[str, Any], "`edgecil export`")
    try:
        if "offer" in fields:
            return msgspec.convert(fields, Update)
        # Format 1 held a bare adapter, with no revision.
        adapter = msgspec.convert(fields, Adapter)
    except msgspec.ValidationError as error:
        raise EdgecilError(f"{path} is damaged: {error}.", "Export it again.") from error
    return make_update("adapter", adapter.info.name, adapter.backbone_space, msgspec.msgpack.encode(adapter), None, 0)
