import re
import shutil
import sqlite3
import subprocess
import threading
from contextlib import closing

import pytest

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil_core.heads.discriminant import Head
from support import COMMAND, TRAINED, cli, clip, clips, muffled, need, rng, scores_of
from support.parts import Served, wait_until


def test_a_writer_that_holds_the_state_stalls_neither_listening_nor_its_events(model, bundle, state):
    model.teach("chime", clips("chime"))
    stream = model.stream()
    with (
        Served("-m", bundle, "-i", "-", "--state", state) as device,
        closing(sqlite3.connect(state / "state.sqlite")) as writer,
    ):
        device.keep_hearing()
        writer.execute("BEGIN EXCLUSIVE")
        start = device.get("/health")["sources"]["pipe"]["decisions"]
        # The writer never lets go, so a stall would be for good.
        wait_until(lambda: device.get("/health")["sources"]["pipe"]["decisions"] > start + 50, 20)
        device.hear(sounds.scene(["chime"], rng(), 9))
        event = device.next_json()
        assert event["label"] == "chime" and event["id"] and len(stream.push(clip("chime"))) == 30
        assert device.get("/api/status")["sources"]["pipe"]["dropped_seconds"] == 0


def test_the_thread_that_hears_never_solves_a_head(two_domains, state, monkeypatch):
    model, solvers, solve = edgecil.load(two_domains, state), [], Head.__init__
    stream = model.stream()
    monkeypatch.setattr(Head, "__init__", lambda *x: solvers.append(threading.current_thread()) or solve(*x))
    cli("teach", "chime", sounds.write_wav(state.parent / "a.wav", clip("chime")), "-m", two_domains, "--state", state)
    wait_until(lambda: "chime" in stream.push(clip("siren"))[-1].labels)
    assert stream.push(muffled(sounds.scene(TRAINED, rng())))[-1].domain == "cellar"
    assert len(solvers) == 2 and threading.current_thread() not in solvers


def test_what_is_reported_as_saved_has_been_synced_with_its_folder(model, bundle, state, tmp_path):
    """A commit is the removal of the journal, which a power cut takes back unless the folder is synced after it."""
    need(shutil.which("strace"), "strace is not installed")
    model.teach("chime", clip("chime"))
    trace = [
        "strace",
        "-f",
        "-y",
        "-o",
        tmp_path / "trace",
        "-e",
        "trace=fsync,fdatasync,unlink,unlinkat,rename,renameat,renameat2",
    ]
    for command, files in ((("rename", "chime", "bell"), 2), (("save", "-o", state / "bell.taught"), 1)):
        subprocess.run([*trace, *COMMAND, *command, "-m", bundle, "--state", state], check=True, capture_output=True)
        calls = [
            line
            for line in (tmp_path / "trace").read_text().splitlines()
            if str(state) in line and line.endswith("= 0")
        ]
        commits = [number for number, line in enumerate(calls) if re.search("unlink|rename", line.split("(")[0])]
        assert len(commits) == files
        assert all("sync(" in calls[x - 1] and re.search(rf"sync\(\d+<{state}>", calls[x + 1]) for x in commits)


@pytest.mark.parametrize("deleted", ["state.sqlite", ""])
def test_an_id_is_not_used_again_after_the_state_is_deleted(model, state, deleted):
    model.teach("chime", clip("chime"))
    (old,) = model.listen(clip("siren"))
    (state / deleted).unlink() if deleted else shutil.rmtree(state)
    assert model.taught == {} and not list(state.glob("*.sqlite"))
    (new,) = model.listen(clip("knock"))
    assert new.id > old.id
    with pytest.raises(EdgecilError, match="not stored"):
        model.correct(old.id, "ambulance")


def on_disk(state):
    return b"".join(path.read_bytes() for path in state.iterdir())


def test_an_erased_sound_leaves_no_trace_and_cannot_be_brought_back(model, bundle, state):
    model.teach("bird", clips("chirp", 2))
    before = scores_of(model, clip("chime"))
    model.teach("secret", clips("chime", 2))
    model.rename("secret", "hidden")
    (event,) = model.listen(clip("chime"))
    model.correct(event, "siren")
    model.correct(event, "hidden")
    traces = [
        x[100:164]
        for examples in model.watcher.current().knowledge.examples
        if examples.label == "hidden"
        for x in examples.embeddings
    ]
    model.forget("hidden")
    (state / "state.sqlite").write_bytes((state / "state.sqlite").read_bytes()[:-9])
    assert len(traces) == 3 and all(trace in on_disk(state) for trace in traces)
    assert "Erased hidden" in cli("forget", "hidden", "--erase", "-m", bundle, "--state", state).stdout
    assert not any(trace in on_disk(state) for trace in [*traces, b"secret", b"hidden"])
    assert (scores_of(model, clip("chime")) == before).all() and not model.events()
    assert model.undo() == "teaching 'bird'"


def test_erasing_spares_the_built_in_class_and_the_rest_of_an_update(model, bundle, tmp_path):
    teacher = edgecil.load(bundle, tmp_path / "teacher")
    teacher.teach("siren", clip("siren"))
    teacher.teach("chime", clip("chime"))
    teacher.save_taught(tmp_path / "both.taught")
    model.install(tmp_path / "both.taught")
    model.rename("siren", "police")
    model.forget("police", erase=True)
    assert (model.taught, model.classify(clip("siren")).label) == ({"chime": 1}, "police")
    with pytest.raises(EdgecilError, match="never taught"):
        model.forget("police", erase=True)
    assert (model.rollback(), model.taught) == (0, {})
