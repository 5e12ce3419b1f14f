"""Names the sound in one clip, or in many on every core."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import msgspec
import numpy as np

from edgecil_core.audio.channels import require_channel
from edgecil_core.audio.files import describe, expand_folders, listed, long_file
from edgecil_core.audio.front_end import first_frames
from edgecil_core.audio.reading import on_channel
from edgecil_core.domains.domain import ENTROPY
from edgecil_core.errors import AudioError
from edgecil_core.evaluation.metrics import entropy
from edgecil_core.parallel import FEWEST_ITEMS, map_on_cores
from edgecil_core.progress import track, track_seconds
from edgecil_core.types import Audio, Floats, Seconds
from edgecil_device.active_model import ActiveModel
from edgecil_device.routing import route_clips

# A file's domain is chosen from this much of its start, so that memory does not grow with its length.
ROUTING_SECONDS: Seconds = 30


class Classification(msgspec.Struct, frozen=True, omit_defaults=True):
    file: str | None  # None for an array
    label: str | None  # None for an unknown sound
    score: float  # the highest of `scores`
    scores: dict[str, float]
    domain: str
    # False where the domain was chosen automatically, and is only the nearest.
    fits_domain: bool = True


def classify(active: ActiveModel, audio: Audio, rate: int | None = None, progress: bool = False) -> Classification:
    backbone, frame_seconds = active.backbone, active.backbone.front_end.settings.frame_seconds

    def mel_chunks() -> Iterator[Floats]:
        chunks = backbone.front_end.mel_chunks(audio, rate, backbone.graph.stride)
        if not (progress and (path := long_file(audio))):
            return chunks
        from edgecil_core.audio.decoding import duration

        return track_seconds(chunks, "classifying", lambda mel: len(mel) * frame_seconds, duration(path))

    def scores_in(name: str, chunks: Iterable[Floats]) -> Floats:
        return active.scorer(name).clip_scores(backbone.embedder(active.domains.by_name[name]), chunks)

    if active.wanted_domain() == ENTROPY:
        tried = {name: scores_in(name, mel_chunks()) for name in active.domains.by_name}
        name = min(tried, key=lambda name: float(entropy(tried[name])))
        scores, fits = tried[name], True
    else:
        start = first_frames(chunks := mel_chunks(), ROUTING_SECONDS / frame_seconds)
        name, fits = route_clips(active, [start])
        scores = scores_in(name, chain([start], chunks))
    scorer = active.scorer(name)
    return Classification(
        file=None if isinstance(audio, np.ndarray) else describe(audio),
        label=scorer.rule.label_of(scorer.labels, scores),
        score=float(scores.max(initial=0)),
        scores=dict.fromkeys(active.labels, 0.0) | dict(zip(scorer.labels, scores.tolist(), strict=True)),
        domain=name,
        fits_domain=fits,
    )


def classify_all(
    active: ActiveModel, paths: Iterable[Audio], progress: bool, channel: int | None = None
) -> Iterator[Classification | AudioError]:
    require_channel(channel)

    def make_job() -> Callable[[Audio | AudioError], Classification | AudioError]:
        own = active.in_this_process()

        def job(audio: Audio | AudioError) -> Classification | AudioError:
            if isinstance(audio, AudioError):
                return audio
            try:
                return classify(own, on_channel(audio, channel), progress=progress and own.backbone is active.backbone)
            except AudioError as error:
                return error

        return job

    if isinstance(paths, Iterator):
        # It may never end, as when it yields files as they are recorded.
        yield from map(make_job(), _expanded(paths))
        return
    items = list(_expanded(paths))
    fewest = fewest_worth_a_fork(items)
    results = map_on_cores(make_job, items, active.backbone.most_processes, fewest)
    yield from track(results, "classifying", progress and len(items) >= fewest, len(items))


def fewest_worth_a_fork(items: Sequence[object]) -> int:
    return 2 if len(items) < FEWEST_ITEMS and sum(1 for item in items if long_file(item)) > 1 else FEWEST_ITEMS


def _expanded(paths: Iterable[Audio]) -> Iterator[Audio | AudioError]:
    for path in listed(paths):
        try:
            yield from expand_folders(path)
        except AudioError as error:
            yield error
