"""A stretch that is marked closely leaves nothing to tell its sound from what went on meanwhile."""

import math

from edgecil_core.detectors.spectrum import SLICE_SECONDS
from edgecil_core.types import Audio, Excerpt, Seconds

_AROUND: Seconds = 0.6
# A longer one has enough of its own.
_LONGEST: Seconds = 20


def with_surroundings(audio: Audio) -> tuple[Audio, slice]:
    """A little more of a stretch's recording, and the slices of that which the stretch covers."""
    if not isinstance(audio, Excerpt) or audio.end - audio.start > _LONGEST:
        return audio, slice(None)
    from edgecil_core.audio.decoding import duration  # Late: a microphone needs no decoder.

    lead = min(audio.start, _AROUND)
    end = max(min(audio.end + _AROUND, duration(audio.path) or 0), audio.end)
    mark = slice(int(lead / SLICE_SECONDS), math.ceil((lead + audio.end - audio.start) / SLICE_SECONDS))
    return audio._replace(start=audio.start - lead, end=end), mark
