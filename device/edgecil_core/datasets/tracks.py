"""Label tracks on long recordings, as Audacity, Raven and BirdNET save them."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from edgecil_core.audio.channels import require_channel
from edgecil_core.audio.files import is_audio, is_hidden
from edgecil_core.datasets import csv_tables
from edgecil_core.datasets.clips import Clip
from edgecil_core.errors import EdgecilError
from edgecil_core.labels import clean_label
from edgecil_core.types import Seconds

# Before a label, it marks a sound that was wrongly given that label.
NOT = "not "
MAX_LINES = 100_000
MAX_BYTES = 20_000_000
# A point label stands for this much audio around it.
POINT_SECONDS: Seconds = 1
# Parts of a recording that lie within one such stretch stay on one side of a split.
STRETCH_SECONDS: Seconds = 60
# A byte order mark and a line's end.
_EMPTY_BYTES = 5
_parent = attrgetter("parent")
_BEGIN, _END, _OFFSET = "begin_time_(s)", "end_time_(s)", "file_offset_(s)"
_RAVEN_LABELS = ("label", "annotation", "species", "class", "common_name", "call_type", "tags")
_TRACK_LINE = re.compile(rb'^(\xef\xbb\xbf)?([ "]*[\d.,e+-]+"?\t){2}|begin time \(s\)', re.IGNORECASE | re.MULTILINE)
# What programs put after the recording's name.
_ENDING = re.compile(r"(\.BirdNET\..*|(\.Table\.\d+)?(\.selections)?|[ ._-]labels?)$", re.IGNORECASE)
_AUDACITYS_OWN_NAME = re.compile(r"labels?( track)?[ \d]*", re.IGNORECASE)

logger = logging.getLogger("edgecil")


class UnclearTrack(EdgecilError):
    """It may belong to any recording in its folder, or to none."""


class Mark(NamedTuple):
    """One row of a track."""

    line: int
    label: str
    start: Seconds
    end: Seconds
    # The recording. Until it is found, as the track names it, perhaps on another computer.
    file: str = ""
    channel: int | None = None


def is_track(path: Path) -> bool:
    if not _is_text(path):
        return False
    with path.open("rb") as file:
        return bool(_TRACK_LINE.search(file.read(2_000)))


def tracks_under(root: Path) -> list[Path]:
    return [path for path in sorted(root.rglob("*.[tT][xX][tT]")) if _is_shown(path, root) and is_track(path)]


def part_of(path: str, labels: tuple[str, ...], start: Seconds, end: Seconds, channel: int | None = None) -> Clip:
    _require_order(start, end)
    span = (start, end) if end > start else (max(start - POINT_SECONDS / 2, 0), start + POINT_SECONDS / 2)
    return Clip(path, labels, f"{path} {start // STRETCH_SECONDS}", span=span, channel=channel)


class Tracks:
    """Reads tracks, and finds their recordings. It lists each folder once."""

    def __init__(self) -> None:
        self._folders: dict[Path, _Folder] = {}
        self._read: dict[Path, list[Clip]] = {}

    def read(self, track: Path) -> list[Clip]:
        if track not in self._read:
            self._read[track] = _clips_of(self.marks_in(track))
        return self._read[track]

    def marks_in(self, track: Path) -> list[Mark]:
        return _marks_in(track, self._folder(track.parent))

    def under(self, root: Path) -> list[Clip]:
        return [clip for track in tracks_under(root) for clip in self.read(track)]

    def apart_from(self, recordings: list[Path], place: Path) -> list[Clip]:
        """What a track marks in those recordings, wherever they are. A folder of tracks may mirror their folders."""
        clips = []
        for parent, group in groupby(sorted(tracks_under(place), key=_parent) if place.is_dir() else [place], _parent):
            tail = parent.relative_to(place).parts if place.is_dir() else ()
            near = [x for x in recordings if x.parent.parts[len(x.parent.parts) - len(tail) :] == tail]
            tracks = list(group)
            folder = _Folder([*sorted(near, key=lambda path: len(path.parts)), *tracks])
            for track in (x for x in tracks if x == place or folder.namesake_of(x)):
                clips += _clips_of(_marks_in(track, folder))
        given = set(map(str, recordings))
        return [clip for clip in clips if clip.path in given]

    def has_track(self, recording: Path) -> bool:
        """One that is named after it, even if that is empty."""
        texts = self._folder(recording.parent).texts_by_recording.get(recording.stem, ())
        return any(text.stat().st_size <= _EMPTY_BYTES or is_track(text) for text in texts)

    def namesake_of(self, track: Path) -> Path | None:
        """The recording that it is named after."""
        return self._folder(track.parent).namesake_of(track)

    def beside(self, recording: Path) -> list[Path]:
        """The tracks that are named after it, empty ones too, and those that are named after no recording."""
        folder = self._folder(recording.parent)
        return [*folder.texts_by_recording.get(recording.stem, ()), *folder.tracks_by_recording.get(None, ())]

    def of(self, recording: Path) -> list[Clip]:
        """What the tracks beside it mark in it."""
        by_recording = self._folder(recording.parent).tracks_by_recording
        clips = []
        for track in (*by_recording.get(recording.stem, ()), *by_recording.get(None, ())):
            try:
                clips += self.read(track)
            except UnclearTrack as error:
                self._read[track] = []
                logger.warning("%s It is not used.", error.message)
        return [clip for clip in clips if clip.path == str(recording)]

    def _folder(self, path: Path) -> "_Folder":
        if path not in self._folders:
            self._folders[path] = _Folder(sorted(path.iterdir(), key=str))
        return self._folders[path]


class _Folder:
    def __init__(self, files: list[Path]) -> None:
        self._files = files
        self._recordings = [file for file in self._files if is_audio(file) and not is_hidden(file.name)]
        self._by_name = {name: file for file in reversed(self._recordings) for name in (file.stem, file.name)}

    @cached_property
    def tracks_by_recording(self) -> dict[str | None, list[Path]]:
        """By the stem of the recording that each is named after."""
        tracks: dict[str | None, list[Path]] = {}
        for track in filter(is_track, self._files):
            named = self.namesake_of(track)
            tracks.setdefault(named.stem if named else None, []).append(track)
        return tracks

    @cached_property
    def texts_by_recording(self) -> dict[str, list[Path]]:
        """Whatever they hold."""
        texts: dict[str, list[Path]] = {}
        for text in filter(_is_text, self._files):
            if named := self.namesake_of(text):
                texts.setdefault(named.stem, []).append(text)
        return texts

    def namesake_of(self, file: Path | PureWindowsPath) -> Path | None:
        return self._by_name.get(file.stem) or self._by_name.get(_ENDING.sub("", file.stem, 1))

    def recording_of(self, track: Path) -> Path:
        if named := self.namesake_of(track):
            return named
        # A track of another name may be all that is left of another recording.
        is_alone = not self.texts_by_recording and len(self.tracks_by_recording.get(None, ())) <= 1
        if len(self._recordings) == 1 and (is_alone or _AUDACITYS_OWN_NAME.fullmatch(track.stem)):
            return self._recordings[0]
        raise UnclearTrack(
            f"It is not clear which recording {track} labels.", "Give both the same name, as a.wav and a.txt."
        )


def _clips_of(marks: list[Mark]) -> list[Clip]:
    return [part_of(x.file, (x.label,), x.start, x.end, x.channel) for x in marks]


def _marks_in(track: Path, folder: _Folder) -> list[Mark]:
    if track.stat().st_size > MAX_BYTES or (text := csv_tables.read_text(track)).count("\n") > MAX_LINES:
        limit = f"{MAX_LINES:,} lines and {MAX_BYTES // 10**6} MB"
        raise EdgecilError(f"{track} is larger than a label track's limit of {limit}.", "Split it.")
    marks = list(_raven(track) if "begin time" in text[:10_000].lower() else _audacity(track, text))
    labelled = [mark for mark in marks if mark.label] or marks
    recordings = _recordings_named({mark.file for mark in labelled}, track, folder)
    # Raven has a row for each view of a selection.
    distinct: dict[Mark, Mark] = {}
    for mark in labelled:
        with csv_tables.at_line(track, mark.line):
            _require_order(mark.start, mark.end)
            mark = mark._replace(label=clean_label(mark.label), file=str(recordings[mark.file]))
        distinct.setdefault(mark._replace(line=0), mark)
    if lines := [str(mark.line) for mark in marks if not mark.label]:
        more = f" and {len(lines) - 10} more" if len(lines) > 10 else ""
        logger.warning("Skipped, with no label: line %s%s of %s.", ", ".join(lines[:10]), more, track)
    return list(distinct.values())


def _require_order(start: Seconds, end: Seconds) -> None:
    if end < start:
        raise ValueError(f"It ends at {end:g} s, before it starts.")


def _audacity(track: Path, text: str) -> Iterator[Mark]:
    for line, cells in enumerate((line.split("\t") for line in text.split("\n")), 1):
        # A line that starts with a backslash holds the frequencies of the label above it.
        if "".join(cells).strip() and not cells[0].startswith("\\"):
            with csv_tables.at_line(track, line):
                # A spreadsheet that it went through may have put each cell in quotes.
                start, end, label, *_ = *(re.sub(r'^"(.*)"$', r"\1", cell.strip()) for cell in cells), "", ""
                yield Mark(line, label, csv_tables.seconds(start), csv_tables.seconds(end))


def _raven(track: Path) -> Iterator[Mark]:
    files = set()
    for line, row in csv_tables.read_rows(track, [_BEGIN]):
        if not (columns := [name for name in _RAVEN_LABELS if name in row]):
            raise EdgecilError(f"{track} has no column of labels.", "Name one Annotation, Label, Species or Class.")
        with csv_tables.at_line(track, line):
            start = csv_tables.seconds(row[_BEGIN])
            end = csv_tables.seconds(row.get(_END, ""))
            files.add(file := row.get("begin_path") or row.get("begin_file", ""))
            # The times run on through all of a table's files.
            if file and row.get(_OFFSET):
                offset = csv_tables.seconds(row[_OFFSET])
                start, end = offset, offset + end - start
            elif len(files - {""}) > 1:
                raise ValueError("The table covers several files. Add Raven's measurement File Offset (s).")
            label = next((row[column] for column in columns if row[column]), "")
            require_channel(channel := csv_tables.whole_number(row.get("channel", ""), "channel"))
            yield Mark(line, label, start, end, file, channel)


def _recordings_named(names: Iterable[str], track: Path, folder: _Folder) -> dict[str, Path]:
    """Where each is on this computer. No name is the recording that the track is named after."""
    found = {name: _find(name, track, folder) if name else folder.recording_of(track) for name in names}
    if len(found) == 1 and not next(iter(found.values())).exists() and (renamed := folder.namesake_of(track)):
        return dict.fromkeys(found, renamed)
    counts = Counter(path for name, path in found.items() if name)
    if twice := next((path for path, count in counts.items() if count > 1), None):
        raise EdgecilError(
            f"{track} names several recordings that are called {twice.name}.", "Keep each in its folder, beside it."
        )
    return found


def _find(name: str, track: Path, folder: _Folder) -> Path:
    """As much of its path as leads from the track's folder to a file. It may also have been converted since."""
    path = PureWindowsPath(name)
    parts = path.parts[1:] if path.anchor else path.parts
    places = [track.parent / name, *(track.parent.joinpath(*parts[first:]) for first in range(len(parts)))]
    return next(filter(Path.is_file, places), None) or folder.namesake_of(path) or track.parent / path.name


def _is_text(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and not is_hidden(path.name) and path.is_file()


def _is_shown(path: Path, root: Path) -> bool:
    return not any(map(is_hidden, path.relative_to(root).parts))
