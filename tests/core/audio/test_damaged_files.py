"""All the audio that a file holds is read, on one clock, and whatever is missing is named."""

import struct

import numpy as np
import pytest

import edgecil
from edgecil.demos import sounds
from edgecil_core.audio.reading import read_chunks
from edgecil_core.types import Excerpt
from support import cli, rng
from support.encoding import encode, without_packets

SCENE = sounds.scene(["siren", "buzzer"], rng())
EVENTS = [("siren", 2), ("buzzer", 8)]


def read(audio):
    return np.concatenate(list(read_chunks(audio, 16_000)))


def events(model, path):
    return [(event.label, round(event.start)) for event in model.listen(path)]


def rewritten(path, change):
    path.write_bytes(change(path.read_bytes()))
    return path


def stating(length):
    return lambda wav: (
        wav[:4] + struct.pack("<I", min(length + 36, 2**32 - 1)) + wav[8:40] + struct.pack("<I", length) + wav[44:]
    )


@pytest.mark.parametrize("length", [0, 44, 64_000, 0x7FFF_F000, 0xFFFF_FFFF])
def test_a_wav_whose_length_was_never_written_is_read_whole(tmp_path, caplog, length):
    expected = read(path := sounds.write_wav(tmp_path / "a.wav", SCENE))
    assert np.array_equal(read(rewritten(path, stating(length))), expected)
    assert np.array_equal(read(Excerpt(str(path), 8, 9)), expected[128_000:144_000]) and not caplog.text


@pytest.mark.parametrize(
    "trailer",
    [b"LIST\x0e\0\0\0INFOINAM\2\0\0\0\xe9\0", b"guan\xa1\x0f\0\0" + b"x" * 4_001, b"TAG" + b"y" * 125, b"\0"],
    ids=["a title in Latin-1", "an odd chunk", "ID3", "padding"],
)
def test_what_follows_a_wavs_samples_is_not_taken_for_audio(tmp_path, caplog, trailer):
    expected = read(path := sounds.write_wav(tmp_path / "a.wav", SCENE))
    assert np.array_equal(read(rewritten(path, lambda wav: wav + trailer)), expected) and not caplog.text


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *(("a.wav", "pcm_s16le"), ("a.aiff", "pcm_s16be"), ("a.w64", "pcm_s16le"), ("a.caf", "pcm_s16le")),
        *(("a.flac", "flac"), ("a.mp3", "mp3"), ("a.opus", "libopus"), ("a.mka", "aac"), ("a.m4a", "aac")),
    ],
)
def test_a_file_that_is_cut_off_says_so_and_gives_what_it_holds(model, tmp_path, caplog, name, codec):
    path = encode(tmp_path / name, SCENE, codec, 48_000, **{"movflags": "faststart"} if name == "a.m4a" else {})
    assert events(model, path) == EVENTS and not caplog.text
    assert events(model, rewritten(path, lambda data: data[: len(data) // 2])) == EVENTS[:1]
    assert name in caplog.text and "is cut off" in caplog.text


@pytest.mark.training
def test_every_command_names_a_cut_off_file(data, tmp_path):
    for name in ("siren", "knock"):
        sounds.write_wav(tmp_path / "data" / name / "whole.wav", read(data / name / f"{name}0.wav"))
    cut = rewritten(sounds.write_wav(tmp_path / "data/siren/cut.wav", SCENE), lambda wav: wav[:128_044])
    for command in (
        ("classify", cut),
        ("teach", "x", cut),
        ("train", cut.parents[1], "--from", "starter", "--no-detectors", "-o", "run"),
    ):
        assert "cut.wav is cut off: it states 12.0 s and holds 4.0" in cli(*command, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("name", "codec", "damage"),
    [
        ("a.mp3", "mp3", lambda data: data + bytes(2_000)),
        ("a.aac", "aac", lambda data: data[: len(data) // 2] + b"\xfe" * 600 + data[len(data) // 2 + 600 :]),
        ("a.flac", "flac", lambda data: data[:-3_000]),
    ],
)
def test_a_bad_packet_is_skipped_and_named(model, tmp_path, caplog, name, codec, damage):
    assert events(model, rewritten(encode(tmp_path / name, SCENE, codec, 48_000), damage)) == EVENTS
    assert "skipped" in caplog.text


@pytest.mark.parametrize(
    ("suffix", "codec", "rate", "channels"),
    [
        *((".mp3", "mp3", 44_100, 1), (".mp3", "mp3", 48_000, 1), (".mp3", "mp3", 44_100, 2)),
        *((".opus", "libopus", 48_000, 1), (".ts", "mp2", 44_100, 1), (".wav", "pcm_s16le", 44_100, 1)),
    ],
)
def test_files_that_were_joined_are_one_even_if_the_format_changes(model, tmp_path, suffix, codec, rate, channels):
    first = encode(tmp_path / f"a{suffix}", SCENE[:96_000], codec, 48_000 if codec == "libopus" else 44_100)
    second = encode(tmp_path / f"b{suffix}", np.tile(SCENE[96_000:, None], channels), codec, rate)
    assert events(model, rewritten(first, lambda data: data + second.read_bytes())) == EVENTS
    assert model.classify(Excerpt(str(first), 8, 10)).label == "buzzer"


def test_a_gap_in_the_timestamps_leaves_one_clock(model, bundle, tmp_path, caplog):
    path = without_packets(encode(tmp_path / "whole.mkv", SCENE, "aac", 16_000), tmp_path / "camera.mkv", 4.5, 7.5)
    assert events(model, path) == EVENTS and "no audio from 4.5 to 7.6 s" in caplog.text
    whole, part = read(path), read(Excerpt(str(path), 6, 9))
    assert len(part) == 48_000 and np.abs(part).sum() == pytest.approx(np.abs(whole[96_000:144_000]).sum(), rel=0.01)
    cli("listen", "-m", bundle, "-i", path, "--audacity", track := tmp_path / "camera.txt")
    assert edgecil.evaluate(bundle, track).accuracy == 1


def test_a_label_past_the_end_is_named(tmp_path, caplog):
    read(Excerpt(str(sounds.write_wav(tmp_path / "a.wav", SCENE)), 11, 15))
    assert "ends at 12.0 s" in caplog.text


def test_eight_channels_of_aac(model, tmp_path):
    assert events(model, encode(tmp_path / "a.m4a", np.tile(SCENE[:, None], 8), "aac", 48_000)) == EVENTS
