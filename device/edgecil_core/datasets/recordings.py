"""Whole recordings, with all the sounds that each is known to hold."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

from edgecil_core.audio.channels import require_channel
from edgecil_core.audio.files import find_audio, is_audio
from edgecil_core.datasets.layouts import marks_in_table
from edgecil_core.datasets.tracks import Mark, Tracks, UnclearTrack, tracks_under
from edgecil_core.errors import EdgecilError
from edgecil_core.types import PathLike, Seconds

Paths: TypeAlias = PathLike | Iterable[PathLike]
_MOST_NAMED = 5


class Sound(NamedTuple):
    label: str
    start: Seconds
    end: Seconds
    # Where it is written, as "Line 3 of a.txt".
    row: str


class Recording(NamedTuple):
    path: str
    channel: int | None
    sounds: list[Sound]


class Recordings(NamedTuple):
    found: list[Recording]
    # What is wrong with each track or row that was left out.
    skipped: list[str]


def find_recordings(data: Paths, background: Paths = (), channel: int | None = None) -> Recordings:
    """Each path is a folder, a recording, a label track or a table.

    A recording with no track holds nothing if it is in `background`. In `data` it is left out, since nobody knows.
    """
    require_channel(channel)
    finder = _Finder(channel)
    untracked = [recording for path in _listed(data) for recording in finder.add(path)]
    for recording in (recording for path in _listed(background) for recording in finder.add(path)):
        finder.sounds_in(recording)
    untracked = [recording for recording in untracked if not finder.has(recording)]
    hint = "Give each a label track of the same name, an empty one if it holds nothing, or name it with --background."
    if not (found := finder.recordings()):
        raise EdgecilError(next(iter(finder.skipped), "No recording has a label track."), hint)
    if untracked:
        more = f" and {len(untracked) - _MOST_NAMED} more" if len(untracked) > _MOST_NAMED else ""
        names = ", ".join(map(str, untracked[:_MOST_NAMED]))
        logging.getLogger("edgecil").warning("Left out, with no label track: %s%s. %s", names, more, hint)
    return Recordings(found, list(finder.skipped))


def not_counted(sounds: Collection[Sound]) -> str:
    """The start of a message about these rows."""
    first = next(iter(sounds)).row
    return f"{first} is not counted" if len(sounds) == 1 else f"{first} and {len(sounds) - 1} more are not counted"


class _Finder:
    """A recording or a row that is reached in two ways counts once."""

    def __init__(self, channel: int | None) -> None:
        self.skipped: dict[str, None] = {}
        self._channel = channel
        self._tracks = Tracks()
        self._marks: dict[Path, list[Mark]] = {}
        self._by_real_path: dict[str, tuple[Path, dict[tuple[str, Seconds, Seconds], Sound]]] = {}

    def recordings(self) -> list[Recording]:
        return [Recording(str(path), self._channel, list(x.values())) for path, x in self._by_real_path.values()]

    def has(self, recording: Path) -> bool:
        return os.path.realpath(recording) in self._by_real_path

    def sounds_in(self, recording: Path) -> dict[tuple[str, Seconds, Seconds], Sound]:
        """From now on it is among those found."""
        return self._by_real_path.setdefault(os.path.realpath(recording), (recording, {}))[1]

    def add(self, path: Path) -> list[Path]:
        """Takes in its tracks, and returns all the recordings that it stands for."""
        if not path.exists():
            raise EdgecilError(f"There is nothing at {path}.", "Give recordings with label tracks, or their folder.")
        if path.is_dir():
            if not (recordings := find_audio(path)) and not tracks_under(path):
                raise EdgecilError(f"There are no audio files in {path}.", "Check the folder's name.")
            beside = (track for recording in recordings for track in self._tracks.beside(recording))
            for track in dict.fromkeys((*beside, *tracks_under(path))):
                self._add_track(track)
            return recordings
        if is_audio(path):
            for track in self._tracks.beside(path):
                self._add_track(track, only=path)
            return [path]
        if path.suffix.lower() == ".txt":
            self._add_track(path)
        else:
            self._add_marks(path, marks_in_table(path))
        return []

    def _add_track(self, track: Path, only: Path | None = None) -> None:
        try:
            if track not in self._marks:
                self._marks[track] = self._tracks.marks_in(track)
        except UnclearTrack as error:
            if not only:
                self.skipped[f"No row of {track} is counted: its recording is missing. {error.hint}"] = None
            return
        if (namesake := self._tracks.namesake_of(track)) and not self._marks[track]:
            self.sounds_in(only or namesake)
        self._add_marks(track, (mark for mark in self._marks[track] if not only or Path(mark.file) == only))

    def _add_marks(self, source: Path, marks: Iterable[Mark]) -> None:
        by_file: dict[str, list[Sound]] = {}
        for mark in marks:
            sounds = by_file.setdefault(mark.file, [])
            if self._channel is None or mark.channel in (None, self._channel):
                sounds.append(Sound(mark.label, mark.start, mark.end, f"Line {mark.line} of {source}"))
        for file, sounds in by_file.items():
            if Path(file).is_file():
                known = self.sounds_in(Path(file))
                known |= {sound[:3]: sound for sound in sounds if sound[:3] not in known}
            elif sounds:
                self.skipped[f"{not_counted(sounds)}: there is no recording at {file}."] = None


def _listed(paths: Paths) -> Iterator[Path]:
    return map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths)
