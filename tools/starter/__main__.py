"""The starter's recipe. The same command goes on after an interruption, or trains further with more STEPS.

torchrun --standalone --nproc-per-node 2 -m tools.starter DATA FOLDER [STEPS]

DATA holds esc50/, urbansound8k/, home/ and yamnet/. FOLDER keeps Debian's packages, the spectrograms and the
checkpoint, which take 15 GB. It writes the package's starter.zip, in under three hours on two cores.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import msgspec
import numpy as np

from edgecil.importing.imports import import_model
from edgecil.training import distributed
from edgecil.training.loop import CHECKPOINT_NAME, Checkpoint, best_device, seeded
from edgecil.training.network import Network
from edgecil_core.audio.augmentation import Spectrogram
from edgecil_core.formats import starter
from edgecil_core.formats.bundle import Bundle, open_bundle
from edgecil_core.network.architectures import starter_graph
from edgecil_export.export import build_bundle
from edgecil_export.quantize import quantize_kernels
from tools.starter.distil import distillation, half_whitening, readouts_for
from tools.starter.finishing import to_run
from tools.starter.material import Material, Targets, grouped, held_out_material
from tools.starter.sources import HELD_OUT, find_sources
from tools.starter.spectrograms import gather
from tools.starter.teacher import Teacher

STEPS = 17_500
STANDARDIZING_MIXTURES = 500
PROJECTION = "projection.npy"


def _yamnet(data: Path, folder: Path) -> Bundle:
    if not distributed.rank() and not (folder / "yamnet").exists():
        run = import_model("yamnet", data / "yamnet/yamnet.tflite", folder / "yamnet-run")
        build_bundle(run, formats=["tflite"]).save(folder / "yamnet")
    return open_bundle(distributed.from_first(lambda: folder / "yamnet"))


def main(data: Path, folder: Path, steps: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    yamnet = _yamnet(data, folder)
    front_end = replace(yamnet.front_end, settings=msgspec.structs.replace(yamnet.front_end.settings, edges="silence"))
    distributed.from_first(lambda: len(gather(find_sources(data, folder), folder, front_end, lambda: Teacher(yamnet))))
    entries = gather((), folder, front_end, lambda: Teacher(yamnet))
    training = [(entry, mel) for entry, mel in entries if entry.clip.fold != HELD_OUT]
    material = Material(grouped(training, front_end), front_end)
    targets, rng = Targets(Teacher(yamnet), front_end, folder / "teacher.f16"), np.random.default_rng(0)
    own = front_end.standardized_on(np.concatenate([material.draw(rng)[0].mel for _ in range(STANDARDIZING_MIXTURES)]))
    with seeded(0):
        network = Network(starter_graph(), own, 1).to(best_device())
        readouts = readouts_for(network, own).to(best_device())
    # The read-outs in a checkpoint fit only this one.
    if not distributed.rank() and not (folder / PROJECTION).exists():
        np.save(folder / PROJECTION, half_whitening(material, targets))
    projection = distributed.from_first(lambda: np.load(folder / PROJECTION))
    loop = distillation(network, readouts, material, targets, projection, own, steps)
    loop.run(not distributed.rank(), Checkpoint(folder / CHECKPOINT_NAME, starter.NAME))
    if distributed.rank():
        return
    held_out = held_out_material(entries, front_end)
    recordings = {entry.clip: Spectrogram(mel, own) for entry, mel in training if not entry.is_copy}
    run, ways_back = to_run(network.arrays(), readouts.detectors, own, recordings, material, held_out)
    for model_id, way in ways_back.items():
        starter.write_way_back(model_id, way)
    kernels = {name: x.integers for name, x in quantize_kernels(run.info.graph, run.weights).items()}
    print(f"{starter.write_starter(starter.ARCHIVE, run, build_bundle(run), kernels):,} bytes")


if __name__ == "__main__":
    with distributed.joined():
        main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else STEPS)
