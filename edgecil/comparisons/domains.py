"""The domain-incremental protocol: one domain after another, and no old audio. Every backbone is scored in int8."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from scipy.special import expit, softmax

from edgecil import plots
from edgecil.comparisons.splits import choose_split, split_for_test
from edgecil.training import readout
from edgecil.training.adapt import adapt_on
from edgecil.training.background import read_with_background
from edgecil.training.batches import Batches
from edgecil.training.domain_methods.adil import BN_STATISTICS, AdaptSettings, Plan, fit_domain
from edgecil.training.train import front_end_for, recipe_for, train_on
from edgecil_core.datasets.clips import Clip, labels_of, truth_of
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.datasets.finding import Data, find_clips
from edgecil_core.datasets.layouts import FOLDERS
from edgecil_core.domains.domain import AUTO, BASE, ENTROPY
from edgecil_core.errors import EdgecilError, require_choice
from edgecil_core.evaluation import metrics
from edgecil_core.evaluation.clips import evaluate_scores
from edgecil_core.formats import storage
from edgecil_core.formats.run import Recipe, Run
from edgecil_core.network.embedding import Embedder
from edgecil_core.progress import track
from edgecil_core.types import Floats, PathLike
from edgecil_device.engines.choosing import engine_for
from edgecil_device.model import load
from edgecil_export.export import build_bundle

# These change one model that all domains share.
SHARED = {"feature-extraction": Plan(classifier="trained"), "finetune": Plan("trained", "trained", convolutions=True)}
# These give each domain parts of its own.
OWN = {
    "bn-statistics": BN_STATISTICS,
    "clf": Plan(classifier="new"),
    "bn": Plan("trained"),
    "bn-clf": Plan("trained", "new"),
}
# ADIL's adapters with the device's head, and how the domain is chosen. None means that it is known.
ON_DEVICE = {"device": None, "device-auto": AUTO, "device-entropy": ENTROPY}
METHODS = (*SHARED, "single-task", "multi-task", *OWN, "adil", "adil-entropy", *ON_DEVICE)
_CALIBRATION_VIEWS = 64

# From a domain's number to a network's [clips, classes] on its test clips.
_Logits = Callable[[int], Floats]


class DomainResult(msgspec.Struct, frozen=True):
    method: str
    measure: str  # accuracy by the top score, or lwlrap
    average: float
    forgetting: float | None
    by_domain: dict[str, float]
    # Over the domains so far.
    average_by_step: list[float]


def compare_domains(
    data: Data,
    out: PathLike,
    *,
    domains: Sequence[str] | None = None,
    domain_by: str = FOLDERS,
    methods: Sequence[str] = METHODS,
    split: str | None = None,
    batches: int = AdaptSettings().batches,
    progress: bool = False,
    **recipe: Any,
) -> list[DomainResult]:
    """Writes results.json and the pictures in `out`. The first of `domains` is the base.

    Other keywords are the fields of `Recipe`.
    """
    for method in methods:
        require_choice("method", method, METHODS)
    clips = find_clips(data, domain_by=domain_by)
    order = _order(clips, domains)
    clips = [clip for clip in clips if clip.domain in order]
    # The published protocols only name clips.
    settings = recipe_for(clips, {"detectors": False} | recipe)
    split = choose_split(clips, split)
    adapting = AdaptSettings(batches=batches)
    storage.require_replaceable(Path(out, "results.json"), b'"average_by_step"', 100_000)
    plots.require_room_for_picture(Path(out, "steps.png"))
    Path(out).mkdir(parents=True, exist_ok=True)
    corpus = read_with_background(clips, clips, front_end_for(settings), progress)
    corpus.log_skipped()
    parts = [split_for_test([clip for clip in corpus.clips if clip.domain == name], split, 0) for name in order]
    trial = _Trial(corpus, [training for training, _ in parts], [test for _, test in parts], settings, adapting)

    results = []
    for method in track(methods, "methods", progress):
        steps = list(trial.scores_by_step(method))
        lost = [step[-1] - steps[-1][index] for index, step in enumerate(steps[:-1])]
        results.append(
            DomainResult(
                method,
                "lwlrap" if settings.multi_label else "accuracy",
                float(np.mean(steps[-1])),
                float(np.mean(lost)) if lost else None,
                dict(zip(order, steps[-1], strict=True)),
                [float(np.mean(step)) for step in steps],
            )
        )
    storage.write_file(Path(out, "results.json"), msgspec.json.format(msgspec.json.encode(results)))
    plots.draw_curves(order, {x.method: x.average_by_step for x in results}, "domains so far", Path(out, "steps.png"))
    final = {x.method: list(x.by_domain.values()) for x in results}
    plots.draw_curves(order, final, "each domain, at the end", Path(out, "domains.png"))
    return results


def _order(clips: Sequence[Clip], domains: Sequence[str] | None) -> list[str]:
    present = sorted({clip.domain for clip in clips if clip.domain})
    if len(order := list(dict.fromkeys(domains or present))) < 2 or len(present) < 2:
        raise EdgecilError("The protocol needs at least two domains.", "Use domain/class/ folders, or --domain-by.")
    for name in order:
        require_choice("domain", name, present)
    known = set(labels_of([clip for clip in clips if clip.domain == order[0]]))
    if unknown := sorted(set(labels_of([clip for clip in clips if clip.domain in order])) - known):
        raise EdgecilError(
            f"The first domain, {order[0]!r}, has no {unknown[0]!r}.", "Start with one that has every class."
        )
    return order


class _Trial:
    """One order of domains. Every method starts from the same first model."""

    def __init__(
        self,
        corpus: Corpus,
        training: list[list[Clip]],
        test: list[list[Clip]],
        recipe: Recipe,
        settings: AdaptSettings,
    ) -> None:
        self._corpus = corpus
        self._training = training
        self._test = test
        self._recipe = recipe
        self._settings = settings
        self._base = train_on(corpus, training[0], recipe)
        self._names = [BASE, *(f"domain {index}" for index in range(1, len(training)))]

    def scores_by_step(self, method: str) -> Iterator[list[float]]:
        """After each domain, the score on each domain so far."""
        if method in ON_DEVICE:
            yield from (self._on_device(run, ON_DEVICE[method]) for run in self._adapted)
        elif method == "multi-task":
            joint = self._in_int8(train_on(self._corpus, list(chain(*self._training)), self._recipe))
            yield [self._score(index, self._within(index, joint(index))) for index in range(len(self._test))]
        else:
            networks: list[_Logits] = []
            for run in self._runs(method):
                networks.append(self._in_int8(run))
                used = [networks[-1]] * len(networks) if method in SHARED else networks
                if method == "adil-entropy":
                    yield [self._score(i, self._least_entropy(used, i)) for i in range(len(used))]
                else:
                    yield [self._score(i, self._within(i, network(i))) for i, network in enumerate(used)]

    @cached_property
    def _adapted(self) -> list[Run]:
        runs = [self._base]
        for name, clips in zip(self._names[1:], self._training[1:], strict=True):
            runs.append(adapt_on(runs[-1], self._corpus, clips, name, self._settings))
        return runs

    def _runs(self, method: str) -> Iterator[Run]:
        """For each domain, a run whose base weights are those that the method has for it."""
        yield (run := self._base)
        for index, clips in enumerate(self._training[1:], 1):
            if method == "single-task":
                yield train_on(self._corpus, clips, self._recipe)
                continue
            batches = Batches(self._corpus, clips, labels_of(clips), run.info.graph, self._recipe)
            if plan := (SHARED | OWN).get(method):
                start = run if method in SHARED else self._base
                weights = fit_domain(start, start.weights, batches, labels_of(clips), plan, self._settings)
            else:
                weights = self._adapted[-1].weights_in(self._names[index])
            run = replace(run, weights=weights)
            views, _ = batches.mels(_CALIBRATION_VIEWS, np.random.default_rng(0))
            peaks = run.stream(run.domains[BASE]).peaks(
                run.front_end, views, run.info.peaks[BASE] if method in SHARED else {}
            )
            yield (run := replace(run, info=msgspec.structs.replace(run.info, peaks={BASE: peaks})))

    def _in_int8(self, run: Run) -> _Logits:
        bundle = build_bundle(run)
        embedder = Embedder(bundle.front_end, engine_for(bundle).stream(bundle.domains[BASE]))
        columns = [self._base.labels.index(label) for label in run.labels]

        @cache
        def logits(index: int) -> Floats:
            embeddings = readout.clip_embeddings(embedder, self._corpus, self._test[index])
            result = np.full((len(embeddings), len(self._base.labels)), -np.inf)
            result[:, columns] = readout.linear_logits(run.weights, embeddings)
            return result

        return logits

    def _least_entropy(self, networks: Sequence[_Logits], index: int) -> Floats:
        logits = np.array([self._within(domain, network(index)) for domain, network in enumerate(networks)])
        chances = expit(logits) if self._recipe.multi_label else softmax(logits, 2)
        return logits[metrics.entropy(chances).argmin(0), np.arange(logits.shape[1])]

    def _within(self, index: int, logits: Floats) -> Floats:
        """A domain's scores cover its own classes alone."""
        return np.where(truth_of(self._training[index], self._base.labels).any(0), logits, -np.inf)

    def _score(self, index: int, logits: Floats) -> float:
        return evaluate_scores(self._test[index], self._base.labels, logits, self._base.rule).ranking

    def _on_device(self, run: Run, rule: str | None) -> list[float]:
        scores = []
        with tempfile.TemporaryDirectory() as state:
            model = load(build_bundle(run), state)
            for name, test in zip(run.domains, self._test, strict=False):
                model.set_domain(rule or name)
                result = model.evaluate(test)
                scores.append(result.ranking)
        return scores
