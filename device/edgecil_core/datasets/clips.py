"""Labelled recordings or parts of them, and splitting them so that no recording is on both sides."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from edgecil_core.errors import EdgecilError
from edgecil_core.types import Excerpt, Seconds, Truth


class Clip(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    labels: tuple[str, ...]
    recording: str  # shared by clips that were cut from one recording
    fold: int | None = None
    domain: str | None = None
    span: tuple[Seconds, Seconds] | None = None
    channel: int | None = None
    dataset: str | None = None  # the published one that it is from

    @property
    def label(self) -> str:
        return self.labels[0]

    @property
    def audio(self) -> str | Excerpt:
        if self.span:
            return Excerpt(self.path, *self.span, self.channel)
        return Excerpt(self.path, channel=self.channel) if self.channel else self.path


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
