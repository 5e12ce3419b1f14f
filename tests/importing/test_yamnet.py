import http.server
import threading
from functools import partial

import numpy as np
import pytest
import torch

import edgecil
from edgecil import EdgecilError
from edgecil.cli.main import cli as commands
from edgecil.demos import sounds
from edgecil.importing import imports
from edgecil.training.network import Network
from edgecil_core.datasets.finding import find_clips
from support import TRAINED, cli, clip, clips, json_lines, muffled, rng, without_detectors
from tools.accuracy.scenes import read
from tools.benchmarks import peers


@pytest.fixture(scope="module")
def barks(shared):
    return [read(x.path) for x in find_clips(shared / "esc50") if x.label == "dog"]


@pytest.fixture(scope="module")
def speech(shared):
    return np.concatenate([read(x) for x in sorted((shared / "fsdd").glob("*/*/*_1.wav"))[:8]])


@pytest.mark.parametrize("engine", ["tflite", "onnx", None])
def test_it_gives_the_stock_files_scores(shared, yamnet, yamnet_bundle, state, engine):
    stock, model = peers.stock_yamnet(shared), edgecil.load(yamnet_bundle if engine else yamnet, engine=engine)
    same, errors, taught = [], [], edgecil.load(model.source, state, engine=engine)
    taught.teach("chime", clips("chime", 2))
    for found in find_clips(shared / "esc50")[::50]:
        samples = read(found.path)[: 15_600 + 8 * 7_680]
        expected = np.mean([stock(samples[7_680 * x :][:15_600]) for x in range(9)], 0)
        scores = np.array(list(map(model.classify(samples).scores.get, model.source.tags)))
        same.append(scores.argmax() == expected.argmax())
        errors.append(np.abs(scores - expected).max())
        if not len(same) % 10:
            # With a taught class, the same patches come by way of the embedder.
            assert list(map(taught.classify(samples[:-999]).scores.get, model.source.tags)) == pytest.approx(
                list(map(model.classify(samples[:-999]).scores.get, model.source.tags)), abs=0.02
            )
    assert len(model.labels) == 521 and np.mean(same) >= 0.9 and np.median(errors) < 0.04


def test_torch_and_numpy_give_one_embedding(yamnet):
    run = edgecil.open_run(yamnet)
    mel = run.front_end.spectrogram(clip("siren"))[:240]
    network = Network.of(run.info.graph, run.front_end, run.weights).eval()
    found = network.embed(torch.from_numpy(run.front_end.features(mel))[None])[0].detach().numpy()
    assert found == pytest.approx(run.embedder().embed_crop(mel), abs=2e-3)


def test_a_taught_class_wins_its_own_sounds_and_leaves_the_built_in_ones(yamnet_bundle, state, speech):
    model = edgecil.load(yamnet_bundle, state)
    before = model.classify(clip("chime")).label
    model.teach("front door", clips("chime"))
    assert [model.classify(x).label for x in (clip("chime"), speech)] == ["front door", "Speech"]
    assert [event.label for event in model.listen(sounds.scene(["chime"], rng(3)))] == ["front door"]
    model.undo()
    assert model.classify(clip("chime")).label == before


def test_built_in_labels_can_be_picked_renamed_ignored_and_corrected(yamnet_bundle, state, speech, barks, tmp_path):
    files = [sounds.write_wav(tmp_path / f"{i}.wav", x) for i, x in enumerate((np.concatenate(barks[:8]), speech))]
    rows = json_lines("classify", *files, "-m", yamnet_bundle, "--only", "Dog", "--only", "Child speech, kid speaking")
    assert [row["label"] for row in rows] == ["Dog", None] and len(rows[0]["scores"]) == 2
    assert "Did you mean 'Dog'" in cli("listen", "-i", files[0], "-m", yamnet_bundle, "--only", "dog", code=1).stderr
    model = edgecil.load(yamnet_bundle, state)
    model.rename("Speech", "talk")
    (event,) = model.listen(speech)
    assert event.label == "talk"
    model.correct(event)
    assert not list(model.listen(speech))
    model.undo()
    model.forget("talk")
    assert "talk" not in model.classify(speech).scores


def test_an_empty_room_is_no_event(yamnet_bundle):
    room = np.concatenate((np.zeros(160_000, np.float32), 0.002 * rng().standard_normal(160_000, np.float32)))
    assert not list(edgecil.load(yamnet_bundle).listen(room))


def test_it_is_extended_adapted_exported_and_trained_from(yamnet, data, cellar, speech, tmp_path):
    with pytest.raises(EdgecilError, match="--data"):
        edgecil.export(yamnet, tmp_path / "bundle")
    few, few_there = (find_clips(x)[::4] for x in (data, cellar))
    run = edgecil.extend(without_detectors(yamnet), few, tmp_path / "run")
    run = edgecil.adapt(run, few_there, domain="cellar", batches=2)
    model = edgecil.load(edgecil.export(run, tmp_path / "bundle"), domain="cellar")
    assert [model.classify(muffled(clip(name))).label for name in TRAINED] == TRAINED
    assert model.classify(speech).label == "Speech"
    own = edgecil.load(edgecil.train(few, tmp_path / "own", from_run=yamnet, detectors=False))
    assert [own.classify(clip(name)).label for name in TRAINED] == TRAINED == own.labels


def test_aft_trains_it_with_no_old_classes_in_the_table(yamnet, data, speech, tmp_path):
    run = edgecil.extend(yamnet, find_clips(data)[9:15], tmp_path / "run", method="aft", batches=2)
    assert run.model_id != edgecil.open_run(yamnet).model_id
    assert [edgecil.load(run).classify(x).label for x in (clip("alarm"), speech)] == ["alarm", "Speech"]


def test_a_download_shows_progress_and_is_checked(shared, yamnet, tmp_path, monkeypatch, capsys):
    whole = (shared / "yamnet" / "yamnet.tflite").read_bytes()
    for name, content in {"whole": whole, "cut": whole[:-1], "altered": whole.replace(b"Speech", b"Spooch")}.items():
        (tmp_path / name).write_bytes(content)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = ["import", "yamnet", "-o", tmp_path / "run", "--url"]
        for name, cause in (("cut", "SHA-256"), ("altered", "SHA-256"), ("missing", "not found")):
            assert cause in cli(*command, f"http://127.0.0.1:{server.server_port}/{name}", code=1).stderr
        assert not (tmp_path / "run").exists()
        monkeypatch.setattr(imports, "SOUNDS", 80)
        commands.main([*map(str, command), f"http://127.0.0.1:{server.server_port}/whole"], standalone_mode=False)
        assert "downloading: 100%" in capsys.readouterr().err
        server.shutdown()
    assert edgecil.open_run(tmp_path / "run").model_id == edgecil.open_run(yamnet).model_id
