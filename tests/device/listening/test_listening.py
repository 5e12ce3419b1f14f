import os
import pty
import signal
import subprocess
import tracemalloc

import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from support import COMMAND, TRAINED, Running, clip, json_lines, muffled, rng, without_detectors


def pcm(samples):
    return (samples * 32767).astype("<i2").tobytes()


def room_with(*placed, seconds=20):
    samples = sounds.ROOM_LEVEL * rng().standard_normal(seconds * 16_000, np.float32)
    for name, start, length in placed:
        samples[round(start * 16_000) :][: round(length * 16_000)] += sounds.synthesize(name, rng(1), length)
    return samples


def spans(events):
    return [(event.label, pytest.approx(event.start, abs=0.35), pytest.approx(event.end, abs=0.35)) for event in events]


@given(
    st.lists(st.integers(0, 16 * 16_000), max_size=30), st.sampled_from([0.1, 0.7]), st.sampled_from(["onnx", "tflite"])
)
def test_any_chunking_gives_the_decisions_of_the_whole(two_domains, work, cuts, hop, engine):
    samples = np.concatenate((clip("siren"), muffled(room_with(("knock", 3, 2), seconds=13))))
    model = edgecil.load(two_domains, work / "no-state", engine=engine)
    whole, stream = model.stream(hop).push(samples), model.stream(hop)
    chunked = [decision for chunk in np.split(samples, sorted(cuts)) for decision in stream.push(chunk)]
    assert [(x.time, x.domain) for x in chunked] == [(x.time, x.domain) for x in whole]
    assert len(whole) == int(16 / hop + 1e-6) and whole[-1].domain == "cellar"
    np.testing.assert_allclose([x.scores for x in chunked], [x.scores for x in whole], atol=5e-3)


def test_without_detectors_a_stream_gives_the_scores_of_the_file(bundle):
    model = edgecil.load(without_detectors(bundle))
    last, of_file = model.stream().push(clip("knock"))[-1], model.classify(clip("knock")).scores
    assert dict(zip(last.labels, last.scores, strict=True)) == pytest.approx(of_file, abs=1e-4)


@pytest.mark.parametrize("hop", [0.1, 0.5, 1])
def test_each_sound_gives_one_event_with_its_start_and_end(model, hop):
    samples = room_with(("buzzer", 0, 1), ("siren", 5, 8), ("buzzer", 18.5, 1.5))
    assert spans(model.listen(samples, hop=hop)) == [("buzzer", 0, 1), ("siren", 5, 13), ("buzzer", 18.5, 20)]


def test_repeats_within_the_cooldown_are_one_event(model):
    samples = room_with(("buzzer", 2, 1), ("buzzer", 4, 1), ("buzzer", 10, 1))
    assert spans(model.listen(samples)) == [("buzzer", 2, 5), ("buzzer", 10, 11)]
    assert spans(model.listen(samples, cooldown={"buzzer": 6})) == [("buzzer", 2, 11)]
    assert len(list(model.listen(samples, cooldown=0.5))) == 3


def test_threshold_and_hold_apply_to_the_class_that_they_name(model):
    samples = room_with(("buzzer", 2, 1), ("siren", 8, 1), ("siren", 13, 6))
    assert [event.label for event in model.listen(samples, threshold={"siren": 1})] == ["buzzer"]
    assert spans(model.listen(samples, hold={"siren": 5})) == [("buzzer", 2, 3), ("siren", 13, 19)]
    with pytest.raises(EdgecilError, match=r"'sirne' is not a label\. Did you mean 'siren'"):
        list(model.listen(samples, threshold={"sirne": 0.5}))


@pytest.mark.parametrize(
    "samples", [np.zeros(160_000), np.full(160_000, 0.3), room_with(), room_with(("chirp", 2, 2)), np.zeros(160)]
)
def test_a_dead_microphone_a_quiet_room_and_an_unknown_sound_give_no_label(model, samples):
    result = model.classify(samples)
    assert result.label is None and all(0 <= score <= 1 for score in result.scores.values())
    assert list(model.listen(samples)) == []


def test_nan_samples_are_refused_and_the_stream_goes_on(model):
    stream = model.stream()
    with pytest.raises(EdgecilError, match="NaN"):
        stream.push(np.full(1_600, np.nan, np.float32))
    scores, fresh = (np.array([x.scores for x in own.push(clip("alarm"))]) for own in (stream, model.stream()))
    np.testing.assert_array_equal(scores, fresh)
    assert scores[-1, 0] > 0.5


def test_memory_is_flat_over_a_long_stream(model):
    minute, sizes = sounds.scene(["alarm", "knock"] * 5, rng()), []

    def measure(decision):
        if decision.time % 240 == 0:
            sizes.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    count = sum(1 for _ in model.listen(np.tile(minute, 12), on_decision=measure))
    tracemalloc.stop()
    assert count == 120 and max(sizes) - sizes[0] < 3e6


def test_cnn14_listens_and_learns_too(cnn14):
    model = edgecil.load(cnn14, domain="base")
    model.teach("chime", [clip("chime", seed) for seed in range(5)], rate=16_000)
    played = [*TRAINED, "chime"]
    assert [event.label for event in model.listen(sounds.scene(played, rng()), rate=16_000)] == played


def test_stereo_pcm_at_another_rate_on_standard_input(bundle):
    right_only = soxr.resample(room_with(("siren", 2, 2), seconds=5), 16_000, 44_100)[:, None] * [0, 1]
    arguments = ["-i", "-", "--rate", 44_100, "--channels", 2]
    (event,) = json_lines("listen", "-m", bundle, *arguments, input=pcm(right_only) + b"\0")
    assert (event["label"], event["start"], event["end"]) == (
        "siren",
        pytest.approx(2, abs=0.2),
        pytest.approx(4, abs=0.2),
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_reports_the_sound_that_was_going_on(bundle, number):
    with Running("listen", "-m", bundle, "-i", "-", "--json", stdin=subprocess.PIPE) as listen:
        listen.process.stdin.write(pcm(room_with(("alarm", 1, 1), ("siren", 5, 15))))
        listen.process.stdin.flush()
        assert listen.next_json()["label"] == "alarm"
        listen.process.stdin.write(pcm(sounds.synthesize("siren", rng(1), 10)))
        listen.process.send_signal(number)
        assert listen.next_json()["label"] == "siren"
        assert listen.process.wait(20) == 0


def test_a_terminal_shows_the_level_and_the_top_labels(bundle):
    screen, terminal = pty.openpty()
    subprocess.run([*COMMAND, "listen", "-m", bundle, "-i", "-"], input=pcm(clip("siren")), stderr=terminal, check=True)
    shown = os.read(screen, 10_000).decode()
    assert "[#" in shown and " dB " in shown and "%" in shown


def test_an_unusable_state_does_not_stop_detection(bundle, tmp_path, caplog):
    (tmp_path / "file").touch()
    (event,) = edgecil.load(bundle, tmp_path / "file").listen(clip("alarm"))
    assert (event.label, event.id) == ("alarm", None) and "cannot be stored" in caplog.text
