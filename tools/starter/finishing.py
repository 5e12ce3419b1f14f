"""The trained backbone to a run: calibrated detectors, prototypes, and the ways from earlier starters."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgecil.training.detection import calibration
from edgecil.training.detection.fitting import DetectorFitter, detectors_of
from edgecil.training.detection.head import DetectorHead
from edgecil.training.detection.mixtures import Mixtures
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
from edgecil_core.types import Arrays, Floats
from edgecil_device.engines.choosing import engine_for
from edgecil_export.export import build_bundle
from tools.starter import plain_alarm
from tools.starter.material import Material
from tools.starter.rounding import as_integers, coarse
from tools.starter.sources import MUSIC, SPEECH
from tools.starter.spectrograms import ALERTS
from tools.starter.table import table_clips, table_of, ways_between

PEAK_MIXTURES = 600
# Nine hours, and for each label so many of each kind of trial.
BUSY_MIXTURES, TRIALS = 12_000, 80
# False alarms a busy hour, by whether a label is an alert. The others are many, and matter less.
BUDGETS = {True: 0.4, False: 0.1}
# Homes hold more kinds of sound than the held-out audio does.
LOWEST_THRESHOLD = 1.0
# A clip whose detector reaches only this logit loses half of its score.
FLOOR = 1.5
# A word or a few notes are too short for their detectors, and little else is taken for them.
SPEECH_AND_MUSIC_FLOOR = -2.0
PLAIN_ALARM_MIXTURES = 3_000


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
    detectors, records = all_detectors(weights, head, front_end, material, held_out)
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
    fitter: DetectorFitter, head: DetectorHead, held_out: Mixtures, budgets: Floats
) -> tuple[StepDetectors, tuple[DetectorRecord, ...]]:
    labels = held_out.maker.labels
    peaks = fitter.peaks(head, held_out, BUSY_MIXTURES, TRIALS)
    thresholds = calibration.thresholds_for(peaks, budgets).clip(LOWEST_THRESHOLD)
    records = calibration.records_of(peaks, thresholds, labels)
    floors = np.array([SPEECH_AND_MUSIC_FLOOR if label in (SPEECH, MUSIC) else FLOOR for label in labels])
    detectors = detectors_of(head, thresholds, floors, records)
    return replace(detectors, weights=coarse(detectors.weights)), records


def all_detectors(
    weights: Arrays, head: DetectorHead, front_end: FrontEnd, material: Material, held_out: Material
) -> tuple[StepDetectors, tuple[DetectorRecord, ...]]:
    fitter = DetectorFitter(frozen_network(starter_graph(), front_end, weights), front_end, PLAIN_ALARM_MIXTURES)
    budgets = np.array([BUDGETS[label in ALERTS] for label in held_out.maker.labels])
    first, records = calibrated(fitter, head, held_out.mixtures, budgets)
    plain_head = fitter.learn(plain_alarm.mixtures_for(material, 0, with_other_pitches=True))
    plain_held_out = plain_alarm.mixtures_for(held_out, 1, with_other_pitches=False)
    second, _ = calibrated(fitter, plain_head, plain_held_out, np.array([BUDGETS[False]]))
    both = second.after(first)
    return replace(both, stages=0 * both.stages), records


def _embedder(bundle: Bundle) -> Embedder:
    return Embedder(bundle.front_end, engine_for(bundle, "tflite", 1).stream(bundle.domains[BASE]))
