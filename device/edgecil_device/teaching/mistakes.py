"""Stretches of audio that were wrongly taken for a label, as the corrections that their events would have made."""

import math

import numpy as np

from edgecil_core.audio.front_end import first_frames
from edgecil_core.detectors import spectrum
from edgecil_core.detectors.features import TICK_SECONDS, VIEW_SLICES, ViewStream, pack_views
from edgecil_core.detectors.takes import Take, id_of
from edgecil_core.domains.domain import Domain
from edgecil_core.network.embedding import Embedder
from edgecil_core.types import Audio, Excerpt, Seconds
from edgecil_device.state.history import Examples

# Of each, this much counts.
_LONGEST: Seconds = 5
# What is heard before and after a stretch, as a stream would.
_BEFORE: Seconds = VIEW_SLICES * spectrum.SLICE_SECONDS
_AFTER: Seconds = 2 * TICK_SECONDS


def corrections_from(
    wrong: list[Audio], rate: int | None, label: str, embedder: Embedder, domain: Domain
) -> tuple[Examples, ...]:
    return tuple(_correction(audio, rate, label, embedder, domain) for audio in wrong)


def _correction(audio: Audio, rate: int | None, label: str, embedder: Embedder, domain: Domain) -> Examples:
    front_end, lead = embedder.front_end, 0.0
    if isinstance(audio, Excerpt):
        lead = min(audio.start, _BEFORE)
        audio = audio._replace(start=audio.start - lead, end=audio.end + _AFTER)
    mel = first_frames(front_end.mel_chunks(audio, rate), (lead + _LONGEST) / front_end.settings.frame_seconds)
    mel = mel[: round((lead + _LONGEST) / front_end.settings.frame_seconds)]
    embeddings, loudness = map(np.concatenate, zip(*embedder.clip_windows([mel]), strict=True))
    embedding = np.average(embeddings, 0, loudness).astype("<f4").tobytes()
    slices = spectrum.slices_for(front_end, lambda: mel, audio, rate)
    views = ViewStream().push(slices[: round((lead + _LONGEST) / spectrum.SLICE_SECONDS)])
    packed = b"".join(sorted(map(pack_views, views[math.ceil(lead / TICK_SECONDS) :])))
    takes = (Take(id_of(embedding), packed),) if packed else ()
    return Examples(None, True, domain.info.embedding_id, (embedding,), takes, bool(takes), label)
