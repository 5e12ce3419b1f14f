"""A first training that starts from another run's backbone."""

from dataclasses import replace
from pathlib import Path

from edgecil.training import distributed
from edgecil.training.first_stage import checkpoint_for, first_detectors, first_loop, profile_of
from edgecil.training.fit_maps import earlier_embeddings_after, fit_maps
from edgecil.training.fit_prototypes import EmbeddedClips
from edgecil.training.importance import measure_importance
from edgecil.training.loop import frozen_network
from edgecil.training.readout import discriminant_classifier
from edgecil.training.stage import FEWER_CALIBRATION_VIEWS, StageData
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.domains.domain import BASE, Domain
from edgecil_core.domains.feature_map import FeatureMap
from edgecil_core.formats.run import Recipe, Run, RunInfo, embedding_id_of
from edgecil_core.licences import origins_of
from edgecil_core.network.backbone import FloatStream
from edgecil_core.network.embedding import Embedder
from edgecil_core.types import Arrays

# The covariance of the run that training starts from counts as at most this many examples.
INHERITED_EXAMPLES = 300


def train_from(start: Run, corpus: Corpus, recipe: Recipe, progress: bool, checkpoint: Path) -> Run:
    """Only the new labels remain. The table keeps what `start` knows of sound in general."""
    graph, front_end = start.info.graph, start.front_end
    data = StageData(corpus, corpus.clips, graph, recipe)
    training, batches = data.training, data.batches
    calibration = data.calibration(FEWER_CALIBRATION_VIEWS)
    general = replace(start.table.without_classes(INHERITED_EXAMPLES), multi_label=recipe.multi_label)

    def embed(weights: Arrays) -> EmbeddedClips:
        return data.embedded(Embedder(front_end, FloatStream(graph, weights)), progress)

    def finish(weights: Arrays, importance: Arrays, embedded: EmbeddedClips, onward: FeatureMap) -> Run:
        detectors, records = first_detectors(fitter, head, data)
        table = embedded.with_background(general.moved(*onward))
        table, stage = data.finish(embedded, table, weights, data.labels, records)
        peaks = FloatStream(graph, weights).peaks(front_end, calibration, start.info.peaks[BASE])
        # Even with the same backbone it needs a space of its own, since the adapters of `start` have other classes.
        embedding_id = embedding_id_of(weights | {"outputs": weights["classifier.weight"]}, front_end)
        base = Domain.of(BASE, embedding_id, table, profile_of(front_end, corpus, data.clips), detectors)
        info = RunInfo(recipe, (stage,), graph, {BASE: peaks})
        earlier, origins = earlier_embeddings_after(start, onward), start.origins | origins_of(data.clips)
        return Run(front_end, {BASE: base}, earlier, info, weights, importance, origins=origins)

    embedded = embed(start.weights)
    weights = start.weights | discriminant_classifier(general.taught(embedded.lessons(training)), data.labels)
    network = frozen_network(graph, front_end, weights)
    fitter = data.fitter(network, front_end, progress)
    head = fitter.learn(data.mixtures[0]) if recipe.detectors else None
    if not recipe.epochs:
        return finish(weights, start.importance, embedded, FeatureMap.identity(graph.learned_size))
    # A few clips would drag a pretrained backbone's statistics to themselves.
    network.train(not recipe.pretrained)
    before = network.backbone_vector().detach()
    loop = first_loop(network, head, data, front_end)
    loop.run(progress, checkpoint_for(checkpoint, data, calibration, start.model_id))
    tuned = network.arrays()
    return distributed.from_first(
        lambda: finish(tuned, measure_importance(loop, before, {}), embed(tuned), fit_maps(start, tuned, batches)[0])
    )
