"""All that the limits admit runs in 350 MB, and what lies past them is refused."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

import edgecil
from edgecil.demos import sounds
from edgecil_core.detectors.features import SIZE, pack_views, unpack_views
from edgecil_core.detectors.locating import locate
from edgecil_core.detectors.spectrum import slices_in
from edgecil_core.detectors.takes import Take, id_of, takes_of
from edgecil_core.domains.domain import MAX_DOMAINS
from edgecil_core.domains.feature_map import FeatureMap
from edgecil_core.formats.bundle import open_bundle
from edgecil_core.formats.starter import starter_bundle
from edgecil_core.formats.update import Adapter, make_update
from edgecil_core.labels import MAX_CLASSES
from edgecil_device.limits import MAX_DETECTORS, MAX_EXAMPLES, MAX_PROTOTYPES, MAX_VIEWS
from edgecil_device.state.history import Examples
from edgecil_device.teaching.taught_file import write_taught
from support import clip, rng
from support.parts import Served, wait_until

pytestmark = pytest.mark.slow
MOST_MEGABYTES = 350
# Seconds of CPU. It ends a job that grows by the square, and times nothing.
CAPPED = """import atexit, resource, runpy, sys
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
runpy.run_module("edgecil")"""


def megabytes(status):
    return int(status.partition("VmHWM:")[2].split()[0]) * 1_024 / 1e6


@pytest.fixture(params=["starter", "TC-ResNet"])
def stored(request):
    return starter_bundle() if request.param == "starter" else open_bundle(request.getfixturevalue("bundle"))


@pytest.fixture
def capped(stored, state, tmp_path):
    stored.save(tmp_path / "model")

    def capped(*arguments, code=0):
        command = [sys.executable, "-c", CAPPED, *map(str, arguments), "-m", tmp_path / "model", "--state", state]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == code and megabytes(result.stderr) < MOST_MEGABYTES, result.stderr
        return result.stdout + result.stderr

    return capped


def taught_file(path, stored, labels, each, apart):
    table = stored.table
    made = []
    for number, label in enumerate(labels):
        means = table.means[rng(number).integers(len(table.means), size=each if apart else 1)]
        made.append(
            Examples.of(label, apart, stored.model_id, means + rng(number).normal(0, 0.1, (each, means.shape[1])))
        )
    write_taught(path, made)
    return path


def served_peak(tmp_path, state, pushed=None):
    """While it takes a change up, a service holds two models."""
    with Served("-m", tmp_path / "model", "--state", state, "-i", "-") as device:
        if pushed:
            edgecil.trust(edgecil.keygen(), state)
            pushed.save(tmp_path / "pushed")
            assert edgecil.push(tmp_path / "pushed", [device.host])[0].result == "done"
        for path in ("/api/forget", "/api/undo"):
            assert device.request(path, {"label": "siren"} if path == "/api/forget" else {})[0] == 200
        device.hear(sounds.scene(["siren"], rng(), 9))
        wait_until(lambda: device.get("/health")["sources"]["pipe"]["decisions"] > 20)
        peak = megabytes(Path(f"/proc/{device.process.pid}/status").read_text())
    return peak


@pytest.mark.parametrize("kind", ["corrections", "classes", "examples of one class"])
def test_the_most_that_can_be_taught(stored, capped, state, tmp_path, kind):
    room = MAX_CLASSES - len(stored.table.classes)
    shapes = {
        "corrections": (["siren"], MAX_PROTOTYPES - len(stored.table.labels), True),
        "classes": ([f"class {x}" for x in range(room)], MAX_EXAMPLES // room, False),
        "examples of one class": (["any"], MAX_EXAMPLES, False),
    }
    capped("load", taught_file(tmp_path / "most.taught", stored, *shapes[kind]))
    capped("classify", path := sounds.write_wav(tmp_path / "a.wav", clip("siren")))
    assert "and the limit is" in capped("teach", "one more", path, code=1)
    assert served_peak(tmp_path, state) < MOST_MEGABYTES


def test_the_most_detectors_beside_the_most_examples(stored, capped, state, tmp_path):
    real = takes_of(locate([slices_in(clip(name), None, 16_000) for name in sounds.SOUNDS]))
    views, each = np.concatenate([unpack_views(take.views) for take in real]), MAX_VIEWS // MAX_DETECTORS
    made = []
    for number in range(MAX_DETECTORS):
        # Rolled along the bands, so that they are different sounds.
        own = pack_views(np.roll(views[number % 6 * 66 :][:66], number // 6, 1)[rng(number).integers(66, size=each)])
        means = stored.table.means[number % 4] + rng(number).normal(0, 0.1, (30, len(stored.table.centre)))
        examples = Examples.of(f"sound {number}", False, stored.model_id, means)
        made.append(msgspec.structs.replace(examples, takes=(Take(id_of(own), own, gist=own[:SIZE]),), covered=True))
    write_taught(tmp_path / "most.taught", made)
    capped("load", tmp_path / "most.taught")
    assert "detectors are full" in capped("teach", "one more", sounds.write_wav(tmp_path / "a.wav", clip("chime")))
    assert served_peak(tmp_path, state) < MOST_MEGABYTES


def with_domains(stored, count):
    base, size = stored.domains["base"], len(stored.table.learned_variance)
    maps = {"from_base": FeatureMap.identity(size), "to_base": FeatureMap.identity(size)}
    infos = (msgspec.structs.replace(base.info, name=f"room {x}", embedding_id=f"{x:016x}") for x in range(1, count))
    return replace(stored, domains={"base": base} | {info.name: replace(base, info=info, **maps) for info in infos})


def as_update(path, bundle, revision):
    make_update("bundle", bundle.backbone, bundle.model_id, bundle.pack(), None, revision).save(path)
    return path


def test_the_most_domains(stored, capped, state, tmp_path):
    most = with_domains(stored, MAX_DOMAINS)
    capped("install", as_update(tmp_path / "a.update", most, 1))
    each = (MAX_PROTOTYPES // MAX_DOMAINS - len(stored.table.labels)) // 2
    capped("load", taught_file(tmp_path / "most.taught", stored, ["siren"], each, True))
    fewer = replace(most, domains=dict(list(most.domains.items())[:-1]))
    capped("install", as_update(tmp_path / "a.update", fewer, 2))
    capped("rollback")
    too_many = with_domains(stored, 55)
    assert "number of domains cannot be 55" in capped("install", as_update(tmp_path / "a.update", too_many, 3), code=1)
    extra = too_many.domains["room 54"]
    body = msgspec.msgpack.encode(Adapter(stored.model_id, extra.info, extra.pack()))
    make_update("adapter", "room 54", stored.model_id, body, None, 4).save(tmp_path / "a.update")
    assert f"the limit is {MAX_DOMAINS}" in capped("install", tmp_path / "a.update", code=1)
    assert served_peak(tmp_path, state, fewer) < MOST_MEGABYTES


def test_the_longest_recordings_and_the_largest_files(stored, capped, tmp_path):
    hour = sounds.write_wav(tmp_path / "hour.wav", np.tile(sounds.scene(["chime"] * 10, rng()), 60))
    assert "from 80 examples" in capped("teach", "chime", hour, hour)
    assert "what to ignore" in capped("teach", "--background", hour)
    make_update("bundle", "", "", bytes(249_000_000), None, 1).save(tmp_path / "large.update")
    assert "damaged" in capped("install", tmp_path / "large.update", code=1)
    with (tmp_path / "large.taught").open("wb") as file:
        file.truncate(247_000_000)
    assert "limit of 60 MB" in capped("load", tmp_path / "large.taught", code=1)
    (tmp_path / "hour.txt").write_text("1\t2\tchime\n" * 100_001)
    assert "limit of 100,000 lines" in capped("teach", "chime", hour, code=1)
