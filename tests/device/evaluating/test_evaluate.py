"""`evaluate --events`, as a user runs it."""

import json
import shlex
import shutil
import tomllib
from collections import Counter

import numpy as np
import pytest

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil_core.audio.files import find_audio
from edgecil_core.audio.reading import read_chunks
from support import TRAINED, cli, clips, json_lines, muffled, rng, write_scene
from support.parts import Served, wait_until


@pytest.fixture
def site(tmp_path):
    """Its track lacks the last siren, and has a knock where there is none."""
    night = write_scene(tmp_path / "site" / "night.wav", ["siren", "knock", "siren"])
    night.with_suffix(".txt").write_text("2\t3\tsiren\n11\t12\tknock\n25\t26\tknock\n")
    return night.parent


def counts(lines):
    return {x["label"]: (x["found"], x["missed"], x["false_alarms"]) for x in lines}


def files_in(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*")}


def test_it_counts_and_lists_each_mistake_and_leaves_the_state_alone(bundle, model, state, site):
    model.teach("chime", clips("chime", 2))
    sounds.write_wav(site / "quiet.wav", sounds.scene(["chime"], rng(), 9))
    (site / "quiet.txt").touch()
    before, command = files_in(state), ["evaluate", "--events", site, "-m", bundle, "--state", state]
    lines = json_lines(*command)
    nothing = dict.fromkeys(["alarm", "buzzer"], (0, 0, 0))
    assert counts(lines) == nothing | {"chime": (0, 0, 1), "knock": (1, 1, 0), "siren": (1, 0, 1)}
    siren = lines[-1]
    assert siren["false_alarms_per_hour"] == pytest.approx(100)
    assert siren["false_alarms_interval"] == pytest.approx([2.53, 557.2], abs=0.1)
    printed = cli(*command, "--false-alarms", 1).stdout
    assert "night.wav 25.0 to 26.0 s: missed knock" in printed and "too little audio to tell" in printed
    assert f"night.wav {siren['mistakes'][0]['start']:.1f} to" in printed and 19 < siren["mistakes"][0]["start"] < 21
    assert files_in(state) == before


def test_the_delay_is_the_audio_that_serve_needs(bundle, tmp_path):
    samples = sounds.scene(["siren"], rng(), 20)
    samples[2 * sounds.RATE :][: 10 * sounds.RATE] += np.tile(sounds.synthesize("siren", rng(), 2), 5)
    sounds.write_wav(tmp_path / "a.wav", samples)
    (tmp_path / "a.txt").write_text("2\t12\tsiren\n")
    delay = edgecil.evaluate_events(bundle, tmp_path / "a.wav")["siren"].median_delay
    assert delay < 10
    with Served("-m", bundle, "-i", "-") as pi:
        early = round((2 + delay - 0.1) * sounds.RATE)
        pi.hear(samples[:early])
        wait_until(lambda: pi.get("/health")["sources"]["pipe"]["decisions"] == round(10 * early / sounds.RATE))
        assert 'label="siren"' not in pi.get("/metrics")
        pi.hear(samples[early:][: sounds.RATE // 10])
        assert pi.next_json()["label"] == "siren"


@pytest.mark.parametrize(
    ("row", "code", "message", "expected"),
    [
        ("2.5\t11.5\tsiren", 0, "", {"siren": (2, 0, 1)}),
        ("2\t3\tknock", 0, "", {"knock": (1, 2, 0)}),
        ("2\t3\tsiren", 0, "", {}),
        ("20\t20\tSiren", 0, "taken to mean", {"siren": (2, 0, 0)}),
        ("20\t99\tsiren", 0, "Line 4 of {}/night.txt runs past the end", {"siren": (2, 0, 0)}),
        ("40\t41\tsiren", 1, "Line 4 of {}/night.txt is not counted: it starts after the end", {}),
        ("5\t6\tdrone", 0, "Line 4 of {}/night.txt has 'drone'", {"drone": (0, 1, 0)}),
    ],
)
def test_an_odd_row_is_counted_rightly_or_named(bundle, site, row, code, message, expected):
    (site / "night.txt").write_text((site / "night.txt").read_text() + row)
    result = cli("evaluate", "--events", site, "-m", bundle, "--json", code=code)
    found = counts(map(json.loads, result.stdout.splitlines()))
    assert found == {"alarm": (0, 0, 0), "buzzer": (0, 0, 0), "knock": (1, 1, 0), "siren": (1, 0, 1)} | expected
    assert message.format(site) in result.stderr


def test_a_missing_or_broken_recording_is_named_and_its_rows_go_to_no_other(bundle, site):
    (site / "night.txt").write_text("\ufeff\r\n")
    (site / "gone.txt").write_text("2\t3\tsiren\n")
    result = edgecil.evaluate_events(bundle, site)
    assert (result["siren"].found, result["siren"].false_alarms) == (0, 2) and "gone.txt" in result.skipped[0]
    (site / "broken.wav").write_bytes(b"not audio")
    (site / "all.csv").write_text("file,start,end,label\nnight.wav,2,3,siren\ngone.wav,1,2,knock\nbroken.wav,1,2,knock")
    result = edgecil.evaluate_events(bundle, site / "all.csv")
    assert (result["siren"].found, result["knock"].missed, result.recordings) == (1, 0, 1)
    assert [problem.split(" is not counted")[0] for problem in result.skipped] == [
        f"Line {line} of {site}/all.csv" for line in (3, 4)
    ]


def test_a_recording_with_no_track_counts_only_as_background_and_none_counts_twice(bundle, site, caplog):
    other = sounds.write_wav(site / "other.wav", sounds.scene(["buzzer"], rng(), 9))
    assert edgecil.evaluate_events(bundle, site).recordings == 1 and "other.wav" in caplog.text
    both = edgecil.evaluate_events(bundle, [site, site / "night.txt", site / "../site/night.wav"], background=site)
    assert (both.recordings, both["buzzer"].false_alarms, both["siren"].found) == (2, 1, 1)
    with pytest.raises(EdgecilError, match="No recording has a label track"):
        edgecil.evaluate_events(bundle, other)
    other.with_suffix(".txt").write_text("2 s: buzzer")
    with pytest.raises(EdgecilError, match=r"line 1 of .*other\.txt"):
        edgecil.evaluate_events(bundle, background=other)


def test_clips_from_tracks_are_said_to_ignore_the_gaps(bundle, site, data):
    assert "ignores the gaps" in cli("evaluate", site, "-m", bundle).stderr
    assert "gaps" not in cli("evaluate", data, "-m", bundle).stderr
    assert "for use with --events" in cli("evaluate", site, "--false-alarms", 1, code=2).stderr


def test_an_update_is_tried_beside_its_model_and_is_not_installed(bundle, update, cellar, state, tmp_path):
    site = write_scene(tmp_path / "site" / "night.wav", TRAINED, muffled)
    models = ["-m", bundle, "-m", update, "--state", state, "--domain", "cellar"]
    lines = json_lines("evaluate", "--events", site, *models)
    before, after = (counts(x for x in lines if x["model"] == str(name)) for name in (bundle, update))
    accuracies = [line["accuracy"] for line in json_lines("evaluate", cellar, *models)]
    assert not state.exists() and accuracies[0] < 0.7 and accuracies[1] > 0.9
    assert sum(x[0] for x in before.values()) <= 2 and after == dict.fromkeys(TRAINED, (1, 0, 0))
    assert "another backbone" in cli("evaluate", "--events", site, "-m", update, code=1).stderr
    edgecil.load(bundle, state).install(update)
    assert (
        counts(json_lines("evaluate", "--events", site, "-m", bundle, "--state", state, "--domain", "cellar")) == after
    )


def test_taught_classes_are_tried_beside_a_model_that_lacks_them(bundle, model, tmp_path):
    model.teach("chime", clips("chime", 3))
    model.save_taught(tmp_path / "chime.taught")
    site = write_scene(tmp_path / "site" / "night.wav", ["chime", "siren"])
    models = ["-m", bundle, "-m", tmp_path / "chime.taught", "--only", "chime", "--false-alarms", 1]
    lines = json_lines("evaluate", "--events", site, *models)
    assert [(x["label"], x["known"], x["found"]) for x in lines] == [("chime", False, 0), ("chime", True, 1)]


@pytest.fixture(scope="module")
def street(shared, tmp_path_factory):
    """Ten minutes of real sounds, with the dogs and sirens marked."""
    folder, parts, rows = tmp_path_factory.mktemp("street"), [], []
    for name in rng().choice(find_audio(shared / "home" / "train" / "known"), 100):
        parts.append(np.resize(np.concatenate([*read_chunks(name, sounds.RATE), np.zeros(96_000)]), 96_000))
        if name.parent.name in ("dog", "siren"):
            rows.append(f"{6 * len(parts) - 6}\t{6 * len(parts) - 3}\t{name.parent.name}\n")
    (folder / "street.txt").write_text("".join(rows))
    return sounds.write_wav(folder / "street.wav", np.concatenate(parts))


def counted_from_listen(street, *options):
    marks = [row.split("\t") for row in street.with_suffix(".txt").read_text().splitlines()]
    found, false_alarms = set(), Counter()
    for event in json_lines("listen", "-i", street, *options):
        near = (x for x in marks if event["start"] <= float(x[1]) + 1 and event["end"] >= float(x[0]) - 1)
        found |= (own := {tuple(x) for x in near if x[2] == event["label"]})
        false_alarms[event["label"]] += not own
    return Counter(label for *_, label in found), +false_alarms


@pytest.mark.slow
def test_on_real_sounds_the_counts_and_those_for_a_budget_are_listens(street):
    lines = json_lines("evaluate", "--events", street, "--false-alarms", 6, "--cooldown", 1)
    kept = [line | line["within_budget"] for line in lines]
    printed = cli("evaluate", "--events", street, "--false-alarms", 6, "--cooldown", 1).stdout
    arguments = shlex.split(printed.split("On the command line:")[1].splitlines()[0])
    in_toml = tomllib.loads(printed.split("TOML: ")[1].splitlines()[0])["threshold"]
    assert arguments[1::2] == [f"{label}={value:g}" for label, value in in_toml.items()]
    for results, options in ((lines, []), (kept, arguments)):
        expected = tuple(+Counter({x["label"]: x[name] for x in results}) for name in ("found", "false_alarms"))
        assert counted_from_listen(street, "--cooldown", 1, *options) == expected and expected[0]["dog"] > 3
    assert max(x["false_alarms"] for x in lines) > 5 and max(x["false_alarms"] for x in kept) <= 1
    assert "too little audio" in printed and min(in_toml.values()) > 0.4
    loose = edgecil.evaluate_events(None, street, false_alarms=60)
    assert loose.thresholds["siren"] < 0.4 and loose["siren"].within_budget.found > loose["siren"].found


@pytest.mark.parametrize("which", [None, "bundle", "two_domains", "yamnet_bundle"])
@pytest.mark.slow
def test_the_sweep_is_what_each_threshold_gives(street, request, which, tmp_path):
    """With no cool-down, for there the detector must guess."""
    model, options = which and request.getfixturevalue(which), {"cooldown": 0, "hold": 1, "hop": 0.3}
    scene = sounds.scene([*sounds.SOUNDS] * 4, rng(), 3, 0.5)
    options["background"] = sounds.write_wav(tmp_path / "two rooms.wav", np.concatenate([scene, muffled(scene)]))
    swept = edgecil.evaluate_events(model, street, sweep=True, **options)
    for threshold in (0.1, 0.6):
        points = [next(y for y in x.sweep if y.threshold == threshold) for x in swept.labels if x.sweep]
        real = edgecil.evaluate_events(model, street, threshold=threshold, **options).labels
        expected = [(x.found, x.false_alarms) for x in real if x.threshold]
        assert [(x.found, x.false_alarms) for x in points] == expected
    assert sum(x.sweep[1].false_alarms for x in swept.labels if x.sweep) > 10


@pytest.mark.training
def test_the_picture_names_each_label_and_model(bundle, site, tmp_path):
    other = shutil.copytree(bundle, tmp_path / "_$other$")
    cli("evaluate", "--events", site, "-m", bundle, "-m", other.name, "--picture", "a.svg", cwd=tmp_path)
    assert "knock (_$other$)" in (tmp_path / "a.svg").read_text()
    edgecil.draw_sweep(edgecil.evaluate_events(bundle, background=site / "night.wav", sweep=True), tmp_path / "b.png")
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")
