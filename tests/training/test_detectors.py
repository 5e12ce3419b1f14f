"""The detectors that `train` learns, and that `extend` and `adapt` keep."""

import numpy as np
import pytest

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil.training.background import read_with_background
from edgecil.training.detection import calibration
from edgecil_core.datasets.finding import find_clips
from support import beeps, clip, in_room, json_lines, labels, muffled, over, rng, write_scene

STARTS = [5, 17, 29, 41, 53]


def delays_over(programme, model, name):
    """Of the sound's alerts, where it is as loud as the programme."""
    events = model.listen(over(programme, sounds.synthesize(name, rng(77), 2) / 5, STARTS))
    return np.subtract([x.alerted for x in events if x.label == name], STARTS)


def test_a_trained_sound_is_heard_within_a_second_over_talk_and_music(model, television):
    for programme in television:
        assert delays_over(programme, model, "siren") == pytest.approx(0.5, abs=0.5)


def test_a_weak_detector_backs_its_window_and_raises_few_false_alarms(run, model, television):
    (buzzer,) = (x for x in edgecil.open_run(run).info.stages[0].detectors if x.label == "buzzer")
    assert buzzer.quiet < 0.95
    assert labels(model, sounds.scene(["buzzer"] * 10, rng(3))) == ["buzzer"] * 10
    assert labels(model, np.concatenate(television) / 30) == []


def test_a_new_backbone_and_an_adapter_keep_the_detectors(new_backbone, two_domains, television):
    assert delays_over(television[0], edgecil.load(new_backbone), "siren") == pytest.approx(0.5, abs=0.5)
    assert "chirp" in new_backbone.domains["base"].detectors.labels
    assert labels(edgecil.load(new_backbone), sounds.scene(["chirp"] * 3, rng(5))) == ["chirp"] * 3
    cellar = edgecil.load(two_domains, domain="cellar")
    heard = [cellar.stream().push(muffled(clip("siren", seed))) for seed in range(6)]
    assert np.median([max(x.step_scores[x.labels.index("siren")] for x in decisions) for decisions in heard]) > 0.5


def test_one_class_is_enough_and_background_is_ignored_and_no_label(tmp_path, television):
    for number in range(6):
        sounds.write_wav(tmp_path / "data" / "alarm" / f"{number}.wav", clip("alarm", number))
        sounds.write_wav(tmp_path / "data" / "timer" / f"{number}.wav", in_room(beeps(3_000, 0.6, 0.4), seed=number))
    data, timer = tmp_path / "data", in_room(beeps(3_000, 0.6, 0.4), seed=9)
    (summary,) = json_lines("train", data, "--background", data / "timer", "--from", "starter", "-o", tmp_path / "run")
    assert summary["labels"] == [x["label"] for x in summary["detectors"]] == ["alarm"]
    model = edgecil.load(edgecil.export(tmp_path / "run", tmp_path / "bundle", formats=["tflite"]))
    assert [model.classify(x).label for x in (clip("alarm"), timer, clip("knock"))] == ["alarm", None, None]
    assert [labels(model, x) for x in (clip("alarm"), timer)] == [["alarm"], []]
    assert delays_over(television[1], model, "alarm") == pytest.approx(0.5, abs=0.5)


def test_the_gaps_of_a_labelled_recording_and_one_with_an_empty_track_are_background(tmp_path):
    write_scene(tmp_path / "day.wav", ["siren", "knock"])
    sounds.write_wav(tmp_path / "night.wav", sounds.scene(["chime"], rng(), 20))
    (tmp_path / "night.txt").touch()
    front_end = edgecil.open_run("starter").front_end
    corpus = read_with_background(tmp_path, find_clips(tmp_path), front_end, progress=False)
    # The labels cover 2 to 3 s and 11 to 12 s of 18, and half a second on each side of them is left out.
    assert [len(x.mel) / 100 for x in corpus.background.values()] == pytest.approx([1.5, 7, 5.5, 20], abs=0.05)


def test_background_that_has_labels_or_is_all_the_data_is_refused(data, tmp_path):
    with pytest.raises(EdgecilError, match="marks 'siren'"):
        edgecil.train(data, tmp_path / "run", background=write_scene(tmp_path / "day.wav", ["siren"]))
    with pytest.raises(EdgecilError, match="All of the data is background"):
        edgecil.train(data, tmp_path / "run", background=data)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("hours", [0.3, 10])
def test_a_threshold_keeps_the_budget_even_from_less_audio_than_one_false_alarm_takes(hours):
    """Each label has 1,000 peaks an hour, whose chance of passing a logit x is exp(-x)."""
    own = np.full((8, 200), 20.0)
    peaks = calibration.Peaks(rng().exponential(size=(round(1_000 * hours), 200)), own, own, own, -own, hours)
    rates = 1_000 * np.exp(-calibration.thresholds_for(peaks))
    assert np.median(rates) == pytest.approx(calibration.BUDGET, rel=0.4)
