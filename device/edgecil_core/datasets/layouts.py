"""The ways that labelled clips lie on disk."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import msgspec

from edgecil_core.audio.files import find_audio, is_audio, is_hidden
from edgecil_core.datasets import csv_tables, tracks
from edgecil_core.datasets.clips import Clip
from edgecil_core.datasets.csv_tables import Row
from edgecil_core.errors import EdgecilError
from edgecil_core.labels import clean_label

FOLDERS = "folder"


def _labels(cell: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(clean_label(label) for label in cell.split(",")))


def _esc50(row: Row) -> Clip:
    dataset = "ESC-10" if row.get("esc10") == "True" else "ESC-50"
    return Clip(
        f"audio/{row['filename']}", _labels(row["category"]), row["src_file"], int(row["fold"]), dataset=dataset
    )


def _urbansound(row: Row) -> Clip:
    path = f"audio/fold{row['fold']}/{row['slice_file_name']}"
    return Clip(path, _labels(row["class"]), row["fsid"], int(row["fold"]), dataset="UrbanSound8K")


def _tau(row: Row) -> Clip:
    row.update(city=row["identifier"].rpartition("-")[0], device=row["source_label"])
    return Clip(
        row["filename"], _labels(row["scene_label"]), f"{row['scene_label']}-{row['identifier']}", dataset="TAU"
    )


def _fsd50k(row: Row) -> Clip:
    part, fold = ("dev", 2 + (row["split"] == "train")) if "split" in row else ("eval", 1)
    return Clip(f"FSD50K.{part}_audio/{row['fname']}.wav", _labels(row["labels"]), row["fname"], fold, dataset="FSD50K")


def _own_table(row: Row) -> Clip:
    path = _cell(row, _FILE_COLUMNS).replace("\\", "/")
    labels = _labels(_cell(row, _LABEL_COLUMNS))
    if not path:
        raise ValueError("It names no file.")
    clip = Clip(path, labels, path)
    if row.get("start") or row.get("end"):
        clip = tracks.part_of(path, labels, csv_tables.seconds(row["start"]), csv_tables.seconds(row["end"]))
    fold = csv_tables.whole_number(row.get("fold", ""), "fold")
    return msgspec.structs.replace(clip, recording=row.get("recording") or clip.recording, fold=fold)


def _cell(row: Row, names: tuple[str, ...]) -> str:
    return row[next((name for name in names if name in row), names[0])]


class _Layout(NamedTuple):
    tables: tuple[str, ...]
    clip: Callable[[Row], Clip]
    # Columns that only this dataset's table has.
    marks: frozenset[str] = frozenset()
    domain_column: str = "domain"


_FILE_COLUMNS = ("file", "filename", "file_name", "path", "file_path", "filepath", "fname", "slice_file_name")
_LABEL_COLUMNS = ("label", "labels", "class", "category", "scene_label")
_PUBLISHED = (
    _Layout(("meta/esc50.csv",), _esc50, frozenset({"src_file", "esc10"})),
    _Layout(("metadata/UrbanSound8K.csv",), _urbansound, frozenset({"slice_file_name", "fsid"})),
    _Layout(("FSD50K.ground_truth/dev.csv", "FSD50K.ground_truth/eval.csv"), _fsd50k, frozenset({"fname", "mids"})),
)
_TAU = _Layout(("meta.csv",), _tau, frozenset({"identifier", "source_label"}), "city")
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
        clips = _read_file(path, column)
    elif layout := next((x for x in _PUBLISHED if any((path / table).is_file() for table in x.tables)), None):
        clips = _read_tables(path, layout, column)
    elif (path / "meta.csv").is_file() and (path / "evaluation_setup").is_dir():
        clips = _read_tau(path, column)
    elif domain_by:
        clips = [clip for folder in _subfolders(path) for clip in _read_class_folders(folder, folder.name)]
    else:
        clips = _read_tracks(path) or list(_read_class_folders(path))
    if not clips:
        example = path / ("kitchen" if domain_by else "") / "dog" / "bark.wav"
        hint = (
            f"Lay them out as {example}."
            if path.is_dir()
            else "Put a label track beside it."
            if is_audio(path)
            else "List one in each row."
        )
        raise EdgecilError(f"There are no labelled recordings in {path}.", hint)
    return clips


def marks_in_table(table: Path) -> Iterator[tracks.Mark]:
    """Of a user's table that says where in its recordings the sounds are."""
    for line, row in csv_tables.read_rows(table, _FILE_COLUMNS):
        with _at_row(table, line, row):
            if not (clip := _own_table(row)).span:
                raise ValueError("It has no start and end.")
            start, end = (csv_tables.seconds(row[column]) for column in ("start", "end"))
        yield from (tracks.Mark(line, label, start, end, _spelled(table.parent, clip.path)) for label in clip.labels)


def _read_file(path: Path, domain_column: str | None) -> list[Clip]:
    if is_audio(path):
        return tracks.Tracks().of(path)
    if tracks.is_track(path):
        return tracks.Tracks().read(path)
    _, first = next(csv_tables.read_rows(path, _FILE_COLUMNS), (0, {}))
    # A published table lies as deep in its dataset as it was published.
    layout = next((x for x in (*_PUBLISHED, _TAU) if x.marks <= first.keys()), _Layout((path.name,), _own_table))
    root = path.parents[layout.tables[0].count("/")]
    if path.parent.name == "evaluation_setup":
        root = path.parents[1]
    return _read_tables(root, layout._replace(tables=(str(path),)), domain_column)


def _read_tables(root: Path, layout: _Layout, domain_column: str | None) -> list[Clip]:
    clips = []
    for table in filter(Path.is_file, (root / name for name in layout.tables)):
        for line, row in csv_tables.read_rows(table, _FILE_COLUMNS):
            with _at_row(table, line, row):
                clip = layout.clip(row)
                domain = row[domain_column.lower()] if domain_column else row.get(layout.domain_column)
            clips.append(msgspec.structs.replace(clip, path=_spelled(root, clip.path), domain=domain or None))
    # A row that is there twice must not count twice.
    return list(dict.fromkeys(clips))


@contextmanager
def _at_row(table: Path, line: int, row: Row) -> Iterator[None]:
    try:
        with csv_tables.at_line(table, line):
            yield
    except KeyError as error:
        raise EdgecilError(f"{table} has no column {error}.", f"It has {', '.join(row)}.") from error


def _spelled(root: Path, name: str) -> str:
    """macOS and the others store an accent in different ways."""
    forms = () if name.isascii() else (root / normalize(form, name) for form in ("NFC", "NFD"))
    return str(next((path for path in forms if path.exists()), root / name))


def _read_tau(root: Path, domain_column: str | None) -> list[Clip]:
    lists = {root / name: fold for name, fold in _TAU_FOLDS.items() if (root / name).is_file()}
    folds = {
        str(root / row["filename"]): fold
        for table, fold in lists.items()
        for _, row in csv_tables.read_rows(table, _FILE_COLUMNS)
    }
    # The published split leaves some clips out of both sides.
    return [msgspec.structs.replace(x, fold=folds.get(x.path, 3)) for x in _read_tables(root, _TAU, domain_column)]


def _read_tracks(root: Path) -> list[Clip]:
    """Where some recordings have tracks and others lie in class folders, each is labelled in its own way."""
    if not (parts := tracks.Tracks().under(root)):
        return []
    tracked = {Path(clip.path).relative_to(root).parts[0] for clip in parts if Path(clip.path).is_relative_to(root)}
    return parts + [x for x in _read_class_folders(root) if Path(x.path).relative_to(root).parts[0] not in tracked]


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
