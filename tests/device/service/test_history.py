import io
import os
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from scipy.io import wavfile

import edgecil
from edgecil_device.state.clips import ClipStore
from support import beeps, clips, in_room
from support.parts import Served, configured, scene, wait_until, write_log

START = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.mark.slow
def test_a_log_of_100_000_events_is_counted_paged_and_saved_whole(bundle, state, tmp_path):
    write_log(state, [START + timedelta(minutes=x) for x in range(100_000)])
    with Served(*configured(tmp_path, bundle)) as device:
        counts = device.get("/api/history/counts?label=siren&source=gate")
        assert counts["labels"] == [{"label": "siren", "count": 33_333, "seconds": 66_666}]
        assert Counter(x["count"] for x in counts["hours"][:-1]) == {20: 1_666}
        ids, page = [], {"next": None}
        while page["next"] or not ids:
            start = f"&start={page['next']}" if ids else ""
            page = device.get(f"/api/history?since=2026-01-02T00:00:00Z&until=2026-01-04T00:00:00Z&limit=960{start}")
            ids += [event["id"] for event in page["events"]]
        assert ids == [1_000 * START.timestamp() + 60_000 * x for x in range(3 * 1_440 - 1, 1_439, -1)]
        assert len(set(lines := device.get("/api/history.csv").splitlines())) == len(lines) == 100_001


def test_the_history_outlasts_a_kill_holds_each_event_once_and_keeps_no_audio(model, bundle, state, tmp_path):
    model.teach("timer", [in_room(beeps(1_000, 0.5, 0.5), seed=seed) for seed in range(3)])
    with Served(*configured(tmp_path, bundle)) as device:
        (siren,) = device.events_in(scene("siren"))
        device.hear(beeps(1_000, 0.5, 0.5, seconds=2))
        wait_until(lambda: [x for x in device.get("/api/history?label=timer")["events"] if x["ongoing"]])
    list(model.listen(scene("knock")))
    with Served(*configured(tmp_path, bundle)) as device:
        *unfinished, first = device.get("/api/history")["events"]
        assert (first["id"], first["seconds"]) == (siren["id"], pytest.approx(siren["end"] - siren["start"]))
        assert {(x["seconds"], x["ongoing"]) for x in unfinished} == {(None, False)}
        assert "timer" in (labels := [x["label"] for x in unfinished]) and "knock" not in labels
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"WAVEfmt" in path.read_bytes()]


def test_a_clip_holds_its_sound_and_goes_with_its_label_or_the_state(model, bundle, state, tmp_path):
    model.teach("chime", clips("chime", 3))
    with Served(*configured(tmp_path, bundle, "[clips]", "enabled = true")) as device:
        events = device.events_in(scene("chime", "siren"), 2)
        wait_until(lambda: device.get("/api/clips")["count"] == 2)
        for event in events:
            rate, samples = wavfile.read(io.BytesIO(device.get(f"/api/clips/{event['id']}")))
            assert len(samples) / rate == pytest.approx(event["end"] - event["start"] + 3, abs=0.1)
            assert np.flatnonzero(np.abs(samples) > 5_000)[0] / rate == pytest.approx(1.5, abs=0.5)
            assert edgecil.load(bundle, state).classify(samples, rate).label == event["label"]
        device.request("/api/forget", {"label": "chime", "erase": True})
        assert [(x["label"], x["clip"]) for x in device.get("/api/history")["events"]] == [("siren", True)]
    (path,) = state.rglob("*.wav")
    assert not path.stat().st_mode & 0o077
    (state / "state.sqlite").unlink()
    edgecil.load(bundle, state)
    assert not path.exists()


def test_clips_keep_to_their_size_and_age_even_once_they_are_turned_off(tmp_path):
    store = ClipStore(tmp_path / "clips")
    for event in range(1, 6):
        store.add(event, bytes(300), lifetime=100, most_bytes=1_000)
    assert list(store.files()) == [3, 4, 5]
    os.utime(store.files()[3].path, (time.time() - 60,) * 2)
    store.tidy(lifetime=50, most_bytes=1_000)
    assert list(store.files()) == [4, 5]
    store.files()[4].path.rename(tmp_path / "clips" / f"4-until-{int(time.time()) - 1}.wav")
    store.tidy(np.inf, np.inf)
    assert list(store.files()) == [5]
