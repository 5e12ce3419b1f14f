"""What a state holds: a list of records, each of a kind, with an owner and a checksum."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from edgecil_core.arrays import digest, unpack
from edgecil_core.detectors.learning import Fits
from edgecil_core.domains.feature_map import FeatureMap
from edgecil_core.formats.bundle import Bundle
from edgecil_core.formats.update import Adapter
from edgecil_core.types import Buffer
from edgecil_device.event import Event
from edgecil_device.state.history import Change
from edgecil_device.state.settings import PageSettings, SettingsChange

Value = TypeVar("Value")
# The owner of a record that belongs to the device, whatever its model. Other owners are models and services.
DEVICE = ""


class Install(msgspec.Struct, frozen=True):
    revision: int
    # Empty for a revision that was rolled back before it came.
    kind: str
    subject: str
    sha256: str
    # The id of the record that holds it. None once that is gone.
    record: int | None
    rolled_back: bool = False


class KeptEmbedding(msgspec.Struct, frozen=True):
    """The way to a model's embedding from one whose update is gone, for the examples that were taught in that."""

    embedding_id: str = msgspec.field(name="space")
    model_id: str = msgspec.field(name="backbone_space")
    packed_map: bytes | None

    @property
    def to_base(self) -> FeatureMap | None:
        return FeatureMap(**unpack(self.packed_map)) if self.packed_map else None


class UnsentQueue(msgspec.Struct, frozen=True):
    receiver: str
    events: list[Event]


@dataclass(frozen=True)
class Kind(Generic[Value]):
    name: str
    decode: Callable[[Buffer], Value]
    # For telling the user what was lost.
    description: str


def _decoder(value_type: Any) -> Callable[[Buffer], Any]:
    return lambda data: msgspec.msgpack.decode(data, type=value_type)


# A record of the first three kinds is an update's body, byte for byte, if it came as one.
CHANGE: Kind[Change] = Kind("change", _decoder(Change), "a lesson or another change to the classes")
ADAPTER = Kind("update", Adapter.unpack, "an adapter")
BUNDLE = Kind("bundle", Bundle.unpack, "a pushed bundle")
KEPT_EMBEDDING: Kind[KeptEmbedding] = Kind("space", _decoder(KeptEmbedding), "lessons from under a removed update")
DOMAIN: Kind[str] = Kind("domain", _decoder(str), "the choice of domain")
INSTALLS: Kind[list[Install]] = Kind("installs", _decoder(list[Install]), "the list of updates")
KEYS: Kind[list[str]] = Kind("keys", _decoder(list[str]), "the trusted keys")
CONFIGURED_KEYS: Kind[list[str]] = Kind("configured keys", _decoder(list[str]), "a service's trusted keys")
# It is there where keys may have been lost.
SIGNATURES_REQUIRED: Kind[bool] = Kind("signatures required", _decoder(bool), "the trusted keys")
# It is there once any other has been lost or erased.
HAS_LOST: Kind[bool] = Kind("has lost", _decoder(bool), "a note of earlier losses")
PAGE_SETTINGS: Kind[PageSettings] = Kind("controls", _decoder(PageSettings), "the page's settings")
SETTINGS_CHANGE: Kind[SettingsChange] = Kind("setting", _decoder(SettingsChange), "a change to the page's settings")
# What `redo` can bring back, byte for byte.
UNDONE_CHANGE: Kind[Change] = Kind("undone change", CHANGE.decode, "a change that was undone")
UNDONE_SETTING: Kind[SettingsChange] = Kind("undone setting", SETTINGS_CHANGE.decode, "a setting that was undone")
UNSENT: Kind[UnsentQueue] = Kind("unsent", _decoder(UnsentQueue), "events that were still to be sent")
FITS: Kind[Fits] = Kind("fits", _decoder(Fits), "the fitted detectors, which are made anew from the lessons")
KINDS: dict[str, Kind[Any]] = {
    kind.name: kind
    for kind in (
        CHANGE,
        ADAPTER,
        BUNDLE,
        KEPT_EMBEDDING,
        DOMAIN,
        INSTALLS,
        KEYS,
        CONFIGURED_KEYS,
        SIGNATURES_REQUIRED,
        HAS_LOST,
        PAGE_SETTINGS,
        SETTINGS_CHANGE,
        UNDONE_CHANGE,
        UNDONE_SETTING,
        UNSENT,
        FITS,
    )
}


class Entry(NamedTuple):
    id: int
    owner: str
    kind: str
    sha256: str


class Records:
    """A state's records. Changes stay in memory until the store writes them, so they can be tried first.

    `read_pieces` gives a stored record's bytes, and raises if they do not match its checksum.
    """

    def __init__(
        self, entries: Iterable[Entry] = (), read_pieces: Callable[[Entry], Iterator[bytes]] | None = None
    ) -> None:
        self.entries = list(entries)
        self._read_pieces = read_pieces
        self._new: dict[str, Buffer] = {}

    @property
    def token(self) -> str:
        """The checksum of the list, which differs whenever the records do."""
        return digest(msgspec.msgpack.encode(self.entries))

    def copy(self) -> "Records":
        copied = Records(self.entries, self._read_pieces)
        copied._new = dict(self._new)
        return copied

    def find(self, kind: Kind[Any], owners: Collection[str] | None = (DEVICE,)) -> list[Entry]:
        """Oldest first. None stands for any owner."""
        return [x for x in self.entries if x.kind == kind.name and (owners is None or x.owner in owners)]

    def value(self, kind: Kind[Value], entry: Entry) -> Value:
        return kind.decode(self.data(entry))

    def latest(self, kind: Kind[Value], owners: Collection[str] = (DEVICE,)) -> Value | None:
        return self.value(kind, found[-1]) if (found := self.find(kind, owners)) else None

    def data(self, entry: Entry) -> Buffer:
        if entry.sha256 in self._new:
            return self._new[entry.sha256]
        data = bytearray()
        for piece in self.pieces(entry):
            data += piece
        return data

    def pieces(self, entry: Entry) -> Iterator[Buffer]:
        if entry.sha256 in self._new:
            return iter([self._new[entry.sha256]])
        assert self._read_pieces
        return self._read_pieces(entry)

    def add(self, kind: Kind[Value], value: Value, owner: str = DEVICE) -> None:
        self.add_packed(kind, msgspec.msgpack.encode(value), owner)

    def add_packed(self, kind: Kind[Any], data: Buffer, owner: str) -> Entry:
        entry = Entry(self.entries[-1].id + 1 if self.entries else 1, owner, kind.name, digest(data))
        self._new[entry.sha256] = data
        self.entries.append(entry)
        return entry

    def set(self, kind: Kind[Value], value: Value, owner: str = DEVICE) -> None:
        """For a kind of which an owner has one."""
        self.remove(entry.id for entry in self.find(kind, (owner,)))
        self.add(kind, value, owner)

    def remove(self, ids: Iterable[int | None]) -> None:
        removed = frozenset(ids)
        self.entries = [entry for entry in self.entries if entry.id not in removed]

    def remove_undone(self) -> None:
        """After another change, they may no longer fit."""
        self.remove(entry.id for kind in (UNDONE_CHANGE, UNDONE_SETTING) for entry in self.find(kind, None))

    def rewrite(
        self, entry: Entry, data: Buffer | None = None, owner: str | None = None, kind: Kind[Any] | None = None
    ) -> None:
        """It keeps its place in the order."""
        data = self.data(entry) if data is None else data
        changed = Entry(
            entry.id, entry.owner if owner is None else owner, kind.name if kind else entry.kind, digest(data)
        )
        self._new[changed.sha256] = data
        self.entries[bisect_left(self.entries, entry)] = changed


def revision_of(installs: list[Install]) -> int:
    return max((install.revision for install in installs if not install.rolled_back), default=0)
