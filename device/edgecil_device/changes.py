"""What a device was taught: a list of changes, and the prototype table that they add up to."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import TypeAlias

import msgspec
import numpy as np

from edgecil.core.table import Lesson, PrototypeTable
from edgecil.core.units import Floats


class Examples(msgspec.Struct, frozen=True):
    """Embeddings, each as little-endian float32. With no label they are sounds to ignore."""

    label: str | None
    # Each is then a prototype of its own: unrelated sounds have no useful mean.
    apart: bool
    space: str
    embeddings: tuple[bytes, ...]

    @classmethod
    def of(cls, label: str | None, apart: bool, space: str, embeddings: Floats) -> "Examples":
        return cls(label, apart, space, tuple(row.astype("<f4").tobytes() for row in embeddings))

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
    """The outcome of `changes`. It holds sets, so neither the order of teaching nor a repeat can matter."""

    def __init__(self, built_in: Collection[str], spaces: Collection[str], changes: Iterable[Change]) -> None:
        self._spaces = spaces
        self._names: dict[str, str | None] = {label: label for label in built_in}
        # By label, and then by `apart` and space.
        self._taught: dict[str | None, dict[tuple[bool, str], set[bytes]]] = defaultdict(lambda: defaultdict(set))
        # Examples from a space that this model has no map for.
        self.unusable = 0
        for change in changes:
            self.apply(change)

    def restarted(self, changes: Iterable[Change]) -> "Knowledge":
        return Knowledge(self._names, self._spaces, changes)

    def name_of(self, built_in: str) -> str | None:
        return self._names[built_in]

    @property
    def labels(self) -> set[str]:
        return {label for label in (*self._names.values(), *self._taught) if label is not None}

    def taught_counts(self) -> dict[str | None, int]:
        return {label: sum(map(len, groups.values())) for label, groups in self._taught.items()}

    def examples(self) -> list[Examples]:
        return [
            Examples(label, apart, space, tuple(sorted(embeddings)))
            for label in sorted(self._taught, key=lambda label: label or "")
            for (apart, space), embeddings in sorted(self._taught[label].items())
        ]

    def table(
        self, built_in: PrototypeTable, carry: Callable[[Floats, str], tuple[Floats, Floats]], credit: float
    ) -> PrototypeTable:
        """`carry` takes embeddings from the space that it is told to the table's, and gives each one's shift.

        A class that was taught in another room gets a second prototype, shifted to how it should sound in this one,
        with `credit` since that is a guess.
        """
        lessons, shifts = [], []
        for examples in self.examples():
            carried = np.array(carry(examples.array, examples.space))
            for embeddings, own_shifts in np.split(carried, len(examples.embeddings) if examples.apart else 1, 1):
                lessons.append(Lesson(examples.label, embeddings))
                shifts.append(own_shifts.mean(0))
        labels = tuple(label and self._names[label] for label in built_in.labels)
        table = replace(built_in, labels=labels).taught(lessons)
        if not (moved := [index for index, shift in enumerate(shifts) if shift.any()]):
            return table
        return table.with_prototypes_of(
            table, [len(labels) + index for index in moved], np.array(shifts)[moved], credit
        )

    def apply(self, change: Change) -> None:
        if isinstance(change, Teach):
            for examples in change.examples:
                if change.is_correction:
                    self._withdraw(examples)
                if examples.space in self._spaces:
                    self._taught[examples.label][examples.apart, examples.space].update(examples.embeddings)
                else:
                    self.unusable += len(examples.embeddings)
            return
        removed = self._taught.pop(change.label, {})
        if isinstance(change, Rename):
            for key, embeddings in removed.items():
                self._taught[change.new_label][key] |= embeddings
            self._relabel(change.label, change.new_label)
        elif not removed and not change.only_taught:
            # A built-in class becomes background. Without its prototype, its sounds would go to its neighbour.
            self._relabel(change.label, None)

    def _withdraw(self, corrected: Examples) -> None:
        key = True, corrected.space
        for label, groups in list(self._taught.items()):
            if key in groups:
                groups[key].difference_update(corrected.embeddings)
                if not groups[key]:
                    del groups[key]
                if not groups:
                    del self._taught[label]

    def _relabel(self, old: str | None, new: str | None) -> None:
        self._names = {built_in: new if name == old else name for built_in, name in self._names.items()}
