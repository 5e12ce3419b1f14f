"""A real PulseAudio server plays the microphone, and edgecil hears it through its recorder or PortAudio."""

import os
import re
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import edgecil
from edgecil.demos import sounds
from edgecil_core.audio.reading import read_chunks
from support import Running, cli, json_lines, labels, need, rng, without_detectors
from support.parts import Served, SoundServer, children_of


@pytest.mark.slow
def test_listen_hears_a_sound_and_one_that_is_recorded_meanwhile(bundle, play):
    with Running("listen", "-m", bundle, "-i", "pulse", "--json") as listen:
        listen.wait_for("Listening to pulse")
        play(sounds.scene(["siren"], rng(), 3, 0.5)).wait()
        with Running("teach", "chime", "--record", 3, "-m", bundle, "-i", "pulse", "--json") as teach:
            for take in range(3):
                teach.wait_for(f"({take + 1} of 3)")
                play(sounds.scene(["chime"], rng(take), 2.3, 0.3)).wait()
            assert teach.next_json()["examples"] == 3
        assert listen.next_json()["label"] == "siren"
        play(sounds.scene(["alarm", "chime"], rng(9), 4, 2))
        heard = [listen.next_json()["label"] for _ in range(2)]
        # The last take may still have been in the window when the lesson arrived.
        assert heard == ["alarm", "chime"] or [*heard, listen.next_json()["label"]] == ["chime", "alarm", "chime"]


@pytest.mark.training
def test_real_recordings_are_heard_as_their_files_are(shared, esc10_run, play, tmp_path):
    bundle = edgecil.export(without_detectors(esc10_run), tmp_path / "b", formats=["tflite"])
    folders = [next((shared / "esc10").glob(f"*{name}*")) for name in ("Rooster", "Baby")]
    files = [file for folder in folders for file in sorted(folder.glob("5-*"))[:2]]
    samples = np.concatenate([np.pad(np.concatenate(list(read_chunks(file, 16_000))), (0, 32_000)) for file in files])
    # Live steps fall elsewhere in the audio, so a score near the threshold of 0.4 may land on either side.
    model = edgecil.load(bundle.path)
    sure, possible = (set(labels(model, samples, threshold=x)) for x in (0.5, 0.3))
    assert sure >= {folder.name for folder in folders}
    with Running("listen", "-m", bundle.path, "--json") as listen:
        listen.wait_for("Listening")
        play(samples)
        heard = set()
        while not heard >= sure:
            heard.add(listen.next_json()["label"])
            assert heard <= possible


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_microphone_that_vanishes_or_freezes_ends_listen_with_the_cause(bundle, server, number):
    with Running("listen", "-m", bundle, "-i", "pulse") as listen:
        listen.wait_for("Listening")
        server.send_signal(number)
        listen.wait_for("stopped giving audio")
        assert listen.process.wait(10) == 1


def test_an_unknown_microphone_lists_the_real_ones(bundle, server):
    assert "'pulse'" in cli("listen", "-m", bundle, "-i", "studio", code=1).stderr


def test_missing_portaudio_says_what_to_install(bundle, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import ctypes.util\nctypes.util.find_library = lambda name: None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "libportaudio2" in cli("listen", "-m", bundle, code=1).stderr


@pytest.mark.parametrize(("level", "hint"), [(0.01, ""), (0, "Unmute"), (5, "Lower its gain")])
def test_doctor_judges_a_microphones_level(play, level, hint):
    play((level * np.sin(np.arange(320_000) / 9)).astype(np.float32))
    *_, check = json_lines("doctor", "-i", "pulse", code=1 if hint else 0)
    assert check["passed"] == (not hint) and hint in check["hint"]


def test_doctor_reports_an_engine_that_crashes_and_times_the_other(bundle, play, tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import signal\nsignal.raise_signal(signal.SIGILL)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    play(rng().normal(0, 0.01, 480_000).astype(np.float32))
    checks = {
        check["name"]: check for check in json_lines("doctor", "-m", bundle, "--report", tmp_path / "pi.md", code=1)
    }
    report = (tmp_path / "pi.md").read_text()
    assert re.search(r"\| ai-edge-litert .* ms, every 0.1 s \| [\d.]+% ", report) and "onnx" not in report
    assert str(bundle.parent) not in report and "exists" in cli("doctor", "--report", tmp_path / "pi.md", code=1).stderr
    assert "Illegal instruction" in checks["onnx"]["found"] and "--engine" in checks["onnx"]["hint"]
    assert all(checks[name]["passed"] for name in ("system", "tflite", "speed", "microphone pulse"))


@pytest.mark.parametrize(("channel", "label"), [((), "siren"), (("--channel", 6), "buzzer")])
@pytest.mark.slow
def test_an_arrays_playback_is_heard_only_if_it_is_picked(bundle, monkeypatch, channel, label):
    siren, buzzer = sounds.scene(["siren"], rng(), 8, 1), sounds.scene(["buzzer"], rng(), 8, 1)
    with SoundServer(channels=6) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        server.start()
        with Running("listen", "-m", bundle, "-i", "pulse", *channel, "--json") as listen:
            listen.wait_for("Listening")
            server.play(np.c_[np.tile(siren[:, None] / 10, 5), buzzer])
            assert listen.next_json()["label"] == label
            server.send_signal(signal.SIGSTOP)
            listen.wait_for("stopped giving audio")


def test_a_channel_that_the_microphone_lacks_is_named(bundle, server):
    assert "no channel 2" in cli("listen", "-m", bundle, "-i", "pulse", "--channel", 2, code=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_portaudio_alone_hears_and_notices_the_end(bundle, server, number):
    """With settings of its own, ALSA's `pulse` may be anything, so the sound server's recorder is not used."""
    Path(server.folder, ".asoundrc").touch()
    with Running("listen", "-m", bundle, "-i", "pulse", "--json", "--early") as listen:
        listen.wait_for("pulse at 44100 Hz")
        server.play(sounds.scene(["siren"], rng(), 3, 0.5))
        assert listen.next_json()["label"] == "siren"
        server.send_signal(number)
        listen.wait_for("stopped giving audio")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_broken", "helper", "number"),
    [(False, "arecord", signal.SIGSTOP), (False, "arecord", signal.SIGKILL), (True, "python", signal.SIGKILL)],
)
def test_serve_uses_alsas_recorder_if_it_works(bundle, server, tmp_path, monkeypatch, is_broken, helper, number):
    need(shutil.which("arecord"), "alsa-utils is not installed")
    Path(server.folder, ".asoundrc").write_text("pcm.hall { type pulse }")
    if is_broken:
        (tmp_path / "arecord").symlink_to(shutil.which("false"))
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with Served("-m", bundle, "-i", "hall") as device:
        device.wait_for("hall at 44100 Hz")
        server.play(sounds.scene(["siren"], rng(), 3, 0.5))
        assert device.next_json()["label"] == "siren"
        (child,) = children_of(device.process.pid)
        assert Path(f"/proc/{child}/comm").read_text().startswith(helper)
        server.send_signal(number)
        device.wait_for("stopped giving audio")
