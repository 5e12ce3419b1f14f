"""The ways that labelled clips lie on disk."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from edgecil.core.audio import find_audio, is_hidden
from edgecil.core.errors import EdgecilError
from edgecil.core.labels import clean_label

FOLDERS = "folder"


class Clip(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    labels: tuple[str, ...]
    recording: str  # shared by clips that were cut from one recording
    fold: int | None = None
    domain: str | None = None

    @property
    def label(self) -> str:
        return self.labels[0]


def _labels(cell: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(clean_label(label) for label in cell.split(",")))


def _esc50(row: dict[str, str]) -> Clip:
    return Clip(f"audio/{row['filename']}", _labels(row["category"]), row["src_file"], int(row["fold"]))


def _urbansound(row: dict[str, str]) -> Clip:
    return Clip(
        f"audio/fold{row['fold']}/{row['slice_file_name']}", _labels(row["class"]), row["fsid"], int(row["fold"])
    )


def _tau(row: dict[str, str]) -> Clip:
    row.update(city=row["identifier"].rpartition("-")[0], device=row["source_label"])
    return Clip(row["filename"], _labels(row["scene_label"]), f"{row['scene_label']}-{row['identifier']}")


def _fsd50k(row: dict[str, str]) -> Clip:
    part, fold = ("dev", 2 + (row["split"] == "train")) if "split" in row else ("eval", 1)
    return Clip(f"FSD50K.{part}_audio/{row['fname']}.wav", _labels(row["labels"]), row["fname"], fold)


def _own_table(row: dict[str, str]) -> Clip:
    labels, fold = _labels(row["labels"] if "labels" in row else row["label"]), row.get("fold")
    return Clip(
        row["file"], labels, row.get("recording") or row["file"], int(fold.removesuffix(".0")) if fold else None
    )


class _Layout(NamedTuple):
    tables: tuple[str, ...]
    clip: Callable[[dict[str, str]], Clip]
    domain_column: str = "domain"


_PUBLISHED = (
    _Layout(("meta/esc50.csv",), _esc50),
    _Layout(("metadata/UrbanSound8K.csv",), _urbansound),
    _Layout(("FSD50K.ground_truth/dev.csv", "FSD50K.ground_truth/eval.csv"), _fsd50k),
)
_TAU = _Layout(("meta.csv",), _tau, "city")
_TAU_FOLDS = {"evaluation_setup/fold1_evaluate.csv": 1, "evaluation_setup/fold1_train.csv": 2}
_ESC_NAME = re.compile(r"(?P<fold>[1-5])-(?P<recording>\d+)-[A-Z](-\d+)?")
_URBANSOUND_NAME = re.compile(r"(?P<recording>\d+)-\d-\d+-\d+")
_FSDD_NAME = re.compile(r"\d_[a-z]+_(?P<take>\d+)")


def read_clips(path: Path, domain_by: str | None) -> list[Clip]:
    """`domain_by` is a table's column, or FOLDERS for `domain/class/` folders. A table has a default one."""
    if not path.exists():
        raise EdgecilError(f"There is nothing at {path}.", "Give a folder with one subfolder a class, or a table.")
    path = path.absolute()
    column = None if domain_by == FOLDERS else domain_by
    if path.is_file():
        clips = _read_tables(path.parent, _Layout((path.name,), _own_table), column)
    elif layout := next((x for x in _PUBLISHED if any((path / table).is_file() for table in x.tables)), None):
        clips = _read_tables(path, layout, column)
    elif (path / "meta.csv").is_file() and (path / "evaluation_setup").is_dir():
        clips = _read_tau(path, column)
    elif domain_by:
        clips = [clip for folder in _subfolders(path) for clip in _read_class_folders(folder, folder.name)]
    else:
        clips = list(_read_class_folders(path))
    if not clips:
        example = path / ("kitchen" if domain_by else "") / "dog" / "bark.wav"
        hint = f"Lay them out as {example}." if path.is_dir() else "List one in each row."
        raise EdgecilError(f"There are no labelled recordings in {path}.", hint)
    return clips


def _read_tables(root: Path, layout: _Layout, domain_column: str | None) -> list[Clip]:
    clips = []
    for table in filter(Path.is_file, (root / name for name in layout.tables)):
        for line, row in _rows(table):
            try:
                clip = layout.clip(row)
                domain = row[domain_column.lower()] if domain_column else row.get(layout.domain_column)
            except KeyError as error:
                raise EdgecilError(f"{table} has no column {error}.", f"It has {', '.join(row)}.") from error
            except (ValueError, EdgecilError) as error:
                raise EdgecilError(f"Cannot read line {line} of {table}:", str(error)) from error
            clips.append(msgspec.structs.replace(clip, path=str(root / clip.path), domain=domain or None))
    return clips


def _rows(table: Path) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        lines = io.StringIO(table.read_text("utf-8-sig"))
        header = lines.getvalue().lstrip().partition("\n")[0]
        reader = csv.reader(lines, delimiter=max(",;\t", key=header.count), skipinitialspace=True)
        rows = ([cell.strip() for cell in row] for row in reader if any(map(str.strip, row)))
        names = [name.lower() for name in next(rows, [])]
        for row in rows:
            if any(row[len(names) :]):
                cause = f"Line {reader.line_num} of {table} has more cells than the header."
                raise EdgecilError(cause, "Put a list of labels in quotes.")
            yield reader.line_num, dict(zip(names, row + [""] * len(names), strict=False))
    except (UnicodeError, csv.Error) as error:
        raise EdgecilError(
            f"{table} is not a table in UTF-8.", "Give a folder, or a table saved as CSV UTF-8."
        ) from error


def _read_tau(root: Path, domain_column: str | None) -> list[Clip]:
    lists = {root / name: fold for name, fold in _TAU_FOLDS.items() if (root / name).is_file()}
    folds = {str(root / row["filename"]): fold for table, fold in lists.items() for _, row in _rows(table)}
    # The published split leaves some clips out of both sides.
    return [msgspec.structs.replace(x, fold=folds.get(x.path, 3)) for x in _read_tables(root, _TAU, domain_column)]


def _subfolders(root: Path) -> list[Path]:
    return [folder for folder in sorted(root.iterdir()) if folder.is_dir() and not is_hidden(folder.name)]


def _read_class_folders(root: Path, domain: str | None = None) -> Iterator[Clip]:
    for folder in _subfolders(root):
        for path in find_audio(folder):
            recording, fold = str(path.relative_to(root).with_suffix("")), None
            if match := _ESC_NAME.fullmatch(path.stem):
                recording, fold = match["recording"], int(match["fold"])
            elif match := _URBANSOUND_NAME.fullmatch(path.stem):
                recording = match["recording"]
            elif match := _FSDD_NAME.fullmatch(path.stem):
                fold = 1 if int(match["take"]) < 5 else 2
            yield Clip(str(path), (clean_label(folder.name),), recording, fold, domain)
