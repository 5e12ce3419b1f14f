"""The trained backbone to a run: calibrated detectors, prototypes, and the ways from earlier starters."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgecil.training.detection import calibration
from edgecil.training.detection.fitting import DetectorFitter, detectors_of
from edgecil.training.detection.head import DetectorHead
from edgecil.training.loop import frozen_network
from edgecil.training.readout import discriminant_classifier
from edgecil_core.audio.augmentation import Spectrogram
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.datasets.clips import Clip
from edgecil_core.domains import router
from edgecil_core.domains.domain import BASE, Domain
from edgecil_core.domains.feature_map import FeatureMap
from edgecil_core.formats import starter
from edgecil_core.formats.bundle import Bundle
from edgecil_core.formats.run import DetectorRecord, Recipe, Run, RunInfo, Stage, embedding_id_of
from edgecil_core.heads.step_detectors import StepDetectors
from edgecil_core.network.architectures import starter_graph
from edgecil_core.network.backbone import FloatStream
from edgecil_core.network.embedding import Embedder
from edgecil_core.types import Arrays
from edgecil_device.engines.choosing import engine_for
from edgecil_export.export import build_bundle
from tools.starter.material import Material
from tools.starter.rounding import as_integers, coarse
from tools.starter.sources import MUSIC, SPEECH
from tools.starter.table import table_clips, table_of, ways_between

PEAK_MIXTURES = 600
# Nine hours, and for each label so many of each kind of trial.
BUSY_MIXTURES, TRIALS = 12_000, 80
# False alarms an hour on the mixtures. Against plain scenes of the same held-out audio, they have more whines that a
# changed pitch makes into a siren or a scream, and less laughter. Each budget evens that out.
ALERT_BUDGETS = {"coughing": 0.2, "crying_baby": 0.15, "smoke_alarm": 0.15, "dog": 0.35, "glass_breaking": 0.4}
ALERT_BUDGETS |= {"door_wood_knock": 0.45, "scream": 0.7, "siren": 1.0}
# The other labels are many, and matter less.
BUDGET = 0.1
# Homes hold more kinds of sound than the held-out audio does.
LOWEST_THRESHOLD = 1.0
# A clip whose detector reaches only this logit loses half of its score.
FLOOR = 2.5
# A word or a few notes are too short for their detectors, and little else is taken for them.
SPEECH_AND_MUSIC_FLOOR = -2.0


def to_run(
    weights: Arrays,
    head: DetectorHead,
    front_end: FrontEnd,
    recordings: Mapping[Clip, Spectrogram],
    material: Material,
    held_out: Material,
) -> tuple[Run, dict[str, FeatureMap]]:
    """With the way back to each earlier starter. `recordings` and `material` were trained on."""
    graph, rng, weights = starter_graph(), np.random.default_rng(1), as_integers(weights)
    labels = tuple(material.maker.labels)
    peaks = FloatStream(graph, weights).peaks(front_end, [material.draw(rng)[0].mel for _ in range(PEAK_MIXTURES)])
    detectors, records = calibrated(weights, head, front_end, held_out)
    seconds = graph.window * graph.stride * front_end.settings.frame_seconds
    stage = Stage("distil", labels, {}, (), (), None, (), detectors=records)
    info = RunInfo(Recipe(backbone=starter.NAME, window=seconds, pretrained=True), (stage,), graph, {BASE: peaks})
    run = Run(front_end, {BASE: Domain.bare(embedding_id_of(weights, front_end))}, {}, info, weights, {})

    embedder = _embedder(build_bundle(run, formats=["tflite"]))
    chosen = {clip: recordings[clip] for clip in table_clips(list(recordings))}
    table = table_of(chosen, embedder, material.mixtures)
    profile = router.make_profile(front_end, [[recording.mel[:500] for recording in chosen.values()]])
    weights |= {name: coarse(array) for name, array in discriminant_classifier(table, labels).items()}
    varied = [x for clip, x in recordings.items() if clip in chosen or clip.domain in ("effect", "made up", "chore")]
    ways = {x: ways_between(_embedder(starter.earlier_starter(x)), embedder, varied) for x in starter.EARLIER_ARCHIVES}
    base = Domain.of(BASE, run.model_id, table, profile, detectors)
    onward, back = ({model_id: both[side] for model_id, both in ways.items()} for side in (0, 1))
    return replace(run, weights=weights, domains={BASE: base}, earlier_embeddings=onward), back


def calibrated(
    weights: Arrays, head: DetectorHead, front_end: FrontEnd, held_out: Material
) -> tuple[StepDetectors, tuple[DetectorRecord, ...]]:
    fitter, labels = (
        DetectorFitter(frozen_network(starter_graph(), front_end, weights), front_end),
        held_out.maker.labels,
    )
    peaks = fitter.peaks(head, held_out.mixtures, BUSY_MIXTURES, TRIALS)
    budgets = np.array([ALERT_BUDGETS.get(label, BUDGET) for label in labels])
    thresholds = calibration.thresholds_for(peaks, budgets).clip(LOWEST_THRESHOLD)
    records = calibration.records_of(peaks, thresholds, labels)
    floors = np.array([SPEECH_AND_MUSIC_FLOOR if label in (SPEECH, MUSIC) else FLOOR for label in labels])
    detectors = detectors_of(head, thresholds, floors, records)
    return replace(detectors, weights=coarse(detectors.weights)), records


def _embedder(bundle: Bundle) -> Embedder:
    return Embedder(bundle.front_end, engine_for(bundle, "tflite", 1).stream(bundle.domains[BASE]))
