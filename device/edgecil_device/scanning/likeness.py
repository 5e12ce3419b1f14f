"""From examples, a sample of the archive and a review's answers to the measure that a search ranks by."""

import zlib
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from edgecil_core.audio.augmentation import require_sound
from edgecil_core.audio.files import describe
from edgecil_core.audio.front_end import first_frames
from edgecil_core.audio.reading import read_chunks
from edgecil_core.detectors import spectrum
from edgecil_core.detectors.bank import everyday_bank
from edgecil_core.detectors.features import SIZE
from edgecil_core.detectors.fitting import Points, fit_plane
from edgecil_core.detectors.learning import NEAR_MARGIN, SOUND, owners_of
from edgecil_core.detectors.locating import locate
from edgecil_core.detectors.mixing import mixed_views
from edgecil_core.detectors.planes import ALERT_MARGIN, PLANES
from edgecil_core.detectors.surroundings import with_surroundings
from edgecil_core.detectors.takes import VIEWS_A_LESSON
from edgecil_core.errors import AudioError
from edgecil_core.sampling import evenly, seed_of
from edgecil_core.types import Audio, Excerpt, Floats, Seconds
from edgecil_device.scanning.index import STEPS, Rows, as_floats
from edgecil_device.scanning.kinship import kinship_plane
from edgecil_device.scanning.measure import AKIN, Measure
from edgecil_device.scanning.peaks import peaks_in
from edgecil_device.scanning.rows import RATE, ROW_FRAMES, ROW_SECONDS, ROW_SLICES, RowMaker

LONGEST_EXAMPLE: Seconds = 60
# Where one of the bank's directions weighs 1: each of the archive's own, and all of one answer's together.
_ARCHIVE_WEIGHT, _ANSWER_WEIGHT = 2, 60
_MOST_OF_AN_ANSWER = 10
_USUAL_ROWS = 3_000
# Until an answer is no, the best few matches count as right. Only hits may, or a near miss would make itself one.
_MOST_PRESUMED, _PRESUMED_WEIGHT = 6, 30
# Those of one round bring more over the threshold for the next.
_PRESUMING_ROUNDS = 2
_PAUSE_ROWS = 6
# From this many right answers on, there is enough to fit twice the planes.
_ANSWERS_FOR_MORE_PLANES = 2
_BEFORE: Seconds = 3
_SETTLING_ROWS = 2


class _Take(NamedTuple):
    mel: Floats
    # The slices that hold the example.
    mark: slice


class Likeness:
    """An array is taken to be at 16 kHz."""

    def __init__(self, examples: Sequence[Audio], maker: RowMaker) -> None:
        self.examples, self.maker = examples, maker
        takes = sorted(map(_take_of, examples), key=lambda take: (seed_of(take.mel), take.mel.tobytes()))
        sounds = locate([spectrum.slices_of(take.mel) for take in takes], [take.mark for take in takes])
        self.checksum = zlib.crc32(b"".join(sound.slices.tobytes() for sound in sounds))
        rng, each = np.random.default_rng([seed_of(sound.slices) for sound in sounds]), VIEWS_A_LESSON // len(sounds)
        views = np.concatenate([mixed_views(sound, each, rng) for sound in sounds])
        self._sound = Points.of(everyday_bank().whitening.directions(views), SOUND.of_each(len(views)))
        self._against: list[Points] = []
        self._presumed: list[Floats] = []
        self._first = Measure(self._planes((), ()))
        self._example_rows = list(map(self._sounding_rows, takes))
        self._before = [rows for rows in map(self._rows_before, examples) if len(rows)]
        self._usual: Floats = np.zeros((0, maker.size), np.float32)

    def adapt_to(self, rows: Rows) -> None:
        """Most of the archive is what the sound is not. Its surest matches show the sound under other noises."""
        if not len(rows):
            return
        self._usual = usual = as_floats(evenly(rows, _USUAL_ROWS))
        self._against = [Points.of(usual[self._first.margins(usual) < NEAR_MARGIN, :SIZE], -_ARCHIVE_WEIGHT)]
        for _ in range(_PRESUMING_ROUNDS):
            best = islice(peaks_in(Measure(self._planes((), ())).margins(rows, STEPS), _PAUSE_ROWS), _MOST_PRESUMED)
            self._presumed = [as_floats(rows[x.first : x.last + 2]) for x in best if x.margin > ALERT_MARGIN]
            if not self._presumed:
                break

    def measure(self, right: Sequence[Floats], wrong: Sequence[Floats]) -> Measure:
        """Each of `right` and `wrong` holds the rows of one answered stretch."""
        right, wrong = (list(filter(len, stretches)) for stretches in (right, wrong))
        planes = self._planes(right, wrong)
        if not self._usual[:, SIZE:].size:
            return Measure(planes)
        kinship = kinship_plane([*self._example_rows, *right], wrong, self._before, self._usual)
        widened = np.insert(planes, [SIZE] * (self.maker.size - SIZE), 0, axis=1)
        return Measure(np.vstack((widened, kinship)), AKIN + self._distrust_of(Measure(kinship[None]), right, wrong))

    def _distrust_of(self, kinship: Measure, right: Sequence[Floats], wrong: Sequence[Floats]) -> float:
        """From 0 to 1. It is high where the user wants this one sound, and says no to others of its kind."""
        misled = sum(kinship.margins(rows).max() > AKIN for rows in wrong)
        helped = sum(kinship.margins(rows).max() > AKIN and self._first.margins(rows).max() < 0 for rows in right)
        return float(misled / (misled + helped + 2))

    def _planes(self, right: Sequence[Floats], wrong: Sequence[Floats]) -> Floats:
        """On the views, as a taught sound's are."""
        presumed = (self._points_of(x, _PRESUMED_WEIGHT) for x in (() if wrong else self._presumed))
        sound = Points.joined([self._sound, *presumed, *(self._points_of(x, _ANSWER_WEIGHT) for x in right)])
        against = [*self._against, *(self._points_of(x, -_ANSWER_WEIGHT) for x in wrong)]
        owners = owners_of(sound.directions, PLANES * (2 if len(right) >= _ANSWERS_FOR_MORE_PLANES else 1))
        parts = (Points(*(column[owners == owner] for column in sound)) for owner in np.unique(owners))
        return np.array([fit_plane([part, *against], everyday_bank().directions) for part in parts])

    def _points_of(self, rows: Floats, weight: float) -> Points:
        """Only the likest moments of a right one count, since the others may hold only what went on around it."""
        count = min(max(round((len(rows) - 1) * (0.5 if weight > 0 else 1)), 1), _MOST_OF_AN_ANSWER)
        return Points.of(rows[np.argsort(self._first.margins(rows))[-count:], :SIZE], weight / count)

    def _sounding_rows(self, take: _Take) -> Floats:
        """Those in which its own planes hear it."""
        (rows,) = self.maker.rows_of([np.pad(take.mel, ((0, -len(take.mel) % ROW_FRAMES), (0, 0)))])
        margins = self._first.margins(rows := rows[min((take.mark.start or 0) // ROW_SLICES, len(rows) - 1) :])
        return rows[margins >= min(float(margins.max()), 0)]

    def _rows_before(self, example: Audio) -> Floats:
        """What was going on when a stretch began. The starter hears that in the stretch too."""
        if not isinstance(example, Excerpt) or example.start < 2 * ROW_SECONDS * _SETTLING_ROWS:
            return np.zeros((0, self.maker.size), np.float32)
        part = example._replace(start=max(example.start - _BEFORE, 0), end=example.start)
        rows = np.concatenate(list(self.maker.rows_in(read_chunks(part, RATE))))[_SETTLING_ROWS:-1]
        return rows[self._first.margins(rows) < NEAR_MARGIN]


def _take_of(example: Audio) -> _Take:
    heard, mark = with_surroundings(example)
    front_end, name = spectrum.front_end_at(RATE), describe(example)
    most = LONGEST_EXAMPLE / front_end.settings.frame_seconds
    mel = first_frames(front_end.mel_chunks(heard, None, spectrum.SLICE_FRAMES), 2 * most)
    if len(mel) > most + spectrum.SLICE_FRAMES:
        raise AudioError(
            f"{name} is longer than an example's limit of {LONGEST_EXAMPLE} s.", "Name the stretch, as FILE@12.5-15."
        )
    require_sound(mel, front_end, name)
    return _Take(mel, mark)
