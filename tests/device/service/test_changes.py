import numpy as np
import pytest

import edgecil
from edgecil import EdgecilError
from edgecil_device.service.config import read_config
from edgecil_device.service.service import Service
from edgecil_device.state.settings import SettingsChange
from edgecil_device.state.timeline import KEPT_SETTINGS_CHANGES
from edgecil_device.teaching import editing
from edgecil_device.teaching.listing import lessons_of
from support import TRAINED, beeps, cli, clip, clips, in_room, scores_of
from support.parts import Served, configured, room, scene, wait_until


@pytest.fixture
def device(bundle, tmp_path):
    with Served(*configured(tmp_path, bundle)) as made:
        yield made


@pytest.fixture
def service(bundle, state):
    """Not started."""
    return Service(read_config(None, model=str(bundle), state=str(state), input="-"))


def test_undo_takes_back_a_threshold_before_the_lesson_and_redo_outlasts_a_restart(bundle, tmp_path):
    def now(device):
        status = device.get("/api/status")
        return status["taught"], status["thresholds"]["siren"]

    with Served(*configured(tmp_path, bundle)) as device:
        assert device.lesson("chime", clips("chime", 2))["state"] == "done"
        device.request("/api/thresholds", {"siren": 0.7}, "PUT")
        last = {"id": device.get("/api/changes")["changes"][0]["id"]}
        assert [device.request("/api/undo", last)[0] for _ in range(2)] == [200, 400]
        assert now(device) == ({"chime": 2}, 0.4)
        device.request("/api/undo", {})
        assert device.get("/api/status")["lesson"]["message"] == "That lesson was undone."
    with Served(*configured(tmp_path, bundle)) as device:
        assert device.get("/api/changes")["redo"]["description"] == "teaching 'chime'"
        assert [device.request("/api/redo", {})[0] for _ in range(3)] == [200, 200, 400]
        assert now(device) == ({"chime": 2}, 0.7)


@pytest.mark.parametrize(
    "steps",
    [
        [("PUT", "thresholds", {"*": 1})],
        [("PUT", "thresholds", {"alarm": 1}), ("POST", "forget", {"label": "alarm"})],
        [("PUT", "switches", {"*": False, "alarm": False})],
    ],
)
def test_a_sound_that_is_taught_is_reported_whatever_came_before(device, steps):
    for method, path, body in steps:
        assert device.request(f"/api/{path}", body, method)[0] == 200
    device.lesson("alarm", clips("chime", 3))
    assert [x["label"] for x in device.events_in(scene("chime"))] == ["alarm"]


def test_a_lessons_takes_are_no_events_but_a_sound_that_outlasts_it_is(model, device):
    model.teach("timer", [in_room(beeps(1_000, 0.5, 0.5), seed=seed) for seed in range(3)])
    wait_until(lambda: "timer" in device.get("/api/status")["labels"])
    assert device.lesson("siren", clips("siren", 2))["state"] == "done"
    assert [x["label"] for x in device.events_in(scene("knock"))] == ["knock"] and len(device.get("/api/events")) == 1
    device.request("/api/lesson", {"label": "other"})
    wait_until(lambda: device.hear(room(0.3)) or "(1 of" in device.get("/api/status")["lesson"]["message"])
    alarm = in_room(beeps(1_000, 0.5, 0.5, seconds=30), before=0)
    device.hear(alarm[:64_000])
    wait_until(lambda: "timer" in [x["label"] for x in device.get("/api/live")["top"] if x["score"] > 0.25])
    assert len(device.get("/api/events")) == 1
    device.request("/api/lesson", method="DELETE")
    seconds = iter(np.split(alarm[64_000:], 52))
    wait_until(lambda: device.hear(next(seconds)) or "timer" in [x["label"] for x in device.get("/api/events")])


@pytest.mark.parametrize("really", ["siren", None], ids=["something was a siren", "a siren was nothing"])
def test_a_correction_or_a_forget_that_is_sent_twice_counts_once(device, really):
    (event,) = device.events_in(scene("knock" if really else "siren"))
    for path, body in [
        (f"/api/events/{event['id']}/correction", {"label": really}),
        ("/api/forget", {"label": "siren"}),
    ]:
        assert [device.request(path, body)[0] for _ in range(2)] == [200, 200]
    assert len(device.get("/api/changes")["changes"]) == 2 and device.get("/api/status")["labels"] == TRAINED
    assert [x["label"] for x in device.events_in(scene("siren"))] == ["siren"]
    assert device.request("/api/forget", {"label": "siren", "built_in": True})[1] == {"built_in_remains": False}


def test_a_switch_overrides_the_configuration_and_all_may_be_off(bundle, tmp_path):
    with Served(*configured(tmp_path, bundle, "labels = ['siren']")) as device:
        device.request("/api/switches", {"siren": False}, "PUT")
        device.hear(scene("siren"))
        wait_until(lambda: device.get("/health")["sources"]["pipe"]["seconds"] > 8 and device.get("/api/live"))
        assert device.get("/api/status")["labels"] == []
        device.request("/api/switches", {"knock": True}, "PUT")
        assert [x["label"] for x in device.events_in(scene("siren", "knock"))] == ["knock"]


def test_removing_one_lesson_gives_the_scores_of_never_having_had_it(model, bundle, tmp_path):
    other = edgecil.load(bundle, tmp_path / "other")
    for own in (model, other):
        own.teach("chime", clips("chime", 2))
    model.teach("chime", clip("chirp"))
    model.teach_background(clip("siren"))
    for own in (model, other):
        own.rename("chime", "bell")
    lessons = lessons_of(model.watcher.current().knowledge)
    assert [(x.kind, x.label) for x in lessons] == [("lesson", "bell"), ("lesson", "bell"), ("background", None)]
    for lesson in lessons[1:]:
        editing.retract(model.watcher, lesson.ids[0])
    audio = clip("chime") + clip("chirp")
    assert np.array_equal(scores_of(model, audio), scores_of(other, audio))
    assert list(model.listen(audio))[-1].score == list(other.listen(audio))[-1].score


def test_redo_ends_with_another_change_and_erasing_reaches_what_was_undone(service, model, bundle, state):
    model.teach("secret", clip("chime"))
    service.controls.change(SettingsChange(thresholds={"secret": 0.6}))
    assert model.undo() == "teaching 'secret'"
    assert "Redid teaching 'secret'" in cli("redo", "-m", bundle, "--state", state).stdout
    model.undo()
    model.forget("secret", erase=True)
    assert not any(b"secret" in path.read_bytes() for path in state.iterdir())
    model.rename("siren", "police")
    model.undo()
    model.rename("knock", "police")
    with pytest.raises(EdgecilError, match="nothing to redo"):
        model.redo()


@pytest.mark.slow
def test_old_settings_are_merged_and_still_hold(service):
    service.controls.change(SettingsChange(thresholds={"siren": 0.7}))
    service.model.rename("siren", "police")
    for number in range(KEPT_SETTINGS_CHANGES + 3):
        service.controls.change(SettingsChange(thresholds={"knock": 0.5 + number / 1_000}))
    assert service.watcher.active.settings.thresholds == {"police": 0.7, "knock": 0.5 + number / 1_000}
    assert len(service.watcher.active.timeline.moments) == KEPT_SETTINGS_CHANGES + 1
