"""The clips of whatever the user gave as data."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeAlias

import msgspec

from edgecil_core.audio.channels import require_channel
from edgecil_core.audio.files import find_audio, is_audio
from edgecil_core.datasets.clips import Clip
from edgecil_core.datasets.layouts import read_clips
from edgecil_core.datasets.tracks import Tracks, is_track
from edgecil_core.errors import EdgecilError
from edgecil_core.labels import require_room_for, respelled
from edgecil_core.types import PathLike

Data: TypeAlias = PathLike | Sequence[Clip]


def find_clips(
    data: Data,
    folds: Collection[int] | None = None,
    domain_by: str | None = None,
    *,
    channel: int | None = None,
    known: Collection[str] = (),
    imported: Collection[str] = (),
) -> list[Clip]:
    """The clips of a folder with one subfolder a class, a table of files and labels, or a published dataset.

    A label that is spelled in several ways is one class. For `known` and `imported`, see `respelled`.
    """
    require_channel(channel)
    clips = (
        list(data) if isinstance(data, Sequence) and not isinstance(data, str) else read_clips(Path(data), domain_by)
    )
    if folds:
        present = sorted({clip.fold for clip in clips if clip.fold is not None})
        if missing := sorted(set(folds) - set(present)):
            hint = f"Its folds are {present}." if present else "It has no folds at all."
            raise EdgecilError(f"The data has no fold {missing[0]}.", hint)
        clips = [clip for clip in clips if clip.fold in folds]
    if not clips:
        raise EdgecilError("The data holds no clips.", "Give at least one labelled recording.")
    commonest_first = Counter(label for clip in clips for label in clip.labels).most_common()
    meanings = respelled((label for label, _ in commonest_first), known, imported)
    require_room_for(len(set(meanings.values())))
    return [
        msgspec.structs.replace(
            clip, labels=tuple(dict.fromkeys(meanings[x] for x in clip.labels)), channel=clip.channel or channel
        )
        for clip in clips
    ]


def find_any_clips(
    data: Data, folds: Collection[int] | None = None, *, channel: int | None = None, known: Collection[str] = ()
) -> list[Clip]:
    """Also takes one recording, or a folder with no subfolders. Those have no labels."""
    if isinstance(data, str) or not isinstance(data, Sequence):
        data = _unlabelled_clips(Path(data).absolute()) or data
    return find_clips(data, folds, channel=channel, known=known)


def _unlabelled_clips(path: Path) -> list[Clip]:
    files = find_audio(path) if path.is_dir() else [path] if is_audio(path) else []
    tracked = Tracks().of(path) if path.is_file() and files else any(map(is_track, path.glob("*")))
    if tracked or not all(path in (file, file.parent) for file in files):
        return []
    return [Clip(str(file), (), str(file)) for file in files]
