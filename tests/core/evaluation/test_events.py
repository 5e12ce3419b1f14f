import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from edgecil_core.datasets.recordings import Sound
from edgecil_core.evaluation.chance import chance_of_at_least, count_interval
from edgecil_core.evaluation.events import Heard, Tally, add_to


def counts(events, sounds, label="dog"):
    tallies = {"cat": Tally(), "dog": Tally()}
    heard = [Heard(name, start, end, end + 3, 0.9) for name, start, end in events]
    add_to(tallies, "a.wav", heard, [Sound(*sound, "") for sound in sounds])
    return tallies[label].counts(0.4, 0.5)


@pytest.mark.parametrize(
    ("events", "sounds", "expected"),
    [
        ([("dog", 12, 13)], [("dog", 10, 11)], (1, 0, 0)),
        ([("dog", 12.001, 13)], [("dog", 10, 11)], (0, 1, 1)),
        ([("dog", 8, 9)], [("dog", 10, 10)], (1, 0, 0)),
        ([("cat", 10, 11)], [("dog", 10, 11), ("cat", 10, 11)], (0, 1, 0)),
        ([("dog", 10, 11)], [("cat", 10, 11)], (0, 0, 1)),
        ([("dog", 10, 11), ("dog", 20, 21)], [("dog", 5, 30)], (1, 0, 0)),
        ([("dog", 10, 11)], [("dog", 9, 12), ("dog", 10, 15), ("dog", 14, 15)], (2, 1, 0)),
        ([], [], (0, 0, 0)),
    ],
)
def test_a_sound_is_found_by_an_event_of_its_label_within_a_second(events, sounds, expected):
    result = counts(events, sounds)
    assert (result.found, result.missed, result.false_alarms) == expected
    assert result.false_alarms_per_hour == 2 * result.false_alarms


def test_the_delay_runs_from_a_sounds_start_to_its_first_alert():
    events = [("dog", 10, 11), ("dog", 14, 15), ("dog", 30, 32), ("dog", 50, 59)]
    assert counts(events, [("dog", 10, 15), ("dog", 30, 31), ("dog", 50, 51)]).median_delay == 5


LABELS = st.sampled_from(["cat", "dog"])


@settings(max_examples=200)
@given(
    st.sets(st.tuples(LABELS, st.integers(0, 20))), st.lists(st.tuples(LABELS, st.integers(0, 60), st.integers(0, 9)))
)
def test_the_counts_are_those_of_trying_every_pair(slots, marks):
    events = [(label, 3 * slot, 3 * slot + 0.5) for label, slot in slots]
    sounds = [(label, start, start + length) for label, start, length in marks]
    pairs = [(e, s) for e in events for s in sounds if e[0] == s[0] == "dog" and e[1] <= s[2] + 1 and e[2] >= s[1] - 1]
    result = counts(events, sounds)
    assert result.found == sum(sound in {s for _, s in pairs} for sound in sounds)
    assert result.false_alarms == sum(x[0] == "dog" for x in events) - len({e for e, _ in pairs})


@pytest.mark.parametrize("count", [0, 1, 2, 7, 100, 30_000])
def test_the_interval_and_the_chance_are_scipys(count):
    low = stats.chi2.ppf(0.025, 2 * count) / 2 if count else 0
    assert count_interval(count) == pytest.approx((low, stats.chi2.ppf(0.975, 2 * count + 2) / 2), abs=1e-3)
    assert chance_of_at_least(count, 3 * count + 1, 0.33) == pytest.approx(
        stats.binom.sf(count - 1, 3 * count + 1, 0.33)
    )
