import av
import numpy as np
import pytest
from scipy.io import wavfile

from edgecil import AudioError
from edgecil.demos.sounds import write_wav
from edgecil_core.audio.files import find_audio
from edgecil_core.audio.reading import read_chunks


def read(audio, array_rate=None):
    return np.concatenate(list(read_chunks(audio, 16_000, array_rate)))


def tone(rate, seconds=1):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(rate * seconds) / rate)).astype(np.float32)


@pytest.mark.parametrize(("rate", "channels"), [(8_000, 1), (16_000, 2), (44_100, 2), (48_000, 6)])
def test_rate_and_channels_do_not_change_a_tone(tmp_path, rate, channels):
    samples = np.tile(tone(rate, 10)[:, None], channels)
    for audio in (write_wav(tmp_path / "tone.wav", samples, rate), samples, (samples * 32768).astype(np.int16)):
        np.testing.assert_allclose(read(audio, rate)[500:-500], tone(16_000, 10)[500:-500], atol=2e-3)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.flac", "flac"), ("a.m4a", "aac"), ("a.mp3", "mp3"), ("a.ogg", "libopus")]
)
def test_compressed_stereo_keeps_its_level(tmp_path, name, codec):
    frame = av.AudioFrame.from_ndarray(np.tile(tone(48_000), (2, 1)), "fltp", "stereo")
    frame.sample_rate = 48_000
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, 48_000)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert read(tmp_path / name)[4_000:12_000].std() == pytest.approx(0.5 / 2**0.5, rel=0.1)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_text("not audio at all"), "Cannot read"),
        (lambda path: write_wav(path, np.zeros(0)), "no samples"),
        (lambda path: wavfile.write(path, 16_000, np.float32([0, np.nan] * 99)), "NaN"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, write, cause):
    write(tmp_path / "bad.wav")
    with pytest.raises(AudioError, match=cause) as caught:
        read(tmp_path / "bad.wav")
    assert "bad.wav" in str(caught.value)


def test_a_name_is_never_taken_for_a_protocol(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "concat:12.30.wav", tone(16_000))
    assert len(read("concat:12.30.wav")) == 16_000


def test_folders_are_searched_without_their_clutter(tmp_path):
    for name in ("b.WAV", "deep/a.flac", "._b.wav", ".DS_Store", "notes.txt", "__MACOSX/c.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    assert find_audio(tmp_path) == [tmp_path / "b.WAV", tmp_path / "deep" / "a.flac"]
