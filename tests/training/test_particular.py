"""Labels that are one particular sound, such as one machine."""

import numpy as np
import pytest

import edgecil
from edgecil.demos import sounds
from edgecil_core.datasets.finding import find_clips
from support import beeps, in_room, labels, over
from tools.accuracy.machine import halves
from tools.accuracy.scenes import read

STARTS = [5, 17, 29, 41, 53]


@pytest.fixture(scope="module")
def streets(shared):
    return find_clips(shared / "urbansound8k", [1, 2])


@pytest.fixture(scope="module")
def engine(streets):
    """The first clips of one recording, and the samples of its last."""
    first, later = halves([clip for clip in streets if clip.recording == "176787"])
    return first, read(later[-1].path)


@pytest.fixture(scope="module")
def trained(made, engine, shared):
    barks = [clip for clip in find_clips(shared / "esc50", [1]) if clip.label == "dog"]

    def make(out):
        run = edgecil.train([*engine[0], *barks], out.with_name("engine-run"), from_run="starter")
        edgecil.export(run, out, formats=["tflite"])

    return made("engine", make)


def test_one_machine_is_told_from_a_kind_of_sound(trained):
    records = edgecil.open_run(trained.with_name("engine-run")).info.stages[0].detectors
    assert {x.label: x.is_particular for x in records} == {"dog": False, "engine_idling": True}


def test_it_is_found_under_talk_and_music_and_kitchen_machines_are_not(trained, engine, television, shared):
    model, sound = edgecil.load(trained, only=["engine_idling"]), engine[1]
    for programme in television:
        events = list(model.listen(over(programme, sound, STARTS)))
        assert [x.start for x in events] == pytest.approx(STARTS, abs=1.5)
    others = shared / "home" / "train" / "other"
    paths = [
        x for name in ("dishwasher", "fridge", "microwave", "stove-fan") for x in sorted((others / name).iterdir())
    ]
    assert labels(model, np.concatenate([x / x.std() / 30 for x in map(read, paths)])) == []


def test_it_is_heard_alike_in_any_chunks(trained, engine):
    model, samples = edgecil.load(trained), in_room(engine[1])
    stream = model.stream()
    pieces = [x.scores for start in range(0, len(samples), 777) for x in stream.push(samples[start : start + 777])]
    assert np.array(pieces) == pytest.approx(np.array([x.scores for x in model.stream().push(samples)]), abs=0.01)
    assert np.max(pieces, 0)[model.labels.index("engine_idling")] > 0.5


def test_it_is_renamed_corrected_and_forgotten_like_any_label(trained, engine, state):
    model, samples = edgecil.load(trained, state), in_room(engine[1])
    model.forget("dog")
    model.rename("engine_idling", "van")
    (event,) = model.listen(samples)
    assert event.label == "van"
    model.correct(event)
    assert labels(model, samples) == []
    model.undo()
    model.forget("van")
    assert labels(model, samples) == []


def test_correcting_a_machine_that_is_much_like_it_spares_the_true_one(trained, engine, state):
    model, true = edgecil.load(trained, state, only=["engine_idling"]), in_room(engine[1])
    whine = beeps(2_500, 1, 0, len(engine[1]) / 16_000) * engine[1].std() * 15
    (event,) = model.listen(in_room(engine[1], whine))
    model.correct(event)
    assert [labels(model, x) for x in (in_room(engine[1], whine, seed=1), true)] == [[], ["engine_idling"]]


def test_one_long_recording_of_it_is_enough(engine, television, tmp_path):
    sounds.write_wav(tmp_path / "data" / "van" / "long.wav", np.concatenate([read(x.path) for x in engine[0][:5]]))
    run = edgecil.train(tmp_path / "data", tmp_path / "run", from_run="starter")
    assert run.info.stages[0].detectors[0].is_particular
    assert labels(edgecil.load(run), over(television[0][:320_000], engine[1], STARTS[:1])) == ["van"]
