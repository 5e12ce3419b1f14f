import numpy as np
import pytest

import edgecil
from edgecil import EdgecilError
from edgecil.core.audio import read_chunks
from edgecil.core.datasets import find_clips
from edgecil.core.units import Excerpt
from edgecil.workflows import sounds
from encoding import encode
from support import cli, clip, rng

RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tAnnotation\r\n"
TRACKS = {
    "day 1.txt": "\ufeff1,500000\t2,250000\towl, tawny\r\n\\\t300\t900\r\n\r\n70\t70\tcar\r\n",
    "Labels.txt": "1.5\t2.25\towl, tawny\n69.5\t70.5\tcar",
    "day 1.Table.1.selections.txt": RAVEN
    + "".join(f"1\t{view} 1\t1\t1.5\t2.25\t0\t9\towl, tawny\r\n" for view in ("Waveform", "Spectrogram"))
    + "2\tSpectrogram 1\t1\t69.5\t70.5\t0\t9\tcar\r\n",
}


@pytest.mark.parametrize("name", TRACKS)
def test_a_track_is_found_by_itself_or_its_folder(tmp_path, name):
    (tmp_path / "day 1.WAV").touch()
    (tmp_path / "notes.txt").write_text("12 owls were heard")
    (tmp_path / name).write_bytes(TRACKS[name].encode())
    for given in (tmp_path, tmp_path / name):
        found = [(x.audio, x.label) for x in find_clips(given)]
        path = str(tmp_path / "day 1.WAV")
        assert found == [((path, 1.5, 2.25), "owl, tawny"), ((path, 69.5, 70.5), "car")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1\t2\ta\n5\t3\tb", "line 2.*before it starts"),
        ("1\t2\ta\nx\t3\tb", "not a time"),
        ("1\t2\t", "cannot be a label"),
    ],
)
def test_a_bad_track_is_refused_with_its_line(tmp_path, text, cause):
    (tmp_path / "a.wav").touch()
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(EdgecilError, match=cause):
        find_clips(tmp_path / "a.wav")


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.mp3", "mp3"), ("a.m4a", "aac"), ("a.opus", "libopus")],
)
def test_an_excerpt_is_that_part_of_the_whole(tmp_path, name, codec):
    path = encode(tmp_path / name, sounds.scene(["siren", "alarm", "chime"], rng()), codec, 48_000)
    whole, part = (np.concatenate(list(read_chunks(x, 48_000))) for x in (path, Excerpt(str(path), 8.25, 9)))
    expected = whole[396_000:432_000]
    assert len(part) == 36_000 and np.std(part - expected) < 0.02 * np.std(expected)


def test_listens_own_labels_train_a_model(bundle, tmp_path):
    names = ["siren", "knock"] * 6
    recording = sounds.write_wav(tmp_path / "long" / "night.wav", sounds.scene(names, rng()))
    cli("listen", "-m", bundle, "-i", recording, "--audacity", track := recording.with_suffix(".txt"))
    assert [(x.label, round(x.span[0])) for x in find_clips(recording)] == list(
        zip(names, range(2, 72, 6), strict=True)
    )
    assert "exists" in cli("listen", "-m", bundle, "-i", recording, "--audacity", track, code=1).stderr
    model = edgecil.load(edgecil.train(recording.parent, tmp_path / "run", from_run="starter"))
    assert [model.classify(clip(name)).label for name in names[:2]] == names[:2]
    assert edgecil.evaluate(bundle, track).accuracy == 1
