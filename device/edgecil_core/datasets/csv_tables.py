"""Tables as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgecil_core.errors import EdgecilError

MAX_BYTES = 500_000_000
_SEPARATORS = ",;\t|"
# A title and notes may come before the header.
_MOST_LINES_BEFORE_HEADER = 20
Row = dict[str, str]


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise EdgecilError(f"{path} is larger than a table's limit of {MAX_BYTES // 10**6} MB.", "Split it.")
    try:
        if "\0" not in (text := path.read_text("utf-8-sig")):
            return text
    except UnicodeError:
        pass
    raise EdgecilError(f"{path} is not a table in UTF-8.", "Give a folder, or a table saved as CSV UTF-8.")


def read_rows(path: Path, telling: Collection[str]) -> Iterator[tuple[int, Row]]:
    """Each row with its line, by lower-case column. The header is the first line with one of the `telling` columns."""
    lines = read_text(path).split("\n")
    first, separator = _find_header(lines, telling)
    reader = csv.reader(io.StringIO("\n".join(lines[first:])), delimiter=separator, skipinitialspace=True, strict=False)
    with at_line(path, 0):
        rows = [(first + reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    names = [_column(name) for name in rows[0][1]] if rows else []
    if twice := [name for name in telling if names.count(name) > 1]:
        raise EdgecilError(f"{path} has two columns named {twice[0]!r}.", "Remove one.")
    for line, cells in rows[1:]:
        if any(cells[len(names) :]):
            raise EdgecilError(
                f"Line {line} of {path} has more cells than the header.", "Put a list of labels in quotes."
            )
        # Tables that were joined end to end repeat their header.
        if cells != rows[0][1]:
            yield line, dict(zip(names, cells + [""] * len(names), strict=False))


@contextmanager
def at_line(path: Path, line: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, csv.Error, EdgecilError) as error:
        raise EdgecilError(f"Cannot read {f'line {line} of ' * bool(line)}{path}:", str(error)) from error


def seconds(cell: str) -> float:
    """12.5, 12,5 or 0:00:12.5."""
    if not re.fullmatch(r"(\d+:){0,2}\d*[.,]?\d+([eE][-+]?\d+)?", cell.strip()):
        raise ValueError(f"{cell!r} is not a time. Write seconds, as 12.5.")
    return sum(float(part) * 60**place for place, part in enumerate(reversed(cell.replace(",", ".").split(":"))))


def whole_number(cell: str, subject: str) -> int | None:
    """2, or 2.0 as a spreadsheet may write it. None for an empty cell."""
    if cell and not re.fullmatch(r"\d+([.,]0+)?", cell):
        raise ValueError(f"The {subject} {cell!r} is not a whole number.")
    return int(re.split("[.,]", cell)[0]) if cell else None


def _find_header(lines: list[str], telling: Collection[str]) -> tuple[int, str]:
    for number, line in enumerate(lines[:_MOST_LINES_BEFORE_HEADER]):
        separator = max(_SEPARATORS, key=line.count)
        if separator in line and any(_column(cell) in telling for cell in line.split(separator)):
            return number, separator
    return 0, max(_SEPARATORS, key=next(filter(str.strip, lines), "").count)


def _column(name: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().strip('"').strip().lower())
