import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

import edgecil
from edgecil.demos import sounds
from support import ROOT, TRAINED, cli, clip, json_lines, need


@pytest.mark.training
def test_the_demo_shows_the_whole_path(tmp_path):
    before, after = cli("demo", cwd=tmp_path).stdout.split("Listening again")
    heard = [[line.split()[4] for line in text.splitlines() if " s  " in line] for text in (before, after)]
    assert heard == [["knock", "siren", "alarm"], ["knock", "chime", "siren", "alarm"]]


def test_classify_keeps_the_order_and_the_contract_and_names_a_bad_file(bundle, data, tmp_path):
    (tmp_path / "bad.wav").write_text("nothing")
    first = sounds.write_wav(tmp_path / "z \x1b[2J.wav", clip("siren"))
    result = cli("classify", first, tmp_path / "bad.wav", data / "alarm", "-m", bundle, "--json", code=1)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["label"] for row in rows] == ["siren"] + ["alarm"] * 12
    assert list(rows[0]) == ["file", "label", "score", "scores", "domain"]
    assert (rows[0]["file"], list(rows[0]["scores"]), rows[0]["domain"]) == (str(first), TRAINED, "base")
    assert result.stderr.count("\n") == 1 and "bad.wav" in result.stderr
    assert "\x1b" not in cli("classify", first, "-m", bundle).stdout
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("which", ["run", "bundle"])
@pytest.mark.training
def test_evaluate_counts_mistakes_and_draws_them(request, which, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    (copy / "knock" / "knock0.wav").rename(copy / "alarm" / "knock0.wav")
    sounds.write_wav(copy / r"$\bad$ 犬" / "a.wav", clip("chirp"))
    (result,) = json_lines("evaluate", copy, "-m", request.getfixturevalue(which), "--picture", tmp_path / "c.png")
    assert (result["accuracy"], result["top_accuracy"]) == (48 / 49, 47 / 48)
    assert result["confusion"][:2] == [[0, 0, 0, 0, 1], [12, 0, 1, 0, 0]]
    assert (result["classes"][1]["recall"], result["classes"][3]["precision"]) == (12 / 13, 11 / 12)
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")


def test_inspect_and_bench(run, two_domains):
    assert "alarm, buzzer, knock, siren" in cli("inspect", run).stdout
    (summary,) = json_lines("inspect", two_domains)
    assert (summary["formats"], summary["domains"], summary["window"]) == (["onnx", "tflite"], ["base", "cellar"], 3)
    (speed,) = json_lines("bench", "-m", two_domains, "--seconds", 0.2, "--hop", 0.22)
    assert (speed["engine"], speed["hop"]) == ("tflite", 0.2) and speed["decision_us"] > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["classify", "a.wav", "-m", "nowhere"], "no bundle at nowhere"),
        (["listen", "-i", "gone.wav"], "gone.wav"),
        (["listen", "-i", "-", "--hop", "nan"], "hop"),
        (["listen", "-i", "-", "--rate", 0], "0 Hz"),
        (["listen", "-i", "-", "--domain", "attic"], "no domain named 'attic'"),
        (["listen", "-i", "-", "--engine", "cuda"], "no engine named 'cuda'"),
    ],
)
def test_a_failure_is_one_message_that_names_the_cause(bundle, monkeypatch, arguments, cause):
    monkeypatch.setenv("EDGECIL_MODEL", str(bundle))
    result = cli(*arguments, code=1, input=b"")
    assert cause in result.stderr.splitlines()[-1] and result.stderr.count("Error") == 1 and not result.stdout


WITHOUT_TRAINING = """
import sys
sys.modules.update(dict.fromkeys(["torch", "onnx", "scipy", "sklearn", "matplotlib", "python_speech_features"]))
import edgecil, edgecil_device
assert all(module.__file__.startswith(sys.argv[1]) for module in (edgecil, edgecil_device))
model = edgecil.load(sys.argv[2])
model.teach("chime", sys.argv[3])
print(model.classify(sys.argv[3]).label)
try:
    edgecil.train
except edgecil.EdgecilError as error:
    print(error)
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.training
def test_the_plain_install_works_outside_the_checkout_with_no_torch(bundle, tmp_path, source):
    need((ROOT / ".git").exists(), "this is not a git checkout")
    pip, flags = [sys.executable, "-m", "pip"], ["-q", "--no-deps", "--no-build-isolation"]
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", *flags, "-w", tmp_path, ROOT], check=True)
        target = next(tmp_path.glob("*.whl"))
        metadata = next(x for x in zipfile.Path(target).iterdir() if x.suffix == ".dist-info")
        assert all(
            "extra ==" in line
            for line in (metadata / "METADATA").read_text().splitlines()
            if line.startswith("Requires-Dist: torch")
        )
    subprocess.run([*pip, "install", *flags, "--target", tmp_path / "site", target], check=True)
    arguments = [tmp_path / "site", bundle, sounds.write_wav(tmp_path / "a.wav", clip("chime"))]
    printed = subprocess.check_output(
        [sys.executable, "-c", WITHOUT_TRAINING, *arguments], cwd=tmp_path / "site", text=True
    )
    assert printed.startswith("chime\n") and "train extra" in printed


@pytest.mark.parametrize(
    "arguments",
    [
        ("listen", "-i", "a.wav", "-i", "b.wav"),
        ("teach", "x", "--record", 1, "-i", "a.wav", "--input", "b.wav"),
        ("export", "run", "-o", "x", "--domain", "a", "--domain", "b"),
        ("inspect", "a", "-m", "b"),
    ],
)
def test_a_second_value_is_never_dropped_in_silence(arguments):
    assert re.search("takes one value|Keep one", cli(*arguments, code=2).stderr)


def test_a_terminal_that_lacks_a_labels_characters_shows_their_codes(model, bundle, state, tmp_path):
    model.rename("siren", "犬")
    path = sounds.write_wav(tmp_path / "犬.wav", clip("siren"))
    own, latin = ("-m", bundle, "--state", state), os.environ | {"PYTHONIOENCODING": "latin-1"}
    for command in (("classify", path), ("listen", "-i", path), ("events",), ("inspect",), ("undo",)):
        assert "\\u72ac" in cli(*command, *own, env=latin).stdout
    assert "--folds" in cli("evaluate", "--help", env=latin).stdout


@pytest.mark.training
def test_no_command_writes_over_a_file_of_another_kind(model, bundle, state, adapted, data, tmp_path):
    model.teach("chime", clip("chime"))
    own, recording = ("-m", bundle, "--state", state), sounds.write_wav(tmp_path / "rec.wav", clip("siren"))
    for name in ("dev.toml", "photo.png", "bundle.json", "results.json"):
        (tmp_path / name).write_text("# mine")
    before = {path: path.read_bytes() for path in [*tmp_path.glob("*.*"), *state.iterdir()]}
    for command in (
        ("unit", "dev.toml", "-o", "dev.toml"),
        ("save", *own, "-o", recording),
        ("save", *own, "-o", state / "state.sqlite"),
        ("export", adapted, "--domain", "cellar", "-o", recording),
        ("export", adapted, "-o", "."),
        ("evaluate", data, *own, "--picture", "photo.png"),
        ("compare-classes", data, "-o", "."),
    ):
        assert "not what this command writes" in cli(*command, code=1, cwd=tmp_path).stderr
    assert before == {path: path.read_bytes() for path in [*tmp_path.glob("*.*"), *state.iterdir()]}
    for _ in range(2):
        edgecil.unit(None, tmp_path / "edgecil.service")
        model.save_taught(tmp_path / "chime.taught")
        for kind in ("png", "svg", "pdf"):
            edgecil.draw_confusion(model.evaluate(data), tmp_path / f"confusion.{kind}")


def test_numpy_loads_only_after_the_command_has_limited_its_threads():
    code = "import sys, edgecil.cli.main; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
