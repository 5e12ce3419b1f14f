import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import hypothesis
import pytest

import edgecil
from edgecil.workflows import sounds
from parts import Mosquitto, SoundServer
from support import ROOT, TRAINED, need, rng, write_muffled

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_data_folder(tmp_path, monkeypatch):
    """No test may touch what its user has taught."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home" / "data"))
    monkeypatch.delenv("EDGECIL_MODEL", raising=False)


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared" / "data"
    need(folder.is_dir(), "the public recordings are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def work(tmp_path_factory):
    # A session's fixtures come before `private_data_folder`, and must not sign with the user's key.
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))
    return tmp_path_factory.mktemp("work")


@pytest.fixture(scope="session")
def data(work):
    return sounds.write_dataset(work / "data", TRAINED, 12, rng())


@pytest.fixture(scope="session")
def run(work, data):
    edgecil.train(data, work / "run")
    return work / "run"


@pytest.fixture(scope="session")
def bundle(work, run):
    edgecil.export(run, work / "bundle")
    return work / "bundle"


@pytest.fixture(scope="session")
def cellar(work):
    return write_muffled(work / "cellar", TRAINED, 10)


@pytest.fixture(scope="session")
def adapted(work, run, cellar):
    edgecil.adapt(run, cellar, work / "adapted", domain="cellar", batches=60)
    return work / "adapted"


@pytest.fixture(scope="session")
def two_domains(work, adapted):
    edgecil.export(adapted, work / "two-domains")
    return work / "two-domains"


@pytest.fixture(scope="session")
def update(work, adapted):
    edgecil.export(adapted, work / "cellar.update", domain="cellar")
    return work / "cellar.update"


@pytest.fixture(scope="session")
def cnn14(work, data, cellar):
    """A narrow one's bundle, with two domains."""
    edgecil.train(data, work / "cnn14-run", backbone="cnn14", width=0.06, window=2, epochs=25, batch_size=8)
    edgecil.export(edgecil.adapt(work / "cnn14-run", cellar, domain="cellar", batches=20), work / "cnn14")
    return work / "cnn14"


@pytest.fixture(scope="session")
def yamnet(work, shared):
    edgecil.import_model("yamnet", shared / "yamnet" / "yamnet.tflite", work / "yamnet")
    return work / "yamnet"


@pytest.fixture(scope="session")
def yamnet_bundle(work, yamnet, data):
    edgecil.export(yamnet, work / "yamnet-bundle", data=data / "siren")
    return work / "yamnet-bundle"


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
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def model(bundle, state):
    return edgecil.load(bundle, state)
