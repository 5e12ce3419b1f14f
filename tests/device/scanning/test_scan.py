import csv
import json
import os
import signal
import subprocess
from datetime import datetime

import numpy as np
import pytest

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil_core.datasets.tracks import Tracks
from edgecil_device.scanning import pieces
from support import COMMAND, beeps, cli, clip, clips, in_room, muffled, rng
from support.encoding import encode, without_packets
from support.parts import wait_until


@pytest.fixture
def short_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "SHORTEST_PIECE", 20)


def assert_as_listen(path, model=None, state=None, **rules):
    hits = edgecil.scan(path, model=model, state=state, **rules).hits
    events = sorted(edgecil.load(model, state).listen(path, **rules), key=lambda x: (x.start, x.label))
    assert [(x.label, x.start, x.end) for x in hits] == [(x.label, x.start, x.end) for x in events] != []
    # The int8 backbone magnifies rounding, which differs with the size of a block.
    assert [x.score for x in hits] == pytest.approx([x.score for x in events], abs=0.02)
    return hits


@pytest.mark.parametrize("rules", [{}, {"hop": 1, "threshold": 0.2}, {"hold": 30, "cooldown": 10}])
def test_the_events_are_listens_also_where_a_sound_outlasts_several_pieces(short_pieces, tmp_path, state, rules):
    edgecil.load(state=state).teach("chime", clips("chime", 3))
    before, after = (sounds.scene(["chime", "siren", "knock"], rng(seed), 6.5) for seed in (1, 2))
    samples = np.concatenate((before, in_room(beeps(3_100, 0.5, 0.5, 50)), after))
    hits = assert_as_listen(sounds.write_wav(tmp_path / "a.wav", samples + 0.01), state=state, **rules)
    assert max(x.end - x.start for x in hits) > 48
    assert "hold" in rules or [x.label for x in hits].count("chime") == 2


@pytest.mark.parametrize("kind", ["m4a", "a gap", "cut off", "joined"])
def test_files_as_they_really_come_give_listens_events(short_pieces, bundle, tmp_path, caplog, kind):
    def flac(name, seed):
        return encode(tmp_path / name, sounds.scene(["siren", "knock", "alarm"] * 3, rng(seed), 9), "flac", 16_000)

    if kind == "m4a":
        path = encode(tmp_path / "a.m4a", sounds.scene(["siren", "knock"] * 4, rng(), 9), "aac", 44_100)
    elif kind == "a gap":
        path = without_packets(flac("whole.mka", 0), tmp_path / "a.mka", 16, 25)
    else:
        first, second = flac("1.flac", 1).read_bytes(), flac("2.flac", 2).read_bytes()
        (path := tmp_path / "a.flac").write_bytes(first + second if kind == "joined" else first[: len(first) // 2])
    assert_as_listen(path, bundle)
    said = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert said == ([] if kind == "m4a" else [said[0]] * 2)


def test_a_stream_with_two_domains_gives_listens_events(short_pieces, two_domains, tmp_path):
    scene = sounds.scene(["siren", "alarm"] * 3, rng(), 9)
    assert_as_listen(sounds.write_wav(tmp_path / "a.wav", np.concatenate((scene, muffled(scene)))), two_domains)


@pytest.fixture
def card(tmp_path):
    """Sirens at 23:59:52 and 00:00:01, one more with no time, and a file that holds nothing."""
    sounds.write_wav(tmp_path / "card/a/20261231_235950.WAV", sounds.scene(["siren", "siren"], rng(), 9))
    sounds.write_wav(tmp_path / "card/b/=memo.wav", sounds.scene(["siren", "knock"], rng(1), 9))
    sounds.write_wav(tmp_path / "card/b/20270101_030000.wav", in_room(np.zeros(16_000)))
    return tmp_path / "card"


def test_the_command_writes_every_kind_of_result_names_a_bad_file_and_leaves_the_state(card, model, bundle, state):
    model.teach("chime", clip("chime"))
    stored = {path: path.read_bytes() for path in state.iterdir()}
    (card / "b" / "bad.wav").write_text("no audio")
    names = "--csv", "a.csv", "--raven", "a.txt", "--audacity", "labels", "--summary", "b.csv"
    options = "-m", bundle, "--state", state, "--timezone", "Europe/Berlin", "--json"
    result = cli("scan", "card", "card/a", "missing.wav", *names, *options, code=1, cwd=card.parent)
    assert all(
        text in result.stderr for text in ("card/b/bad.wav", "missing.wav", "Europe/Berlin", "1 of 3 recordings")
    )
    assert stored == {path: path.read_bytes() for path in state.iterdir()}

    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [list(line) for line in lines] == [["file", "label", "score", "start", "end", "time"]] * 4
    assert [line["label"] for line in lines] == ["siren", "siren", "siren", "knock"]
    midnight = datetime.fromisoformat("2027-01-01T00:00+01:00")
    seconds = [(datetime.fromisoformat(line["time"]) - midnight).total_seconds() for line in lines[:2]]
    assert seconds == pytest.approx([-8, 1], abs=0.5) and lines[2]["time"] is None

    table, summary = (list(csv.DictReader((card.parent / x).open(encoding="utf-8-sig"))) for x in ("a.csv", "b.csv"))
    assert [(x["file"], float(x["start"]), x["time"]) for x in table] == [
        (x["file"], x["start"], x["time"] or "") for x in lines
    ]
    assert [(x["day"], x["hour"], x["hits"], x["recorded"]) for x in summary if x["label"] == "siren"] == [
        ("2026-12-31", "23", "1", "10.0"),
        ("2027-01-01", "0", "1", "8.0"),
        ("2027-01-01", "3", "0", "5.0"),
    ]
    expected = [(str(card.parent / x["file"]), x["label"], x["start"]) for x in lines]
    assert [(x.file, x.label, x.start) for x in Tracks().marks_in(card.parent / "a.txt")] == expected
    tracks = Tracks().apart_from(sorted(card.glob("*/*")), card.parent / "labels")
    assert [(x.path, x.label, x.span[0]) for x in tracks] == expected
    assert sorted(x.name for x in (card.parent / "labels/b").iterdir()) == ["20270101_030000.txt", "=memo.txt"]


@pytest.mark.training
def test_the_summary_is_printed_and_drawn(card, bundle, tmp_path):
    printed = cli("scan", card, "-m", bundle, "--picture", tmp_path / "a.svg")
    rows = {words[0]: words[1] for line in printed.stdout.splitlines() if len(words := line.split()) > 1}
    assert [rows[x] for x in ("siren", "knock", "23:00", "00:00", "03:00", "2027-01-01")] == list("311101")
    assert "time zone is not known" in printed.stderr and "2026-12-31" in (tmp_path / "a.svg").read_text()


def test_no_result_is_written_over_a_file(card, bundle, tmp_path):
    (own := card / "b" / "=memo.txt").write_text("1\t2\tmine\n")
    found = edgecil.scan(card, model=bundle)
    for files in ({"audacity": card}, {"raven": own}, {"summary": tmp_path / "a.csv"}):
        with pytest.raises(EdgecilError, match="the name is taken"):
            edgecil.save_scan(found, csv=tmp_path / "a.csv", **files)
    assert own.read_text() == "1\t2\tmine\n" and not (tmp_path / "a.csv").exists()


@pytest.mark.parametrize(
    ("start", "zone", "times", "hours"),
    [
        ("2026-10-25T00:59:55Z", "Europe/Berlin", ["02:59 +02:00", "02:00 +01:00"], {"02:00": 2}),
        ("2026-03-29 01:59:55", "Europe/Berlin", ["01:59 +01:00", "03:00 +02:00"], {"01:00": 1, "03:00": 1}),
        ("2026-10-25T02:30", "Europe/Berlin", [None, None], {}),
        ("2026-10-25T02:30", "UTC-3:30", ["02:30 -03:30"] * 2, {"02:00": 2}),
    ],
)
def test_times_follow_the_zone_through_summer_time(card, bundle, start, zone, times, hours):
    found = edgecil.scan(card / "a", model=bundle, start=start, timezone=zone)
    assert [x.time and f"{x.time[11:16]} {x.time[-6:]}" for x in found.hits] == times
    assert {x.name: x.hits for x in found.summary.by_hour} == hours


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"start": "2026-01-01T10:00"}, "cannot be right for 3 recordings"),
        ({"start": "2026-01-01"}, "not a date with a time"),
        ({"timezone": "../Mars"}, "not a time zone"),
        ({"top": 3}, "go with --like"),
        ({"like": "a.wav@3-2"}, "does not end after"),
        ({"like": np.zeros(16_000)}, "only silence"),
        ({"like": np.ones(61 * 16_000)}, "limit of 60 s"),
        ({"threshold": {"sirene": 0.5}}, "Did you mean 'siren'"),
    ],
)
def test_bad_options_are_refused_with_their_cause(card, bundle, options, cause):
    with pytest.raises(EdgecilError, match=cause):
        edgecil.scan(card, model=bundle, **options)


def test_what_is_taught_or_recorded_anew_is_not_answered_from_the_cache(model, bundle, state, tmp_path):
    def labels():
        return [hit.label for hit in edgecil.scan(path, model=bundle, state=state).hits]

    path = sounds.write_wav(tmp_path / "a.wav", sounds.scene(["chime"], rng()))
    assert "chime" not in labels()
    model.teach("chime", clips("chime", 3))
    assert "chime" in labels()
    status = path.stat()
    sounds.write_wav(path, sounds.scene(["siren"], rng()))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert labels() == ["siren"]


@pytest.mark.slow
def test_an_interrupted_scan_goes_on_where_it_stopped(bundle, tmp_path):
    path = sounds.write_wav(tmp_path / "a.wav", np.tile(sounds.scene(["siren"], rng(), 60), 60))
    arguments = [
        "scan",
        path,
        "-m",
        bundle,
        "--cache",
        cache := tmp_path / "cache",
        "--csv",
        tmp_path / "a.csv",
        "--json",
    ]
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as first:
        wait_until(lambda: len(list(cache.glob("*.scan"))) > 3)
        first.send_signal(signal.SIGTERM)
        assert first.wait() == 130 and b"Traceback" not in first.stderr.read()
    done = {file: file.stat().st_ino for file in cache.glob("*.scan")}
    starts = [json.loads(line)["start"] for line in cli(*arguments).stdout.splitlines()]
    assert starts == pytest.approx(range(2, 3_600, 60), abs=0.5)
    assert done.items() < {file: file.stat().st_ino for file in cache.glob("*.scan")}.items()
