"""Planes that tell an example's sound from all else, as a taught sound's do. The answers of a review sharpen them."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecil_core.audio.augmentation import require_sound
from edgecil_core.audio.files import describe
from edgecil_core.audio.front_end import first_frames
from edgecil_core.detectors import spectrum
from edgecil_core.detectors.bank import everyday_bank
from edgecil_core.detectors.fitting import Points, fit_plane
from edgecil_core.detectors.learning import NEAR_MARGIN, SOUND, owners_of
from edgecil_core.detectors.locating import locate
from edgecil_core.detectors.mixing import mixed_views
from edgecil_core.detectors.planes import PLANES
from edgecil_core.detectors.surroundings import with_surroundings
from edgecil_core.detectors.takes import VIEWS_A_LESSON
from edgecil_core.errors import AudioError
from edgecil_core.types import Audio, Floats, Seconds
from edgecil_device.scanning.index import RATE

LONGEST_EXAMPLE: Seconds = 60
# Where one of the bank's directions weighs 1: each of the archive's own, and all of one answer's together.
_ARCHIVE_WEIGHT, _ANSWER_WEIGHT = 2, 60
_MOST_OF_AN_ANSWER = 10
_BLOCK = 256
# From this many right answers on, there is enough to fit twice the planes.
_ANSWERS_FOR_MORE_PLANES = 2


class Likeness:
    """An array is taken to be at 16 kHz."""

    def __init__(self, examples: Sequence[Audio]) -> None:
        takes, marks = zip(*sorted(map(_take_of, examples), key=lambda take: take[0].tobytes()), strict=True)
        sounds = locate(takes, marks)
        self.seed = zlib.crc32(b"".join(sound.slices.tobytes() for sound in sounds))
        rng, each = np.random.default_rng(self.seed), VIEWS_A_LESSON // len(sounds)
        views = np.concatenate([mixed_views(sound, each, rng) for sound in sounds])
        self._sound = Points.of(everyday_bank().whitening.directions(views), SOUND.of_each(len(views)))
        self._against: list[Points] = []
        self._first = self.planes()

    def set_apart_from(self, usual: Floats) -> None:
        """`usual` is a sample of the archive. What resembles the example is left out, since it may be the sound."""
        self._against = [Points.of(usual[margins_of(usual, self._first) < NEAR_MARGIN], -_ARCHIVE_WEIGHT)]

    def planes(self, right: Sequence[Floats] = (), wrong: Sequence[Floats] = ()) -> Floats:
        """[planes, size + 1]. Each of `right` and `wrong` holds the directions of one answered stretch."""
        sound = Points.joined([self._sound, *(self._points_of(x, _ANSWER_WEIGHT) for x in right if len(x))])
        against = [*self._against, *(self._points_of(x, -_ANSWER_WEIGHT) for x in wrong if len(x))]
        owners = owners_of(sound.directions, PLANES * (2 if len(right) >= _ANSWERS_FOR_MORE_PLANES else 1))
        parts = (Points(*(column[owners == owner] for column in sound)) for owner in np.unique(owners))
        return np.array([fit_plane([part, *against], everyday_bank().directions) for part in parts])

    def _points_of(self, directions: Floats, weight: float) -> Points:
        """Only the likest moments of a right one count, since the others may hold only what went on around it."""
        count = min(max(round((len(directions) - 1) * (0.5 if weight > 0 else 1)), 1), _MOST_OF_AN_ANSWER)
        return Points.of(directions[np.argsort(margins_of(directions, self._first))[-count:]], weight / count)


def margins_of(directions: NDArray[Any], planes: Floats) -> Floats:
    # Rows that are converted a few at a time stay in the processor's cache.
    blocks = (directions[start : start + _BLOCK].astype(np.float32) for start in range(0, len(directions), _BLOCK))
    products = np.concatenate([np.zeros((0, len(planes)), np.float32), *(x @ planes[:, :-1].T for x in blocks)])
    return np.maximum.reduce((products + planes[:, -1]).T.copy())


def _take_of(example: Audio) -> tuple[Floats, slice]:
    heard, mark = with_surroundings(example)
    front_end, name = spectrum.front_end_at(RATE), describe(example)
    most = LONGEST_EXAMPLE / front_end.settings.frame_seconds
    mel = first_frames(front_end.mel_chunks(heard, None, spectrum.SLICE_FRAMES), 2 * most)
    if len(mel) > most + spectrum.SLICE_FRAMES:
        raise AudioError(
            f"{name} is longer than an example's limit of {LONGEST_EXAMPLE} s.", "Name the stretch, as FILE@12.5-15."
        )
    require_sound(mel, front_end, name)
    return spectrum.slices_of(mel), mark
