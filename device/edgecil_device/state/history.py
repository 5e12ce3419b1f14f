"""What a device was taught, as a list of changes."""

from typing import TypeAlias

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
    # The id of the event that was corrected.
    event: int | None = None

    @classmethod
    def of(cls, label: str | None, apart: bool, embedding_id: str, embeddings: Floats) -> "Examples":
        return cls(label, apart, embedding_id, tuple(row.astype("<f4").tobytes() for row in embeddings))

    @property
    def id(self) -> str:
        """It stays the same when their label is renamed."""
        return id_of(msgspec.msgpack.encode((self.label, self.against, len(self.embeddings), self.embeddings[:1])))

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


class _Change(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    # When it was made here, in seconds since 1970. 0 where that is not known.
    time: int = 0


class Teach(_Change, frozen=True, tag="teach"):
    examples: tuple[Examples, ...]
    # Of a correction: it replaces any earlier one of the same event.
    is_correction: bool = False

    def __str__(self) -> str:
        if self.is_correction and (heard := dict.fromkeys(repr(x.against) for x in self.examples if x.against)):
            label = self.examples[0].label
            return f"marking {', '.join(heard)} as {repr(label) if label else 'a false alarm'}"
        # What a sound is not belongs to its lesson.
        taught = {examples.label for examples in self.examples} - {None}
        labels = (x.label for x in self.examples if x.corrected_label not in taught)
        return "teaching " + ", ".join(dict.fromkeys(map(_name_of, labels)))


class Forget(_Change, frozen=True, tag="forget"):
    label: str | None
    # It was aimed at what was taught. It spares the built-in class even once that lesson has been rolled back.
    only_taught: bool = False

    def __str__(self) -> str:
        return f"forgetting {_name_of(self.label)}"


class Rename(_Change, frozen=True, tag="rename"):
    label: str
    new_label: str

    def __str__(self) -> str:
        return f"renaming {self.label!r} to {self.new_label!r}"


class Retract(_Change, frozen=True, tag="retract"):
    """Takes one lesson or correction away, and leaves the label's others."""

    # The ids of its examples.
    ids: tuple[str, ...]
    description: str

    def __str__(self) -> str:
        return f"removing {self.description}"


Change: TypeAlias = Teach | Forget | Rename | Retract


def _name_of(label: str | None) -> str:
    return "the background" if label is None else repr(label)
