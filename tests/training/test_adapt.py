import shutil
from itertools import product

import numpy as np
import pytest

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil_core.datasets.finding import find_clips
from support import TRAINED, beeps, cli, clip, in_room, json_lines, muffled, rng, scores_of, write_scene


def test_an_adapter_helps_and_changes_only_norms_and_classifier(run, adapted, cellar):
    old, new = edgecil.open_run(run), edgecil.open_run(adapted)
    assert new.info.stages[-1].validation_accuracy > new.info.stages[-1].accuracy_before
    assert all(np.array_equal(array, new.weights[name]) for name, array in old.weights.items())
    changed = {name for name, x in new.domains["cellar"].adapter.items() if not np.array_equal(x, old.weights[name])}
    assert changed == {name for name in old.weights if not name.startswith("convs.")}


def test_adding_a_domain_leaves_the_earlier_ones_bit_identical(bundle, adapted, two_domains, data, tmp_path):
    three = edgecil.export(
        edgecil.adapt(adapted, data, tmp_path / "run", domain="hall", batches=3), tmp_path / "bundle"
    )
    for (earlier, domain), engine in product(((bundle, "base"), (two_domains, "cellar")), ("onnx", "tflite")):
        before, after = (edgecil.load(x, domain=domain, engine=engine) for x in (earlier, three))
        assert np.array_equal(scores_of(before, clip("knock")), scores_of(after, clip("knock")))


def test_a_domain_scores_only_the_classes_that_it_has(run, cellar):
    some = [x for x in find_clips(cellar) if x.label in ("buzzer", "siren")]
    model = edgecil.load(edgecil.adapt(edgecil.open_run(run), some, domain="cellar", batches=10), domain="cellar")
    assert model.classify(muffled(clip("siren"))).label == "siren"
    assert model.classify(muffled(clip("knock"))).scores["knock"] == 0


def test_unlabelled_audio_adapts_the_statistics_alone(run, cellar, tmp_path):
    (result,) = json_lines("adapt", run, cellar / "knock", "--domain", "cellar", "-o", tmp_path)
    assert (result["method"], result["held_out"], result["after"]) == ("bn-statistics", 0, None)
    new = edgecil.open_run(tmp_path)
    changed = {name for name, x in new.domains["cellar"].adapter.items() if not np.array_equal(x, new.weights[name])}
    assert {name.rpartition(".")[2] for name in changed} == {"running_mean", "running_var", "num_batches_tracked"}


def test_on_clips_it_gives_their_counts_and_claims_nothing_more(plain_run, data, tmp_path):
    copy = shutil.copytree(plain_run, tmp_path / "run")
    printed = cli("adapt", copy, data, "--domain", "same", "--batches", 3).stdout
    stage = edgecil.open_run(copy).info.stages[-1]
    assert stage.domain == "same" and (stage.accuracy_before, len(stage.validation_clips)) == (1, 8)
    assert f"Of 8 held-out clips, 8 got their label before, and {8 * stage.validation_accuracy:g} after." in printed
    assert "say nothing of misses and false alarms" in printed and "as well" not in printed


def test_it_counts_the_sites_events_before_and_after_even_where_it_replaces_the_run(run, plain_run, cellar, tmp_path):
    site = write_scene(tmp_path / "site" / "night.wav", TRAINED * 2, muffled).parent
    copy = shutil.copytree(run, tmp_path / "run")
    assert "nothing at" in cli("adapt", copy, cellar, "--domain", "cellar", "--site", "missing", code=1).stderr
    assert list(edgecil.open_run(copy).domains) == ["base"]
    (result,) = json_lines("adapt", copy, cellar, "--domain", "cellar", "--batches", 60, "--site", site)
    found = {}
    for name, model in (("before", run), ("after", copy)):
        counts = [(x["label"], x["found"], x["false_alarms"]) for x in result["events"] if x["model"] == name]
        assert counts == [(x.label, x.found, x.false_alarms) for x in edgecil.evaluate_events(model, site).labels]
        found[name] = sum(count for _, count, _ in counts)
    assert found["before"] <= 4 and found["after"] >= 7
    printed = cli("adapt", plain_run, site, "--domain", "cellar", "--batches", 3, "-o", tmp_path / "other").stdout
    assert "false alarms" in printed and "has learned from these recordings" in printed


def test_unknown_classes_and_reserved_names_are_refused(run, cellar, tmp_path):
    shutil.copytree(cellar / "knock", tmp_path / "data" / "thunder")
    with pytest.raises(EdgecilError, match="no class 'thunder'"):
        edgecil.adapt(run, tmp_path / "data", domain="cellar")
    with pytest.raises(EdgecilError, match="'auto' cannot name"):
        edgecil.adapt(run, cellar, domain="auto")
    assert list(edgecil.open_run(run).domains) == ["base"]


def test_a_real_speaker_is_learned_and_recognized(shared, tmp_path):
    run = edgecil.train(shared / "fsdd" / "jackson", tmp_path / "run", folds=[2], epochs=15, detectors=False)
    run = edgecil.adapt(run, shared / "fsdd" / "theo", domain="theo", folds=[2], batches=100)
    bundle = edgecil.export(run, tmp_path / "bundle")
    base, auto = (edgecil.evaluate(bundle, shared / "fsdd" / "theo", folds=[1], domain=x) for x in ("base", "auto"))
    assert base.accuracy < 0.7 and auto.accuracy > 0.9 and auto.domains == {"theo": 50}
    stranger = [edgecil.load(bundle).classify(x.path).fits_domain for x in find_clips(shared / "fsdd" / "nicolas", [1])]
    assert np.mean(stranger) < 0.5


def test_recordings_that_hold_nothing_stop_the_false_alarms_of_built_in_and_taught_sounds(run, bundle, tmp_path):
    time = np.arange(24_000) / 16_000
    hum = sounds.SOUNDS["buzzer"](time, rng(5)) * 0.3 + 0.05 * np.sin(2 * np.pi * 1_500 * time)
    site = np.concatenate([in_room(x, before=3) for x in (hum, beeps(1_030, 0.5, 0.5))])
    sounds.write_wav(tmp_path / "site" / "night.wav", site)
    model = edgecil.load(bundle, tmp_path / "state")
    model.teach("timer", [in_room(beeps(1_000, 0.5, 0.5), seed=seed) for seed in range(3)])
    assert [event.label for event in model.listen(site * 0.7)] == ["buzzer", "timer"]
    cli("adapt", run, tmp_path / "site", "--domain", "site", "--background", "-o", tmp_path / "run")
    model.install(edgecil.export(tmp_path / "run", tmp_path / "site.update", domain="site"))
    model.set_domain("site")
    assert list(model.listen(site * 0.7)) == []
    true = np.concatenate((clip("buzzer"), in_room(beeps(1_000, 0.5, 0.5))))
    assert [event.label for event in model.listen(true)] == ["buzzer", "timer"]
