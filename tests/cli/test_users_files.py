"""Files and folders as people really keep them."""

import csv
import os
import pty
import shutil
import subprocess
import sys
import termios

import numpy as np
import pytest

import edgecil
from edgecil import AudioError
from edgecil.demos import sounds
from edgecil_core import parallel
from edgecil_core.audio.files import find_audio
from edgecil_core.audio.reading import read_chunks
from edgecil_core.datasets.finding import find_clips
from support import ROOT, TRAINED, cli, clip, rng
from support.encoding import encode

ENCODINGS = [
    *((".wav", f"pcm_{kind}", 16_000) for kind in ("u8", "s16le", "s24le", "s32le", "f32le", "f64le")),
    *((".wav", "pcm_s16le", rate) for rate in (22_050, 44_100, 96_000, 192_000)),
    *((".wav", codec, 44_100) for codec in ("adpcm_ms", "adpcm_ima_wav")),
    *(
        (suffix, codec, 48_000)
        for suffix, codec in {".flac": "flac", ".mp3": "mp3", ".opus": "libopus", ".m4a": "aac", ".mp4": "aac"}.items()
    ),
]


def test_every_sample_format_is_read_or_refused_with_the_cause(shared):
    files = find_audio(shared / "formats")
    refused = {
        path.name: str(x)
        for path, x in zip(files, edgecil.load().classify_all(files), strict=True)
        if isinstance(x, AudioError)
    }
    assert "no audio track" in refused.pop("video.mp4") and len(files) == 32
    assert len(refused) == 3 and all("big-endian" in cause for cause in refused.values())


@pytest.mark.parametrize("label", ["dog", "rooster", "crying_baby", "glass_breaking"])
def test_the_same_sound_gives_the_same_label_however_it_is_stored(shared, tmp_path, label):
    original = next(x.path for x in find_clips(shared / "esc50") if x.label == label)
    samples = np.concatenate(list(read_chunks(original, 16_000)))
    samples *= 0.6 / np.abs(samples).max()
    files = [original]
    files += [
        encode(tmp_path / f"{codec}-{rate}{x}", samples, codec, rate, x == ".mp4") for x, codec, rate in ENCODINGS
    ]
    changed = {
        "offset": samples + 0.3,
        "quiet": samples / 10,
        "right": np.outer(samples, [0, 1]),
        "one of six": np.outer(samples, np.eye(6)[4]),
    }
    files += [encode(tmp_path / f"{name}.wav", x, "pcm_s16le", 16_000) for name, x in changed.items()]
    assert {x.file: x.label for x in edgecil.load().classify_all(files) if x.label != label} == {}


@pytest.mark.training
def test_an_untidy_folder_trains(tmp_path):
    layout = {"Sirène  forte/2026/été": ("siren", 30), "knock": ("knock", 3), "only one": ("buzzer", 1)}
    for folder, (name, count) in layout.items():
        for number in range(count):
            path = sounds.write_wav(tmp_path / "data" / folder / f"Take {number}.WAV", clip(name, number))
            for clutter in (f"._{path.name}", ".DS_Store", "notes.txt", "Thumbs.db"):
                path.with_name(clutter).write_bytes(b"\0\5\x16\xff")
    (tmp_path / "data" / "empty").mkdir()
    cli("train", tmp_path / "data", "-o", tmp_path / "run", "--from", "starter", "--no-detectors")
    model = edgecil.load(tmp_path / "run")
    assert [model.classify(clip(name)).label for name, _ in layout.values()] == ["Sirène  forte", "knock", "only one"]


def test_the_published_tables_are_read_as_files_too(shared):
    counts = {"tau2019/meta.csv": 14_400, "tau2019/evaluation_setup/fold1_train.csv": 9_185}
    for name, count in counts.items():
        clips = find_clips(shared / "metadata" / name)
        assert len(clips) == count and clips[0].path.startswith(str(shared / "metadata/tau2019/audio/airport"))
    assert find_clips(shared / "metadata/fsd50k/dev.head.csv")[1].labels == ("Crushing",)
    assert find_clips(shared / "esc50/meta/esc50.csv") == find_clips(shared / "esc50")
    with (shared / "metadata/audioset/class_labels_indices.csv").open() as table:
        published = [row["display_name"] for row in csv.DictReader(table)]
    assert published == (ROOT / "edgecil/importing/audioset_labels.txt").read_text().splitlines()


def test_a_table_may_have_a_title_other_column_names_and_windows_paths(tmp_path):
    (tmp_path / "t.csv").write_text("sep=;\nMy sounds, May\n\nFile Name;Class;Start;End\nday\\a.wav;dog;1,5;0:02\n")
    assert [((x.path, *x.span), x.label) for x in find_clips(tmp_path / "t.csv")] == [
        ((str(tmp_path / "day/a.wav"), 1.5, 2), "dog")
    ]


def test_a_spreadsheet_reads_results_as_text(model, bundle, state, tmp_path):
    model.rename("siren", '=HYPERLINK("x"),犬')
    sounds.write_wav(tmp_path / "@a.wav", clip("siren"))
    cli("classify", "@a.wav", "-m", bundle, "--state", state, "--csv", "clips.csv", cwd=tmp_path)
    cli("listen", "-i", "@a.wav", "-m", bundle, "--state", state, "--csv", "events.csv", cwd=tmp_path)
    clips, events = (
        list(csv.DictReader((tmp_path / x).read_text("utf-8-sig").splitlines())) for x in ("clips.csv", "events.csv")
    )
    assert [(x["file"], x["label"]) for x in clips] == [("'@a.wav", '\'=HYPERLINK("x"),犬')]
    assert [(x["label"], round(float(x["start"]), 1)) for x in events] == [
        (clips[0]["label"], pytest.approx(0.5, abs=0.11))
    ]


def test_many_files_are_shared_among_the_cores_and_keep_their_order(model, data, tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 3)
    folder = shutil.copytree(data, tmp_path / "data")
    (folder / "buzzer" / "bad.wav").write_text("nothing")
    before, results = os.times().children_user, list(model.classify_all([folder]))
    assert "bad.wav" in str(results.pop(12)) and os.times().children_user > before
    assert results == [model.classify(path) for path in find_audio(folder) if path.name != "bad.wav"]
    assert [x.label for x in results] == [name for name in TRAINED for _ in range(12)]


def test_a_long_lesson_is_shared_among_the_cores_and_one_bad_file_still_stops_it(bundle, data, tmp_path, monkeypatch):
    models = [edgecil.load(bundle, tmp_path / str(cores)) for cores in (1, 3)]
    for cores, model in zip((1, 3), models, strict=True):
        monkeypatch.setattr(parallel, "cores", lambda cores=cores: cores)
        model.teach("any", data)
    with pytest.raises(AudioError, match="gone"):
        model.teach("more", [data, tmp_path / "gone.wav"])
    assert models[0].classify(clip("siren")) == model.classify(clip("siren")) and model.taught == {"any": 48}


def test_a_long_file_shows_its_progress_in_memory_that_does_not_grow(bundle, tmp_path):
    peaks, minute = [], sounds.scene(["siren"] * 10, rng())
    report = "import atexit, runpy; atexit.register(lambda: print(open('/proc/self/status').read())); "
    report += "runpy.run_module('edgecil')"
    for minutes in (3, 60):
        path, (terminal, screen) = sounds.write_wav(tmp_path / "a.wav", np.tile(minute, minutes)), pty.openpty()
        termios.tcsetwinsize(screen, (24, 100))
        printed = subprocess.check_output(
            [sys.executable, "-c", report, "classify", path, "-m", bundle], stderr=screen, text=True
        )
        assert "siren" in printed and b"classifying:" in os.read(terminal, 999)
        peaks.append(int(printed.partition("VmHWM:")[2].split()[0]))
    assert peaks[1] < 1.1 * peaks[0]


def test_a_label_that_is_spelled_in_two_ways_is_one_class(tmp_path, caplog):
    (tmp_path / "t.csv").write_text("file,label\na.wav,Zero\nb.wav,zero\nc.wav,zero\nd.wav,one two\ne.wav,one_two\n")
    assert [x.label for x in find_clips(tmp_path / "t.csv")] == ["zero"] * 3 + ["one two"] * 2
    assert "'Zero' is taken to mean 'zero'" in caplog.text


def test_a_label_is_spelled_as_the_model_spells_it(model, yamnet_bundle, tmp_path, caplog):
    path = sounds.write_wav(tmp_path / "data/SIREN/a.wav", clip("siren"))
    assert model.evaluate(tmp_path / "data").classes[0].label == model.teach("Siren", path).label == "siren"
    assert model.labels == TRAINED
    with pytest.raises(edgecil.EdgecilError, match="'siren' is a label already"):
        model.rename("knock", "Siren")
    model.rename("siren", "Siren")
    assert edgecil.load(yamnet_bundle).teach("siren", path).label == "siren"
    assert "'siren' is a new class, beside the built-in 'Siren'" in caplog.text
