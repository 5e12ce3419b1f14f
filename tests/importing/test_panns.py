import os

import numpy as np
import pytest
import soxr
import torch

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil.importing import imports
from edgecil.importing.old_checkpoints import read_old_checkpoint
from support import clip, clips, rng
from tools.benchmarks import peers


def published(rate, path):
    """panns-inference's own module, saved as its authors did. Its batch norms are set so that sounds differ."""
    torch.manual_seed(0)
    module = peers.panns_cnn14(rate)
    for norm in (x for x in module.modules() if isinstance(x, torch.nn.BatchNorm2d)):
        norm.train().momentum = 1
        norm.bias.data.normal_(0, 0.2)
    with torch.no_grad():
        module(torch.tensor(np.array([soxr.resample(clip(x), 16_000, rate)[: 2 * rate] for x in sounds.SOUNDS])))
    sampler = {"indexes": [np.arange(5)], "pointer": np.int64(3), "share": np.ones(2, np.float32)}
    checkpoint = {"iteration": 1, "model": module.eval().state_dict(), "sampler": sampler}
    torch.save(checkpoint, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b"cnumpy._core.", b"cnumpy.core."))
    return peers.in_torch(module)


@pytest.mark.parametrize("rate", [32_000, 16_000])
def test_it_equals_panns_inference_on_the_same_weights(rate, tmp_path, monkeypatch):
    monkeypatch.setattr(imports, "SOUNDS_IF_LARGE", 8)
    theirs = published(rate, tmp_path / "cnn14.pth")
    run = edgecil.import_model("panns", tmp_path / "cnn14.pth", tmp_path / "run")
    assert (len(run.labels), run.labels[0], run.labels[74]) == (527, "Speech", "Dog")
    heard = [soxr.resample(x, 16_000, rate) for x in (clip("siren")[:23_456], sounds.scene(["knock"], rng(), 5))]
    expected = [theirs(samples)["clipwise_output"][0].numpy() for samples in heard]
    assert np.abs(expected[0] - expected[1]).max() > 0.3

    def scores(model):
        return [list(map(model.classify(samples).scores.get, run.labels)) for samples in heard]

    np.testing.assert_allclose(scores(edgecil.load(tmp_path / "run")), expected, atol=1e-3)
    if rate == 16_000:
        calibration = sounds.write_dataset(tmp_path / "data", ["knock", "siren"], 2, rng())
        bundle = edgecil.export(run, tmp_path / "bundle", data=calibration)
        for engine in ("onnx", "tflite"):
            model = edgecil.load(bundle, tmp_path / "state", engine=engine)
            found = np.array(scores(model))
            # Random weights magnify the rounding of activations.
            # Each sound must still be nearer its own scores than the other's,
            # and the two must differ where they should: most of a score is the same for any sound.
            errors = np.abs(found[:, None] - expected).mean(2)
            assert errors.argmin(1).tolist() == [0, 1] and errors.diagonal().max() < 0.08
            assert np.corrcoef(found[0] - found[1], expected[0] - expected[1])[0, 1] > 0.7
            assert min(np.corrcoef(*pair)[0, 1] for pair in zip(found, expected, strict=True)) > 0.9
        taught = []
        for taught_model in (edgecil.load(run, tmp_path / "float"), model):
            taught_model.teach("chime", clips("chime", 3))
            taught.append([taught_model.classify(clip(name)).scores["chime"] for name in ("chime", "siren")])
        # Random weights tell few sounds apart. The siren is one, as shown above.
        assert taught[0][0] > taught[0][1] + 0.05 and taught[1] == pytest.approx(taught[0], abs=0.04)
        assert np.isfinite(model.stream().push(clip("chime"))[-1].scores).all()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda folder: {"model": Trap(folder / "sprung")}, "other than weights"),
        (lambda folder: {"model": {"bn0.weight": torch.ones(3)}}, "no bn0.weight shaped"),
        (lambda folder: [1, 2], "not PANNs"),
    ],
)
@pytest.mark.parametrize("is_zip", [True, False])
def test_another_file_is_refused_and_no_code_in_it_runs(tmp_path, content, cause, is_zip):
    torch.save(content(tmp_path), tmp_path / "other.pth", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(EdgecilError, match=cause):
        edgecil.import_model("panns", tmp_path / "other.pth", tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["other.pth"]


def test_an_old_checkpoint_gives_its_tensors_unless_it_is_cut_off(tmp_path):
    whole = torch.arange(24.0).reshape(4, 6)
    tensors = {"whole": whole, "view": whole.T[1:], "half": whole.half(), "count": torch.tensor(7)}
    torch.save({"model": tensors}, path := tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_old_checkpoint(path), {"model": tensors})
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(EdgecilError, match="not a whole PyTorch checkpoint"):
        edgecil.import_model("panns", path, tmp_path / "run")
