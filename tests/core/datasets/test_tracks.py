import numpy as np
import pytest

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil_core.audio.reading import read_chunks
from edgecil_core.datasets.finding import find_clips
from edgecil_core.types import Excerpt
from support import beeps, cli, clip, in_room, labels, rng, write_scene
from support.encoding import encode

RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tAnnotation\r\n"
TRACKS = {
    "day 1.txt": "\ufeff1,500000\t2,250000\towl, tawny\r\n\\\t300\t900\r\n\r\n70\t70\tcar\r\n",
    "Labels.txt": "1.5\t2.25\towl, tawny\n69.5\t70.5\tcar",
    "day 1.Table.1.selections.txt": RAVEN
    + "".join(f"1\t{view} 1\t1\t1.5\t2.25\t0\t9\towl, tawny\r\n" for view in ("Waveform", "Spectrogram"))
    + "2\tSpectrogram 1\t1\t69.5\t70.5\t0\t9\tcar\r\n",
}


@pytest.mark.parametrize("name", TRACKS)
def test_a_track_is_found_by_itself_or_its_folder(tmp_path, name):
    (tmp_path / "day 1.WAV").touch()
    (tmp_path / "notes.txt").write_text("12 owls were heard")
    (tmp_path / name).write_bytes(TRACKS[name].encode())
    for given in (tmp_path, tmp_path / name):
        found = [((x.path, *x.span), x.label) for x in find_clips(given)]
        path = str(tmp_path / "day 1.WAV")
        assert found == [((path, 1.5, 2.25), "owl, tawny"), ((path, 69.5, 70.5), "car")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1\t2\ta\n5\t3\tb", "line 2.*before it starts"),
        ("1\t2\ta\nx\t3\tb", "not a time"),
        ("1\t2\t", "cannot be a label"),
    ],
)
def test_a_bad_track_is_refused_with_its_line(tmp_path, text, cause):
    (tmp_path / "a.wav").touch()
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(EdgecilError, match=cause):
        find_clips(tmp_path / "a.wav")


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.wav", "pcm_s16le"), ("a.flac", "flac"), ("a.mp3", "mp3"), ("a.m4a", "aac"), ("a.opus", "libopus")],
)
def test_an_excerpt_is_that_part_of_the_whole(tmp_path, name, codec):
    path = encode(tmp_path / name, sounds.scene(["siren", "alarm", "chime"], rng()), codec, 48_000)
    whole, part = (np.concatenate(list(read_chunks(x, 48_000))) for x in (path, Excerpt(str(path), 8.25, 9)))
    expected = whole[396_000:432_000]
    assert len(part) == 36_000 and np.std(part - expected) < 0.02 * np.std(expected)


@pytest.mark.training
def test_listens_own_labels_train_a_model(bundle, tmp_path):
    names = ["siren", "knock"] * 6
    recording = sounds.write_wav(tmp_path / "long" / "night.wav", sounds.scene(names, rng()))
    cli("listen", "-m", bundle, "-i", recording, "--audacity", track := recording.with_suffix(".txt"))
    assert [(x.label, round(x.span[0])) for x in find_clips(recording)] == list(
        zip(names, range(2, 72, 6), strict=True)
    )
    assert "exists" in cli("listen", "-m", bundle, "-i", recording, "--audacity", track, code=1).stderr
    model = edgecil.load(edgecil.train(recording.parent, tmp_path / "run", from_run="starter", detectors=False))
    assert [model.classify(clip(name)).label for name in names[:2]] == names[:2]
    assert edgecil.evaluate(bundle, track).accuracy == 1


def table(*columns, rows):
    lines = [("Selection", "Begin Time (s)", "End Time (s)", *columns), *((1, *row) for row in rows)]
    return "".join("\t".join(map(str, line)) + "\n" for line in lines)


FROM_PATH = "Common Name", "Begin Path", "File Offset (s)"
TABLES = {
    "Begin File": {
        "all.txt": table(
            "Species", "Begin File", "File Offset (s)", rows=[(1, 4, "dog", "a.wav", 1), (6, 9, "hen", "b.wav", 1)]
        )
    },
    "another computer": {
        "all.txt": table(*FROM_PATH, rows=[(1, 4, "dog", r"C:\Rec\a.wav", 1), (6, 9, "hen", "/Users/x/b.flac", 1)])
    },
    "BirdNET": {
        f"{x}.BirdNET.selection.table.txt": table(*FROM_PATH, rows=[(1, 4, label, rf"D:\{x}.wav", 1)])
        for x, label in (("a", "dog"), ("b", "hen"))
    },
    "BirdNET for Audacity": {"a.BirdNET.results.txt": "1\t4\tdog\t0.9\n", "b.BirdNET.results.txt": "1\t4\then\t0.8\n"},
    "an empty column": {
        f"{x}.Table.1.selections.txt": table("Annotation", "Species", rows=[(1, 4, "", label)])
        for x, label in (("a", "dog"), ("b", "hen"))
    },
    "an unlabelled row": {
        "a.Table.1.selections.txt": table("Species", rows=[(1, 4, "dog"), (2, 5, "")]),
        "b.txt": "1\t4\then\n5\t6\t\n",
    },
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_row_goes_to_its_recording(tmp_path, caplog, kind):
    for name, text in {"a.wav": "", "b.wav": "", **TABLES[kind]}.items():
        (tmp_path / name).write_text(text)
    expected = [(str(tmp_path / "a.wav"), (1, 4), "dog"), (str(tmp_path / "b.wav"), (1, 4), "hen")]
    assert [(x.path, x.span, x.label) for x in find_clips(tmp_path)] == expected
    assert ("with no label: line 3 of" in caplog.text) == (kind == "an unlabelled row")
    assert [(x.path, x.span, x.label) for x in find_clips(tmp_path / "b.wav")] == expected[1:]


def test_recordings_of_one_name_are_told_apart_by_their_folders_or_refused(tmp_path):
    rows = [(1, 2, site, rf"C:\Survey\{site}\a.wav", 1) for site in ("east", "west")]
    (tmp_path / "all.txt").write_text(table(*FROM_PATH, rows=rows))
    (tmp_path / "a.wav").touch()
    with pytest.raises(EdgecilError, match="several recordings"):
        find_clips(tmp_path)
    paths = [str(sounds.write_wav(tmp_path / site / "a.wav", clip("siren"))) for site in ("east", "west")]
    assert [x.path for x in find_clips(tmp_path)] == paths


def test_a_track_whose_recording_is_gone_is_not_given_to_another(tmp_path):
    for name in ("a.wav", "a.txt", "b.txt"):
        (tmp_path / name).write_text("1\t2\tdog\n")
    with pytest.raises(EdgecilError, match=r"which recording .*b\.txt"):
        find_clips(tmp_path)


def test_ravens_channel_counts(bundle, tmp_path):
    sounds.write_wav(tmp_path / "a.wav", np.c_[clip("siren"), clip("knock")])
    (tmp_path / "a.txt").write_text(table("Channel", "Species", rows=[(0, 3, 1, "siren"), (0, 3, 2, "knock")]))
    result = edgecil.evaluate(bundle, tmp_path)
    assert (result.clips, result.accuracy) == (2, 1)


@pytest.mark.parametrize("given", ["", "n.wav", "n.txt"])
def test_teach_learns_what_the_track_marks(model, bundle, tmp_path, given):
    samples = sounds.scene(["chirp", "chirp", "chime", "chirp"], rng())
    sounds.write_wav(tmp_path / "night/n.wav", samples)
    (tmp_path / "night/n.txt").write_text("13.9\t16.1\tChime\n2\t4\tbird\n")
    model.teach("chime", tmp_path / "night" / given)
    assert model.taught == {"chime": 1}
    assert [model.classify(clip(name)).label for name in ("chime", "chirp")] == ["chime", None]
    with pytest.raises(EdgecilError, match="has no 'bell', only 'Chime', 'bird'"):
        model.teach("bell", tmp_path / "night" / given)


def test_background_is_what_a_track_leaves_unlabelled(model, tmp_path):
    path = sounds.write_wav(tmp_path / "n.wav", sounds.scene(["buzzer", "siren"], rng()))
    (tmp_path / "n.txt").write_text("8\t10\tsiren\n")
    model.teach_background(path)
    assert [event.label for event in model.listen(path)] == ["siren"]


def test_teach_takes_a_stretch_and_hears_nothing_beside_it(model, tmp_path):
    chime, buzzer = sounds.synthesize("chime", rng(), 1), 3 * sounds.synthesize("buzzer", rng(), 1)
    path = sounds.write_wav(tmp_path / "a@b.wav", in_room(np.concatenate((buzzer, chime / 2, buzzer))))
    assert model.teach("chime", f"{path}@3-0:04").examples == 1
    assert [labels(model, clip(name), ["chime"]) for name in ("chime", "buzzer")] == [["chime"], []]


def test_teach_takes_tracks_that_lie_elsewhere_and_rows_that_say_what_it_is_not(model, bundle, state, tmp_path):
    tones = [in_room(beeps(hertz, 0.2, 0.2, 2), seed=seed) for seed, hertz in enumerate((1_000, 1_000, 1_045))]
    for place, samples in {
        "a/1.wav": np.concatenate(tones),
        "b/1.wav": clip("knock"),
        "b/2.wav": clip("siren"),
    }.items():
        sounds.write_wav(tmp_path / "card" / place, samples)
    (track := tmp_path / "labels/a/1.txt").parent.mkdir(parents=True)
    track.write_text("2\t4\ttimer\n8\t10\ttimer\n")
    assert model.teach("timer", tmp_path / "card/a/1.wav", track=track).examples == 2
    assert [labels(model, tone, ["timer"]) for tone in tones[1:]] == [["timer"]] * 2
    model.undo()
    track.write_text(track.read_text() + "14\t16\tNot timer\n")
    cli("teach", "timer", tmp_path / "card", "--track", tmp_path / "labels", "-m", bundle, "--state", state)
    assert [labels(model, tone, ["timer"]) for tone in tones[1:]] == [["timer"], []]
    assert model.undo() == "teaching 'timer'" and not model.taught


def test_a_recording_with_an_empty_track_is_not_learned_as_the_sound(model, tmp_path):
    write_scene(tmp_path / "card" / "a.wav", ["chime"])
    (empty := sounds.write_wav(tmp_path / "card" / "b.wav", clip("siren"))).with_suffix(".txt").touch()
    assert model.teach("chime", tmp_path / "card").examples == 1
    with pytest.raises(EdgecilError, match="mark nothing"):
        model.teach("chime", empty)
    assert model.teach_background(empty).examples > 0
