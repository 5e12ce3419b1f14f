"""Other processors and runtimes, which tools/prepare-platforms sets up."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import edgecil
from edgecil.demos import sounds
from edgecil_core.audio.reading import read_chunks
from edgecil_core.formats.bundle import open_bundle
from edgecil_core.formats.starter import starter_bundle
from edgecil_core.heads.discriminant import Head
from edgecil_core.network.embedding import Embedder
from support import ROOT, TRAINED, clip, clips, muffled, need, without_detectors

HASWELL = ["qemu-x86_64-static", "-cpu", "Haswell", sys.executable]
# It is the engines that are on trial, and NumPy's widest kernels are very slow to emulate.
PLAIN_BLAS = {"OPENBLAS_CORETYPE": "Nehalem"}
DEVICE_STORY = """
import json, platform, sys, tempfile, edgecil
bundle, update, cnn14, folder = sys.argv[1:]
results = []
for engine in ("onnx", "tflite"):
    model = edgecil.load(bundle, tempfile.mkdtemp(dir=folder), engine=engine)
    results += model.classify_all([f"{folder}/test"])
    model.teach("chime", f"{folder}/chime")
    model.set_domain(model.install(update))
    results += model.classify_all([f"{folder}/test"])
    results += edgecil.load(cnn14, f"{folder}/none", engine=engine).classify_all([f"{folder}/test"])
print(json.dumps([platform.machine(), [[x.label, x.domain] for x in results], [x.score for x in results]]))
"""
OLD_RUNTIME = """
import sys, numpy
from tflite_runtime.interpreter import Interpreter
interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
(features, state), (taps, next_state) = interpreter.get_input_details(), interpreter.get_output_details()
context, frames = numpy.zeros(state["shape"], "f"), features["shape"][0]
for line in sys.stdin:
    interpreter.set_tensor(features["index"], numpy.array(line.split(), "f").reshape(frames, -1))
    interpreter.set_tensor(state["index"], context)
    interpreter.invoke()
    context = interpreter.get_tensor(next_state["index"])
    print(*interpreter.get_tensor(taps["index"])[0], flush=True)
"""


@pytest.fixture(scope="module")
def platforms():
    need(folder := os.environ.get("EDGECIL_PLATFORMS"), "EDGECIL_PLATFORMS does not name a prepared folder")
    return Path(folder)


@pytest.fixture(scope="module")
def story(platforms, bundle, update, cnn14, tmp_path_factory):
    folder = tmp_path_factory.mktemp("story")
    for name, samples in {"a": clip("siren"), "b": muffled(clip("knock")), "c": clip("chime")}.items():
        sounds.write_wav(folder / "test" / f"{name}.wav", samples)
    for index, samples in enumerate(clips("chime", 2)):
        sounds.write_wav(folder / "chime" / f"{index}.wav", samples)

    def tell(*python, **environment):
        command = [*python, "-c", DEVICE_STORY, bundle, update, cnn14, folder]
        return json.loads(subprocess.check_output(command, env=os.environ | environment, cwd=folder))

    _, labels, scores = tell(sys.executable)
    assert labels[0] == ["siren", "base"] and labels[4:6] == [["knock", "cellar"], ["chime", "cellar"]]
    return tell, labels, scores


@pytest.mark.parametrize("processor", ["cortex-a72", "cortex-a53"])
def test_a_raspberry_pis_processor_classifies_teaches_and_swaps_as_x86_does(platforms, story, processor):
    tell, labels, scores = story
    python = [
        "qemu-aarch64-static",
        "-cpu",
        processor,
        "-L",
        platforms / processor,
        platforms / "arm-python/bin/python3.11",
    ]
    path = os.pathsep.join(map(str, (ROOT, ROOT / "device", platforms / "arm-site-3.11")))
    assert tell(*python, PYTHONPATH=path) == ["aarch64", labels, pytest.approx(scores, abs=0.03)]


def test_x86_without_vnni_gives_the_same_results(story):
    tell = partial(story[0], **PLAIN_BLAS)
    _, labels, scores = tell(sys.executable)
    assert labels == story[1]
    assert tell(*HASWELL)[1:] == [labels, pytest.approx(scores, abs=0.01)]


PRETRAINED_STORY = """
import json, sys, edgecil
models = [edgecil.load(model, sys.argv[3], engine=x) for model in (None, sys.argv[1]) for x in ("onnx", "tflite")]
print(json.dumps([score for model in models for score in model.classify(sys.argv[2]).scores.values()]))
"""


def test_the_starter_and_yamnets_8_bit_kernels_are_right_on_other_processors(platforms, yamnet_bundle, tmp_path):
    story = ["-c", PRETRAINED_STORY, yamnet_bundle, sounds.write_wav(tmp_path / "a.wav", clip("siren")), tmp_path]
    arm = [
        "qemu-aarch64-static",
        "-cpu",
        "cortex-a72",
        "-L",
        platforms / "cortex-a72",
        platforms / "arm-python/bin/python3.11",
    ]
    path = os.pathsep.join(map(str, (ROOT, ROOT / "device", platforms / "arm-site-3.11")))
    expected = pytest.approx(json.loads(subprocess.check_output([sys.executable, *story])), abs=0.03)
    assert json.loads(subprocess.check_output([*HASWELL, *story], env=os.environ | PLAIN_BLAS)) == expected
    assert json.loads(subprocess.check_output([*arm, *story], env=os.environ | {"PYTHONPATH": path})) == expected


@pytest.mark.parametrize("which", ["bundle", "cnn14"])
def test_tflite_runtime_2_14_gives_the_right_labels(platforms, request, which):
    folder = request.getfixturevalue(which)
    opened, pipe = open_bundle(folder), subprocess.PIPE
    command = [platforms / "tflite-runtime/bin/python", "-c", OLD_RUNTIME, next(folder.glob("*.tflite"))]

    class Remote:
        graph, contexts = opened.info.graph, {}

        def run(self, features):
            rows = []
            for step in features.reshape(-1, self.graph.stride * self.graph.input_size):
                print(*step, file=process.stdin, flush=True)
                rows.append(process.stdout.readline().split())
            return np.array(rows, np.float32)

    head = Head(opened.table)
    for name in TRAINED:
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
            mel = opened.front_end.spectrogram(clip(name), 16_000)
            scores = head.clip_scores(Embedder(opened.front_end, Remote()).clip_windows([mel]))
        assert opened.rule.label_of(head.labels, scores) == name


@pytest.mark.parametrize("which", ["bundle", "cnn14", "starter"])
def test_the_javascript_example_gives_pythons_scores(platforms, request, which, tmp_path):
    sound, label = ("alarm", "smoke_alarm") if which == "starter" else ("siren", "siren")
    if which == "starter":
        starter_bundle().save(folder := tmp_path / "starter")
    else:
        folder = request.getfixturevalue(which)
    model = edgecil.load(without_detectors(folder), domain="base")
    samples = np.concatenate(list(read_chunks(clip(sound)[:26_000], model.sample_rate, 16_000)))
    (tmp_path / "node_modules").symlink_to(platforms / "node" / "node_modules")
    script = shutil.copy(ROOT / "docs" / "classify.mjs", tmp_path)
    printed = json.loads(subprocess.check_output(["node", script, folder], input=samples.tobytes()))
    expected = model.stream().push(samples)[-1]
    assert printed == pytest.approx(dict(zip(expected.labels, expected.scores, strict=True)), abs=0.01)
    assert printed[label] > 0.3
    lines = subprocess.check_output(["node", script, folder, "--detect"], input=samples.tobytes()).splitlines()
    decisions = edgecil.load(folder, domain="base").stream().push(samples)
    for line, decision in zip(map(json.loads, lines), decisions, strict=True):
        assert line["time"] == pytest.approx(decision.time)
        assert line["scores"] == pytest.approx(dict(zip(decision.labels, decision.step_scores, strict=True)), abs=0.03)
    assert max(json.loads(line)["scores"][label] for line in lines) > 0.4
