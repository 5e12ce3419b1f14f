"""The starter's recipe. Distilling takes about 25 minutes on one core that has bfloat16 arithmetic.

python -m tools.starter DATA FOLDER            writes the package's starter.zip
python -m tools.starter DATA FOLDER fold       without ESC-50's fold 5, as a bundle in FOLDER, to measure
python -m tools.starter DATA FOLDER classes    without ten of its classes, and without fold 4, which validates

DATA holds esc50/, urbansound8k/ and yamnet/. FOLDER keeps Debian's packages, the spectrograms and the weights.
"""

import os
import random
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from edgecil_core.arrays import pack_groups, unpack_groups
from edgecil_core.datasets.clips import Clip, clips_by_label

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import msgspec
import numpy as np
import scipy.linalg
from sklearn.cluster import KMeans

from edgecil.importing.imports import import_model
from edgecil.training.loop import seeded
from edgecil.training.network import Network
from edgecil.training.readout import discriminant_classifier
from edgecil_core.audio.augmentation import Spectrogram
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.domains import router
from edgecil_core.domains.domain import BASE, Domain
from edgecil_core.formats import starter
from edgecil_core.formats.run import Recipe, Run, RunInfo, Stage, embedding_id_of
from edgecil_core.heads.examples import ExampleMaker
from edgecil_core.heads.prototypes import ClassExamples, PrototypeTable, general_table
from edgecil_core.network.architectures import starter_graph
from edgecil_core.network.backbone import FloatStream
from edgecil_core.network.embedding import Embedder
from edgecil_core.types import Arrays, Floats
from edgecil_device.engines.choosing import engine_for
from edgecil_export.export import build_bundle
from edgecil_export.quantize import quantize_kernels
from tools.starter.distil import Distillation, Student
from tools.starter.mixer import Mixer
from tools.starter.sources import MUSIC, SPEECH, gather

STEPS = 6_000
TEN_CLASSES = {"airplane", "cat", "clock_alarm", "crickets", "door_wood_knock"}
TEN_CLASSES |= {"frog", "insects", "pouring_water", "siren", "train"}
LEFT_OUT: dict[str, Callable[[Clip], bool]] = {
    "nothing": lambda clip: False,
    "fold": lambda clip: clip.fold == 5,
    "classes": lambda clip: clip.fold == 4 or not TEN_CLASSES.isdisjoint(clip.labels),
}
# How many clips of each kind, beyond ESC-50's, the table is made from.
TABLE_CLIPS = {SPEECH: 400, MUSIC: 200, "effect": 300, "street": 150}
# Speech and music are too varied for one prototype each.
PROTOTYPES = {SPEECH: 4, MUSIC: 4}
RIDGE, DIRECTIONS, STRICTNESS = 0.02, 96, 0.4
# The covariance counts as this many examples, so that what a device is taught still has a say in it.
COVARIANCE_EXAMPLES = 1_000


def distil(yamnet: Run, recordings: Mapping[Clip, Spectrogram], front_end: FrontEnd) -> dict[str, Arrays]:
    bundle, graph, rng = build_bundle(yamnet, formats=["tflite"]), starter_graph(), np.random.default_rng(0)
    stream, mixer = engine_for(bundle).stream(bundle.domains[BASE]), Mixer(recordings, front_end, graph)
    front_end = front_end.standardized_on(np.concatenate([mixer.draw(rng)[1] for _ in range(500)]))

    def teacher(mel: Floats) -> Floats:
        return stream.run(np.ascontiguousarray(yamnet.front_end.bands_and_level(mel)[0]))[0]

    with seeded(0):
        student = Student(Network(graph, front_end, 1), mixer.labels)
        Distillation(mixer, teacher, front_end).train(student, STEPS)
    return {"weights": student.network.arrays(), "front_end": front_end.arrays()}


def to_run(weights: Arrays, front_end: FrontEnd, recordings: Mapping[Clip, Spectrogram]) -> Run:
    graph, rng, weights = starter_graph(), np.random.default_rng(1), _as_integers(weights)
    mixer = Mixer(recordings, front_end, graph)
    peaks = FloatStream(graph, weights).peaks(front_end, [mixer.draw(rng)[1] for _ in range(600)])
    seconds = graph.window * graph.stride * front_end.settings.frame_seconds
    stage = Stage("distil", tuple(mixer.labels), {}, (), (), None, ())
    info = RunInfo(Recipe(backbone=starter.NAME, window=seconds, pretrained=True), (stage,), graph, {BASE: peaks})
    run = Run(front_end, {BASE: Domain.bare(embedding_id_of(weights, front_end))}, {}, info, weights, {})
    bundle = build_bundle(run, formats=["tflite"])
    clips = [clip for clip in recordings if clip.domain == "esc50"]
    for kind, count in TABLE_CLIPS.items():
        clips += random.Random(0).sample([clip for clip in recordings if clip.domain == kind], count)
    embedder = Embedder(front_end, engine_for(bundle).stream(bundle.domains[BASE]))
    maker, near, distant = ExampleMaker(embedder), {}, {}
    for clip in clips:
        # A longer recording would give several examples.
        near[clip] = maker.views(Spectrogram(recordings[clip].mel[:1_500], front_end))[0]
        distant[clip] = np.array([embedder.embed_crop(mixer.distant(recordings[clip], rng)) for _ in range(4)])
    table = make_table(near, distant, maker.quiet_rooms())
    classifier = discriminant_classifier(table, mixer.labels)
    profile = router.make_profile(front_end, [[recordings[clip].mel[:500] for clip in clips]])
    weights |= {name: _coarse(array) for name, array in classifier.items()}
    return replace(run, weights=weights, domains={BASE: Domain.of(BASE, run.model_id, table, profile)})


def make_table(near: Mapping[Clip, Floats], distant: Mapping[Clip, Floats], quiet_rooms: Floats) -> PrototypeTable:
    """From each clip's views. Each of ESC-50's classes has a second prototype, for how it sounds from afar."""
    views = {clip: np.vstack((near[clip], distant[clip])) for clip in near}
    every_view = np.array(list(views.values()))
    table, lessons, far_lessons = general_table(every_view, RIDGE, DIRECTIONS, STRICTNESS), [], []
    # Familiarity is judged in the directions that tell sounds apart and that rooms and streets leave alone.
    nuisance = table.view_covariance + 0.1 * np.eye(len(table.centre)) * table.view_covariance.diagonal().mean()
    strengths, axes = scipy.linalg.eigh(np.cov(np.concatenate(every_view).T), nuisance)
    table = replace(table, whitening=_coarse(axes[:, -DIRECTIONS:] / strengths[-DIRECTIONS:] ** 0.25))
    for label, clips in clips_by_label(list(views)).items():
        examples = np.array([views[clip].mean(0) for clip in clips])
        groups = KMeans(PROTOTYPES.get(label, 1), random_state=0).fit_predict(table.directions(examples))
        lessons += [ClassExamples(label, examples[groups == group]) for group in np.unique(groups)]
        far_lessons += [ClassExamples(label, np.array([distant[clip].mean(0) for clip in clips]))] * (
            label not in PROTOTYPES
        )
    table = table.taught([*(ClassExamples(None, example[None]) for example in quiet_rooms), *lessons])
    whole = table.taught(far_lessons)
    # One covariance in place of two, and shorter numbers, are what fit it into the package.
    return replace(
        whole,
        view_covariance=table.covariance(),
        scatter=0 * table.scatter,
        prior_examples=COVARIANCE_EXAMPLES - float(np.sum(whole.counts - 1)),
        means=_coarse(whole.means),
        selected_means=_coarse(whole.selected_means),
    )


def _as_integers(weights: Arrays) -> Arrays:
    """Kernels that are multiples of their integers, and batch norms that no engine needs to flip."""
    weights = dict(weights)
    for name, (integers, scales) in quantize_kernels(starter_graph(), weights).items():
        signs = np.where(weights[f"norms.{name}.weight"] < 0, -1, 1).astype(np.float32)
        weights[f"convs.{name}.weight"] = integers * (scales * signs)[:, None, None, None]
        weights |= {key: weights[key] * signs for key in (f"norms.{name}.weight", f"norms.{name}.running_mean")}
    return weights


def _coarse(array: Floats) -> Floats:
    """Rounded to bfloat16's precision, which compresses to less than half."""
    return ((array.astype(np.float32).view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)


def main(data: Path, folder: Path, without: str = "nothing") -> None:
    yamnet = import_model("yamnet", data / "yamnet/yamnet.tflite", folder / "yamnet")
    front_end = replace(yamnet.front_end, settings=msgspec.structs.replace(yamnet.front_end.settings, edges="silence"))
    recordings = {clip: x for clip, x in gather(data, folder, front_end).items() if not LEFT_OUT[without](clip)}
    if not (kept := folder / f"without-{without}.safetensors").exists():
        kept.write_bytes(pack_groups(distil(yamnet, recordings, front_end)))
    distilled = unpack_groups(kept.read_bytes())
    run = to_run(distilled["weights"], FrontEnd(front_end.settings, **distilled["front_end"]), recordings)
    if without == "nothing":
        kernels = {name: x.integers for name, x in quantize_kernels(run.info.graph, run.weights).items()}
        print(f"{starter.write_starter(starter.ARCHIVE, run, build_bundle(run), kernels):,} bytes")
    else:
        build_bundle(run).save(folder / f"without-{without}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
