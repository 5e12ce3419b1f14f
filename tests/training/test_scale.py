import json
import subprocess
import sys
import tracemalloc

import numpy as np

import edgecil
from edgecil.demos import sounds
from edgecil_core.datasets.clips import Clip
from support import TRAINED, clip, rng
from support.parts import free_port

WATCHED = """
import os, numpy
from edgecil.cli.main import main
from edgecil.training.loop import Loop
def watched(loop, *arguments, run=Loop.run):
    run(loop, *arguments)
    views = len(loop.draw(numpy.random.default_rng(0))[0])
    numpy.savez(os.environ["RANK"], weights=loop.network.backbone_vector().detach().numpy(), views=views)
Loop.run = watched
main()
"""


def test_two_processes_learn_what_one_does(run, data, tmp_path):
    script = tmp_path / "train.py"
    script.write_text(WATCHED)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    command = [*launch, "--master-port", str(free_port()), script, "train", data, "-o", "run", "--json"]
    (printed,) = map(json.loads, subprocess.check_output(command, cwd=tmp_path).splitlines())
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in (0, 1))
    assert np.array_equal(first["weights"], second["weights"]) and first["views"] == second["views"] == 16
    assert printed["validation_accuracy"] == edgecil.open_run(run).info.stages[0].validation_accuracy
    one, two = edgecil.load(run), edgecil.load(tmp_path / "run")
    heard = [clip(name, seed) for name in TRAINED for seed in range(500, 505)]
    assert [two.classify(x).label for x in heard] == [one.classify(x).label for x in heard]


def test_spectrograms_stay_on_disk(tmp_path):
    files = {x: sounds.write_wav(tmp_path / f"{x}.wav", sounds.scene([x] * 10, rng())) for x in TRAINED[:2]}
    peaks = []
    for copies in (6, 6, 60):
        clips = [
            Clip(str(path), (name,), f"{name}{number}") for name, path in files.items() for number in range(copies)
        ]
        tracemalloc.start()
        edgecil.train(clips, tmp_path / "run", epochs=1, augment=False, window=10, detectors=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    more_spectrogram_bytes = 2 * 54 * 60 * 80 * 64 * 4
    assert peaks[2] - peaks[1] < 0.15 * more_spectrogram_bytes
