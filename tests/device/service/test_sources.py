"""Sources that fail and come back, and a worker that falls behind."""

import json
import os
import signal
import socket
import threading
import time

import numpy as np
import pytest

from edgecil.demos import sounds
from edgecil_device.broker import Link
from edgecil_device.service import source_reader
from edgecil_device.service.config import read_config
from edgecil_device.service.service import Service
from edgecil_device.service.source_pipeline import SourcePipeline
from support import cli, clip, muffled, rng
from support.parts import Camera, Served, as_pcm, room, wait_until


def becomes(device, code, saying=""):
    wait_until(lambda: (found := device.request("/health"))[0] == code and saying in (found[1]["problem"] or ""))


@pytest.mark.slow
def test_a_microphone_that_is_missing_silent_frozen_or_killed_is_reported_and_picked_up(bundle, sound_server):
    with Served("-m", bundle, "-i", "pulse") as device:
        becomes(device, 503, "No microphone")
        sound_server.start()
        becomes(device, 503, "zeros")
        sound_server.hum()
        becomes(device, 200)
        sound_server.send_signal(signal.SIGSTOP)
        becomes(device, 503, "stopped")
        sound_server.send_signal(signal.SIGCONT)
        becomes(device, 200)
        sound_server.kill()
        becomes(device, 503)
        sound_server.start().hum()
        becomes(device, 200)
        sound_server.play(clip("siren"))
        assert device.next_json()["label"] == "siren"


def test_a_camera_that_drops_or_stalls_is_picked_up_and_its_password_is_never_shown(bundle):
    with Camera(sounds.scene(["siren"], rng(), 6, 1)) as camera, Served("-m", bundle, "-i", camera.address) as device:
        becomes(device, 503, "refused")
        camera.start()
        assert device.next_json()["label"] == "siren"
        wrong = cli("listen", "-m", bundle, "-i", camera.address.replace("hunter2", "hunter3"), code=1).stderr
        for fail, recover in (
            (camera.kill, camera.start),
            (lambda: camera.send_signal(signal.SIGSTOP), lambda: camera.send_signal(signal.SIGCONT)),
        ):
            fail()
            becomes(device, 503, "camera")
            shown = json.dumps(device.get("/api/status")) + device.get("/metrics") + wrong + device.wait_for("camera")
            assert "hunter" not in shown and "Unauthorized" in wrong
            recover()
            becomes(device, 200)


def test_sources_share_one_model_and_keep_their_own_domains(two_domains, tmp_path):
    scene = sounds.scene(["siren", "knock"], rng())
    lines = [f"model = '{two_domains}'"]
    for name, samples in (("base", scene), ("cellar", muffled(scene))):
        path = sounds.write_wav(tmp_path / f"{name}.wav", samples)
        lines += ["[[source]]", f"name = 'in {name}'", f"input = '{path}'", f"domain = '{name}'"]
    (tmp_path / "device.toml").write_text("\n".join(lines))
    with Served(tmp_path / "device.toml") as device:
        events = {
            (x["source"], x["domain"], x["label"], x["start"] // 6) for x in (device.next_json() for _ in range(4))
        }
        assert events == {(f"in {x}", x, *sound) for x in ("base", "cellar") for sound in (("siren", 0), ("knock", 1))}
        becomes(device, 503, "ended")


def test_a_sound_that_goes_on_is_reported_once_while_it_does(model, bundle, state):
    model.teach("alarm", [sounds.synthesize("alarm", rng(seed), 8) for seed in range(1, 5)])
    with Served("-m", bundle, "-i", "-", "--state", state) as device:
        device.hear(np.concatenate((room(4), sounds.synthesize("alarm", rng(), 20))))
        event = device.next_json()
        assert (event["label"], event["ongoing"], round(event["start"])) == ("alarm", True, 4)
        device.hear(np.concatenate((room(6), clip("knock"), room(6))))
        assert device.next_json()["label"] == "knock"


@pytest.mark.slow
def test_a_slow_worker_drops_and_counts_audio_and_a_stuck_one_starves_the_watchdog(bundle, tmp_path, monkeypatch):
    reading, writing = os.pipe()
    delays, stuck, hear = [], threading.Event(), SourcePipeline.hear

    def slowly(pipeline, block, *rest):
        delays.append(time.monotonic() - block.arrived)
        time.sleep(5 if stuck.is_set() else 0.1)
        hear(pipeline, block, *rest)

    monkeypatch.setattr(SourcePipeline, "hear", slowly)
    monkeypatch.setattr(source_reader, "MOST_DELAY", 0.3)
    monkeypatch.setattr("edgecil_device.sources.opening.STANDARD_INPUT", reading)
    monkeypatch.setenv("NOTIFY_SOCKET", f"@edgecil-test-{os.getpid()}")
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
        Service(read_config(None, model=str(bundle), input="-")) as service,
    ):
        systemd.bind(f"\0edgecil-test-{os.getpid()}")
        for _ in range(60):
            os.write(writing, as_pcm(room(0.03)))
            time.sleep(0.03)
        source = service.pipelines["pipe"].reader
        assert 0.5 < source.dropped < source.seconds and max(delays) < 1 and systemd.recv(99) == b"WATCHDOG=1"
        stuck.set()
        os.write(writing, as_pcm(room(0.03)))
        wait_until(lambda: "worker" in (service.problem() or ""))
        systemd.setblocking(False)
        with pytest.raises(BlockingIOError):
            while systemd.recv(99):
                pass
        time.sleep(0.5)
        with pytest.raises(BlockingIOError):
            systemd.recv(99)
        os.close(writing)


def test_a_stuck_worker_is_reported_to_the_fleet_before_the_heartbeat(bundle, broker, tmp_path, monkeypatch):
    (reading, writing), freed = os.pipe(), threading.Event()
    monkeypatch.setattr(SourcePipeline, "hear", lambda *_: freed.wait())
    monkeypatch.setattr("edgecil_device.updates.agent.Agent._pause", lambda _: 3_600)
    monkeypatch.setattr("edgecil_device.sources.opening.STANDARD_INPUT", reading)
    (config := tmp_path / "device.toml").write_text(f"[mqtt]\nbroker = '{broker.address}'")
    with Service(read_config(config, model=str(bundle), input="-")) as service, Link(service.config.mqtt) as link:
        link.require_connection()
        topic = link.topics.report(service.name)
        wait_until(lambda: link.retained([topic]))
        os.write(writing, as_pcm(room(0.1)))
        wait_until(lambda: b"worker does not run" in link.retained([topic])[topic])
        freed.set()
        os.close(writing)
