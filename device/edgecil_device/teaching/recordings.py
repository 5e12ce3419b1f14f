"""Which audio a lesson is learned from: whole recordings, or the parts that a label track marks."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from edgecil_core.audio.files import expand_folders, listed
from edgecil_core.audio.reading import on_channel
from edgecil_core.datasets.clips import Clip
from edgecil_core.datasets.tracks import Tracks, is_track
from edgecil_core.errors import EdgecilError
from edgecil_core.labels import spelling_of
from edgecil_core.types import Audio, Excerpt, Seconds

BACKGROUND_LABEL = "background"
# Background stays this far from a labelled sound, and a shorter stretch is left out.
_MARGIN: Seconds = 0.5
_SHORTEST_GAP: Seconds = 1

logger = logging.getLogger("edgecil")


def audio_to_learn(label: str | None, given: Audio | Iterable[Audio], channel: int | None) -> list[Audio]:
    """With no label it is background, which is what a track leaves unlabelled."""
    whole: list[Audio] = []
    marked: dict[str, dict[Clip, None]] = defaultdict(dict)
    for found in _whole_or_marked(given):
        if isinstance(found, Clip):
            marked[found.path][found] = None
        else:
            whole.append(found)
    parts = [part for path, clips in marked.items() for part in _parts(label, path, list(clips))]
    if marked and not parts:
        labels = sorted({clip.label for clips in marked.values() for clip in clips})
        cause = f"has no {label!r}, only {', '.join(map(repr, labels[:8]))}" if label else "leaves nothing unlabelled"
        raise EdgecilError(
            f"The label track of {next(iter(marked))} {cause}.",
            "Label the sound there, or move the track away to learn from the whole recording.",
        )
    if parts:
        logger.info("Label tracks mark %d part%s to learn from.", len(parts), "s" * (len(parts) != 1))
    return [on_channel(audio, channel) for audio in (*whole, *parts)]


def _whole_or_marked(given: Audio | Iterable[Audio]) -> Iterator[Audio | Clip]:
    tracks = Tracks()
    for audio in listed(given):
        if isinstance(audio, Excerpt | np.ndarray) or not (path := Path(audio).absolute()).exists():
            yield audio
        elif is_track(path):
            yield from tracks.read(path)
        elif path.is_dir():
            yield from (clips := tracks.under(path))
            marked = {clip.path for clip in clips}
            yield from (file for file in expand_folders(audio) if str(Path(str(file)).absolute()) not in marked)
        elif clips := tracks.of(path):
            yield from clips
        else:
            yield audio


def _parts(label: str | None, path: str, clips: list[Clip]) -> list[Audio]:
    wanted = spelling_of(label or BACKGROUND_LABEL)
    own: list[Audio] = [clip.audio for clip in clips if spelling_of(clip.label) == wanted]
    return own if own or label else list(_gaps(path, sorted(clip.span for clip in clips if clip.span)))


def _gaps(path: str, spans: list[tuple[Seconds, Seconds]]) -> Iterator[Excerpt]:
    from edgecil_core.audio.decoding import duration  # Late: a microphone needs no decoder.

    start, length = 0.0, duration(path) or math.inf
    for begin, end in [*spans, (length + _MARGIN, length)]:
        if (stop := min(begin - _MARGIN, length)) - start >= _SHORTEST_GAP:
            yield Excerpt(path, start, stop)
        start = max(start, end + _MARGIN)
