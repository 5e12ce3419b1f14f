import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgecil
from edgecil import AudioError, EdgecilError
from edgecil.demos import sounds
from support import TRAINED, cli, clip, clips, json_lines, rng, scores_of

TEACH_FOR_EVER = """
import sys, numpy, edgecil
model, rng = edgecil.load(*sys.argv[1:3]), numpy.random.default_rng(int(sys.argv[3]))
for number in range(int(sys.argv[4])):
    model.teach(f"{sys.argv[3]}-{number}", list(rng.normal(0, 0.1, (2, 8_000))))
    print(number, flush=True)
"""


def teacher(bundle, state, name, count):
    command = [sys.executable, "-c", TEACH_FOR_EVER, bundle, state, str(name), str(count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


@pytest.mark.parametrize("count", [1, 5])
def test_a_new_class_is_learned_and_kept_and_the_old_ones_stay(model, bundle, state, count):
    assert model.classify(clip("chime")).label is None
    assert model.teach("chime", clips("chime", count)).confusable == []
    again = edgecil.load(bundle, state, engine="onnx")
    assert [again.classify(clip(name)).label for name in [*TRAINED, "chime", "chirp"]] == [*TRAINED, "chime", None]


def test_a_lone_class_does_not_claim_every_sound(model):
    for label in TRAINED:
        model.forget(label)
    assert model.classify(clip("alarm")).scores == {} and list(model.listen(clip("alarm"))) == []
    model.teach("chime", clips("chime"))
    played = sounds.scene(["alarm", "chirp", "chime", "siren", "knock"], rng())
    assert [event.label for event in model.listen(played)] == ["chime"]


@settings(max_examples=5)
@given(st.permutations([(name, seed) for name in ("chime", "chirp", None) for seed in (1, 2)]))
@pytest.mark.slow
def test_any_order_of_teaching_gives_the_same_head(bundle, tmp_path_factory, lessons):
    def scores(ordered):
        model = edgecil.load(bundle, tmp_path_factory.mktemp("state"))
        for name, seed in ordered:
            model.teach(name, clip(name, seed)) if name else model.teach_background(clip("buzzer", seed))
        return scores_of(model, clip("chime") + clip("chirp"))

    assert np.array_equal(scores(lessons), scores(sorted(lessons, key=str)))


@pytest.mark.parametrize("label", ["chime", "alarm"])
def test_teaching_and_then_forgetting_restores_the_scores(model, label):
    before = model.classify(clip("chime"))
    model.teach(label, clips("chime"))
    assert model.classify(clip("chime")).label == label
    model.forget(label)
    assert model.classify(clip("chime")) == before


def test_undo_walks_back_through_every_kind_of_change(model):
    changes = [
        lambda: model.teach("chime", clips("chime")),
        lambda: model.rename("chime", "<b>犬</b>/../'; --"),
        lambda: model.rename("alarm", "smoke"),
        lambda: model.forget("smoke"),
        lambda: model.teach_background(clip("chime")),
        model.forget_background,
    ]
    history = []
    for change in changes:
        history.append(model.classify(clip("chime")))
        change()
        assert model.classify(clip("chime")) != history[-1]
    for expected in reversed(history):
        model.undo()
        assert model.classify(clip("chime")) == expected
    with pytest.raises(EdgecilError, match="nothing to undo"):
        model.undo()


def test_a_class_that_sounds_like_another_draws_a_warning(bundle, data):
    assert "much like 'siren'" in cli("teach", "police", data / "siren", "-m", bundle).stderr


@pytest.mark.parametrize("how", ["background", "correct"])
def test_a_recurring_false_alarm_stops_and_the_true_sound_is_still_heard(model, how):
    def lookalike(seed):
        time = np.arange(24_000) / 16_000
        hum = sounds.SOUNDS["buzzer"](time, rng(5)) * 0.3 + 0.05 * np.sin(2 * np.pi * 1_500 * time)
        return np.pad(hum, 32_000) + rng(seed).normal(0, sounds.ROOM_LEVEL, 88_000)

    (event,) = model.listen(lookalike(0))
    model.correct(event) if how == "correct" else model.teach_background(lookalike(0))
    assert list(model.listen(lookalike(1) * 0.7)) == []
    assert [event.label for event in model.listen(clip("buzzer"))] == ["buzzer"]


def test_an_event_can_be_given_its_true_label_from_the_command_line(bundle, tmp_path):
    path = sounds.write_wav(tmp_path / "a.wav", clip("siren"))
    (event,) = json_lines("listen", "-i", path, "-m", bundle)
    assert [stored["id"] for stored in json_lines("events", "-m", bundle)] == [event["id"]]
    cli("correct", "ambulance", "--event", event["id"], "-m", bundle)
    assert json_lines("listen", "-i", path, "-m", bundle)[0]["label"] == "ambulance"
    assert "not stored" in cli("correct", "--event", 77, "-m", bundle, code=1).stderr


def test_recording_finds_each_sound_by_itself(model):
    prompts, audio = [], sounds.scene(["chime"] * 4, rng(), spacing=7)
    takes = model.record(3, audio, prompt=prompts.append)
    assert len(prompts) == 3 and all(2 < len(take) / 16_000 < 5 and np.abs(take).max() > 0.09 for take in takes)
    with pytest.raises(AudioError, match="take 5 of 5"):
        model.record(5, audio)
    assert [len(take) for take in model.record(2, audio, background=True)] == [80_000] * 2


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda model: model.teach("x", [clip("chime"), np.zeros(16_000)]), "only silence"),
        (lambda model: model.teach("x", [clip("chime"), "missing.wav"]), "missing.wav"),
        (lambda model: model.teach_background(np.broadcast_to(np.float32(0.1), 10**9)), "longer than an hour"),
        (lambda model: model.teach("x", []), "nothing to learn"),
        (lambda model: model.teach("a\nb", clip("chime")), "cannot be a label"),
        (lambda model: model.forget("thunder"), "'thunder' is not a label"),
        (lambda model: model.rename("alarm", "siren"), "a label already"),
        (lambda model: model.correct(), "no event"),
    ],
)
def test_a_bad_change_is_refused_and_changes_nothing(model, act, cause):
    with pytest.raises(EdgecilError, match=cause):
        act(model)
    assert (model.labels, model.taught) == (TRAINED, {})


def test_taught_classes_travel_in_a_small_file(model, bundle, state, cnn14, tmp_path):
    model.teach("chime", clips("chime"))
    model.teach("bird", clips("chirp"))
    cli("save", "chime", "-o", file := tmp_path / "chime.taught", "-m", bundle, "--state", state)
    cli("load", file, "-m", bundle, "--state", tmp_path / "other")
    model.forget("bird")
    assert edgecil.load(bundle, tmp_path / "other").classify(clip("chime")) == model.classify(clip("chime"))
    assert file.stat().st_size < 5 * 65_000
    with pytest.raises(EdgecilError, match="another backbone"):
        edgecil.load(cnn14).load_taught(file)
    file.write_bytes(file.read_bytes()[:-9] + bytes(9))
    with pytest.raises(EdgecilError, match="checksum"):
        model.load_taught(file)


def test_the_state_holds_no_audio_and_no_more_for_a_longer_take(bundle, tmp_path):
    def stored(seconds):
        edgecil.load(bundle, state := tmp_path / str(seconds)).teach(
            "buzz", sounds.synthesize("buzzer", rng(), seconds)
        )
        assert {path.name for path in state.iterdir()} == {"state.sqlite", "state.backup.sqlite", "state.lock"}
        return sqlite3.connect(state / "state.sqlite").execute("SELECT sum(length(data)) FROM records").fetchone()[0]

    # One embedding, a take's views, and the planes.
    assert stored(2) == stored(8) < 730 * 4 + 101 * 576 + 2 * 577 * 4 + 500


def test_another_models_lessons_are_kept_and_not_used(model, cnn14, state, caplog):
    model.teach("chime", clips("chime"))
    assert edgecil.load(cnn14, state).labels == TRAINED and "another model" in caplog.text
    assert "chime" in model.labels


def test_processes_and_threads_teaching_at_once_lose_nothing(model, bundle, state):
    processes = [teacher(bundle, state, name, 6) for name in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: model.teach("chime", clip("chime", seed)), range(9)))
    assert [process.communicate()[0].count(b"\n") for process in processes] == [6] * 3
    assert model.taught == {"chime": 9} | {f"{name}-{number}": 2 for name in range(3) for number in range(6)}


@pytest.mark.slow
def test_a_kill_at_any_moment_leaves_whole_lessons(bundle, state):
    for name, delay in enumerate(rng().uniform(0, 0.1, 12)):
        with teacher(bundle, state, name, 999) as process:
            process.stdout.readline()
            time.sleep(delay)
            process.kill()
            reported = 1 + len(process.stdout.readlines())
        taught = edgecil.load(bundle, state).taught
        assert set(taught.values()) == {2}
        assert sum(label.startswith(f"{name}-") for label in taught) - reported in (0, 1)


def test_a_second_correction_of_an_event_replaces_the_first(model):
    (event,) = model.listen(clip("siren"))
    for label, taught in (("cat", {"cat": 1}), (None, {None: 1}), ("ambulance", {"ambulance": 1})):
        model.correct(event, label)
        assert model.taught == taught
    assert [event.label for event in model.listen(clip("siren"))] == ["ambulance"] and "cat" not in model.labels
    model.undo()
    assert model.taught == {None: 1}


def test_several_events_are_corrected_at_once_or_not_at_all(model, bundle, state):
    first, second = (event.id for event in model.listen(sounds.scene(["siren", "siren"], rng())))
    own = "ambulance", "-m", bundle, "--state", state, "--event", first, "--event"
    assert "Event 77 is not stored" in cli("correct", *own, 77, code=1).stderr and not model.taught
    cli("correct", *own, second)
    assert model.taught == {"ambulance": 2}
