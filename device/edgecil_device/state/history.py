"""What a device was taught: a list of changes, and the examples that they add up to."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import TypeAlias

import msgspec
import numpy as np

from edgecil_core.types import Floats


class Examples(msgspec.Struct, frozen=True):
    """Embeddings, each as little-endian float32. With no label they are sounds to ignore."""

    label: str | None
    # Each is then a prototype of its own: unrelated sounds have no useful mean.
    apart: bool
    embedding_id: str = msgspec.field(name="space")
    embeddings: tuple[bytes, ...]

    @classmethod
    def of(cls, label: str | None, apart: bool, embedding_id: str, embeddings: Floats) -> "Examples":
        return cls(label, apart, embedding_id, tuple(row.astype("<f4").tobytes() for row in embeddings))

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
        return "teaching " + ", ".join(dict.fromkeys(_name_of(examples.label) for examples in self.examples))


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


class Knowledge:
    """The outcome of some changes. It holds sets, so neither the order of teaching nor a repeat can matter.

    Examples from an embedding that is not among `embedding_ids` are passed over.
    """

    def __init__(self, built_in: Collection[str], embedding_ids: Collection[str]) -> None:
        self._embedding_ids = embedding_ids
        self._names: dict[str, str | None] = {label: label for label in built_in}
        # By label, and then by `apart` and embedding id.
        self._taught: dict[str | None, dict[tuple[bool, str], set[bytes]]] = {}
        self.has_unusable = False

    def after(self, changes: Iterable[Change]) -> "Knowledge":
        later = Knowledge((), self._embedding_ids)
        later._names, later.has_unusable = self._names, self.has_unusable
        later._taught = {label: {key: set(x) for key, x in groups.items()} for label, groups in self._taught.items()}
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
        return {label: sum(map(len, groups.values())) for label, groups in self._taught.items()}

    @cached_property
    def examples(self) -> list[Examples]:
        return [
            Examples(label, apart, embedding_id, tuple(sorted(embeddings)))
            for label in sorted(self._taught, key=lambda label: label or "")
            for (apart, embedding_id), embeddings in sorted(self._taught[label].items())
        ]

    def _apply(self, change: Change) -> None:
        if isinstance(change, Teach):
            for examples in change.examples:
                if change.is_correction:
                    self._withdraw(examples)
                if examples.embedding_id in self._embedding_ids:
                    self._add(examples.label, (examples.apart, examples.embedding_id), examples.embeddings)
                else:
                    self.has_unusable = True
            return
        removed = self._taught.pop(change.label, {})
        if isinstance(change, Rename):
            for key, embeddings in removed.items():
                self._add(change.new_label, key, embeddings)
            self._relabel(change.label, change.new_label)
        elif not removed and not change.only_taught:
            # A built-in class becomes background. Without its prototype, its sounds would go to its neighbour.
            self._relabel(change.label, None)

    def _add(self, label: str | None, key: tuple[bool, str], embeddings: Iterable[bytes]) -> None:
        self._taught.setdefault(label, {}).setdefault(key, set()).update(embeddings)

    def _withdraw(self, corrected: Examples) -> None:
        key = True, corrected.embedding_id
        for label, groups in list(self._taught.items()):
            if key in groups:
                groups[key].difference_update(corrected.embeddings)
                if not groups[key]:
                    del groups[key]
                if not groups:
                    del self._taught[label]

    def _relabel(self, old: str | None, new: str | None) -> None:
        self._names = {built_in: new if name == old else name for built_in, name in self._names.items()}
