"""Made-up decisions, with a window of 3 s in steps of 0.1 s."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgecil_core.evaluation.events import Spans, match
from edgecil_device.evaluating.sweep import THRESHOLDS, Sweep
from edgecil_device.listening.events import EventMaker
from edgecil_device.listening.evidence import Witness, sound_around
from edgecil_device.listening.rules import EventRules
from edgecil_device.listening.stream import Decision

LABELS, WINDOW, STEPS = ["cat", "dog"], 30, 300
# Of a detector.
LAG = 4


def decisions(sounds, detected=False, room=-70):
    """`sounds` are (label, start, end, score), in steps. A window has one's score while it holds any of it."""
    for now in range(1, STEPS + 1):
        inside = [x for x in sounds if (x[1] <= now - LAG <= x[2] if detected else x[1] < now < x[2] + WINDOW)]
        scores = np.float32([max((x[3] for x in inside if x[0] == label), default=0) for label in LABELS])
        level = np.array([-20 if any(start < now <= end for _, start, end, _ in sounds) else room])
        kinds = (None, None, scores) if detected else (scores,)
        yield Decision(now / 10, LABELS, "base", "id", scores, level, *kinds)


def heard(decided, threshold=0.4, hold=0, cooldown=2):
    """Each report, with the step at which it came."""
    witness, maker, found = Witness(0.1, WINDOW), EventMaker(EventRules(threshold, hold, cooldown), 3), []
    for now, decision in enumerate(decided, 1):
        found += [(event, now) for event in maker.push(decision, witness.evidence(decision))]
    return found + [(event, None) for event in maker.finish()]


def spans(*sounds, detected=False, **rules):
    reports = heard(decisions(sounds, detected), **rules)
    return [(x.label, round(10 * x.start), round(10 * x.end)) for x, _ in reports if not x.ongoing]


START = pytest.approx(5, abs=0.01)
both_kinds = pytest.mark.parametrize("detected", [False, True])


@both_kinds
def test_a_sound_alerts_once_it_is_sure_and_ends_with_its_own_times_score_and_embedding(detected):
    (alert, alerted), (event, ended) = heard(decisions([("dog", 50, 200, 0.9)], detected))
    assert alert.ongoing and (alert.label, alert.start, alert.alerted, alerted) == ("dog", START, 5.4, 54)
    assert not event.ongoing and (event.start, event.end, event.alerted, ended) == (START, 20, 5.4, 231)
    assert [event.score, *np.frombuffer(event.embedding, "<f4")] == pytest.approx([0.9, 0, 0.9])


@both_kinds
def test_a_score_must_reach_its_own_labels_threshold(detected):
    sounds = ("dog", 50, 60, 0.39), ("cat", 150, 160, 0.41)
    assert spans(*sounds, detected=detected) == [("cat", 150, 160)]
    assert spans(*sounds, detected=detected, threshold={"dog": 0.3, "*": 0.5}) == [("dog", 50, 60)]


def test_half_the_threshold_keeps_an_event_open_and_opens_none():
    def wavering(dip):
        return spans(("dog", 50, 60, 0.9), ("dog", 60, 120, dip), ("dog", 120, 130, 0.9), detected=True)

    assert wavering(0.21) == [("dog", 50, 130)]
    assert wavering(0.19) == [("dog", 50, 60), ("dog", 120, 130)]
    assert spans(("dog", 50, 120, 0.39), detected=True) == []


def test_a_sound_that_is_hidden_at_first_starts_with_its_first_hint_and_not_with_an_earlier_one():
    rising = ("dog", 30, 35, 0.3), ("dog", 50, 60, 0.3), ("dog", 60, 70, 0.9)
    assert spans(*rising, detected=True) == [("dog", 50, 70)]


def test_a_hum_that_wavers_is_not_the_start_of_a_sound_over_it():
    def humming(decision):
        step = round(10 * decision.time)
        level = -20 if step > 50 else (-36, -34)[step % 2]
        return decision._replace(levels=np.array([level]), step_scores=decision.detector_scores, detector_scores=None)

    (alert, _), _ = heard(map(humming, decisions([("dog", 51, 70, 0.9)], detected=True)))
    assert alert.start == pytest.approx(5, abs=0.25)


@both_kinds
def test_repeats_are_one_event_within_the_cooldown_and_two_beyond_it(detected):
    sounds = ("dog", 50, 60, 0.9), ("dog", 100, 110, 0.9)
    assert spans(*sounds, detected=detected, cooldown=5) == [("dog", 50, 110)]
    assert spans(*sounds, detected=detected, cooldown=3) == [("dog", 50, 60), ("dog", 100, 110)]


@both_kinds
def test_a_hold_time_longer_than_the_window_asks_for_a_long_sound(detected):
    assert spans(("dog", 40, 50, 0.9), ("dog", 150, 200, 0.9), detected=detected, hold=4) == [("dog", 150, 200)]


@both_kinds
def test_two_sounds_at_once_are_both_reported(detected):
    found = spans(("cat", 50, 60, 0.5), ("dog", 50, 60, 0.7), detected=detected)
    assert sorted(found) == [("cat", 50, 60), ("dog", 50, 60)]


@pytest.mark.parametrize(("level", "events"), [(-46, 0), (-30, 1)])
def test_a_faint_steady_hum_is_the_room_whatever_it_is_taken_for(level, events):
    scores = np.float32([0, 0.7])
    humming = (x._replace(window_scores=scores) for x in decisions([], room=level))
    assert sum(event.ongoing for event, _ in heard(humming)) == events


def test_a_sound_bridges_short_pauses_only():
    levels = [-70, -25, -70, -70, -70, -20, -70, -30, -45, -70]
    assert [sound_around(levels, 5, pause) for pause in (0, 1, 3)] == [(5, 6), (5, 8), (1, 8)]


@settings(max_examples=15)
@given(st.integers(0, 999), st.booleans(), st.sampled_from([0, 0.5, 3]), st.sampled_from([0, 0.5, 2]))
def test_the_sweep_counts_the_events_of_every_threshold(seed, detected, hold, cooldown):
    rng = np.random.default_rng(seed)
    starts = rng.integers(STEPS, size=14)
    sounds = [(LABELS[rng.integers(2)], x, x + rng.integers(1, 15), rng.random()) for x in starts]
    truth = Spans(rng.integers(2, size=4), marked := 100 * np.sort(starts[:4]), marked + 500)
    sweep, witness = Sweep(LABELS, EventRules(0.4, hold, cooldown), 3), Witness(0.1, WINDOW)
    for decision in (decided := list(decisions(sounds, detected))):
        sweep.add(LABELS, witness.evidence(decision))
    for threshold, counts in list(zip(THRESHOLDS, sweep.counts(truth), strict=True))[::3]:
        ended = [x for x, _ in heard(decided, threshold, hold, cooldown) if not x.ongoing]
        events = Spans.of(sorted(ended, key=lambda x: (x.label, x.start)), {"cat": 0, "dog": 1})
        finders, is_false = match(events, truth)
        expected = [np.bincount(x, minlength=2) for x in (truth.labels[finders >= 0], events.labels[is_false])]
        assert counts.T.tolist() == np.array(expected).tolist()


@pytest.mark.parametrize(("start", "is_heard"), [(97, True), (103, False)])
def test_a_detector_hears_the_audios_last_moment_and_nothing_in_the_silence_after_it(start, is_heard):
    witness, decided = Witness(0.1, WINDOW), decisions([("dog", start, start + 5, 0.9)], detected=True)
    found = [x for now, decision in enumerate(decided, 1) for x in witness.evidence(decision, past_the_end=now > 100)]
    assert any(evidence.scores.any() for evidence in found) == is_heard
