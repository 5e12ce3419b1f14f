"""A state on a card that fails."""

import random
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing

import pytest

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil_core.formats import signing
from edgecil_core.formats.update import make_update, open_update
from support import COMMAND, ROOT, cli, clip, clips, need, scores_of
from support.parts import Served, wait_until

PAGE = 4_096


@pytest.fixture
def used(model, state, update, tmp_path):
    """With a key, an adapter, lessons, a rename and a chosen domain."""
    edgecil.trust(edgecil.keygen(), state)
    terms, body = open_update(update).offer.terms, open_update(update).body
    make_update("adapter", "cellar", terms.backbone, body, signing.require_key(None), 7).save(tmp_path / "7.update")
    model.teach("chime", clips("chime", 2))
    model.install(tmp_path / "7.update")
    model.teach("bird", clips("chirp", 2))
    model.rename("siren", "police")
    model.set_domain("base", remember=True)
    return model


def summary(model, state):
    return model.taught, model.labels, model.domains, model.domain, model.revision, edgecil.trust(state=state)


def damaged(data, chance):
    """The first pages hold the tables, and most of the rest is one adapter. So they get their share."""
    data, way = bytearray(data), chance.choice(["bit", "bit", "bits", "page", "cut", "header"])
    place = chance.randrange(chance.choice([4 * PAGE, len(data)]))
    if way == "cut":
        return bytes(data[: chance.choice([0, place, place // PAGE * PAGE, len(data) - PAGE])])
    if way == "page":
        data[place // PAGE * PAGE : (place // PAGE + 1) * PAGE] = chance.choice([bytes(PAGE), chance.randbytes(PAGE)])
    elif way == "header" and chance.random() < 0.4:
        data[:100] = chance.choice([bytes(100), chance.randbytes(100)])
    else:
        places = [chance.randrange(100)] if way == "header" else [place]
        for place in places + [chance.randrange(len(data)) for _ in range(20) if way == "bits"]:
            data[place] ^= 1 << chance.randrange(8)
    return bytes(data)


@pytest.mark.slow
def test_after_any_of_200_kinds_of_damage_it_starts_with_everything_and_goes_on_learning(
    used, bundle, state, update, tmp_path, caplog
):
    expected, whole, mended = summary(used, state), (state / "state.sqlite").read_bytes(), 0
    scores = scores_of(used, clip("chime"))
    for seed in range(200):
        shutil.rmtree(copy := tmp_path / "copy", ignore_errors=True)
        (shutil.copytree(state, copy) / "state.sqlite").write_bytes(data := damaged(whole, random.Random(seed)))
        caplog.clear()
        model = edgecil.load(bundle, copy)
        assert summary(model, copy) == expected, seed
        with pytest.raises(EdgecilError, match="not signed"):
            model.install(update)
        if not seed % 10:
            assert (scores_of(model, clip("chime")) == scores).all()
        assert (model.undo(), model.rollback()) == ("renaming 'siren' to 'police'", 0), seed
        if kept := list(copy.glob("state.damaged-*.sqlite")):
            assert kept[0].read_bytes() == data and "Everything was recovered" in caplog.text, seed
            mended += 1
    assert mended > 120


def test_with_the_backup_damaged_too_it_starts_says_what_is_lost_and_still_wants_signatures(
    used, bundle, state, update, tmp_path, caplog
):
    expected, outcomes = summary(used, state), set()
    for seed in range(60):
        shutil.rmtree(copy := tmp_path / "copy", ignore_errors=True)
        chance = random.Random(seed)
        for path in sorted(shutil.copytree(state, copy).glob("state*.sqlite")):
            path.write_bytes(damaged(path.read_bytes(), chance))
        caplog.clear()
        model = edgecil.load(bundle, copy)
        outcomes.add(is_whole := summary(model, copy) == expected)
        assert is_whole or "lost" in caplog.text, seed
        with pytest.raises(EdgecilError, match="not signed"):
            model.install(update)
        model.teach("new", clip("knock"))
    assert outcomes == {True, False}


def test_a_damaged_backup_is_made_anew_before_it_is_needed(used, bundle, state, caplog):
    expected = summary(used, state)
    for name in ("state.backup.sqlite", "state.sqlite"):
        (state / name).write_bytes((state / name).read_bytes()[:-PAGE])
        assert summary(edgecil.load(bundle, state), state) == expected
    assert "backup was damaged" in caplog.text


@pytest.mark.parametrize("seed", range(30))
def test_a_state_of_format_2_which_has_no_backup_gives_what_is_intact(update, tmp_path, caplog, seed):
    with tarfile.open(ROOT / "tests/stored/format-2.tar.xz") as tar:
        tar.extractall(
            tmp_path,
            [x for x in tar if x.name.removeprefix("./").startswith(("paired", "first"))],
            filter="data",
        )
    state, bundle = tmp_path / "paired", tmp_path / "first-bundle"
    expected = summary(edgecil.load(bundle, whole := shutil.copytree(state, tmp_path / "whole")), whole)
    (state / "state.sqlite").write_bytes(damaged((state / "state.sqlite").read_bytes(), random.Random(seed)))
    model = edgecil.load(bundle, state)
    assert summary(model, state) == expected or "lost" in caplog.text
    with pytest.raises(EdgecilError, match="not signed"):
        model.install(update)


def test_a_later_releases_state_is_left_alone(used, bundle, state):
    with closing(sqlite3.connect(state / "state.sqlite")) as connection, connection:
        connection.execute("PRAGMA user_version = 7")
        connection.execute("UPDATE head SET version = 7")
    before = (state / "state.sqlite").read_bytes()
    with pytest.raises(EdgecilError, match="Upgrade"):
        edgecil.load(bundle, state)
    assert (state / "state.sqlite").read_bytes() == before


def test_a_running_service_notices_damage_mends_it_and_says_so(used, bundle, state):
    with Served("-m", bundle, "-i", "-", "--state", state) as device:
        assert device.get("/health")["receivers"]["state"]["problem"] is None
        with (state / "state.sqlite").open("r+b") as file:
            file.seek(100 * PAGE + 9)
            file.write(b"rot")
        assert "Everything was recovered" in wait_until(lambda: device.get("/health")["receivers"]["state"]["problem"])
        assert "edgecil_state_healthy 0" in device.get("/metrics")
        assert device.request("/api/undo", {})[0] == 200


def test_damaged_events_cost_only_themselves(used, bundle, state, caplog):
    list(used.listen(clip("alarm")))
    (state / "events.sqlite").write_bytes(b"rot" * 999)
    (event,) = used.listen(clip("knock"))
    assert [x.id for x in used.events()] == [event.id] and "can no longer be corrected" in caplog.text


KILLED_WHILE_WRITING = """import os, sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
connection.execute("PRAGMA cache_size = 1")
connection.execute("UPDATE records SET data = zeroblob(500000)")
os._exit(9)"""


def test_it_starts_on_a_disk_that_went_read_only_after_a_kill(used, bundle, state, tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    need(not subprocess.run([*private, "true"]).returncode, "a folder cannot be mounted read-only here")
    subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, state / "state.sqlite"])
    assert (state / "state.sqlite-journal").stat().st_size

    def read_only(*arguments):
        script = 'mount --bind -o ro "$0" "$0" && exec "$@"'
        command = [*private, "sh", "-c", script, state, *COMMAND, *arguments, "-m", bundle, "--state", state]
        return subprocess.run(command, capture_output=True, text=True)

    heard = read_only("listen", "-i", sounds.write_wav(tmp_path / "a.wav", clip("chime")))
    assert heard.returncode == 0 and "chime 0." in heard.stdout and "Everything was recovered" in heard.stderr
    refused = read_only("undo")
    assert refused.returncode == 1 and "Cannot use the state" in refused.stderr
    assert "Undid renaming" in cli("undo", "-m", bundle, "--state", state).stdout
