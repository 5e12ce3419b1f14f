"""Runs the docs' examples in the order that a reader meets them, with a real microphone, broker and device."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest

import edgecil
from edgecil.cli.main import cli as commands
from edgecil.demos import sounds
from edgecil_device.service.config import read_config
from support import ROOT, TRAINED, Running, cli, clip, rng, write_muffled, write_scene
from support.encoding import encode
from support.parts import Served, free_port, wait_until

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
IN_ORDER = [
    "../README",
    "raspberry-pi",
    "pretrained",
    "training",
    "listening",
    "sources",
    "scanning",
    "teaching",
    "domains",
    "evaluating",
    "service",
    "updates",
    "other-languages",
    "doorbell",
]
# These need the internet or files that we do not have, or take minutes. Other tests run them on stand-ins.
ONLY_PARSED = re.compile(r"^import |compare-|-i - |runs/quiet")


def examples(page):
    return [
        shlex.split(line, comments=True)
        for line in re.findall(r"^    (?:.*[ /])?edgecil ((?!-)[a-z-]+\b.*)$", page.read_text(), re.M)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere_and_every_command_parses(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        assert not heading or heading in [x.lower().replace(" ", "-") for x in re.findall(r"^#+ (.*)", text, re.M)], (
            heading
        )
    for name, *arguments in examples(page):
        commands.commands[name].make_context(name, ["1" if word == "ID" else word for word in arguments])


@pytest.fixture
def folder(tmp_path, yamnet, monkeypatch):
    """Holds every file that the examples name."""
    for name in ("sounds", "test-sounds"):
        sounds.write_dataset(tmp_path / name, TRAINED[2:], 3, rng(len(name)))
    for name in ("kitchen", "garage"):
        write_muffled(tmp_path / name, TRAINED[2:], 3, len(name))
    sounds.write_dataset(tmp_path / "more-sounds", ["chirp"], 3, rng())
    for seed, name in enumerate(["k1.wav", "k2.wav", "more-kettles/k3.wav", "recordings/a.wav"]):
        sounds.write_wav(tmp_path / name, clip("alarm", seed))
    sounds.write_wav(tmp_path / "fridge.wav", clip("buzzer"))
    sounds.write_wav(tmp_path / "night.wav", sounds.scene(["chime"], rng()))
    sounds.write_wav(tmp_path / "bark.wav", clip("knock"))
    sounds.write_wav(tmp_path / "card" / "20270101_220000.WAV", sounds.scene(["siren", "knock"], rng()))
    write_scene(tmp_path / "site" / "day.wav", ["siren", "knock"])
    encode(tmp_path / "bark.m4a", clip("knock"), "aac", 44_100)
    shutil.copytree(yamnet, tmp_path / "runs" / "yamnet")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_architecture_page_names_files_that_exist():
    package = ROOT
    for row in re.findall(
        r"^\|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text().split("## The model")[0], re.M
    ):
        for name in re.findall(r"`([\w/]+(?:\.py|/))`", row):
            found = ROOT / name if "**" in row else package / name
            assert found.exists(), name
            package = found if "**" in row else package
    assert package != ROOT


def test_the_doorbell_guides_configuration_is_valid(tmp_path):
    (path := tmp_path / "device.toml").write_text(
        re.search(r"```toml\n(.*?)```", (ROOT / "docs/doorbell.md").read_text(), re.S)[1]
    )
    assert set(read_config(path).labels) < set(edgecil.load().labels) and read_config(path).device_name == "hall"


def test_the_examples_run(folder, server, broker):
    # The example's own addresses are not ours to call.
    (folder / "device.toml").write_text(
        re.search(r"```toml\n(.*?)```", (ROOT / "docs/service.md").read_text(), re.S)[1]
    )
    assert list(read_config("device.toml").sources) == ["hall", "gate"]
    own = {"USB Audio": "pulse", "0.0.0.0": "127.0.0.1", "camera.local": f"127.0.0.1:{free_port()}"}
    own["broker.local"] = f"127.0.0.1:{free_port()}"
    (folder / "device.toml").write_text(
        re.sub("|".join(own), lambda x: own[x[0]], (folder / "device.toml").read_text())
    )
    stand_ins, done = {"USB": "pulse", "broker.local": broker.address}, []
    with ExitStack() as stack:
        player = server.hum()
        for words in (words for x in IN_ORDER for words in examples(ROOT / "docs" / f"{x}.md")):
            if ONLY_PARSED.search(" ".join(words)) or words in done:
                continue
            done.append(words)
            if words[0] == "trust":
                stand_ins["KEY"] = edgecil.keygen()
                (folder / "pi.toml").write_text(f"model = 'home'\n[mqtt]\nbroker = '{broker.address}'")
                stand_ins["pi-1"] = stack.enter_context(Served("pi.toml", "-i", "-")).keep_hearing().host
                wait_until(lambda: any(x.healthy and x.online for x in edgecil.fleet(broker=broker.address)))
            if "ID" in words:
                stand_ins["ID"] = edgecil.load().events()[0].id
            words = [stand_ins.get(word, word) for word in words]
            if words[0] == "serve" or (words[0] == "listen" and "-i" not in words):
                with Running(*words, *["--port", 0] * (words[0] == "serve")) as running:
                    running.wait_for("Listening to")
            elif "--review" in words:
                with Running(*words, "--port", 0) as running:
                    running.wait_for("The page is at")
            elif "--record" in words and "--background" not in words:
                with Running(*words, "--json") as teach:
                    for take in range(int(words[-1])):
                        teach.wait_for(f"({take + 1} of")
                        server.play(sounds.synthesize("chime", rng(take), 0.6))
                    assert teach.next_json()["label"] == "doorbell"
            else:
                if player.poll() is not None:
                    player = server.hum()
                cli(*words)
    assert len(done) > 35
    server.play(np.tile(sounds.scene(["siren"], rng(), 8), 20))
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=200)
    assert [line.split()[0] for line in printed.splitlines()] == ["kettle", "siren"]
