import json
import os
import shutil
import tarfile
from dataclasses import replace

import msgspec
import pytest

import edgecil
from edgecil import EdgecilError
from edgecil_core.formats import starter
from edgecil_core.formats.bundle import open_bundle
from support import ROOT, clip


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "copy")


@pytest.mark.parametrize("damage", [lambda x: x[: len(x) // 2], lambda x: x.replace(b"e", b"f", 40), lambda x: b""])
def test_damage_to_any_file_of_a_bundle_is_found(copy, damage):
    for path in sorted(copy.iterdir()):
        whole = path.read_bytes()
        if damage(whole) != whole:
            path.write_bytes(damage(whole))
            with pytest.raises(EdgecilError, match="damaged"):
                edgecil.load(copy)
            path.write_bytes(whole)
    assert edgecil.load(copy).labels


def test_a_newer_format_asks_for_an_upgrade(copy):
    (copy / "bundle.json").write_text(json.dumps(json.loads((copy / "bundle.json").read_text()) | {"version": 99}))
    with pytest.raises(EdgecilError, match="Upgrade"):
        edgecil.load(copy)


def test_a_save_that_fails_at_any_file_leaves_the_old_bundle(copy, two_domains, monkeypatch):
    new, sync = open_bundle(two_domains), os.fsync
    # Each file is synced, and then the folder. Before the last of those, the new bundle is in place.
    for failing in range(2 * len(list(two_domains.iterdir())) - 1):
        calls = iter(range(99))

        def fill_the_disk(descriptor, calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(28, "No space left on device")
            sync(descriptor)

        monkeypatch.setattr(os, "fsync", fill_the_disk)
        with pytest.raises(EdgecilError, match="No space"):
            new.save(copy)
        assert edgecil.load(copy).domains == ["base"]
    monkeypatch.setattr(os, "fsync", sync)
    (copy / "notes.txt").touch()
    new.save(copy)
    assert {path.name for path in copy.iterdir()} == {path.name for path in two_domains.iterdir()} | {"notes.txt"}


@pytest.mark.training
def test_a_bundle_is_never_written_over_a_run(run):
    with pytest.raises(EdgecilError, match="holds a run"):
        edgecil.export(run, run)


@pytest.mark.parametrize("archive", sorted((ROOT / "tests" / "stored").glob("*.tar.xz")), ids=lambda path: path.name)
def test_what_a_release_stored_still_gives_its_scores(archive, tmp_path):
    """Each archive was written by the release that brought its format. Never write one again."""
    with tarfile.open(archive) as tar:
        tar.extractall(tmp_path, filter="data")
    rebuilt = edgecil.load(tmp_path / "bundle", tmp_path / "new-state")
    rebuilt.install(tmp_path / "cellar.update")
    rebuilt.load_taught(tmp_path / "chime.taught")
    models = {
        "run": edgecil.load(tmp_path / "run", tmp_path / "no-state"),
        "onnx": edgecil.load(tmp_path / "bundle", tmp_path / "state", engine="onnx"),
        "tflite": edgecil.load(tmp_path / "bundle", tmp_path / "state", engine="tflite"),
        "rebuilt": rebuilt,
    }
    if (tmp_path / "paired").exists():
        first_starter = starter.earlier_starter(next(iter(starter.EARLIER_ARCHIVES)))
        models["starter"] = edgecil.load(first_starter, tmp_path / "paired")
        models["tagger"] = edgecil.load(tmp_path / "tagger")
        assert edgecil.load(state=tmp_path / "paired").classify(tmp_path / "sounds" / "chime.wav").label == "chime"
        models["updated"] = edgecil.load(tmp_path / "first-bundle", tmp_path / "paired")
        assert models["updated"].revision == 20 and len(edgecil.trust(state=tmp_path / "paired")) == 1
    for expected in json.loads((tmp_path / "expected.json").read_text()):
        result = models[expected["model"]].classify(tmp_path / expected["file"])
        assert (result.domain, result.scores) == (expected["domain"], pytest.approx(expected["scores"], abs=0.02))
    assert [event.label for event in models["onnx"].events()] == ["bell"]
    assert "bell" in [event.label for event in models["tflite"].listen(tmp_path / "sounds" / "chime.wav")]


def test_a_bundle_keeps_its_own_heads_settings_and_an_unknown_kind_asks_for_an_upgrade(bundle, tmp_path):
    stored = open_bundle(bundle)
    base = stored.domains["base"]

    def saved_with(**changes):
        head = msgspec.to_builtins(base.info.head) | changes
        replace(stored, domains={"base": replace(base, info=msgspec.structs.replace(base.info, head=head))}).save(
            tmp_path / "b"
        )
        return tmp_path / "b"

    assert edgecil.load(saved_with()).classify(clip("siren")).label == "siren"
    assert edgecil.load(saved_with(known_score=1.0)).classify(clip("siren")).label is None
    with pytest.raises(EdgecilError, match=r"'forest'.*Upgrade"):
        edgecil.load(saved_with(kind="forest"))


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_state_is_evaluated_as_it_is_and_survives_a_lost_header(version, tmp_path):
    with tarfile.open(ROOT / "tests" / "stored" / f"format-{version}.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    bundle, state = tmp_path / "bundle", tmp_path / "state"
    before = {path: path.read_bytes() for path in state.iterdir()}
    labels = [x.label for x in edgecil.evaluate_events(bundle, background=tmp_path / "sounds", state=state).labels]
    assert "bell" in labels and {path: path.read_bytes() for path in state.iterdir()} == before
    (state / "state.sqlite").write_bytes(bytes(16) + before[state / "state.sqlite"][16:])
    assert edgecil.load(bundle, state).labels == labels
