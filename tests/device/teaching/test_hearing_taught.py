"""Taught sounds, through the whole listening path."""

import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgecil
from edgecil.demos import sounds
from edgecil_core.audio.reading import read_chunks
from edgecil_core.detectors import learning
from edgecil_device import limits
from edgecil_device.state.history import Examples
from edgecil_device.state.records import FITS
from edgecil_device.teaching.taught_file import write_taught
from support import Running, beeps, cli, clip, clips, in_room, json_lines, labels, over, rng
from support.parts import as_pcm
from tools.accuracy.scenes import noise

ALARM, CHIME = beeps(3_100, 0.5, 0.5), sounds.synthesize("chime", rng(), 1.5) / 3


@pytest.fixture
def starter(state):
    return edgecil.load(state=state)


def takes(sound, count=3):
    return [in_room(sound, seed=seed) for seed in range(count)]


@pytest.mark.parametrize(("count", "start_error"), [(1, 1), (3, 0.5)])
def test_it_is_heard_over_talk_and_music_as_loud_as_itself_and_soon(starter, television, count, start_error):
    starter.teach("bell", takes(CHIME, count))
    starts = [5, 17, 29, 41, 53]
    for programme in television:
        events = [x for x in starter.listen(over(programme, CHIME, starts)) if x.label == "bell"]
        assert [x.start for x in events] == pytest.approx(starts, abs=start_error)
        assert all(0 < x.alerted - start < start_error + 0.5 for x, start in zip(events, starts, strict=True))


def test_it_is_recorded_and_taught_with_the_television_on(starter, television):
    talk, music = television
    recorded = starter.record(3, over(talk, CHIME, [6, 14, 22, 30, 38], below=5))
    assert "It stands out well" in str(starter.teach("bell", recorded))
    assert labels(starter, in_room(CHIME), {"bell"}) == ["bell"]
    assert labels(starter, over(music, CHIME, [10, 30]), {"bell"}) == ["bell"] * 2
    assert labels(starter, over(talk, CHIME, []), {"bell"}) == []


def test_the_alarm_over_speech_the_timer_the_barks_and_the_hum(starter, shared):
    folder = shared.parent / "faults" / "events"
    (barks,) = starter.listen(folder / "barks.flac")
    assert (barks.label, barks.start, barks.end) == ("dog", pytest.approx(2, abs=0.5), pytest.approx(16, abs=0.5))
    assert len(labels(starter, folder / "steady.mp3")) <= 1 and labels(starter, folder / "buzz.wav") == ["dog"]
    starter.teach("alarm", folder / "alarm-takes")
    (alarm,) = (x for x in starter.listen(folder / "alarm-over-speech.wav") if x.label == "alarm")
    assert [alarm.start, alarm.end] == pytest.approx([6, 16.5], abs=0.5)
    assert "alarm" not in labels(starter, folder / "oven-timer.wav")


def test_beeps_of_another_pitch_or_rhythm_are_not_it(starter):
    starter.teach("alarm", takes(ALARM))
    others = [beeps(3_100 * 2**x, 0.5, 0.5) for x in (-0.2, 0.2)] + [beeps(3_100, x, x) for x in (0.1, 0.25, 3)]
    assert [labels(starter, in_room(x), {"alarm"}) for x in (ALARM, *others)] == [["alarm"], *[[]] * 5]


def test_a_rooms_noise_does_not_seem_to_begin_when_listening_does(starter, shared):
    """These clips were padded with silence, so a noise that sets in is part of what they teach."""
    for name in ("Rooster", "Sea waves"):
        starter.teach(f"my {name}", sorted(next((shared / "esc10").glob(f"*{name}")).glob("[1-4]-*")))
    starter.teach("bell", takes(CHIME))
    rooms = [noise(48_000, -1.2, -58, rng(seed)) for seed in range(10)]
    assert [labels(starter, samples) for samples in rooms] == [[]] * 10
    for gain in (1, 0.03):
        assert labels(starter, rooms[0] / 10 + gain * np.pad(CHIME, (0, 24_000)), {"bell"}) == ["bell"]


def test_two_at_once_are_both_heard(starter):
    starter.teach("alarm", takes(ALARM))
    starter.teach("bell", takes(CHIME))
    assert sorted(labels(starter, in_room(ALARM, CHIME), {"alarm", "bell"})) == ["alarm", "bell"]


@pytest.mark.parametrize(("name", "engine"), [("bundle", "onnx"), ("cnn14", "tflite"), ("yamnet_bundle", "tflite")])
@pytest.mark.slow
def test_every_backbone_hears_it_through_noise_in_any_chunks(request, state, name, engine):
    model = edgecil.load(request.getfixturevalue(name), state, engine=engine)
    model.teach("my bell", takes(CHIME), 16_000)
    noisy = in_room(CHIME) + CHIME.std() * rng().standard_normal(88_000, np.float32)
    (event,) = (x for x in model.listen(noisy, rate=16_000) if x.label == "my bell")
    assert [event.start, event.end] == pytest.approx([2, 3.3], abs=0.5) and event.alerted < 2.8
    samples, stream = np.concatenate(list(read_chunks(noisy, model.sample_rate, 16_000))), model.stream()
    chunked = [x.scores for chunk in np.array_split(samples, 37) for x in stream.push(chunk)]
    np.testing.assert_allclose(chunked, [x.scores for x in model.stream().push(samples)], atol=5e-3)


LESSONS = {"bell": CHIME, "other bell": CHIME[::-1].copy(), "alarm": ALARM, None: beeps(3_000, 0.5, 0.5)}


@settings(max_examples=4)
@given(st.permutations(list(LESSONS)))
@pytest.mark.slow
def test_any_order_of_teaching_gives_the_same_detectors(tmp_path_factory, order):
    def scores(names, step):
        model = edgecil.load(state=tmp_path_factory.mktemp("state"))
        for name in names:
            own = takes(LESSONS[name])[::step]
            model.teach(name, own) if name else model.teach_background(own)
        return [x.scores for x in model.stream().push(in_room(CHIME, ALARM))]

    assert np.array_equal(scores(order, 1), scores(LESSONS, -1))


def test_a_start_learns_nothing_again_unless_the_fits_are_gone(starter, state, monkeypatch):
    def scores():
        return [x.scores for x in edgecil.load(state=state).stream().push(in_room(CHIME))]

    starter.teach("bell", takes(CHIME))
    fitted, fit = [], learning.fit_plane
    monkeypatch.setattr(learning, "fit_plane", lambda *given: fitted.append(1) or fit(*given))
    expected = scores()
    assert not fitted
    starter.watcher.store.write(lambda records: records.remove(x.id for x in records.find(FITS, None)))
    assert np.array_equal(scores(), expected) and fitted


@pytest.mark.parametrize("how", ["correct", "background"])
def test_a_false_alarm_stops_and_the_true_sound_does_not(starter, how):
    near = beeps(3_200, 0.5, 0.5)
    starter.teach("alarm", takes(ALARM))
    (event,) = (x for x in starter.listen(in_room(near)) if x.label == "alarm")
    starter.correct(event) if how == "correct" else starter.teach_background(in_room(near))
    assert [labels(starter, in_room(x / 2, seed=9), {"alarm"}) for x in (near, ALARM)] == [[], ["alarm"]]
    starter.undo()
    assert labels(starter, in_room(near), {"alarm"}) == ["alarm"]


def test_a_correction_concerns_its_own_label_follows_it_and_goes_with_it(model):
    model.teach("police", clips("siren"))
    model.teach("siren", clips("siren"))
    events = {x.label: x for x in model.listen(clip("siren"))}
    model.correct(events["police"])
    assert labels(model, clip("siren")) == ["siren"]
    model.rename("police", "car")
    assert labels(model, clip("siren")) == ["siren"]
    model.forget("car")
    assert model.taught == {"siren": 5}


def test_a_lesson_says_when_it_is_faint_or_like_another(starter):
    assert starter.teach("bell", takes(CHIME)).warnings == []
    assert starter.teach("twin", takes(CHIME * 0.5)).confusable == ["bell"]
    faint = starter.teach("faint", takes(ALARM / 200))
    assert faint.faint and "too faint" in str(faint)


def test_a_class_without_takes_is_still_heard_and_the_device_asks_for_new_ones(model, bundle, state, tmp_path):
    model.teach("chime", clips("chime"))
    (new,) = model.watcher.current().knowledge.examples
    write_taught(tmp_path / "old.taught", [Examples("chime", False, new.embedding_id, new.embeddings)])
    model.undo()
    model.load_taught(tmp_path / "old.taught")
    assert labels(model, clip("chime")) == ["chime"]
    assert "over other sounds: 'chime'" in cli("inspect", bundle, "--state", state).stdout
    model.teach("chime", takes(ALARM))
    assert edgecil.inspect(bundle, state).needs_takes == []
    assert [labels(model, x, {"chime"}) for x in (clip("chime"), in_room(ALARM))] == [["chime"]] * 2


def test_with_the_detectors_full_a_sound_is_learned_for_a_quiet_room_and_says_so(model, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VIEWS", 300)
    assert "detectors are full" in str(model.teach("chime", clips("chime")))
    assert labels(model, clip("chime")) == ["chime"]


def test_early_prints_a_long_alarm_once_while_it_goes_on_and_the_files_get_its_end(starter, state, tmp_path):
    starter.teach("alarm", takes(ALARM))
    audio, track = in_room(beeps(3_100, 0.5, 0.5, seconds=60)), tmp_path / "heard.txt"
    arguments = "listen", "--state", state, "--only", "alarm", "-i", "-"
    with Running(*arguments, "--early", "--json", "--audacity", track, stdin=subprocess.PIPE) as listen:
        listen.process.stdin.write(as_pcm(audio[:52_000]))
        listen.process.stdin.flush()
        alert = listen.next_json()
        assert alert["ongoing"] and starter.events()[-1].id == alert["id"]
        listen.process.stdin.write(as_pcm(audio[52_000:]))
        listen.process.stdin.close()
        assert listen.process.wait(30) == 0
    (stored,) = starter.events()
    assert [stored.end, float(track.read_text().split()[1])] == pytest.approx([61.5] * 2, abs=0.5)
    (late,) = json_lines(*arguments, input=as_pcm(audio))
    assert (late["alerted"], late["end"]) == (alert["alerted"], stored.end)
    (line,) = cli(*arguments, input=as_pcm(audio)).stdout.splitlines()
    assert " to " not in line and "alarm 0." in line
