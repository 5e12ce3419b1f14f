"""Label tracks on long recordings, as Audacity and Raven save them."""

import re
from collections.abc import Iterator
from pathlib import Path

from edgecil.core import sheets
from edgecil.core.audio import is_audio, is_hidden
from edgecil.core.clip import Clip
from edgecil.core.errors import EdgecilError
from edgecil.core.labels import clean_label
from edgecil.core.units import Seconds

# A point label stands for this much audio around it.
POINT_SECONDS: Seconds = 1
# Parts of a recording that lie within one such stretch stay on one side of a split.
STRETCH_SECONDS: Seconds = 60
_BEGIN, _END = "begin_time_(s)", "end_time_(s)"
_RAVEN_LABELS = ("label", "annotation", "species", "class", "common_name", "call_type", "tags")
_TRACK_LINE = re.compile(rb'^(\xef\xbb\xbf)?([ "]*[\d.,e+-]+"?\t){2}|begin time \(s\)', re.IGNORECASE | re.MULTILINE)
_RAVEN_ENDING = re.compile(r"(\.Table\.\d+)?(\.selections)?$|[ ._-]labels?$", re.IGNORECASE)


def is_track(path: Path) -> bool:
    if path.suffix.lower() != ".txt" or is_hidden(path.name) or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_TRACK_LINE.search(file.read(2_000)))


def tracks_of(recording: Path) -> list[Path]:
    beside = sorted(recording.parent.iterdir())
    return [path for path in beside if _stem(path) in (recording.stem, recording.name) and is_track(path)]


def read_track(track: Path) -> list[Clip]:
    text = sheets.read_text(track)
    return list(dict.fromkeys(_raven(track) if "begin time" in text[:10_000].lower() else _audacity(track, text)))


def part_of(path: str, labels: tuple[str, ...], start: Seconds, end: Seconds) -> Clip:
    if end < start:
        raise ValueError(f"It ends at {end:g} s, before it starts.")
    span = (start, end) if end > start else (max(start - POINT_SECONDS / 2, 0), start + POINT_SECONDS / 2)
    return Clip(path, labels, f"{path} {start // STRETCH_SECONDS}", span=span)


def _audacity(track: Path, text: str) -> Iterator[Clip]:
    recording = _recording_of(track)
    for line, cells in enumerate((line.split("\t", 2) for line in text.split("\n")), 1):
        # A line that starts with a backslash holds the frequencies of the label above it.
        if "".join(cells).strip() and not cells[0].startswith("\\"):
            with sheets.at_line(track, line):
                # A spreadsheet that it went through may have put each cell in quotes.
                start, end, label, *_ = *(re.sub(r'^"(.*)"$', r"\1", cell.strip()) for cell in cells), "", ""
                yield part_of(recording, (clean_label(label),), sheets.seconds(start), sheets.seconds(end))


def _raven(track: Path) -> Iterator[Clip]:
    """A selection has a row for each view, and those are one clip."""
    recording = ""
    for line, row in sheets.read_rows(track, [_BEGIN]):
        if not (column := next((name for name in _RAVEN_LABELS if name in row), None)):
            raise EdgecilError(f"{track} has no column of labels.", "Name one Annotation, Label, Species or Class.")
        with sheets.at_line(track, line):
            start, end = sheets.seconds(row[_BEGIN]), sheets.seconds(row.get(_END, ""))
            if row.get("begin_file") and row.get("file_offset_(s)"):
                # Its times run on through several files.
                path, offset = str(track.with_name(row["begin_file"])), sheets.seconds(row["file_offset_(s)"])
                start, end = offset, offset + end - start
            else:
                path = recording = recording or _recording_of(track)
            yield part_of(path, (clean_label(row[column]),), start, end)


def _stem(track: Path) -> str:
    return _RAVEN_ENDING.sub("", track.stem)


def _recording_of(track: Path) -> str:
    beside = [path for path in sorted(track.parent.iterdir()) if is_audio(path) and not is_hidden(path.name)]
    # Audacity calls its file Labels.txt, unless it is told otherwise.
    named = [path for path in beside if {track.stem, _stem(track)} & {path.stem, path.name}]
    if not (found := named or beside * (len(beside) == 1)):
        raise EdgecilError(
            f"It is not clear which recording {track} labels.", "Give both the same name, as a.wav and a.txt."
        )
    return str(found[0])
