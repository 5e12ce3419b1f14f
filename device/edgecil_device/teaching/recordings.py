"""Which audio a lesson is learned from: whole recordings, or the parts that a label track marks."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgecil_core.audio.files import expand_folders, listed
from edgecil_core.audio.reading import on_channel
from edgecil_core.datasets.clips import Clip
from edgecil_core.datasets.stretches import with_stretch
from edgecil_core.datasets.tracks import NOT, Tracks, is_track
from edgecil_core.errors import EdgecilError
from edgecil_core.labels import spelling_of
from edgecil_core.types import Audio, Excerpt, PathLike, Seconds

BACKGROUND_LABEL = "background"
# Background stays this far from a labelled sound, and a shorter stretch is left out.
_MARGIN: Seconds = 0.5
_SHORTEST_GAP: Seconds = 1

logger = logging.getLogger("edgecil")


class Material(NamedTuple):
    right: list[Audio]
    # What was wrongly taken for the label.
    wrong: list[Audio]


def material_in(
    label: str | None, given: Audio | Iterable[Audio], channel: int | None = None, track: PathLike | None = None
) -> Material:
    """With no label it is background, which is what a track leaves unlabelled. `track` may lie anywhere."""
    whole: list[Audio] = []
    marked: dict[str, dict[Clip, None]] = defaultdict(dict)
    sources = list(map(with_stretch, listed(given)))
    for found in _whole_or_marked(label, sources) if track is None else _marked_by(Path(track), sources):
        if isinstance(found, Clip):
            marked[found.path][found] = None
        else:
            whole.append(found)
    clips = [clip for own in marked.values() for clip in own]
    parts = [part for path, own in marked.items() for part in _parts(label, path, list(own))]
    wrong = _labelled(NOT + label, clips) if label else []
    if marked and not (parts or wrong):
        labels = sorted({clip.label for clip in clips})
        cause = f"has no {label!r}, only {', '.join(map(repr, labels[:8]))}" if label else "leaves nothing unlabelled"
        raise EdgecilError(
            f"The label track of {next(iter(marked))} {cause}.",
            "Label the sound there, or move the track away to learn from the whole recording.",
        )
    if sources and not (whole or marked):
        raise EdgecilError("The label tracks mark nothing in these recordings.", "Label the sound there.")
    if count := len(parts) + len(wrong):
        logger.info("Label tracks mark %d part%s to learn from.", count, "s" * (count != 1))
    return Material(*([on_channel(audio, channel) for audio in group] for group in ((*whole, *parts), wrong)))


def _whole_or_marked(label: str | None, sources: list[Audio]) -> Iterator[Audio | Clip]:
    tracks = Tracks()

    def holds_it(recording: Path) -> bool:
        """An empty track says that it is all background."""
        return not (label and tracks.has_track(recording))

    for audio in sources:
        if isinstance(audio, Excerpt | np.ndarray) or not (path := Path(audio).absolute()).exists():
            yield audio
        elif is_track(path):
            yield from tracks.read(path)
        elif path.is_dir():
            yield from (clips := tracks.under(path))
            marked = {clip.path for clip in clips}
            files = ((file, Path(str(file)).absolute()) for file in expand_folders(audio))
            yield from (file for file, found in files if str(found) not in marked and holds_it(found))
        elif clips := tracks.of(path):
            yield from clips
        elif holds_it(path):
            yield audio


def _marked_by(track: Path, sources: list[Audio]) -> list[Clip]:
    if not all(isinstance(audio, str | os.PathLike) for audio in sources):
        raise EdgecilError("A label track goes with whole files.", "Give the recordings, or their folder.")
    recordings = [Path(os.path.abspath(str(file))) for file in expand_folders(sources)]  # noqa: PTH100
    if missing := next((path for path in (track, *recordings) if not path.exists()), None):
        raise EdgecilError(f"There is nothing at {missing}.", "Check its name.")
    return Tracks().apart_from(recordings, track.absolute())


def _parts(label: str | None, path: str, clips: list[Clip]) -> list[Audio]:
    own = _labelled(label or BACKGROUND_LABEL, clips)
    return own if own or label else list(_gaps(path, sorted(clip.span for clip in clips if clip.span)))


def _labelled(label: str, clips: list[Clip]) -> list[Audio]:
    return [clip.audio for clip in clips if spelling_of(clip.label) == spelling_of(label)]


def _gaps(path: str, spans: list[tuple[Seconds, Seconds]]) -> Iterator[Excerpt]:
    from edgecil_core.audio.decoding import duration  # Late: a microphone needs no decoder.

    start, length = 0.0, duration(path) or math.inf
    for begin, end in [*spans, (length + _MARGIN, length)]:
        if (stop := min(begin - _MARGIN, length)) - start >= _SHORTEST_GAP:
            yield Excerpt(path, start, stop)
        start = max(start, end + _MARGIN)
