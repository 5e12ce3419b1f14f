"""The audio that holds none of the sounds: what the user says so of, and the gaps in labelled recordings."""

import math
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from edgecil_core.audio.files import find_audio
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.datasets.clips import Clip, labels_of
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.datasets.finding import Data, find_clips
from edgecil_core.datasets.recordings import find_recordings
from edgecil_core.datasets.tracks import Tracks
from edgecil_core.errors import AudioError, EdgecilError
from edgecil_core.types import PathLike, Seconds

# A gap starts and ends this far from a labelled stretch, whose edges are seldom exact.
MARGIN: Seconds = 0.5
SHORTEST_GAP: Seconds = 1


def background_clips(data: Data, channel: int | None) -> list[Clip]:
    if not isinstance(data, str | os.PathLike):
        raise EdgecilError("Background must be a recording, or a folder of them.", "Give its path.")
    recordings = find_recordings((), data, channel).found
    if sound := next((sound for recording in recordings for sound in recording.sounds), None):
        raise EdgecilError(f"{sound.row} marks {sound.label!r}, so this is no background.", "Leave --background out.")
    return [Clip(str(Path(x.path).absolute()), (), x.path, channel=channel) for x in recordings]


def without_background(clips: Sequence[Clip], background: Sequence[Clip]) -> list[Clip]:
    """The background's folder may lie among those of the classes."""
    ignored = {os.path.realpath(clip.path) for clip in background}
    if not (kept := [clip for clip in clips if not ignored or os.path.realpath(clip.path) not in ignored]):
        raise EdgecilError("All of the data is background.", "Keep the sounds to find in a folder of their own.")
    return kept


def read_with_background(
    data: Data, clips: Sequence[Clip], front_end: FrontEnd, progress: bool, background: Sequence[Clip] = ()
) -> Corpus:
    """`clips` were found in `data`. The gaps between them are background too."""
    corpus = Corpus(clips, front_end, progress)
    corpus.require_labels(labels_of(clips))
    others = [Corpus(background, front_end, progress)] if background else []
    corpus.skipped += [problem for other in others for problem in other.skipped]
    if gaps := list(_gaps(data, clips)):
        # A gap may be silent, or lie past its recording's end.
        with suppress(AudioError):
            others.append(Corpus(gaps, front_end, progress))
    corpus.background = {clip: other[clip] for other in others for clip in other.clips}
    return corpus


def _gaps(data: Data, clips: Sequence[Clip]) -> Iterator[Clip]:
    """Every marked stretch is left out, also one of a fold or a channel that is not in use."""
    if not isinstance(data, str | os.PathLike) or not (marked := {x.path: x for x in clips if x.span}):
        return
    spans: dict[str, list[tuple[Seconds, Seconds]]] = {path: [] for path in marked}
    for clip in find_clips(data) if any(clip.fold for clip in clips) else clips:
        if clip.path in spans:
            spans[clip.path].append(clip.span or (0, math.inf))
    for path, own in spans.items():
        free_from = 0.0
        for start, end in [*sorted(own), (math.inf, math.inf)]:
            if start - MARGIN - free_from >= SHORTEST_GAP:
                yield Clip(path, (), path, span=(free_from, start - MARGIN), channel=marked[path].channel)
            free_from = max(free_from, end + MARGIN)
    channel = next(iter(marked.values())).channel
    yield from (
        Clip(str(path), (), str(path), channel=channel) for path in _with_empty_tracks(data, {x.path for x in clips})
    )


def _with_empty_tracks(data: PathLike, labelled: Collection[str]) -> Iterator[Path]:
    tracks = Tracks()
    for recording in find_audio(root) if (root := Path(data).absolute()).is_dir() else ():
        own = [track for track in tracks.beside(recording) if tracks.namesake_of(track)]
        if own and str(recording) not in labelled and not any(map(tracks.marks_in, own)):
            yield recording
