"""The examples and the names that a list of changes adds up to."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from edgecil_core.detectors.takes import Take, id_of
from edgecil_device.state.history import Change, Examples, Forget, Rename, Retract, Teach


class Step(NamedTuple):
    """What one change did."""

    description: str
    time: int
    # The labels that it gave a lesson.
    taught: frozenset[str]
    # The labels that it renamed, or with None removed.
    moved: dict[str, str | None]


class Part(NamedTuple):
    """Examples as they were given, under today's names."""

    label: str | None
    against: str | None
    # The number of the step that gave them.
    step: int
    examples: Examples
    is_correction: bool


class _Key(NamedTuple):
    apart: bool
    embedding_id: str
    # Empty for none.
    against: str


class _Origin(NamedTuple):
    step: int
    examples: Examples
    is_correction: bool


@dataclass
class _Group:
    embeddings: set[bytes] = field(default_factory=set)
    takes: set[Take] = field(default_factory=set)
    origins: list[_Origin] = field(default_factory=list)

    def copy(self) -> "_Group":
        return _Group(set(self.embeddings), set(self.takes), list(self.origins))

    def keep_only(self, origins: list[_Origin]) -> None:
        self.origins = origins
        self.embeddings &= {embedding for x in origins for embedding in x.examples.embeddings}
        self.takes &= {take for x in origins for take in x.examples.takes}


class Knowledge:
    """The outcome of some changes. It holds sets, so neither the order of teaching nor a repeat can matter.

    Examples from an embedding that is not among `embedding_ids` are passed over.
    """

    def __init__(self, built_in: Collection[str], embedding_ids: Collection[str]) -> None:
        self._embedding_ids = embedding_ids
        self._names: dict[str, str | None] = {label: label for label in built_in}
        self._taught: dict[str | None, dict[_Key, _Group]] = {}
        self.has_unusable = False
        # One for each change.
        self.steps: list[Step] = []
        # The embedding of each event that was ever corrected. Two events of the very same audio share theirs.
        self._events: dict[int, tuple[bytes, ...]] = {}

    def after(self, changes: Iterable[Change]) -> "Knowledge":
        later = Knowledge((), self._embedding_ids)
        later._names, later.has_unusable = self._names, self.has_unusable
        later._taught = {label: {key: x.copy() for key, x in groups.items()} for label, groups in self._taught.items()}
        later.steps, later._events = list(self.steps), dict(self._events)
        for change in changes:
            moved = later._apply(change)
            lessons = change.examples if isinstance(change, Teach) and not change.is_correction else ()
            later.steps.append(Step(str(change), change.time, frozenset(x.label for x in lessons if x.label), moved))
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
                all(origin.examples.covered for origin in group.origins),
                key.against or None,
            )
            for label in sorted(self._taught, key=lambda label: label or "")
            for key, group in sorted(self._taught[label].items())
        ]

    def parts(self) -> Iterator[Part]:
        """Those that still count."""
        for label, groups in self._taught.items():
            for key, group in groups.items():
                yield from (Part(label, key.against or None, *origin) for origin in group.origins)

    @cached_property
    def corrections(self) -> dict[int, Part]:
        """By the id of their event."""
        parts = {part.examples.embeddings: part for part in self.parts() if part.is_correction}
        return {event: parts[embeddings] for event, embeddings in self._events.items() if embeddings in parts}

    def untaught(self) -> "Knowledge":
        """Only the built-in classes, under the names that they came with."""
        return Knowledge(self.built_in, self._embedding_ids)

    def has_corrected(self, embedding: bytes) -> bool:
        return any(embedding in group.embeddings for groups in self._taught.values() for group in groups.values())

    def _apply(self, change: Change) -> dict[str, str | None]:
        """Returns the labels that it has renamed or removed."""
        if isinstance(change, Teach):
            self._teach(change)
            return {}
        if isinstance(change, Rename):
            self._rename(change)
            return {change.label: change.new_label}
        emptied = self._retract(change) if isinstance(change, Retract) else self._forget(change)
        gone = [label for label in emptied if label and label not in self._names.values()]
        for label in gone:
            self._redirect(label, "")
        return dict.fromkeys(gone)

    def _teach(self, change: Teach) -> None:
        for x in change.examples:
            if change.is_correction:
                self._withdraw(x.embeddings)
            if x.event:
                self._events[x.event] = x.embeddings
            if x.embedding_id in self._embedding_ids:
                group = _Group(set(x.embeddings), set(x.takes), [_Origin(len(self.steps), x, change.is_correction)])
                self._add(x.label, _Key(x.apart, x.embedding_id, x.against or ""), group)
            else:
                self.has_unusable = True

    def _rename(self, change: Rename) -> None:
        for key, group in self._taught.pop(change.label, {}).items():
            self._add(change.new_label, key, group)
        self._relabel(change.label, change.new_label)
        self._redirect(change.label, change.new_label)

    def _forget(self, change: Forget) -> list[str | None]:
        if not self._taught.pop(change.label, None) and not change.only_taught:
            # A built-in class becomes background. Without its prototype, its sounds would go to its neighbour.
            self._relabel(change.label, None)
        return [change.label]

    def _retract(self, change: Retract) -> list[str | None]:
        """Returns the labels that have no examples left."""
        before, ids = list(self._taught), set(change.ids)
        for label in before:
            for key, group in list(self._taught[label].items()):
                group.keep_only([origin for origin in group.origins if origin.examples.id not in ids])
                if not group.embeddings:
                    self._remove(label, key)
        return [label for label in before if label not in self._taught]

    def _add(self, label: str | None, key: _Key, new: _Group) -> None:
        group = self._taught.setdefault(label, {}).setdefault(key, _Group())
        group.embeddings |= new.embeddings
        group.takes |= new.takes
        group.origins += new.origins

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
                group.origins = [x for x in group.origins if not group.embeddings.isdisjoint(x.examples.embeddings)]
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
