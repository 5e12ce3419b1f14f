"""The starter's prototypes, and the ways between its embedding and an earlier starter's."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy.linalg
from sklearn.cluster import KMeans

from edgecil.training.detection.layers import Layer, Source
from edgecil.training.detection.mixtures import Mixtures
from edgecil_core.audio.augmentation import Augmenter, Spectrogram, power_ratio
from edgecil_core.datasets.clips import Clip, clips_by_label
from edgecil_core.domains.feature_map import FeatureMap
from edgecil_core.heads.examples import ExampleMaker
from edgecil_core.heads.prototypes import ClassExamples, PrototypeTable, general_table
from edgecil_core.network.embedding import Embedder
from edgecil_core.parallel import map_on_cores
from edgecil_core.types import Floats
from tools.starter.rounding import coarse
from tools.starter.sources import ACTED, MUSIC, SPEECH

# How many clips of each kind, beyond ESC-50's and the alerts, the table is made from.
TABLE_CLIPS = {SPEECH: 300, ACTED: 40, "home speech": 150, MUSIC: 200}
TABLE_CLIPS |= {"effect": 300, "street": 200, "chore": 100, "made up": 150}
# These are too varied for one prototype each.
PROTOTYPES = {SPEECH: 4, MUSIC: 4}
RIDGE, DIRECTIONS, STRICTNESS = 0.02, 128, 0.4
# The covariance counts as this many examples, so that what a device is taught still has a say in it.
COVARIANCE_EXAMPLES = 1_000
DISTANT_VIEWS, DISTANT_LEAD_DB = 4, 8
MAP_VIEWS, MAP_RIDGE = 8_000, 1e-3
# Rounded to so many steps, it compresses to less than half.
MAP_STEPS = 128


def table_clips(clips: Sequence[Clip]) -> list[Clip]:
    chosen = [clip for clip in clips if clip.domain not in TABLE_CLIPS]
    for kind, count in TABLE_CLIPS.items():
        chosen += random.Random(0).sample([clip for clip in clips if clip.domain == kind], count)
    return chosen


def table_of(recordings: Mapping[Clip, Spectrogram], embedder: Embedder, mixtures: Mixtures) -> PrototypeTable:
    maker, clips = ExampleMaker(embedder), list(recordings)

    def views(number: int) -> tuple[Floats, Floats]:
        # A longer recording would give several examples.
        recording, rng = (
            Spectrogram(recordings[clips[number]].mel[:1_500], embedder.front_end),
            np.random.default_rng(number),
        )
        distant = []
        for _ in range(DISTANT_VIEWS):
            sound, behind = mixtures.maker.sound(Source(recording), rng), mixtures.background(rng)
            fainter = Layer(behind.mel / power_ratio(DISTANT_LEAD_DB), behind.truth)
            distant.append(embedder.embed_crop(mixtures.mixer.mix(sound, fainter, rng).mel))
        return maker.views(recording)[0], np.array(distant)

    near, distant = (
        dict(zip(clips, x, strict=True)) for x in zip(*map_on_cores(lambda: views, range(len(clips))), strict=True)
    )
    return make_table(near, distant, maker.quiet_rooms())


def make_table(near: Mapping[Clip, Floats], distant: Mapping[Clip, Floats], quiet_rooms: Floats) -> PrototypeTable:
    """From each clip's views. Each class but speech and music has a second prototype, for how it sounds from afar."""
    views = {clip: np.vstack((near[clip], distant[clip])) for clip in near}
    every_view = np.array(list(views.values()))
    table, lessons, far_lessons = general_table(every_view, RIDGE, DIRECTIONS, STRICTNESS), [], []
    # Familiarity is judged in the directions that tell sounds apart and that rooms and streets leave alone.
    nuisance = table.view_covariance + 0.1 * np.eye(len(table.centre)) * table.view_covariance.diagonal().mean()
    strengths, axes = scipy.linalg.eigh(np.cov(np.concatenate(every_view).T), nuisance)
    table = replace(table, whitening=coarse(axes[:, -DIRECTIONS:] / strengths[-DIRECTIONS:] ** 0.25))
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
        means=coarse(whole.means),
        selected_means=coarse(whole.selected_means),
    )


def ways_between(earlier: Embedder, embedder: Embedder, recordings: Sequence[Spectrogram]) -> list[FeatureMap]:
    """There and back, fitted on views like those that a device is taught from."""
    augmenter = Augmenter(embedder.front_end, embedder.graph.crop_shape())

    def pair(number: int) -> list[Floats]:
        rng = np.random.default_rng(number)
        view = (augmenter.view if number % 2 else augmenter.crop)(
            recordings[int(rng.integers(len(recordings)))], rng.random(), rng
        )
        return [earlier.embed_crop(view), embedder.embed_crop(view)]

    old, new = np.stack(list(map_on_cores(lambda: pair, range(MAP_VIEWS))), 1)
    return [_short_map(old, new), _short_map(new, old)]


def _short_map(old: Floats, new: Floats) -> FeatureMap:
    way = FeatureMap.fit(old, new, MAP_RIDGE)
    matrix = np.round(way.matrix * MAP_STEPS) / MAP_STEPS
    return FeatureMap(matrix, way.offset + old.mean(0) @ (way.matrix - matrix))
