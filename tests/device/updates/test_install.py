"""The one installer, by way of a file."""

import hashlib
import multiprocessing
import random
import resource
import shutil
import time
from dataclasses import replace

import msgspec
import numpy as np
import pytest

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil_core.formats import signing, storage
from edgecil_core.formats.bundle import SELF_TEST, open_bundle
from edgecil_core.formats.starter import starter_bundle
from edgecil_core.formats.update import Adapter, Offer, Update, make_update, open_update
from edgecil_device.listening.listener import Listener
from edgecil_device.listening.rules import EventRules
from edgecil_device.sources.source import Block
from support import cli, clip, clips, json_lines, muffled, rng, scores_of


@pytest.fixture
def paired(model, state):
    edgecil.trust(edgecil.keygen(), state)
    return model


@pytest.fixture
def write(tmp_path, update, paired):
    """Writes the cellar's adapter again, or another body, signed by the trusted key."""

    def write(revision, body=None, kind="adapter", key=None, backbone=None):
        body = msgspec.msgpack.encode(body) if isinstance(body, Adapter) else body or open_update(update).body
        made = make_update(kind, "cellar", backbone or paired.source.model_id, body, signing.require_key(key), revision)
        made.save(path := tmp_path / f"{time.monotonic_ns()}.update")
        return path

    return write


def test_keygen_keeps_its_key_private_and_never_replaces_it(tmp_path):
    first, second = (cli("keygen").stdout.strip() for _ in range(2))
    (private,) = tmp_path.rglob("signing.key")
    assert first == second and private.stat().st_mode & 0o777 == 0o600
    assert private.read_text().strip() not in cli("trust", private.read_text(), code=1).stderr
    assert json_lines("trust", first) == [{"keys": [first]}] and json_lines("trust", first, "--remove") == [
        {"keys": []}
    ]


def test_each_bad_update_is_refused_with_its_cause_and_changes_nothing(paired, write, update, state, tmp_path):
    adapter = msgspec.msgpack.decode(open_update(update).body, type=Adapter)
    paired.install(write(10))
    good, edit, bundle = open_update(write(20)), msgspec.structs.replace, paired.source

    def saved(offer=good.offer, body=good.body):
        Update(offer, body).save(path := tmp_path / f"{time.monotonic_ns()}.update")
        return path

    def with_arrays(**changes):
        return edit(adapter, packed_domain=replace(adapter.domain(), **changes).pack())

    (cut := tmp_path / "cut.update").write_bytes(write(20).read_bytes()[:-100])
    with (huge := tmp_path / "huge.update").open("wb") as file:
        file.truncate(storage.MAX_RECORD_BYTES + 1)
    edgecil.keygen(tmp_path / "other.key")
    manifest, files = msgspec.msgpack.decode(bundle.pack())
    self_test = adapter.domain().adapter
    refusals = [
        (update, "not signed"),
        (write(20, key=tmp_path / "other.key"), "does not trust"),
        (saved(body=bytes(good.body[:-1]) + b"!"), "altered"),
        (
            saved(
                Offer(msgspec.msgpack.encode(edit(good.offer.terms, revision=21)), good.offer.key, good.offer.signature)
            ),
            "altered",
        ),
        (saved(body=good.body[:-9]), "cut off"),
        (cut, "truncated"),
        (write(9), "older than the installed 10"),
        (write(10, edit(adapter, packed_domain=b"")), "Another update"),
        (write(20, backbone="0123"), "another backbone"),
        (write(20, edit(adapter, model_id="0123")), "another backbone"),
        (huge, "limit"),
        (write(20, edit(adapter, info=edit(adapter.info, name="../../x"))), "outside"),
        (write(20, msgspec.msgpack.encode([manifest, files | {"../x.onnx": b""}]), "bundle"), "not a name"),
        (write(20, with_arrays(adapter=self_test | {SELF_TEST: -self_test[SELF_TEST]})), "self-test"),
        (write(20, with_arrays(packed_table=adapter.domain().packed_table | {"means": np.zeros(3)})), "damaged"),
    ]
    before = (
        hashlib.sha256((state / "state.sqlite").read_bytes()).digest(),
        scores_of(paired, muffled(clip("siren"))).tolist(),
    )
    for path, cause in refusals:
        with pytest.raises(EdgecilError, match=cause):
            paired.install(path)
    paired.install(write(10))
    after = (
        hashlib.sha256((state / "state.sqlite").read_bytes()).digest(),
        scores_of(paired, muffled(clip("siren"))).tolist(),
    )
    assert after == before and paired.revision == 10
    assert paired.install(update, unsigned=True) == "cellar"


def test_rollback_is_exact_and_keeps_what_was_taught_in_the_adapter(paired, write, bundle, state):
    before = scores_of(paired, muffled(clip("siren")))
    paired.install(write(10))
    assert paired.rollback() == 0 and np.array_equal(scores_of(paired, muffled(clip("siren"))), before)
    paired.install(write(11))
    paired.set_domain("cellar", remember=True)
    paired.teach("chime", clips("chime"))
    assert json_lines("rollback", "-m", bundle, "--state", state) == [{"revision": 0}]
    assert paired.domains == ["base"] and paired.classify(clip("chime")).label == "chime"
    assert "no update to roll back" in cli("rollback", "-m", bundle, "--state", state, code=1).stderr


def test_old_versions_are_cleared_away(paired, write, state):
    for revision in range(1, 9):
        paired.install(path := write(revision))
    assert (state / "state.sqlite").stat().st_size < 5 * path.stat().st_size
    assert [paired.rollback(), paired.rollback()] == [7, 6]
    with pytest.raises(EdgecilError, match="no longer on the device"):
        paired.rollback()


def test_what_is_taught_survives_a_new_backbone_and_its_rollback(paired, write, new_backbone, bundle, state):
    paired.teach("chime", clips("chime"))
    paired.install(write(10, new_backbone.pack(), "bundle"))
    restarted = edgecil.load(bundle, state)
    assert [restarted.classify(clip(name)).label for name in ("chime", "chirp")] == ["chime", "chirp"]
    paired.teach("dull knock", [muffled(x) for x in clips("knock")])
    paired.rollback()
    assert restarted.source.model_id == open_bundle(bundle).model_id and "chirp" not in restarted.labels
    assert [restarted.classify(x).label for x in (clip("chime"), muffled(clip("knock")))] == ["chime", "dull knock"]
    with pytest.raises(EdgecilError, match="cannot use what this device was taught"):
        paired.install(write(11, starter_bundle().pack(), "bundle"))


@pytest.mark.parametrize("same_shape", [True, False])
def test_a_listener_swaps_bundles_in_the_middle_of_a_sound_and_misses_none(
    paired, write, new_backbone, cnn14, same_shape
):
    new, names, decisions = new_backbone if same_shape else open_bundle(cnn14), ["siren", "alarm", "buzzer"], []
    listener, heard = Listener(paired.watcher, 16_000, 0.1, EventRules(0.4, 0.5, 2), decisions.append), []
    for number, chunk in enumerate(np.split(sounds.scene(names, rng(), 7), 210)):
        if number == 97:
            paired.install(write(10, new.pack(), "bundle"))
        heard += listener.push(Block(chunk, 16_000, number / 10, time.monotonic()))
    assert not same_shape or [x.time for x in decisions] == pytest.approx(np.arange(1, 211) / 10)
    heard += listener.finish()
    for ongoing in (True, False):
        reports = [(x.label, round(x.start)) for x in heard if x.ongoing == ongoing]
        assert reports == list(zip(names, (2, 9, 16), strict=True))
    assert decisions[-1].embedding_id == new.model_id


def _install(bundle, state, path, ready, most_bytes=resource.RLIM_INFINITY):
    model = edgecil.load(bundle, state)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    ready.send(None)
    try:
        model.install(path)
        ready.send("installed")
    except EdgecilError as error:
        ready.send(str(error))


@pytest.mark.slow
def test_after_any_of_200_kills_or_a_full_disk_it_starts_whole(paired, write, bundle, two_domains, state, tmp_path):
    paired.teach("chime", clips("chime", 2))
    paths = write(10), write(10, open_bundle(two_domains).pack(), "bundle")
    context, chance, outcomes, longest = multiprocessing.get_context("fork"), random.Random(0), set(), [0, 0]

    def attempt(which, wait, *limit):
        shutil.rmtree(copy := tmp_path / "copy", ignore_errors=True)
        ours, theirs = context.Pipe()
        child = context.Process(
            target=_install, args=(bundle, shutil.copytree(state, copy), paths[which], theirs, *limit)
        )
        child.start()
        assert ours.poll(60) and ours.recv() is None
        started, said = time.monotonic(), ours.poll(wait) and ours.recv()
        child.kill()
        longest[which] = longest[which] or time.monotonic() - started
        child.join()
        torn, model = any(copy.glob("*-journal")), edgecil.load(bundle, copy)
        assert (model.revision, model.domains) in [(0, ["base"]), (10, ["base", "cellar"])] and model.taught == {
            "chime": 2
        }
        outcomes.add((model.revision, torn))
        return model, said

    assert [attempt(which, 60)[1] for which in (0, 1)] == ["installed"] * 2
    for trial in range(200):
        model, _ = attempt(trial % 2, chance.uniform(0, 1.1) * longest[trial % 2])
        assert trial % 20 or model.classify(clip("chime")).label == "chime"
    assert {(0, False), (0, True), (10, False)} <= outcomes
    model, said = attempt(0, 60, 500_000)
    assert "free space" in said and model.revision == 0
