"""A first training that starts from another run's backbone."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgecil.core.backbone import FloatStream
from edgecil.core.corpus import Corpus
from edgecil.core.datasets import labels_of, split_clips
from edgecil.core.domain import BASE, Domain, FeatureMap
from edgecil.core.embedding import Embedder
from edgecil.core.run import Recipe, Run, RunInfo, Stage, space_of
from edgecil.core.units import Arrays
from edgecil.training import team
from edgecil.training.batches import Batches
from edgecil.training.first_stage import CALIBRATION_VIEWS, checkpoint_for, first_loop, profile_of
from edgecil.training.importance import measure_importance
from edgecil.training.lessons import EmbeddedClips
from edgecil.training.loop import best_device
from edgecil.training.network import Network
from edgecil.training.readout import discriminant_classifier
from edgecil.training.spaces import fit_maps, former_spaces_after

# The covariance of the run that training starts from counts as at most this many examples.
INHERITED_EXAMPLES = 300


def train_from(start: Run, corpus: Corpus, recipe: Recipe, progress: bool, checkpoint: Path) -> Run:
    """Only the new labels remain. The table keeps what `start` knows of sound in general."""
    clips, labels, graph, front_end = corpus.clips, labels_of(corpus.clips), start.info.graph, start.front_end
    training, validation = split_clips(clips, recipe.validation, recipe.seed)
    batches = Batches(corpus, training, labels, graph, recipe)
    calibration, _ = batches.mels(CALIBRATION_VIEWS // 4, np.random.default_rng(recipe.seed))
    general = replace(start.table.without_classes(INHERITED_EXAMPLES), multi_label=recipe.multi_label)

    def embed(weights: Arrays) -> EmbeddedClips:
        return EmbeddedClips(Embedder(front_end, FloatStream(graph, weights)), corpus, clips, recipe, progress)

    def finish(weights: Arrays, importance: Arrays, embedded: EmbeddedClips, onward: FeatureMap) -> Run:
        table = general.moved(*onward)
        accuracy = embedded.validate(table, training, validation)
        stage = Stage("train", tuple(labels), {}, tuple(training), tuple(validation), accuracy, tuple(corpus.skipped))
        peaks = FloatStream(graph, weights).peaks(front_end, calibration, start.info.peaks[BASE])
        # Even with the same backbone it needs a space of its own, since the adapters of `start` have other classes.
        space = space_of(weights | {"outputs": weights["classifier.weight"]}, front_end)
        base = Domain.of(BASE, space, embedded.enter(table, weights, labels), profile_of(front_end, corpus, clips))
        info = RunInfo(recipe, (stage,), graph, {BASE: peaks})
        return Run(front_end, {BASE: base}, former_spaces_after(start, onward), info, weights, importance)

    embedded = embed(start.weights)
    weights = start.weights | discriminant_classifier(general.taught(embedded.lessons(training)), labels)
    if not recipe.epochs:
        return finish(weights, start.importance, embedded, FeatureMap.identity(graph.learned_size))
    # A few clips would drag a pretrained backbone's statistics to themselves.
    network = Network.of(graph, front_end, weights).to(best_device()).train(not recipe.pretrained)
    before, loop = network.backbone_vector().detach(), first_loop(network, batches, front_end, recipe, len(training))
    loop.run(progress, checkpoint_for(checkpoint, [recipe, training, start.space], calibration))
    tuned = network.arrays()
    return team.from_first(
        lambda: finish(tuned, measure_importance(loop, before, {}), embed(tuned), fit_maps(start, tuned, batches)[0])
    )
