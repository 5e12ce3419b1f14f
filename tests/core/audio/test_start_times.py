import struct

import pytest

from edgecil.demos import sounds
from edgecil_core.audio.decoding import facts_of
from edgecil_core.audio.start_times import start_time_of
from support import clip
from support.encoding import encode


def start_of(path):
    return (time := start_time_of(path, facts_of(path))) and time.isoformat()


def chunk(name, data):
    return name + struct.pack("<I", len(data)) + data + bytes(len(data) % 2)


def wav_with(path, before=b"", after=b""):
    plain = sounds.write_wav(path, clip("knock")).read_bytes()
    path.write_bytes(chunk(b"RIFF", plain[8:36] + before + plain[36:] + after))
    return path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20260501_220000.WAV", "2026-05-01T22:00:00"),
        ("24F319055FDF2F5B_20260501_220000.WAV", "2026-05-01T22:00:00"),
        ("5E90A4D4.WAV", "2020-04-10T16:54:44+00:00"),
        ("S4A02641_20260501_220000.wav", "2026-05-01T22:00:00"),
        ("SM304472_0+1_20260501$220000.wav", "2026-05-01T22:00:00"),
        ("20260501T220000+1000_REC.wav", "2026-05-01T22:00:00+10:00"),
        ("Recording 2026-05-01 22.00.00.wav", "2026-05-01T22:00:00"),
        ("PXL_20260501_220000250.wav", "2026-05-01T22:00:00.250000+00:00"),
        ("20260501_220000-0001.wav", "2026-05-01T22:00:00"),
        *((name, None) for name in ("20260501_220000T.WAV", "20260501.wav", "20260501_0001.wav", "60000000.WAV")),
        *((name, None) for name in ("20261301_220000.wav", "19700101_000000.WAV", "120260501_220000.wav", "a.wav")),
    ],
)
def test_a_name_gives_its_time_or_none(tmp_path, name, expected):
    assert start_of(wav_with(tmp_path / name)) == expected


@pytest.mark.parametrize(("zone", "offset"), [("", "+00:00"), ("+2", "+02:00"), ("-3:30", "-03:30"), ("+10", "+10:00")])
def test_an_audiomoths_comment_has_the_day_first_and_its_zone(tmp_path, zone, offset):
    comment = f"Recorded at 22:00:00 01/05/2026 (UTC{zone}) by AudioMoth 24F319055FDF2F5B at medium gain.".encode()
    path = wav_with(
        tmp_path / "20260501_220000.WAV", chunk(b"LIST", b"INFO" + chunk(b"ICMT", comment.ljust(384, b"\0")))
    )
    assert start_of(path) == f"2026-05-01T22:00:00{offset}"


def test_song_meters_and_field_recorders_write_chunks_of_their_own(tmp_path):
    guano = chunk(b"guan", b"GUANO|Version: 1.0\nNote: 2020-01-01T00:00:00\nTimestamp: 2026-05-01 22:00:00-5:00\n")
    entries = [(0, b"\1\0"), (1, b"SM4"), (5, b"2026-05-01 22:00:00-05:00")]
    wamd = chunk(b"wamd", b"".join(struct.pack("<HI", kind, len(value)) + value for kind, value in entries))
    for chunks in ({"before": guano}, {"after": guano}, {"after": wamd}):
        assert start_of(wav_with(tmp_path / "a.wav", **chunks)) == "2026-05-01T22:00:00-05:00"
    broadcast = chunk(b"bext", (bytes(320) + b"2026-05-0122:00:00").ljust(602, b"\0"))
    assert start_of(wav_with(tmp_path / "a.wav", broadcast)) == "2026-05-01T22:00:00"


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, None),
        ({"creation_time": "2026-05-01T20:00:00Z"}, "2026-05-01T20:00:00+00:00"),
        ({"creation_time": "2026-05-01T20:00:03Z", "com.android.version": "14"}, "2026-05-01T20:00:00+00:00"),
        (
            {"creation_time": "2026-06-09T08:00:00Z", "com.apple.quicktime.creationdate": "2026-05-01T22:00:00+0200"},
            "2026-05-01T22:00:00+02:00",
        ),
    ],
)
def test_a_phone_writes_when_it_started_or_stopped(tmp_path, tags, expected):
    path = encode(tmp_path / "memo.m4a", clip("knock"), "aac", 16_000, tags=tags, movflags="use_metadata_tags")
    assert start_of(path) == expected
