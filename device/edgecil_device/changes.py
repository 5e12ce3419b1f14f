"""What a device was taught: a list of changes, and the prototype table that they add up to."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

import msgspec
import numpy as np

from edgecil.core.table import Lesson, PrototypeTable
from edgecil.core.units import Floats


class Examples(msgspec.Struct, frozen=True):
    """Embeddings, each as little-endian float32. With no label they are sounds to ignore."""

    label: str | None
    embeddings: tuple[bytes, ...]
    # Each is then a prototype of its own: unrelated sounds have no useful mean.
    apart: bool

    @classmethod
    def of(cls, label: str | None, embeddings: Floats, apart: bool) -> "Examples":
        return cls(label, tuple(row.astype("<f4").tobytes() for row in embeddings), apart)

    @property
    def array(self) -> Floats:
        return np.frombuffer(b"".join(self.embeddings), "<f4").reshape(len(self.embeddings), -1)


class Teach(msgspec.Struct, frozen=True, tag="teach"):
    examples: tuple[Examples, ...]

    def __str__(self) -> str:
        return "teaching " + ", ".join(dict.fromkeys(name_of(examples.label) for examples in self.examples))


class Forget(msgspec.Struct, frozen=True, tag="forget"):
    label: str | None

    def __str__(self) -> str:
        return f"forgetting {name_of(self.label)}"


class Rename(msgspec.Struct, frozen=True, tag="rename"):
    label: str
    new_label: str

    def __str__(self) -> str:
        return f"renaming {self.label!r} to {self.new_label!r}"


Change: TypeAlias = Teach | Forget | Rename


def name_of(label: str | None) -> str:
    return "the background" if label is None else repr(label)


class Knowledge:
    """The outcome of `changes`. It holds sets, so neither the order of teaching nor a repeat can matter."""

    def __init__(self, built_in: PrototypeTable, changes: Iterable[Change]) -> None:
        self._built_in = built_in
        self._built_in_labels = list(built_in.labels)
        self._taught: dict[tuple[str | None, bool], set[bytes]] = defaultdict(set)
        for change in changes:
            self.apply(change)

    @property
    def labels(self) -> set[str]:
        return {label for label in (*self._built_in_labels, *self.taught_counts()) if label is not None}

    def taught_counts(self) -> dict[str | None, int]:
        counts: dict[str | None, int] = defaultdict(int)
        for (label, _), embeddings in self._taught.items():
            counts[label] += len(embeddings)
        return dict(counts)

    def examples(self) -> list[Examples]:
        keys = sorted(self._taught, key=lambda key: (key[0] or "", key[1]))
        return [Examples(label, tuple(sorted(self._taught[label, apart])), apart) for label, apart in keys]

    def table(self) -> PrototypeTable:
        lessons = [
            Lesson(examples.label, group)
            for examples in self.examples()
            for group in (examples.array[:, None] if examples.apart else [examples.array])
        ]
        return replace(self._built_in, labels=tuple(self._built_in_labels)).taught(lessons)

    def apply(self, change: Change) -> None:
        if isinstance(change, Teach):
            for examples in change.examples:
                self._taught[examples.label, examples.apart].update(examples.embeddings)
            return
        keys = [key for key in ((change.label, False), (change.label, True)) if key in self._taught]
        removed = {apart: self._taught.pop((label, apart)) for label, apart in keys}
        if isinstance(change, Rename):
            for apart, embeddings in removed.items():
                self._taught[change.new_label, apart] |= embeddings
            self._relabel(change.label, change.new_label)
        elif not removed:
            # A built-in class becomes background. Without its prototype, its sounds would go to its neighbour.
            self._relabel(change.label, None)

    def _relabel(self, old: str | None, new: str | None) -> None:
        self._built_in_labels = [new if label == old else label for label in self._built_in_labels]
