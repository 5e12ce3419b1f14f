"""Results as files for other programs. Each row is written as it comes, so an interruption loses nothing."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TextIO, TypeVar

from edgecil_core.errors import EdgecilError
from edgecil_core.types import PathLike, Seconds


class Labelled(Protocol):
    @property
    def label(self) -> str: ...
    @property
    def start(self) -> Seconds: ...
    @property
    def end(self) -> Seconds: ...


Result = TypeVar("Result")
Sound = TypeVar("Sound", bound=Labelled)
CLIP_COLUMNS = ("file", "label", "score", "domain")
_FORMULA_STARTS = tuple("=+-@\t\r\n＝＋－＠")  # noqa: RUF001


def saved_as_csv(results: Iterable[Result], path: PathLike, columns: Sequence[str] = CLIP_COLUMNS) -> Iterator[Result]:
    """Passes `results` on."""
    with _opened(path, "utf-8") as file:
        file.write(csv_header(columns))
        for result in results:
            if not isinstance(result, EdgecilError):
                file.write(csv_lines([[getattr(result, column) for column in columns]]))
            yield result


def csv_header(columns: Sequence[str]) -> str:
    """The byte order mark is what makes Excel read it as UTF-8."""
    return "\ufeff" + csv_lines([columns])


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def saved_as_labels(events: Iterable[Sound], path: PathLike) -> Iterator[Sound]:
    """Passes `events` on. Audacity opens the file with File, Import, Labels."""
    with _opened(path, "utf-8") as file:
        for event in events:
            file.write(f"{event.start:.6f}\t{event.end:.6f}\t{event.label}\n")
            yield event


def save_text(text: str, path: PathLike) -> None:
    with _opened(path, "utf-8") as file:
        file.write(text)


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
