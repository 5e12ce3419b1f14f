"""Takes to detectors. The result depends only on which takes there are, and never on their order.

Each sound is first learned alone, against the bank. If it then answers to another taught sound, a correction or the
background, it is learned on from there with those as negatives. So a lesson leaves most detectors as they were.
"""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np

from edgecil_core.arrays import digest
from edgecil_core.detectors.bank import everyday_bank
from edgecil_core.detectors.features import SIZE, unpack_views
from edgecil_core.detectors.fitting import Points, fit_plane
from edgecil_core.detectors.planes import ALERT_MARGIN, PLANES, Planes
from edgecil_core.detectors.takes import Take
from edgecil_core.sampling import evenly
from edgecil_core.types import Floats, Integers


class Weight(NamedTuple):
    """Of a group of views, where one of the bank's weighs 1."""

    together: float
    each_at_most: float = math.inf

    def of_each(self, count: int) -> float:
        return min(self.together / count, self.each_at_most)


SOUND, DECOYS, RIVAL, CORRECTION, BACKGROUND = Weight(320), Weight(70), Weight(120, 3), Weight(800), Weight(600, 40)
# A plane also learns the rest of its sound, with this much weight, or none would hear one part turn into the next.
_OTHER_PARTS_SHARE = 0.2
# A negative counts from this margin on.
NEAR_MARGIN = ALERT_MARGIN - 0.3
# Takes that agree less are different sounds of one kind.
ALIKE_COSINE = 0.4
_MOST_VIEWS, _MOST_RIVALS, _RIVAL_VIEWS_A_TAKE, _SCREENED_AT_ONCE = 600, 10, 24, 2_000


class SoundTakes(NamedTuple):
    takes: Sequence[Take]
    # Of events that had this label, and were something else.
    corrections: Sequence[Take] = ()


class Fits(msgspec.Struct, frozen=True):
    """What learning gave, kept so that it need not be done again. It can always be made anew from the takes."""

    # Of all that it was learned from.
    key: str = ""
    # By the key of what they were learned from, as little-endian float32.
    planes: dict[str, bytes] = {}
    # Each label's keys: as it was learned alone, and in the end.
    labels: dict[str, tuple[str, str]] = {}
    # The labels that may be a kind of sound, and not one sound.
    varied: list[str] = []

    def planes_of(self, labels: Sequence[str], alone: bool = False) -> Planes:
        return Planes(np.array([_unpacked(self.planes[self.labels[label][0 if alone else 1]]) for label in labels]))


def learn(sounds: Mapping[str, SoundTakes], background: Sequence[Take], earlier: Fits) -> Fits:
    if not sounds:
        return Fits()
    ids = {label: (_ids(sound.takes), _ids(sound.corrections)) for label, sound in sorted(sounds.items())}
    if (key := _key_of(ids, _ids(background))) == earlier.key:
        return earlier
    learners = {label: _Learner(sounds[label], earlier.planes) for label in ids}
    first = Planes(np.array([learner.learn_alone() for learner in learners.values()]))
    for owner, data, weight in _negatives(sounds, background):
        for label, near in zip(learners, near_views(first, data), strict=True):
            if near and label != owner:
                learners[label].meet(near, weight)
    labels = {label: learner.learn_on() for label, learner in learners.items()}
    planes = {name: data for learner in learners.values() for name, data in learner.made.items()}
    return Fits(key, planes, labels, [label for label, learner in learners.items() if learner.is_varied])


@dataclass
class _Learner:
    sound: SoundTakes
    known: Mapping[str, bytes]
    # Each holds packed views.
    negatives: list[tuple[bytes, Weight]] = field(default_factory=list)
    rivals: list[bytes] = field(default_factory=list)
    made: dict[str, bytes] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._takes = sorted(self.sound.takes)
        self._key = _key_of(_ids(self._takes))
        self.negatives += [(take.views, CORRECTION) for take in self.sound.corrections]
        self.is_varied = _may_vary(self._takes)

    def meet(self, views: bytes, weight: Weight) -> None:
        """Of many rivals, it keeps those that it answers to most."""
        if weight is RIVAL:
            self.rivals = heapq.nlargest(_MOST_RIVALS, [*self.rivals, views], key=lambda data: (len(data), data))
        else:
            self.negatives.append((views, weight))

    def learn_alone(self) -> Floats:
        self.made[self._key] = self.known.get(self._key) or self._fit([], [None] * PLANES)
        return _unpacked(self.made[self._key])

    def learn_on(self) -> tuple[str, str]:
        """Returns the keys of its first planes and its last."""
        if not (negatives := sorted([*self.negatives, *((views, RIVAL) for views in self.rivals)])):
            return self._key, self._key
        key = _key_of(self._key, negatives)
        self.made[key] = self.known.get(key) or self._fit(negatives, list(_unpacked(self.made[self._key])))
        return self._key, key

    def _fit(self, negatives: list[tuple[bytes, Weight]], starts: Sequence[Floats | None]) -> bytes:
        sound = directions_of(b"".join(take.views for take in self._takes))
        if not self.is_varied and (decoys := b"".join(take.decoys for take in self._takes)):
            negatives = [(decoys, DECOYS), *negatives]
        groups = ((directions_of(data), weight) for data, weight in negatives)
        against = [Points.of(directions, -weight.of_each(len(directions))) for directions, weight in groups]
        owners, each, planes = owners_of(sound, PLANES), np.float32(SOUND.of_each(len(sound))), []
        for part, start in enumerate(starts):
            weights = np.where(owners == part, each, each * _OTHER_PARTS_SHARE)
            planes.append(fit_plane([Points(sound, weights), *against], everyday_bank().directions, start))
        return np.array(planes, "<f4").tobytes()


def answering(fits: Fits, takes: Sequence[Take], alone: bool = False) -> dict[str, float]:
    """For each label, the share of the takes' views that its detector alerts at. `alone` is before it met any rival."""
    labels, views = list(fits.labels), _some_views(b"".join(take.views for take in takes))
    shares = np.mean(fits.planes_of(labels, alone).margins(views) >= ALERT_MARGIN, 0)
    return dict(zip(labels, shares.tolist(), strict=True))


def _may_vary(takes: Sequence[Take]) -> bool:
    """By the mean cosine between two takes. From one take there is no telling, but tones seldom vary."""
    if len(gists := directions_of(b"".join(take.gist for take in takes))) < 2:
        return not any(take.decoys for take in takes)
    return bool(np.sum(gists.sum(0) ** 2) - len(gists) < ALIKE_COSINE * len(gists) * (len(gists) - 1))


def _negatives(
    sounds: Mapping[str, SoundTakes], background: Sequence[Take]
) -> Iterator[tuple[str | None, bytes, Weight]]:
    """Each with the label that it is no negative for."""
    for label, sound in sounds.items():
        yield label, b"".join(take.views[: _RIVAL_VIEWS_A_TAKE * SIZE] for take in sorted(sound.takes)), RIVAL
    yield None, b"".join(take.views for take in sorted(background)), BACKGROUND


def near_views(planes: Planes, data: bytes) -> Iterator[bytes]:
    """For each detector, those of the packed views that it nearly answers to."""
    rows = np.frombuffer(data, np.uint8).reshape(-1, SIZE)
    blocks = np.array_split(rows, len(rows) // _SCREENED_AT_ONCE + 1)
    is_near = np.concatenate([planes.margins(unpack_views(block.data)) > NEAR_MARGIN for block in blocks])
    return (rows[evenly(np.flatnonzero(column), _MOST_VIEWS)].tobytes() for column in is_near.T)


def parts_of(directions: Floats, count: int) -> list[Floats]:
    return _split(directions, owners_of(directions, count), count)


def owners_of(directions: Floats, count: int) -> Integers:
    """The part that each belongs to. k-means, from equal shares along the way to the most unusual one."""
    centred = directions - directions.mean(0)
    axis = centred[np.vecdot(centred, centred).argmax()]
    for _ in range(4):
        axis = centred @ axis @ centred / len(centred)
    owners = np.argsort(np.argsort(centred @ axis)) * count // len(centred)
    for _ in range(3):
        means = np.array([part.mean(0) for part in _split(directions, owners, count)])
        owners = (directions @ means.T - np.vecdot(means, means) / 2).argmax(1)
    return owners


def _split(directions: Floats, owners: Integers, count: int) -> list[Floats]:
    return [directions[owners == part] if (owners == part).any() else directions for part in range(count)]


def _some_views(data: bytes) -> Floats:
    return unpack_views(evenly(np.frombuffer(data, np.uint8).reshape(-1, SIZE), _MOST_VIEWS).tobytes())


def directions_of(data: bytes) -> Floats:
    return everyday_bank().whitening.directions(_some_views(data))


def _unpacked(data: bytes) -> Floats:
    return np.frombuffer(data, "<f4").reshape(PLANES, SIZE + 1)


def _ids(takes: Sequence[Take]) -> list[str]:
    return sorted(take.id for take in takes)


def _key_of(*parts: object) -> str:
    return digest(msgspec.msgpack.encode((everyday_bank().id, parts)))[:24]
