import shutil

import numpy as np
import pytest
import torch

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil.training import loop
from edgecil.training.filter_banks import new_front_end
from edgecil.training.network import Network
from edgecil_core.network.architectures import ARCHITECTURES
from edgecil_core.network.backbone import FloatStream
from edgecil_core.network.embedding import Embedder
from support import TRAINED, cli, clip, rng


@pytest.mark.parametrize(("backbone", "width"), [("tc-resnet8", 1), ("tc-resnet14", 2.5), ("cnn14", 0.1)])
def test_torch_and_the_numpy_stream_give_the_same_embedding(backbone, width):
    graph, front_end = ARCHITECTURES[backbone].graph(width, 3), new_front_end(ARCHITECTURES[backbone].front_end)
    mel = front_end.spectrogram(clip("siren"), 16_000)
    front_end = front_end.standardized_on(mel)
    # Torch starts from zeros and the stream from silence, so the window comes after both are forgotten.
    mel = np.tile(mel, (5, 1))[: (graph.memory + graph.window + 1) * graph.stride]
    features = torch.from_numpy(front_end.features(mel))[None]
    network = Network(graph, front_end, 2)
    torch.optim.swa_utils.update_bn([features], network)
    expected = network.eval().embed(features)[0].detach()
    *_, last = Embedder(front_end, FloatStream(graph, network.arrays())).push(mel)
    np.testing.assert_allclose(last.embeddings[-1, : len(expected)], expected, atol=2e-3)


def test_the_backbones_have_their_published_sizes():
    counts = {name: architecture.graph(1, 3).weight_count for name, architecture in ARCHITECTURES.items()}
    assert counts == pytest.approx({"tc-resnet8": 65e3, "tc-resnet14": 135e3, "cnn14": 75.5e6}, rel=0.03)


def test_an_interrupted_training_resumes_to_the_same_weights_and_harms_nothing(data, run, tmp_path, monkeypatch):
    unbroken = edgecil.train(data, tmp_path / "unbroken", epochs=5)
    out, real_step, steps = shutil.copytree(run, tmp_path / "out"), loop.Loop._step, []

    def step(self, number):
        steps.append(number)
        if len(steps) == 5:
            raise KeyboardInterrupt
        real_step(self, number)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop.Loop, "_step", step)
    with pytest.raises(KeyboardInterrupt):
        edgecil.train(data, out, epochs=5)
    assert edgecil.open_run(out).model_id == edgecil.open_run(run).model_id
    assert edgecil.train(data, out, epochs=5).model_id == unbroken.model_id
    assert steps[4:6] == [4, 4]
    assert edgecil.train(data, out, epochs=5, seed=1).model_id != unbroken.model_id


def test_a_short_sound_in_a_long_silence_is_not_learned_as_silence(tmp_path):
    for name in ("alarm", "knock"):
        for index in range(5):
            samples = np.zeros(40 * 16_000, np.float32)
            samples[(5 + 7 * index) * 16_000 :][:6_400] = sounds.synthesize(name, rng(index), 0.4)
            sounds.write_wav(tmp_path / "data" / name / f"{index}.wav", samples)
    model = edgecil.load(edgecil.train(tmp_path / "data", tmp_path / "run", epochs=60, detectors=False))
    for name in ("alarm", "knock"):
        assert model.classify(np.pad(sounds.synthesize(name, rng(9), 0.4), 20 * 16_000)).label == name
    assert model.classify(np.zeros(48_000)).label is None


def test_bad_clips_are_named_and_the_rest_are_learned(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    (copy / "alarm" / "empty.wav").touch()
    sounds.write_wav(copy / "alarm" / "silent.wav", np.zeros(16_000))
    sounds.write_wav(copy / "alarm" / "tiny.wav", clip("alarm")[8_000:8_160])
    errors = cli("train", copy, "-o", tmp_path / "run", "--epochs", 1, "--no-detectors", code=1).stderr
    assert "empty.wav" in errors and "silent.wav" in errors and "tiny.wav" not in errors
    assert edgecil.open_run(tmp_path / "run").labels == TRAINED


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"backbone": "resnet"}, "tc-resnet8"), ({"width": 0}, "width"), ({"folds": [2]}, "no fold")],
)
def test_bad_settings_are_refused_before_anything_is_written(data, tmp_path, settings, cause):
    with pytest.raises(EdgecilError, match=cause):
        edgecil.train(data, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_overlapping_sounds_are_learned_and_heard_together(tmp_path):
    rows, names = ["file,labels"], ["alarm", "buzzer", "siren"]
    for index in range(48):
        chosen = rng(index).choice(names, 1 + index % 2, replace=False)
        sounds.write_wav(tmp_path / f"{index}.wav", sum(clip(name, index) for name in chosen))
        rows.append(f'{index}.wav,"{",".join(chosen)}"')
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    run = edgecil.train(tmp_path / "labels.csv", tmp_path / "run", epochs=40)
    model = edgecil.load(edgecil.export(run, tmp_path / "bundle"))
    both = clip("alarm") + clip("buzzer")
    assert {label for label, score in model.classify(both).scores.items() if score > 0.5} == {"alarm", "buzzer"}
    first, second = model.listen(both)
    assert {first.label, second.label} == {"alarm", "buzzer"} and first.start < second.end and second.start < first.end
    assert model.classify(np.zeros(16_000)).label is None
    result = model.evaluate(tmp_path / "labels.csv")
    assert result.multi_label and min(result.lwlrap, result.mean_average_precision) > 0.95


def test_real_recordings_are_learned(shared, esc10_run, tmp_path):
    bundle = edgecil.export(esc10_run, tmp_path / "bundle")
    exact, int8 = (edgecil.evaluate(x, shared / "esc10", folds=[5]).accuracy for x in (esc10_run, bundle))
    assert int8 > 0.75 and abs(int8 - exact) < 0.03
