"""Measures the pretrained models' figures in docs/results.md, on the device runtime.

python -m tools.accuracy.pretrained DATA agreement YAMNET_BUNDLE      against the stock file
python -m tools.accuracy.pretrained DATA taught YAMNET_BUNDLE         ESC-50, one class at a time
python -m tools.accuracy.pretrained DATA unseen BUNDLE [CLASS...]     classes that it never met, from five clips each
python -m tools.accuracy.pretrained DATA starter BUNDLE               ESC-50's fold 5, and other recordings
"""

import os
import random
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path

from edgecil_core.datasets.clips import Clip, clips_by_label

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from sklearn.metrics import roc_auc_score

import edgecil
from edgecil_core.audio.files import find_audio
from edgecil_core.audio.reading import read_chunks
from edgecil_core.datasets.finding import find_clips
from edgecil_core.types import Floats
from edgecil_device.classifying import Classification
from tools.accuracy import scenes
from tools.benchmarks import peers

_STREET_CLASSES = ("air_conditioner", "drilling", "gun_shot", "jackhammer")
# The folders of household sounds that hold one of its classes, or many sounds.
_KNOWN_AT_HOME = ("ambience", "clapping", "clean-dishes", "keyboard", "laughing", "office", "water", "water-flowing")
Load = Callable[[], "edgecil.Model"]


@cache
def samples(clip: Clip) -> Floats:
    return np.concatenate(list(read_chunks(clip.path, 16_000)))


def agreement(data: Path, load: Load) -> None:
    """The stock file's scores are averaged over patches 0.48 s apart, the last padded, as YAMNet's own code does."""
    model, stock, same = load(), peers.stock_yamnet(data), []
    for clip in find_clips(data / "esc50"):
        padded = np.pad(samples(clip), (0, 7_680))
        scores = np.mean([stock(padded[x : x + 15_600]) for x in range(0, len(padded) - 15_600, 7_680)], 0)
        found = model.classify(samples(clip)).scores
        same.append(max(found, key=found.__getitem__) == model.source.tags[scores.argmax()])
    print(f"{np.mean(same):.1%} of {len(same)} top labels are the stock file's")


def taught(data: Path, load: Load) -> None:
    clips = find_clips(data / "esc50")
    for shots in (None, 5):
        folds = []
        for fold in range(1, 6):
            model, test = load(), [clip for clip in clips if clip.fold == fold]
            labels = _teach(model, [clip for clip in clips if clip.fold != fold], shots, fold)
            folds.append(_accuracies([model.classify(samples(clip)) for clip in test], test, labels))
        print(f"{shots or 'all'} clips a class: by label and among the taught, {100 * np.mean(folds, 0)}", flush=True)


def unseen(data: Path, load: Load, *classes: str) -> None:
    """With no `classes`, each of twenty trials draws five. Unknown sounds are the test fold's other classes."""
    clips, trials = find_clips(data / "esc50"), []
    for trial in range(5 if classes else 20):
        chosen = classes or random.Random(trial).sample(sorted(clips_by_label(clips)), 5)
        model, test = load(), [clip for clip in clips if clip.fold == trial % 5 + 1]
        labels = _teach(model, [clip for clip in clips if clip.label in chosen and clip not in test], 5, trial)
        results = [model.classify(samples(clip)) for clip in test]
        known = np.array([clip.label in chosen for clip in test])
        best = [max(result.scores[label] for label in labels) for result in results]
        accuracies = _accuracies(np.array(results, object)[known], np.array(test, object)[known], labels)
        taken = np.mean([result.label in labels for result in np.array(results, object)[~known]])
        trials.append([*accuracies, roc_auc_score(known, best), taken])
    print(f"by label, among themselves, AUROC, and unknown sounds given a taught label: {100 * np.mean(trials, 0)}")


def starter(data: Path, load: Load) -> None:
    model, test = load(), find_clips(data / "esc50", [5])
    labels = list(clips_by_label(test))
    print(
        f"fold 5, by label and among the 50: {100 * _accuracies([model.classify(x.path) for x in test], test, labels)}"
    )
    barks = [clip for clip in find_clips(data / "urbansound8k", [2, 3]) if clip.label == "dog_bark"]
    in_esc50 = {clip.recording for clip in find_clips(data / "esc50")}
    named = [model.classify(clip.path).label == "dog" for clip in barks if clip.recording not in in_esc50]
    print(f"{np.mean(named):.1%} of {len(named)} barks are named")
    digits = [model.classify(clip.path).label for clip in find_clips(data / "fsdd", [1], "folder")]
    print(f"of {len(digits)} digits, {digits.count('speech')} are speech and {digits.count(None)} get no label")
    for name, paths in _lacking(data).items():
        share = np.mean([model.classify(path).label is not None for path in paths])
        print(f"{share:.1%} of {len(paths)} {name} get a label")
    events = model.listen(scenes.quiet_hour(np.random.default_rng(1)))
    print(f"events in an hour of room noise: {[event.label for event in events]}")


def _lacking(data: Path) -> dict[str, list[str]]:
    """Clips of classes that the starter has no label for."""
    streets = [x.path for x in find_clips(data / "urbansound8k", [3]) if x.label in _STREET_CLASSES]
    homes = [str(x) for x in find_audio(data / "home" / "test" / "other") if x.parent.name not in _KNOWN_AT_HOME]
    return {"street clips": streets, "household clips": homes}


def _teach(model: "edgecil.Model", clips: Sequence[Clip], shots: int | None, seed: int) -> list[str]:
    for label, group in (groups := clips_by_label(clips)).items():
        model.teach(label, [samples(clip) for clip in random.Random(seed).sample(group, shots or len(group))])
    return list(groups)


def _accuracies(results: Sequence[Classification], clips: Sequence[Clip], labels: Collection[str]) -> Floats:
    pairs = zip(results, clips, strict=True)
    return np.mean(
        [(x.label == clip.label, max(labels, key=x.scores.__getitem__) == clip.label) for x, clip in pairs], 0
    )


if __name__ == "__main__":
    np.set_printoptions(precision=1)
    folder, name, bundle, *rest = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        globals()[name](Path(folder), lambda: edgecil.load(bundle, tempfile.mkdtemp(dir=scratch)), *rest)
