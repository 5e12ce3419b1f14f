"""Rates of events: in reports, and as a staged rollout's guard."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import edgecil
from edgecil.demos import sounds
from edgecil_device.event import Event
from edgecil_device.service.activity import ActivityMeter
from edgecil_device.updates.report import Activity
from edgecil_export.fleet.soak import CHANCE, change_of_rate, what_it_shows
from support import cli, clips, rng
from support.parts import Served, room, wait_until


@pytest.mark.parametrize(
    ("before", "after", "seconds", "verdict"),
    [
        ({"dog": 6}, {"dog": 12}, 600, "'dog' jumped"),
        ({"dog": 6}, {"dog": 2}, 10, None),
        ({"dog": 600}, {"dog": 200}, 600, None),
        ({"speech": 600}, {"speech": 95, "glass": 6}, 600, "'glass' jumped"),
        ({"dog": 60}, {}, 600, "'dog' fell to nothing"),
        ({"dog": 60}, {}, 10, None),
        (dict.fromkeys("abcdefgh", 8), {}, 600, "Its events fell to nothing"),
        ({}, {}, 600, None),
    ],
)
def test_only_a_change_that_chance_does_not_explain_counts(before, after, seconds, verdict):
    found = change_of_rate(Activity(0, 3_600, before), Activity(1, seconds, after), CHANCE)
    assert verdict in found if verdict else found is None


def test_steady_rates_seldom_stop_a_rollout_and_a_short_soak_says_so():
    random, rates = rng(), {"dog": 3, "speech": 100, "knock": 20}

    def heard(revision, seconds):
        return Activity(revision, seconds, {x: random.poisson(n * seconds / 3_600) for x, n in rates.items()})

    assert sum(bool(change_of_rate(heard(0, 3_600), heard(1, 900), CHANCE)) for _ in range(1_000)) <= 10
    assert "too little to tell" in what_it_shows(heard(0, 3_600), Activity(1, 10, {}), CHANCE)


def test_a_meter_holds_one_hour_of_one_revision():
    meter = ActivityMeter()
    for _ in range(1_000):
        meter.add_audio(10, 0)
        meter.add_event(Event("dog", 1, 0, 0, "base"))
    assert meter.read().per_hour("dog") == 360 and 3_540 <= meter.read().seconds <= 3_600
    meter.add_audio(1, 5)
    meter.add_event(Event("dog", 1, 0, 0, "base"))
    assert meter.read() == Activity(5, 1, {})


@pytest.mark.parametrize(
    ("sound", "cause", "by_broker"), [("chime", "'chime' jumped", True), (None, "'siren' fell to nothing", False)]
)
@pytest.mark.slow
def test_a_rollout_stops_at_a_device_whose_events_change(bundle, model, broker, tmp_path, sound, cause, by_broker):
    model.teach("chime", clips("chime", 3))
    model.save_taught(taught := tmp_path / "chime.taught")
    with ExitStack() as stack:
        devices = []
        for name in "ab":
            settings = f"name = '{name}'\ntrust = ['{edgecil.keygen()}']\n[mqtt]\nbroker = '{broker.address}'"
            (tmp_path / f"{name}.toml").write_text(settings)
            served = Served(tmp_path / f"{name}.toml", "-m", bundle, "-i", "-", "--state", tmp_path / name)
            devices.append(stack.enter_context(served))
        reach = {"broker": broker.address} if by_broker else {"hosts": [x.host for x in devices]}
        first = devices[0]
        first.hear(sounds.scene(["siren"] * 10, rng(), 9))
        assert [first.next_json()["revision"] for _ in range(10)] == [0] * 10
        for device in devices:
            device.keep_hearing()

        def has_counted():
            reports = edgecil.fleet(**reach)
            return len(reports) == 2 and all(x.healthy for x in reports) and reports[0].activity.count("siren") == 10

        wait_until(has_counted)
        assert "siren 10" in cli("fleet", first.host).stdout
        pushing = stack.enter_context(ThreadPoolExecutor()).submit(edgecil.push, taught, first=1, soak=10, **reach)
        wait_until(lambda: first.get("/api/status")["revision"])
        revision = first.get("/api/status")["revision"]
        first.hear(sounds.scene([sound] * 40, rng(), 6) if sound else room(600))
        outcomes = pushing.result()
        assert [x.result for x in outcomes] == ["failed", "held"] and cause in outcomes[0].cause
        assert not sound or first.next_json()["revision"] == revision
        assert [x.get("/api/status")["revision"] for x in devices] == [0, 0]
