"""What a lesson keeps for the detectors: views in no order, from which no sound can be rebuilt."""

import heapq
from collections.abc import Iterable, Sequence
from operator import itemgetter

import msgspec
import numpy as np

from edgecil_core.arrays import digest
from edgecil_core.detectors.bank import everyday_bank
from edgecil_core.detectors.decoys import decoys_of
from edgecil_core.detectors.features import SIZE, ViewStream, pack_views
from edgecil_core.detectors.locating import Located
from edgecil_core.detectors.mixing import QUIET_EVERY, mixed_views
from edgecil_core.detectors.rhythm import Beep, beep_of
from edgecil_core.sampling import seed_of
from edgecil_core.types import Floats

VIEWS_A_TAKE, VIEWS_A_LESSON, VIEWS_A_DECOY = 80, 400, 10
# A larger lesson is learned from this many of its recordings.
MOST_TAKES = 40
BACKGROUND_VIEWS_A_LESSON = 12_000
_SLICES_AT_ONCE = 4_000


class Take(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """Each of these holds packed views."""

    id: str
    views: bytes
    decoys: bytes = b""
    # The mean view in a quiet room, which says whether takes are alike.
    gist: bytes = b""
    beep: Beep | None = None

    def __lt__(self, other: "Take") -> bool:
        return self.id < other.id

    @property
    def count(self) -> int:
        return (len(self.views) + len(self.decoys)) // SIZE

    @property
    def is_whole(self) -> bool:
        has_views = bool(self.views) and len(self.views) % SIZE == len(self.decoys) % SIZE == 0
        return has_views and len(self.gist) in (0, SIZE) and (self.beep is None or self.beep.is_whole)


def id_of(data: bytes) -> str:
    return digest(data)[:16]


def takes_of(sounds: Sequence[Located]) -> list[Take]:
    """Seeded by the audio itself, so that the order of teaching cannot matter."""
    takes, count = [], min(VIEWS_A_TAKE, VIEWS_A_LESSON // len(sounds))
    for sound in sounds:
        rng = np.random.default_rng(seed_of(sound.slices))
        views = mixed_views(sound, count, rng)
        decoys = [mixed_views(x, VIEWS_A_DECOY * count // VIEWS_A_TAKE, rng) for x in decoys_of(sound)]
        packed, gist = pack_views(views), pack_views(views[::QUIET_EVERY].mean(0))
        takes.append(Take(id_of(packed), packed, b"".join(map(pack_views, decoys)), gist, beep_of(sound)))
    return takes


def background_takes(recordings: Iterable[Floats]) -> list[Take]:
    """From each recording's slices. Of more than an hour, it keeps the views that are least like the average sound."""
    whitening, kept = everyday_bank().whitening, dict[bytes, float]()
    for slices in recordings:
        stream = ViewStream()
        for start in range(0, len(slices), _SLICES_AT_ONCE):
            # Neighbours overlap, so every other one will do, unless there are few.
            views = stream.push(slices[start : start + _SLICES_AT_ONCE])[:: 1 + (len(slices) > _SLICES_AT_ONCE)]
            kept.update(zip(map(pack_views, views), whitening.oddities(views).tolist(), strict=True))
        if len(kept) > BACKGROUND_VIEWS_A_LESSON:
            kept = dict(heapq.nlargest(BACKGROUND_VIEWS_A_LESSON, kept.items(), key=itemgetter(1)))
    packed = b"".join(sorted(kept))
    return [Take(id_of(packed), packed)] if packed else []
