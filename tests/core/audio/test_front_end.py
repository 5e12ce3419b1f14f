import librosa
import msgspec
import numpy as np
import pytest
import python_speech_features
from hypothesis import given
from hypothesis import strategies as st

from edgecil.training.filter_banks import new_front_end
from edgecil_core.audio.front_end import MelStream
from edgecil_core.network.architectures import LOG_MEL, MFCC
from support import clip, rng


def test_mfccs_equal_python_speech_features():
    # python_speech_features has no floor under its logarithm.
    samples, front_end = clip("siren"), new_front_end(msgspec.structs.replace(MFCC, power_floor=1e-30))
    after_silence = np.concatenate((np.zeros(200), samples))
    expected = python_speech_features.mfcc(
        after_silence, 16_000, 0.025, 0.0125, 40, 64, 512, 50, 8_000, 0.97, 0, False, np.hanning
    )
    np.testing.assert_allclose(front_end.features(front_end.spectrogram(samples))[:, :40], expected, atol=5e-3)


def test_log_mels_equal_librosas_under_panns_settings():
    samples, front_end = rng().normal(0, 0.1, 32_000).astype(np.float32), new_front_end(LOG_MEL)
    after_silence = np.concatenate((np.zeros(1_024 - 320), samples))
    expected = librosa.feature.melspectrogram(
        y=after_silence, sr=32_000, n_fft=1_024, hop_length=320, center=False, n_mels=64, fmin=50, fmax=14_000
    )
    found = front_end.features(front_end.spectrogram(samples))[:, :64]
    np.testing.assert_allclose(found, np.log(expected.T / 1_024), atol=1e-3)


@pytest.mark.parametrize("settings", [MFCC, LOG_MEL])
@pytest.mark.parametrize("hertz", [500, 4_000])
def test_the_level_of_a_tone_is_its_power(settings, hertz):
    front_end = new_front_end(settings)
    tone = 0.1 * np.sin(2 * np.pi * hertz * np.arange(16_000) / settings.sample_rate)
    decibels = front_end.decibels(front_end.features(front_end.spectrogram(tone))[10, -1])
    assert decibels == pytest.approx(10 * np.log10(0.1**2 / 2), abs=1)


@given(st.lists(st.integers(0, 8_000), max_size=12), st.sampled_from([1, 8]))
def test_any_chunking_gives_the_same_frames(cuts, group):
    samples, front_end = clip("knock")[8_000:16_000], new_front_end(MFCC)
    stream = MelStream(front_end, group)
    frames = np.concatenate([stream.push(chunk) for chunk in np.split(samples, sorted(cuts))])
    np.testing.assert_allclose(frames, front_end.spectrogram(samples), rtol=1e-4)
