"""Made-up decisions, with a window of 3 s in steps of 0.1 s. A class scores while its sound is in the window."""

import numpy as np
import pytest

from edgecil_device.listening.detector import EventDetector, dominant_sound
from edgecil_device.listening.rules import EventRules
from edgecil_device.listening.stream import Decision

LABELS, WINDOW = ["cat", "dog"], 30


def heard(sounds, threshold=0.4, hold=0.5, cooldown=2, overlapping=False, early=False):
    """`sounds` are (label, start, end, score), in steps. Gives each event with the step at which it was reported."""
    detector, found = EventDetector(EventRules(threshold, hold, cooldown), 0.1, WINDOW, overlapping, early), []
    for now in range(1, 301):
        inside = [x for x in sounds if x[1] < now and x[2] > now - WINDOW]
        scores = np.array([max((x[3] for x in inside if x[0] == label), default=0) for label in LABELS])
        level = -20 if any(start < now <= end for _, start, end, _ in sounds) else -70
        decision = Decision(now / 10, LABELS, scores, "base", "id", np.float32([*scores]), np.array([level]))
        found += [(event, now) for event in detector.push(decision)]
    return found + [(event, None) for event in detector.finish()]


def spans(*sounds, **rules):
    return [(x.label, round(10 * x.start), round(10 * x.end)) for x, _ in heard(sounds, **rules)]


def test_an_event_has_its_sounds_own_start_end_score_and_embedding_and_comes_a_window_later():
    ((event, now),) = heard([("dog", 50, 62, 0.9)])
    assert (event.label, event.start, event.end, event.score) == (
        "dog",
        pytest.approx(5),
        pytest.approx(6.2),
        pytest.approx(0.9),
    )
    assert np.frombuffer(event.embedding, "<f4") == pytest.approx([0, 0.9]) and not event.ongoing
    assert now == 62 + WINDOW + 1


def test_a_score_must_reach_its_own_labels_threshold():
    sounds = ("dog", 50, 60, 0.39), ("cat", 150, 160, 0.41)
    assert spans(*sounds) == [("cat", 150, 160)]
    assert spans(*sounds, threshold={"dog": 0.3, "*": 0.5}) == [("dog", 50, 60)]


def test_repeats_are_one_event_within_the_cooldown_and_two_beyond_it():
    assert spans(("dog", 50, 60, 0.9), ("dog", 100, 110, 0.9), cooldown=5) == [("dog", 50, 110)]
    assert spans(("dog", 50, 60, 0.9), ("dog", 100, 110, 0.9), cooldown=3) == [("dog", 50, 60), ("dog", 100, 110)]


def test_a_hold_time_longer_than_the_window_asks_for_a_long_sound():
    assert spans(("dog", 40, 50, 0.9), ("dog", 150, 200, 0.9), hold=4) == [("dog", 150, 200)]


def test_of_two_sounds_at_once_the_better_is_reported_unless_labels_may_overlap():
    both = ("cat", 50, 60, 0.5), ("dog", 50, 60, 0.7)
    assert spans(*both) == [("dog", 50, 60)]
    assert sorted(spans(*both, overlapping=True)) == [("cat", 50, 60), ("dog", 50, 60)]


def test_a_long_sound_is_reported_once_while_it_goes_on():
    ((event, now),) = heard([("dog", 50, 200, 0.9)], early=True)
    assert event.ongoing and (event.start, now) == (pytest.approx(5), 50 + 20 + WINDOW)


def test_the_dominant_sound_bridges_short_pauses_only():
    levels = [-70, -25, -70, -70, -70, -20, -70, -30, -45, -70]
    assert [dominant_sound(levels, pause) for pause in (0, 1, 3)] == [(5, 6), (5, 8), (1, 8)]
