"""What a device was taught: a list of changes, and the examples that they add up to."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np

from edgecil_core.detectors.takes import Take, id_of
from edgecil_core.types import Floats


class Examples(msgspec.Struct, frozen=True, omit_defaults=True):
    """Embeddings, each as little-endian float32. With no label they are sounds to ignore."""

    label: str | None
    # Each is then a prototype of its own: unrelated sounds have no useful mean.
    apart: bool
    embedding_id: str = msgspec.field(name="space")
    embeddings: tuple[bytes, ...]
    # For the detectors. A corrected event's has the id of its embedding.
    takes: tuple[Take, ...] = ()
    # Whether the takes stand for all of the embeddings. Otherwise the label is heard by its prototypes too.
    covered: bool = False
    # Of corrections: the label that they had. With no label of their own, they concern only that one.
    against: str | None = None

    @classmethod
    def of(cls, label: str | None, apart: bool, embedding_id: str, embeddings: Floats) -> "Examples":
        return cls(label, apart, embedding_id, tuple(row.astype("<f4").tobytes() for row in embeddings))

    @property
    def corrected_label(self) -> str | None:
        """Where they are false alarms of one label, and so no prototypes."""
        return None if self.label else self.against

    @property
    def prototypes(self) -> int:
        return len(self.embeddings) if self.apart else 1

    @property
    def array(self) -> Floats:
        return np.frombuffer(b"".join(self.embeddings), "<f4").reshape(len(self.embeddings), -1)


class Teach(msgspec.Struct, frozen=True, tag="teach", omit_defaults=True):
    examples: tuple[Examples, ...]
    # Of a correction: it replaces any earlier one of the same event.
    is_correction: bool = False

    def __str__(self) -> str:
        # What a sound is not belongs to its lesson.
        taught = {examples.label for examples in self.examples} - {None}
        labels = (x.label for x in self.examples if x.corrected_label not in taught)
        return "teaching " + ", ".join(dict.fromkeys(map(_name_of, labels)))


class Forget(msgspec.Struct, frozen=True, tag="forget", omit_defaults=True):
    label: str | None
    # It was aimed at what was taught. It spares the built-in class even once that lesson has been rolled back.
    only_taught: bool = False

    def __str__(self) -> str:
        return f"forgetting {_name_of(self.label)}"


class Rename(msgspec.Struct, frozen=True, tag="rename"):
    label: str
    new_label: str

    def __str__(self) -> str:
        return f"renaming {self.label!r} to {self.new_label!r}"


Change: TypeAlias = Teach | Forget | Rename


def _name_of(label: str | None) -> str:
    return "the background" if label is None else repr(label)


class _Key(NamedTuple):
    apart: bool
    embedding_id: str
    # Empty for none.
    against: str


@dataclass
class _Group:
    embeddings: set[bytes] = field(default_factory=set)
    takes: set[Take] = field(default_factory=set)
    covered: bool = True

    def copy(self) -> "_Group":
        return _Group(set(self.embeddings), set(self.takes), self.covered)


class Knowledge:
    """The outcome of some changes. It holds sets, so neither the order of teaching nor a repeat can matter.

    Examples from an embedding that is not among `embedding_ids` are passed over.
    """

    def __init__(self, built_in: Collection[str], embedding_ids: Collection[str]) -> None:
        self._embedding_ids = embedding_ids
        self._names: dict[str, str | None] = {label: label for label in built_in}
        self._taught: dict[str | None, dict[_Key, _Group]] = {}
        self.has_unusable = False

    def after(self, changes: Iterable[Change]) -> "Knowledge":
        later = Knowledge((), self._embedding_ids)
        later._names, later.has_unusable = self._names, self.has_unusable
        later._taught = {label: {key: x.copy() for key, x in groups.items()} for label, groups in self._taught.items()}
        for change in changes:
            later._apply(change)
        return later

    @property
    def built_in(self) -> Collection[str]:
        return self._names.keys()

    def name_of(self, built_in: str) -> str | None:
        """None for a class that was forgotten."""
        return self._names[built_in]

    @cached_property
    def labels(self) -> set[str]:
        return {label for label in (*self._names.values(), *self._taught) if label is not None}

    @cached_property
    def counts(self) -> dict[str | None, int]:
        """Of the examples of each label. None is the background."""
        return {label: sum(len(x.embeddings) for x in groups.values()) for label, groups in self._taught.items()}

    @cached_property
    def examples(self) -> list[Examples]:
        return [
            Examples(
                label,
                key.apart,
                key.embedding_id,
                tuple(sorted(group.embeddings)),
                tuple(sorted(group.takes)),
                group.covered,
                key.against or None,
            )
            for label in sorted(self._taught, key=lambda label: label or "")
            for key, group in sorted(self._taught[label].items())
        ]

    def untaught(self) -> "Knowledge":
        """Only the built-in classes, under the names that they came with."""
        return Knowledge(self.built_in, self._embedding_ids)

    def has_corrected(self, embedding: bytes) -> bool:
        return any(embedding in group.embeddings for groups in self._taught.values() for group in groups.values())

    def _apply(self, change: Change) -> None:
        if isinstance(change, Teach):
            for x in change.examples:
                if change.is_correction:
                    self._withdraw(x.embeddings)
                if x.embedding_id in self._embedding_ids:
                    group = _Group(set(x.embeddings), set(x.takes), x.covered)
                    self._add(x.label, _Key(x.apart, x.embedding_id, x.against or ""), group)
                else:
                    self.has_unusable = True
            return
        removed = self._taught.pop(change.label, {})
        if isinstance(change, Rename):
            for key, group in removed.items():
                self._add(change.new_label, key, group)
            self._relabel(change.label, change.new_label)
        elif not removed and not change.only_taught:
            # A built-in class becomes background. Without its prototype, its sounds would go to its neighbour.
            self._relabel(change.label, None)
        if change.label and change.label not in self._names.values():
            self._redirect(change.label, change.new_label if isinstance(change, Rename) else "")

    def _add(self, label: str | None, key: _Key, new: _Group) -> None:
        group = self._taught.setdefault(label, {}).setdefault(key, _Group())
        group.embeddings |= new.embeddings
        group.takes |= new.takes
        group.covered &= new.covered

    def _remove(self, label: str | None, key: _Key) -> _Group:
        group = self._taught[label].pop(key)
        if not self._taught[label]:
            del self._taught[label]
        return group

    def _corrections(self) -> list[tuple[str | None, _Key]]:
        return [(label, key) for label, groups in self._taught.items() for key in groups if key.apart]

    def _withdraw(self, embeddings: Collection[bytes]) -> None:
        for label, key in self._corrections():
            if not (group := self._taught[label][key]).embeddings.isdisjoint(embeddings):
                ids = set(map(id_of, embeddings))
                group.embeddings.difference_update(embeddings)
                group.takes = {take for take in group.takes if take.id not in ids}
                if not group.embeddings:
                    self._remove(label, key)

    def _redirect(self, old: str, new: str) -> None:
        """A label's corrections follow it to a new name, and its false alarms are forgotten with it."""
        for label, key in self._corrections():
            if key.against == old:
                group = self._remove(label, key)
                if label or new:
                    self._add(label, key._replace(against=new), group)

    def _relabel(self, old: str | None, new: str | None) -> None:
        self._names = {built_in: new if name == old else name for built_in, name in self._names.items()}
