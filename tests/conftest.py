import fcntl
import os
import shutil
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import hypothesis
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import edgecil
from edgecil.demos import sounds
from edgecil_core.audio.reading import read_chunks
from edgecil_core.formats.bundle import open_bundle
from support import ROOT, TRAINED, need, rng, without_detectors, write_muffled
from support.parts import Mosquitto, SoundServer

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The docs' examples take minutes. If they began last, they would leave the other cores idle."""
    items.sort(key=lambda item: item.name != "test_the_examples_run")


@pytest.fixture(autouse=True)
def private_data_folder(tmp_path, monkeypatch):
    """No test may touch what its user has taught."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home" / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home" / "cache"))
    monkeypatch.delenv("EDGECIL_MODEL", raising=False)


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared" / "data"
    need(folder.is_dir(), "the public recordings are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def television(shared):
    """Real talk and music, a minute of each."""
    home = shared / "home" / "train"
    talk = [np.concatenate(list(read_chunks(path, 16_000))) for path in sorted((home / "talk").iterdir())[:70]]
    music = np.concatenate(list(read_chunks(home / "music" / "inevitable.ogg", 16_000)))
    return np.concatenate([x / x.std() for x in talk])[:960_000], music[:960_000] / music[:960_000].std()


@pytest.fixture(scope="session")
def work(tmp_path_factory):
    # A session's fixtures come before `private_data_folder`, and must not sign with the user's key.
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))
    return tmp_path_factory.mktemp("work")


@pytest.fixture(scope="session")
def made(work, tmp_path_factory):
    """Makes a model once for all processes. With EDGECIL_TEST_MODELS, a Python that has no torch finds it there."""
    own = tmp_path_factory.getbasetemp()
    folder = Path(os.environ.get("EDGECIL_TEST_MODELS") or (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own))

    def made(name, make):
        with (folder / f"{name}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (done := folder / f"{name}.done").exists():
                make(folder / name)
                done.touch()
        return folder / name

    return made


@pytest.fixture(scope="session")
def data(made):
    return made("data", lambda out: sounds.write_dataset(out, TRAINED, 12, rng()))


@pytest.fixture(scope="session")
def run(made, data):
    return made("run", lambda out: edgecil.train(data, out))


@pytest.fixture(scope="session")
def plain_run(made, run):
    """For the tests of what does not depend on detectors."""
    return made("plain-run", lambda out: without_detectors(run).save(out))


@pytest.fixture(scope="session")
def bundle(made, run):
    return made("bundle", lambda out: edgecil.export(run, out))


@pytest.fixture(scope="session")
def esc10_run(made, shared):
    return made("esc10", lambda out: edgecil.train(shared / "esc10", out, folds=[1, 2, 3, 4]))


@pytest.fixture(scope="session")
def cellar(made):
    return made("cellar", lambda out: write_muffled(out, TRAINED, 10))


@pytest.fixture(scope="session")
def adapted(made, run, cellar):
    return made("adapted", lambda out: edgecil.adapt(run, cellar, out, domain="cellar", batches=60))


@pytest.fixture(scope="session")
def two_domains(made, adapted):
    return made("two-domains", lambda out: edgecil.export(adapted, out))


@pytest.fixture(scope="session")
def update(made, adapted):
    return made("cellar.update", lambda out: edgecil.export(adapted, out, domain="cellar"))


@pytest.fixture(scope="session")
def new_backbone(made, run, work):
    """The bundle of `run`, after AFT has taught it chirps."""

    def make(out):
        chirps = sounds.write_dataset(work / "chirps", ["chirp"], 6, rng())
        edgecil.export(edgecil.extend(run, chirps, work / "aft", method="aft", batches=30), out)

    return open_bundle(made("aft-bundle", make))


@pytest.fixture(scope="session")
def cnn14(made, data, cellar):
    """A narrow one's bundle, with two domains."""

    def make(out):
        run = out.with_name("cnn14-run")
        edgecil.train(data, run, backbone="cnn14", width=0.06, window=2, epochs=25, batch_size=8)
        edgecil.export(edgecil.adapt(run, cellar, domain="cellar", batches=20), out)

    return made("cnn14", make)


@pytest.fixture(scope="session")
def yamnet(made, shared):
    return made("yamnet", lambda out: edgecil.import_model("yamnet", shared / "yamnet" / "yamnet.tflite", out))


@pytest.fixture(scope="session")
def yamnet_bundle(made, yamnet, data):
    return made("yamnet-bundle", lambda out: edgecil.export(yamnet, out, data=data / "siren"))


@pytest.fixture
def sound_server(monkeypatch):
    """Not started yet."""
    with SoundServer() as made:
        for name, value in made.environment.items():
            monkeypatch.setenv(name, value)
        yield made


@pytest.fixture
def server(sound_server):
    return sound_server.start()


@pytest.fixture
def play(server):
    return server.play


@pytest.fixture
def broker():
    with Mosquitto() as made:
        yield made.start()


@pytest.fixture
def browser():
    need(chromium := shutil.which("chromium"), "Chromium is not installed")
    expect.set_options(30_000)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=quiet) as made:
        yield made


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def model(bundle, state):
    return edgecil.load(bundle, state)
