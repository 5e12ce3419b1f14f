"""Labelled clips, and splitting them so that no recording is on both sides."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeAlias

import msgspec
import numpy as np

from edgecil.core.audio import find_audio, is_audio
from edgecil.core.channels import require_channel
from edgecil.core.clip import Clip as Clip
from edgecil.core.errors import EdgecilError
from edgecil.core.labels import require_room_for, respelled
from edgecil.core.layouts import read_clips
from edgecil.core.metrics import Truth
from edgecil.core.tracks import Tracks, is_track
from edgecil.core.units import PathLike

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


def labels_of(clips: Sequence[Clip]) -> list[str]:
    return sorted({label for clip in clips for label in clip.labels})


def clips_by_label(clips: Sequence[Clip]) -> dict[str, list[Clip]]:
    groups: dict[str, list[Clip]] = {label: [] for label in labels_of(clips)}
    for clip in clips:
        for label in clip.labels:
            groups[label].append(clip)
    return groups


def class_groups(clips: Sequence[Clip]) -> list[list[Clip]]:
    """The clips of each class. Unlabelled clips are one group."""
    return list(clips_by_label(clips).values()) or [list(clips)]


def is_multi_label(clips: Sequence[Clip]) -> bool:
    return any(len(clip.labels) > 1 for clip in clips)


def require_single_label(clips: Sequence[Clip]) -> None:
    if several := next((clip for clip in clips if len(clip.labels) > 1), None):
        raise EdgecilError(f"{several.path} has several labels, and the model gives one.", "Train with --multi-label.")


def truth_of(clips: Sequence[Clip], labels: Sequence[str]) -> Truth:
    """[clips, labels]."""
    column_of = {label: column for column, label in enumerate(labels)}
    truth = np.zeros((len(clips), len(labels)), bool)
    for row, clip in enumerate(clips):
        truth[row, [column_of[label] for label in clip.labels if label in column_of]] = True
    return truth


def split_clips(clips: Sequence[Clip], fraction: float, seed: int) -> tuple[list[Clip], list[Clip]]:
    """Holds out about `fraction` of each class, by whole recordings. Every class keeps at least one recording."""
    recordings: dict[str, Counter[str]] = defaultdict(Counter)
    for clip in clips:
        recordings[clip.recording].update(clip.labels or [""])
    totals = Counter(label for clip in clips for label in clip.labels or [""])
    order = sorted(recordings)
    random.Random(seed).shuffle(order)
    out: Counter[str] = Counter()
    held: set[str] = set()
    for recording in order:
        counts = recordings[recording]
        if all(out[x] < fraction * totals[x] and out[x] + n <= totals[x] / 2 for x, n in counts.items()):
            held.add(recording)
            out.update(counts)
    return [c for c in clips if c.recording not in held], [c for c in clips if c.recording in held]
