"""Finding labelled clips, and splitting them so that no recording is on both sides."""

import csv
import random
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec

from edgecil.core.audio import find_audio, is_hidden
from edgecil.core.errors import EdgecilError
from edgecil.core.labels import clean_label, require_room_for
from edgecil.core.units import PathLike


class Clip(msgspec.Struct, frozen=True):
    path: str
    label: str
    recording: str  # shared by clips that were cut from one recording
    fold: int | None = None


Data: TypeAlias = PathLike | Sequence[Clip]


class _PublishedLayout(NamedTuple):
    table: str
    audio: str
    label_column: str
    recording_column: str


_LAYOUTS = (
    _PublishedLayout("meta/esc50.csv", "audio/{filename}", "category", "src_file"),
    _PublishedLayout("metadata/UrbanSound8K.csv", "audio/fold{fold}/{slice_file_name}", "class", "fsID"),
)
_ESC_NAME = re.compile(r"(?P<fold>[1-5])-(?P<recording>\d+)-[A-Z](-\d+)?")
_URBANSOUND_NAME = re.compile(r"(?P<recording>\d+)-\d-\d+-\d+")


def find_clips(data: Data, folds: Collection[int] | None = None) -> list[Clip]:
    """The clips of a folder with one subfolder a class, or of ESC-50's or UrbanSound8K's own layout."""
    clips = list(data) if isinstance(data, Sequence) and not isinstance(data, str) else _read_folder(Path(data))
    if folds:
        present = sorted({clip.fold for clip in clips if clip.fold is not None})
        if missing := sorted(set(folds) - set(present)):
            hint = f"Its folds are {present}." if present else "Only ESC and UrbanSound8K data has folds."
            raise EdgecilError(f"The data has no fold {missing[0]}.", hint)
        clips = [clip for clip in clips if clip.fold in folds]
    if not clips:
        raise EdgecilError("The data holds no clips.", "Give at least one labelled recording.")
    require_room_for(len(labels_of(clips)))
    return clips


def labels_of(clips: Sequence[Clip]) -> list[str]:
    return sorted({clip.label for clip in clips})


def split_clips(clips: Sequence[Clip], fraction: float, seed: int) -> tuple[list[Clip], list[Clip]]:
    """Holds out about `fraction` of each class, by whole recordings. Every class keeps at least one recording."""
    recordings: dict[str, list[Clip]] = defaultdict(list)
    totals: dict[str, int] = defaultdict(int)
    for clip in clips:
        recordings[clip.recording].append(clip)
        totals[clip.label] += 1
    order = sorted(recordings)
    random.Random(seed).shuffle(order)
    held_counts: dict[str, int] = defaultdict(int)
    held: set[str] = set()
    for recording in order:
        labels = [clip.label for clip in recordings[recording]]
        after = {label: held_counts[label] + labels.count(label) for label in set(labels)}
        if all(held_counts[x] < fraction * totals[x] and n <= max(0.5, fraction) * totals[x] for x, n in after.items()):
            held.add(recording)
            held_counts.update(after)
    return [c for c in clips if c.recording not in held], [c for c in clips if c.recording in held]


def _read_folder(root: Path) -> list[Clip]:
    if not root.is_dir():
        raise EdgecilError(f"There is no folder at {root}.", "Give a folder with one subfolder for each class.")
    root = root.absolute()
    layout = next((layout for layout in _LAYOUTS if (root / layout.table).is_file()), None)
    clips = list(_read_table(root, layout) if layout else _read_class_folders(root))
    if not clips:
        raise EdgecilError(
            f"There are no labelled recordings in {root}.",
            f"Put each class's files in a subfolder, such as {root / 'dog' / 'bark.wav'}.",
        )
    return clips


def _read_table(root: Path, layout: _PublishedLayout) -> Iterator[Clip]:
    table = root / layout.table
    try:
        with table.open(newline="", encoding="utf-8-sig") as lines:
            for row in csv.DictReader(lines, restval=""):
                path = root / layout.audio.format_map(row)
                yield Clip(
                    str(path), clean_label(row[layout.label_column]), row[layout.recording_column], int(row["fold"])
                )
    except KeyError as error:
        raise EdgecilError(f"{table} has no column {error}.", "Use the table as it was published.") from error
    except (ValueError, csv.Error) as error:
        raise EdgecilError(f"Cannot read {table}: {error}.", "Use the table as it was published.") from error


def _read_class_folders(root: Path) -> Iterator[Clip]:
    for folder in sorted(root.iterdir()):
        if folder.is_dir() and not is_hidden(folder.name):
            for path in find_audio(folder):
                match = _ESC_NAME.fullmatch(path.stem) or _URBANSOUND_NAME.fullmatch(path.stem)
                known = match.groupdict() if match else {}
                recording = known.get("recording", str(path.relative_to(root).with_suffix("")))
                yield Clip(
                    str(path), clean_label(folder.name), recording, int(known["fold"]) if "fold" in known else None
                )
