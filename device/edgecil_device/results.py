"""Results as files for other programs. Each row is written as it comes, so an interruption loses nothing."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO, TypeVar

from edgecil_core.errors import EdgecilError
from edgecil_core.types import PathLike
from edgecil_device.classifying import Classification
from edgecil_device.event import Event

Result = TypeVar("Result")
CLIP_COLUMNS = ("file", "label", "score", "domain")
_FORMULA_STARTS = tuple("=+-@\t\r\n＝＋－＠")  # noqa: RUF001


def saved_as_csv(results: Iterable[Result], path: PathLike, columns: Sequence[str] = CLIP_COLUMNS) -> Iterator[Result]:
    """Passes `results` on. The byte order mark is what makes Excel read it as UTF-8."""
    with _opened(path, "utf-8-sig") as file:
        (writer := csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)).writerow(columns)
        for result in results:
            if isinstance(result, Classification | Event):
                writer.writerow(_cell(getattr(result, column)) for column in columns)
            yield result


def saved_as_labels(events: Iterable[Event], path: PathLike) -> Iterator[Event]:
    """Passes `events` on. Audacity opens the file with File, Import, Labels."""
    with _opened(path, "utf-8") as file:
        for event in events:
            file.write(f"{event.start:.6f}\t{event.end:.6f}\t{event.label}\n")
            yield event


def _opened(path: PathLike, encoding: str) -> TextIO:
    """A file that is there may be someone's own labels, or a recording."""
    try:
        return Path(path).open("x", 1, encoding, "backslashreplace", newline="")
    except OSError as error:
        raise EdgecilError(f"Cannot write {path}: {error.strerror}.", "Name a new file.") from error


def _cell(value: object) -> object:
    """A spreadsheet would run a text that looks like a formula."""
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return round(value, 4) if isinstance(value, float) else value
