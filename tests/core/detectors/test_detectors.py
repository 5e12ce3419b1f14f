import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from edgecil_core.detectors import fitting, spectrum
from edgecil_core.detectors.bank import everyday_bank
from edgecil_core.detectors.features import SIZE, VIEW_SLICES, ViewStream, unpack_views, views_of
from edgecil_core.detectors.learning import Fits, SoundTakes, learn
from edgecil_core.detectors.locating import locate
from edgecil_core.detectors.planes import PLANES, Planes
from edgecil_core.detectors.rhythm import beep_of
from edgecil_core.detectors.takes import takes_of
from edgecil_core.formats.starter import starter_bundle
from edgecil_core.sampling import seed_of
from support import beeps, clip, in_room, rng


def slices(samples, rate=16_000):
    return spectrum.slices_in(samples, None, rate)


def test_every_front_end_gives_the_slices_of_the_starters():
    samples = clip("chime")
    own = spectrum.slices_of(starter_bundle().front_end.spectrogram(samples))
    np.testing.assert_allclose(slices(samples), own, rtol=1e-3)
    doubled = slices(soxr.resample(samples, 16_000, 32_000), 32_000)
    assert np.abs(np.log(doubled / own))[1:, :-2].max() < 0.1


@given(st.lists(st.integers(0, 300), max_size=12))
def test_any_chunking_gives_the_views_that_teaching_computes(cuts):
    whole = slices(np.concatenate([clip(name) for name in ("chime", "knock", "siren", "alarm")]))
    stream = ViewStream()
    streamed = np.concatenate([stream.push(part) for part in np.split(whole, sorted(cuts))])
    ends = range(VIEW_SLICES, len(whole) + 1, 4)
    expected = views_of(np.array([whole[end - VIEW_SLICES : end] for end in ends]))
    np.testing.assert_allclose(streamed[-len(ends) :], expected, atol=0.02)


def test_a_view_does_not_depend_on_the_level():
    loud, faint = (ViewStream().push(slices(gain * clip("chime")))[8:] for gain in (10, 1))
    assert np.abs(loud - faint).max() < 0.05 * loud.max()


def test_the_fit_is_the_optimum_that_scipy_finds():
    bank = everyday_bank().directions[:3_000]
    sound = bank[:40] + bank[7] + bank[900]
    sound /= np.linalg.norm(sound, axis=1, keepdims=True)
    rows = np.pad(np.vstack((sound, bank)), ((0, 0), (0, 1)), constant_values=1).astype(float)
    targets, costs = np.repeat([1, -1], [40, 3_000]), np.repeat([5, 1], [40, 3_000])

    def loss(plane):
        short = np.maximum(1 - targets * (rows @ plane), 0)
        slope = 2 * fitting.RIDGE * plane - 2 * (costs * short * targets) @ rows
        return costs @ short**2 + fitting.RIDGE * plane @ plane, slope

    best = minimize(loss, np.zeros(SIZE + 1), jac=True, method="L-BFGS-B")
    assert loss(fitting.fit_plane([fitting.Points.of(sound, 5)], bank))[0] == pytest.approx(best.fun, rel=0.01)


def test_margins_are_the_best_plane_on_the_whitened_view():
    planes, views = rng().standard_normal((3, PLANES, SIZE + 1), np.float32), ViewStream().push(slices(clip("knock")))
    directions = np.pad(everyday_bank().whitening.directions(views), ((0, 0), (0, 1)), constant_values=1)
    np.testing.assert_allclose(Planes(planes).margins(views), (planes @ directions.T).max(1).T, atol=1e-3)


@pytest.mark.parametrize("with_noise", [False, True])
def test_the_sound_is_located_in_a_take(with_noise):
    takes = [slices(in_room(beeps(1_500, 1, 0, seconds=1), seed=seed)) for seed in range(3)]
    if with_noise:
        noise = everyday_bank().noise[: 3 * len(takes[0])].reshape(3, -1, spectrum.BANDS)
        takes = [x + y * (0.3 * 0.05**2 / 2 / spectrum.power_of(y).max()) for x, y in zip(takes, noise, strict=True)]
    for sound in locate(takes):
        loudest = spectrum.BAND_HZ[sound.slices[sound.is_on].argmax(1)]
        # It lasts 25 slices, of 125. A tick more at either end does no harm.
        is_tone = abs(loudest - 1_500) < 80
        assert is_tone.sum() >= 23 and np.sum(~is_tone) <= 8


@pytest.mark.parametrize("taught", [0.1, 0.25, 0.5, 3])
def test_a_beep_matches_its_own_length_alone(taught):
    beep = beep_of(locate([slices(in_room(beeps(3_100, taught, taught)))])[0])
    for length in (0.1, 0.25, 0.5, 3):
        assert beep.is_in(slices(in_room(beeps(3_100, length, length)))[45:93]) == (length == taught)


@pytest.mark.parametrize("name", ["chime", "knock", "siren"])
def test_other_sounds_have_no_rhythm_to_check(name):
    assert beep_of(locate([slices(clip(name))])[0]) is None


@given(st.lists(st.tuples(st.integers(0, 300), st.sampled_from([0.01, 0.1, 1]), st.booleans()), min_size=1, max_size=3))
def test_any_takes_however_short_or_sparse_make_a_detector(shapes):
    takes = [
        (rng(length).random((length, 1)) < share) * rng().random((length, 64), np.float32)
        + np.float32(1e-3 * has_floor)
        for length, share, has_floor in shapes
    ]
    fits = learn({"any": SoundTakes(takes_of(locate(takes)))}, [], Fits())
    assert np.isfinite(fits.planes_of(["any"]).margins(ViewStream().push(np.zeros((40, 64), np.float32)))).all()


@given(st.integers(0, 999), st.sampled_from([8_000, 16_000]))
def test_takes_are_mixed_with_the_same_noise_however_a_processor_rounds(seed, rate):
    samples = soxr.resample(soxr.resample(clip("chime", seed), 16_000, rate), rate, 16_000)
    rounded = samples * (1 + 2e-7 * rng().standard_normal(len(samples), np.float32))
    first, second = (unpack_views(takes_of(locate([slices(x)]))[0].views) for x in (samples, rounded))
    assert np.abs(first - second).mean() < 1e-3


def test_takes_of_one_beep_are_each_mixed_with_other_noise():
    takes = locate([slices(in_room(beeps(3_100, 3, 0), seed=seed)) for seed in range(5)])
    assert len({seed_of(take.slices) for take in takes}) == 5
