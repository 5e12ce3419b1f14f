import shutil

import numpy as np
import pytest

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil.training import readout
from edgecil.training.class_methods import search
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.datasets.finding import find_clips
from support import TRAINED, clip, clips, json_lines, rng


@pytest.fixture(scope="module")
def chimes(work):
    return sounds.write_dataset(work / "chimes", ["chime"], 8, rng(1))


def network_accuracy(run, data):
    found = find_clips(data)
    logits = readout.linear_logits(
        run.weights, readout.clip_embeddings(run.embedder(), Corpus(found, run.front_end), found)
    )
    return np.mean([run.labels[output] == x.label for output, x in zip(logits.argmax(1), found, strict=True)])


def backbone_drift(old, new):
    return sum(np.sum((new.weights[name] - x) ** 2) for name, x in old.weights.items() if name.startswith("convs."))


def test_a_class_is_added_with_the_old_audio_gone(data, chimes, tmp_path):
    edgecil.train(shutil.copytree(data, tmp_path / "old"), tmp_path / "run", epochs=10)
    shutil.rmtree(tmp_path / "old")
    (summary,) = json_lines("extend", tmp_path / "run", chimes, "-o", tmp_path / "new")
    assert summary["labels"] == [*TRAINED, "chime"]
    model = edgecil.load(edgecil.export(tmp_path / "new", tmp_path / "bundle"))
    assert [model.classify(clip(name)).label for name in summary["labels"]] == summary["labels"]


def test_aft_keeps_old_classes_by_sampling_from_the_table(plain_run, data, chimes, tmp_path):
    whole, without = (edgecil.extend(plain_run, chimes, tmp_path, method="aft", batches=60, gamma=x) for x in (20, 0))
    assert min(network_accuracy(whole, data), network_accuracy(whole, chimes)) > 0.9
    assert network_accuracy(without, data) < 0.3


@pytest.mark.parametrize("method", ["ewc", "si"])
def test_a_penalty_holds_the_backbone_still(plain_run, chimes, tmp_path, method):
    old = edgecil.open_run(plain_run)
    held, free = (edgecil.extend(old, chimes, tmp_path, method=method, batches=20, strength=x) for x in (1e9, 0))
    assert backbone_drift(old, held) < backbone_drift(old, free) / 2


def test_taught_classes_follow_a_new_backbone_and_a_rollback_is_exact(plain_run, bundle, chimes, state, tmp_path):
    edgecil.load(bundle, state).teach("bird", clips("chirp"))
    before = edgecil.load(bundle, state).classify(clip("chirp"))
    extended = edgecil.extend(
        plain_run, chimes, tmp_path / "run", method="aft", batches=30, alpha=0, backbone_rate=1e-3
    )
    new = edgecil.load(edgecil.export(extended, tmp_path / "bundle"), state)
    assert extended.model_id != edgecil.open_run(plain_run).model_id
    assert new.classify(clip("chirp")).scores["bird"] > 0.5
    new.teach("bird", clips("chirp", seed=50))
    assert edgecil.load(bundle, state).classify(clip("chirp")) == before


def test_the_search_picks_the_best_point_and_keeps_given_weights(plain_run, chimes, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "PUBLISHED_GRID", {"alpha": (1, 2), "gamma": (0, 20, 0)})
    extended = edgecil.extend(plain_run, chimes, tmp_path, method="aft", search=True, alpha=0.5, batches=30)
    assert (extended.info.stages[-1].settings["alpha"], extended.info.stages[-1].settings["gamma"]) == (0.5, 20)


def test_new_classes_reach_every_domain_and_adapters_are_not_overwritten(adapted, chimes, tmp_path):
    assert "chime" in edgecil.extend(adapted, chimes, tmp_path).domains["cellar"].labels
    with pytest.raises(EdgecilError, match="overwrite the adapters"):
        edgecil.extend(tmp_path, chimes, tmp_path, method="aft")


def test_aft_extends_a_run_of_very_few_clips(tmp_path):
    few = sounds.write_dataset(tmp_path / "few", ["siren", "knock"], 5, rng())
    run = edgecil.train(few, tmp_path / "run", epochs=30, augment=False, detectors=False)
    more = sounds.write_dataset(tmp_path / "more", ["chirp", "alarm"], 5, rng())
    model = edgecil.load(edgecil.extend(run, more, tmp_path / "aft", method="aft", batches=10))
    assert [model.evaluate(folder).accuracy for folder in (few, more)] == [1, 1]
