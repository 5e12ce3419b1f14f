"""What a class may be called."""

import difflib
import logging
import re
import unicodedata
from collections.abc import Collection, Iterable

from edgecil_core.errors import EdgecilError

MAX_LABEL_LENGTH = 100
MAX_CLASSES = 2_000


def clean_label(text: str, subject: str = "label") -> str:
    """Composes accents, so that a name from a macOS folder equals the same name typed."""
    label = unicodedata.normalize("NFC", text).strip()
    if not 1 <= len(label) <= MAX_LABEL_LENGTH or any(unicodedata.category(c) in ("Cc", "Cs") for c in label):
        raise EdgecilError(
            f"{label[:MAX_LABEL_LENGTH]!r} cannot be a {subject}.",
            f"Use 1 to {MAX_LABEL_LENGTH} characters, and no control characters.",
        )
    return label


def spelling_of(label: str) -> str:
    """The same for labels that differ only in capitals, or in what stands between their words."""
    return re.sub(r"[\s_-]+", " ", label.casefold())


def respelled(labels: Iterable[str], known: Collection[str], imported: Collection[str] = ()) -> dict[str, str]:
    """For each label, the class that it means: the `known` one that is spelled alike, or else the first such label.

    An `imported` model has hundreds of labels that its user never chose. A new class may stand beside one of those.
    """
    classes = {spelling_of(label): label for label in sorted(known) if label not in imported}
    beside = {spelling_of(label): label for label in imported}
    meanings, logger = {}, logging.getLogger("edgecil")
    for label in dict.fromkeys(labels):
        meanings[label] = label if label in known else classes.setdefault(spelling_of(label), label)
        if meanings[label] != label:
            logger.warning("%r is taken to mean %r.", label, meanings[label])
        elif label not in known and (other := beside.get(spelling_of(label))):
            logger.warning("%r is a new class, beside the built-in %r. Spell it so to add to that.", label, other)
    return meanings


def require_labels(wanted: Iterable[str], labels: Collection[str]) -> None:
    if unknown := sorted(set(wanted) - set(labels)):
        lowered = {label.lower(): label for label in labels}
        close = [repr(lowered[x]) for x in difflib.get_close_matches(unknown[0].lower(), lowered)]
        guess = f"Did you mean {' or '.join(close)}? " if close else ""
        raise EdgecilError(f"{unknown[0]!r} is not a label.", f"{guess}`edgecil inspect` lists them.")


def require_room_for(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise EdgecilError(f"That makes {classes} classes, and the limit is {MAX_CLASSES}.", "Merge or drop some.")
