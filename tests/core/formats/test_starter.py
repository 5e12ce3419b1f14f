from dataclasses import replace

import msgspec
import numpy as np
import pytest

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil_core.datasets.clips import labels_of
from edgecil_core.datasets.finding import find_clips
from edgecil_core.formats import starter
from edgecil_export.export import build_bundle
from edgecil_export.quantize import quantize_kernels
from support import (
    TRAINED,
    beeps,
    cli,
    clip,
    clips,
    in_room,
    json_lines,
    labels,
    muffled,
    over,
    rng,
    without_detectors,
    write_muffled,
)
from tools.accuracy import scenes

# Guards against a broken starter. docs/results.md has the figure, beside its target.
LEAST_BARKS = 0.6


@pytest.fixture(scope="module")
def barks(shared):
    """None of them is in its training."""
    return [x.path for x in find_clips(shared / "urbansound8k", [2]) if x.label == "dog_bark"]


def share_named(model, paths, label):
    return np.mean([model.classify(path).label == label for path in paths])


def test_it_is_small_and_its_run_exports_to_the_files_that_ship():
    shipped, rebuilt = starter.starter_bundle(), build_bundle(edgecil.open_run("starter"))
    assert starter.ARCHIVE.stat().st_size <= 2_000_000 and shipped.model_id == rebuilt.model_id
    scores = [
        list(edgecil.load(bundle, engine=engine).classify(clip("alarm")).scores.values())
        for bundle in (shipped, rebuilt)
        for engine in ("onnx", "tflite")
    ]
    assert np.ptp(scores, axis=0).max() < 0.05 and np.max(scores) > 0.2


def test_commands_use_it_when_no_model_is_named(tmp_path):
    folder = sounds.write_dataset(tmp_path, ["chime"], 5, rng())
    assert {"dog", "glass_breaking", "speech", "music"} < set(json_lines("inspect")[0]["labels"])
    cli("teach", "front door", folder / "chime")
    heard = sounds.write_wav(tmp_path / "heard.wav", sounds.scene(["chime"], rng(7)))
    assert [row["label"] for row in json_lines("classify", heard) + json_lines("listen", "-i", heard)] == [
        "front door"
    ] * 2


def test_the_tour_teaches_the_doorbell_and_leaves_nothing_behind(tmp_path):
    before, after = cli("tour").stdout.split("listens again")
    assert "my doorbell 0." not in before and "my doorbell 0." in after and "smoke_alarm 0." in after
    assert not (tmp_path / "home").exists()


def test_it_names_other_recordings_of_dogs_and_of_speech(shared, barks):
    model = edgecil.load()
    assert share_named(model, barks, "dog") >= LEAST_BARKS
    digits = [model.classify(x.path).label for x in find_clips(shared / "fsdd", [1], "folder")]
    assert np.mean([label not in ("speech", None) for label in digits]) <= 0.05
    assert digits.count("speech") >= 0.9 * len(digits)


def test_adapting_to_a_room_helps_its_classes_and_spares_the_others(shared, tmp_path):
    (place,), clips = scenes.places(shared, 1, 3), find_clips(shared / "esc50", [1, 2])
    own = labels_of(clips)[1::10]
    training = scenes.heard_in(place, "hall", [x for x in clips if x.fold == 1 and x.label in own], tmp_path)
    test = scenes.heard_in(place, "hall", [x for x in clips if x.fold == 2], tmp_path)
    bundle = build_bundle(
        edgecil.adapt(without_detectors(edgecil.open_run("starter")), training, tmp_path / "run", domain="hall")
    )
    is_own, models = (
        np.array([x.label in own for x in test]),
        [edgecil.load(bundle, domain=x) for x in ("base", "hall")],
    )
    before, after = (np.array([model.classify(x.path).label == x.label for x in test]) for model in models)
    assert after[is_own].mean() > before[is_own].mean() and after[~is_own].mean() > before[~is_own].mean() - 0.03


@pytest.mark.parametrize(("hertz", "on", "off"), [(3_150, 0.5, 0.5), (2_900, 0.1, 0.1), (3_400, 0.25, 0.08)])
def test_a_smoke_alarm_is_heard_over_talk_and_a_low_timer_is_none(television, hertz, on, off):
    model = edgecil.load()
    (alarm,) = (
        x for x in model.listen(over(television[0][:192_000], beeps(hertz, on, off), [5])) if x.label != "speech"
    )
    assert alarm.label == "smoke_alarm" and alarm.alerted < 7
    assert "smoke_alarm" not in labels(model, in_room(beeps(hertz / 2, on, off)))


def test_room_noise_raises_no_event():
    assert not list(edgecil.load().listen(scenes.quiet_hour(rng()).reshape(12, -1)[:, :320_000].ravel()))


def test_a_class_that_loses_to_an_unwanted_one_is_not_reported(barks):
    assert share_named(edgecil.load(only=["cat", "crow", "cow"]), barks, None) > 0.9


@pytest.mark.parametrize("settings", [{}, {"epochs": 2}])
def test_training_from_it_needs_few_clips(data, tmp_path, settings):
    run = edgecil.train(find_clips(data)[::4], tmp_path / "run", from_run="starter", **settings)
    model = edgecil.load(edgecil.export(run, tmp_path / "bundle"))
    assert [model.classify(clip(name)).label for name in [*TRAINED, "chirp"]] == [*TRAINED, None]
    same = np.array_equal(*(x.weights["convs.block3_first.weight"] for x in (run, edgecil.open_run("starter"))))
    assert same == (not settings)


@pytest.mark.parametrize(
    ("settings", "cause"), [({"width": 2}, "comes from the run"), ({"backbone": "cnn14"}, "backbone")]
)
def test_its_shape_cannot_be_changed(data, tmp_path, settings, cause):
    with pytest.raises(EdgecilError, match=cause):
        edgecil.train(data, tmp_path, from_run="starter", **settings)


@pytest.mark.parametrize("settings", [{}, {"batches": 10}, {"unlabelled": True}])
def test_an_adapter_fits_the_one_in_the_package_and_keeps_every_class(barks, state, tmp_path, settings):
    folder = write_muffled(tmp_path / "cellar", ["siren", "knock"], 5)
    (folder / "knock").rename(folder / "door_wood_knock")
    with pytest.raises(EdgecilError, match="-o"):
        edgecil.adapt("starter", folder, domain="cellar")
    run = edgecil.adapt("starter", folder, tmp_path / "run", domain="cellar", **settings)
    model = edgecil.load(state=state)
    model.teach("chime", clips("chime"))
    model.set_domain(model.install(edgecil.export(run, tmp_path / "cellar.update", domain="cellar")))
    assert model.classify(clip("chime")).label == "chime"
    assert np.mean([model.classify(muffled(scenes.read(x))).label == "dog" for x in barks]) >= LEAST_BARKS / 2
    assert "unlabelled" in settings or model.classify(muffled(clip("knock"))).label == "door_wood_knock"


def test_a_later_starter_carries_what_was_taught_on_this_one(state, tmp_path):
    edgecil.load(state=state).teach("chime", clips("chime"))
    run = edgecil.open_run("starter")
    base = run.domains["base"]
    renamed = replace(base, info=msgspec.structs.replace(base.info, embedding_id="a later one"))
    later = replace(run, domains={"base": renamed}, earlier_embeddings={run.model_id: base.way_to_base()})
    kernels = {name: x.integers for name, x in quantize_kernels(run.info.graph, run.weights).items()}
    starter.write_starter(path := tmp_path / "starter.zip", later, build_bundle(later), kernels)
    assert edgecil.load(starter.starter_bundle(path), state).classify(clip("chime")).label == "chime"
    assert list(starter.starter_run(path).earlier_embeddings) == [run.model_id]
