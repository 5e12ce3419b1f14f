"""The class-incremental protocol: some classes first, the others in steps, and no old audio."""

import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from edgecil import plots
from edgecil.comparisons.splits import choose_split, split_for_test
from edgecil.training import readout
from edgecil.training.background import read_with_background
from edgecil.training.class_methods.fine_tuning import MethodSettings
from edgecil.training.extend import METHODS, extend_on
from edgecil.training.train import front_end_for, train_on
from edgecil_core import defaults
from edgecil_core.datasets.clips import Clip, labels_of, require_single_label
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.datasets.finding import Data, find_clips
from edgecil_core.errors import EdgecilError, require_choice, require_range
from edgecil_core.evaluation.clips import Evaluation, evaluate_scores
from edgecil_core.formats import storage
from edgecil_core.formats.run import Recipe, Run
from edgecil_core.heads.settings import NEW_HEAD
from edgecil_core.progress import track
from edgecil_core.types import Floats, PathLike
from edgecil_device.model import load
from edgecil_export.export import build_bundle

ABLATION = {
    "aft-no-selection": MethodSettings(selective=False),
    "aft-no-transform-no-selection": MethodSettings(beta=0, selective=False),
    "aft-no-distillation": MethodSettings(alpha=0),
    "aft-no-sampling": MethodSettings(gamma=0),
    "aft-round-samples": MethodSettings(shaped=False),
}
DEFAULT_METHODS = (*METHODS, "joint")


class MethodResult(msgspec.Struct, frozen=True):
    """Means over the class orders. The first five are by the method's own classifier."""

    method: str
    split: str
    acc: float
    bwt: float | None
    acc_by_order: list[float]
    acc_by_step: list[float]
    # The final model as an int8 bundle, with the device's head: by its top score, and by the label that it gives.
    device_top: float
    device: float


class _Outcome(NamedTuple):
    # For each step, the label given to each test clip of the classes so far.
    given: list[dict[Clip, str]]
    on_device: Evaluation
    features: Floats  # [test clips, size], as the final classifier sees them


def compare_classes(
    data: Data,
    out: PathLike,
    *,
    methods: Sequence[str] = DEFAULT_METHODS,
    orders: int = defaults.CLASS_ORDERS,
    first: int | None = None,
    step: int = defaults.CLASSES_A_STEP,
    shots: int | None = None,
    split: str | None = None,
    progress: bool = False,
    **recipe: Any,
) -> list[MethodResult]:
    """Writes results.json and the pictures in `out`. Other keywords are the fields of `Recipe`."""
    names = list(dict.fromkeys(x for name in methods for x in (("aft", *ABLATION) if name == "ablation" else [name])))
    for name in names:
        require_choice("method", name, [*DEFAULT_METHODS, *ABLATION, "ablation"])
    # The published protocols only name clips.
    settings, clips = msgspec.structs.replace(Recipe(**recipe), detectors=False), find_clips(data)
    require_single_label(clips)
    labels, split = labels_of(clips), choose_split(clips, split)
    if len(labels) < 3:
        raise EdgecilError(f"The data has {len(labels)} classes.", "The protocol needs at least three.")
    first = max(len(labels) // 2, 2) if first is None else first
    require_range("number of first classes", first, 2, len(labels) - 1)
    for subject, count in (("number of orders", orders), ("step", step), ("number of shots", shots)):
        require_range(subject, 1 if count is None else count, 1, 10_000)
    storage.require_replaceable(Path(out, "results.json"), b'"acc_by_step"', 100_000)
    plots.require_room_for_picture(Path(out, "steps.png"))
    Path(out).mkdir(parents=True, exist_ok=True)
    corpus = read_with_background(clips, clips, front_end_for(settings), progress)
    corpus.log_skipped()

    outcomes: dict[str, list[_Outcome]] = defaultdict(list)
    for order in range(orders):
        shuffled = random.Random(settings.seed + order).sample(labels, len(labels))
        groups = [shuffled[:first], *(shuffled[i : i + step] for i in range(first, len(labels), step))]
        training, test = split_for_test(corpus.clips, split, order)
        steps = [_clips_of(training, group, shots if index else None, order) for index, group in enumerate(groups)]
        trial = _Trial(corpus, steps, test, msgspec.structs.replace(settings, seed=settings.seed + order))
        for name in track(names, f"order {order + 1} of {orders}", progress):
            outcomes[name].append(trial.run(name))

    results = [_result(name, split, outcomes[name]) for name in names]
    storage.write_file(Path(out, "results.json"), msgspec.json.format(msgspec.json.encode(results)))
    sizes = np.cumsum([len(group) for group in groups]).tolist()
    plots.draw_curves(sizes, {x.method: x.acc_by_step for x in results}, "classes", Path(out, "steps.png"))
    for name, (earliest, *_) in outcomes.items():
        tested, given = zip(*(pair for outcome in outcomes[name] for pair in outcome.given[-1].items()), strict=True)
        chosen = (np.array(given)[:, None] == labels).astype(float)
        plots.draw_confusion(
            evaluate_scores(tested, labels, chosen, NEW_HEAD.rule(multi_label=False)),
            Path(out, f"confusion-{name}.png"),
        )
        plots.draw_tsne(earliest.features, [x.label for x in earliest.given[-1]], Path(out, f"tsne-{name}.png"))
    return results


def _clips_of(clips: Sequence[Clip], labels: Sequence[str], shots: int | None, seed: int) -> list[Clip]:
    by_label = [[clip for clip in clips if clip.label == label] for label in labels]
    return [x for own in by_label for x in (random.Random(seed).sample(own, min(shots, len(own))) if shots else own)]


@dataclass
class _Trial:
    """One class order. Every method starts from the same first model."""

    corpus: Corpus
    steps: list[list[Clip]]
    test: list[Clip]
    recipe: Recipe

    def __post_init__(self) -> None:
        self._base = train_on(self.corpus, self.steps[0], self.recipe)

    def run(self, method: str) -> _Outcome:
        with tempfile.TemporaryDirectory() as state:
            return self._teach_device(state) if method == "head" else self._train(method, state)

    def _teach_device(self, state: str) -> _Outcome:
        model, given = load(build_bundle(self._base), state), []
        for index, clips in enumerate(self.steps):
            for label in labels_of(clips) if index else ():
                model.teach(label, [clip.audio for clip in clips if clip.label == label])
            scores = {clip: model.classify(clip.audio).scores for clip in self._test_clips(model.labels)}
            given.append({clip: max(scores[clip], key=scores[clip].__getitem__) for clip in scores})
        features = self._base.table.directions(readout.clip_embeddings(self._base.embedder(), self.corpus, self.test))
        return _Outcome(given, model.evaluate(self.test), features)

    def _train(self, method: str, state: str) -> _Outcome:
        given = []
        for run in self._runs(method):
            clips = self._test_clips(run.labels)
            features = readout.clip_embeddings(run.embedder(), self.corpus, clips)
            features = features[:, : run.weights["classifier.weight"].shape[1]]
            by_means = method == "ldc"
            logits = (
                readout.nearest_mean_logits(run, features) if by_means else readout.linear_logits(run.weights, features)
            )
            given.append({clip: run.labels[output] for clip, output in zip(clips, logits.argmax(1), strict=True)})
        return _Outcome(given, load(build_bundle(run), state).evaluate(self.test), features)

    def _runs(self, method: str) -> Iterator[Run]:
        if method == "joint":
            yield train_on(self.corpus, [clip for clips in self.steps for clip in clips], self.recipe)
            return
        yield (run := self._base)
        for clips in self.steps[1:]:
            run = extend_on(run, self.corpus, clips, method.partition("-")[0], ABLATION.get(method, MethodSettings()))
            yield run

    def _test_clips(self, labels: Sequence[str]) -> list[Clip]:
        return [clip for clip in self.test if clip.label in labels]


def accuracy(given: dict[Clip, str], clips: Sequence[Clip] | None = None) -> float:
    return float(np.mean([given[clip] == clip.label for clip in clips or given]))


def backward_transfer(given: Sequence[dict[Clip, str]]) -> float:
    """The mean, over earlier steps, of the final accuracy on a step's classes minus that right after the step."""
    changes = []
    for before, after in pairwise([{}, *given[:-1]]):
        if clips := [clip for clip in after if clip not in before]:
            changes.append(accuracy(given[-1], clips) - accuracy(after, clips))
    return float(np.mean(changes))


def _result(method: str, split: str, outcomes: Sequence[_Outcome]) -> MethodResult:
    by_step = np.array([[accuracy(given) for given in outcome.given] for outcome in outcomes])
    return MethodResult(
        method,
        split,
        float(by_step[:, -1].mean()),
        None if method == "joint" else float(np.mean([backward_transfer(outcome.given) for outcome in outcomes])),
        by_step[:, -1].tolist(),
        by_step.mean(0).tolist(),
        float(np.mean([outcome.on_device.top_accuracy for outcome in outcomes])),
        float(np.mean([outcome.on_device.accuracy for outcome in outcomes])),
    )
