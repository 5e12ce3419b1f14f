"""How well a search by example ranks, and what twenty answers add to it.

python -m tools.accuracy.search SHARED WORK train|test [MEASURE...]

The recordings are the scenes under talk, music and chores, and the busy one. Settings are chosen on `train`.
"""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import edgecil
from edgecil_core.datasets.tracks import Mark, Tracks
from edgecil_device.scanning.hits import Hit
from edgecil_device.scanning.review.review import Review, accepted
from edgecil_device.scanning.scan import Scan

ANSWERS = 20
_SLACK = 1


class Scenes:
    def __init__(self, folder: Path, kind: str, scratch: str) -> None:
        self.folder, self._scratch = folder, scratch
        self.files = [*(folder / f"{kind}-{x}.wav" for x in ("talk", "music", "chores")), folder / "busy.wav"]
        self.marks = [mark for file in self.files[:-1] for mark in Tracks().marks_in(file.with_suffix(".txt"))]
        self.labels = sorted({mark.label for mark in self.marks})

    def new(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def own(self, label: str) -> list[Mark]:
        return [mark for mark in self.marks if mark.label == label]

    def are_right(self, hits: Sequence[Hit], label: str) -> list[bool]:
        """A second hit on one occurrence is wrong."""
        left, outcomes = self.own(label), []
        for hit in hits:
            found = [
                x for x in left if x.file == hit.file and hit.start - _SLACK < x.end and x.start < hit.end + _SLACK
            ]
            left = [x for x in left if x not in found[:1]]
            outcomes.append(bool(found))
        return outcomes

    def precision(self, hits: Sequence[Hit], label: str) -> float:
        """Among as many as there are occurrences."""
        return 100 * sum(self.are_right(hits[: (count := len(self.own(label)))], label)) / count

    def search(self, example: str | Path, label: str, top: int | None = None) -> Scan:
        return edgecil.scan(self.files, like=example, label=label, top=top, cache=self.folder / "cache")

    def reviewed(self, scan: Scan, label: str) -> Review:
        """Its user answers what the page asks, and makes no mistake."""
        review = Review(scan, self.new() / "answers.txt", {"state": self.new()})
        for _ in range(ANSWERS):
            answers, ranking = review.ranked(label)
            for hit in review.to_ask(label, answers, ranking)[:1]:
                review.answer(hit, self.are_right([*(x.hit for x in answers), hit], label)[-1])
        return review


def _summary(title: str, values: dict[str, float]) -> str:
    return f"{title}: {np.mean(list(values.values())):.1f}%  " + " ".join(f"{x} {y:.0f}" for x, y in values.items())


def _ranked(scenes: Scenes, examples: dict[str, str]) -> Iterator[str]:
    before, unranked, after = (dict[str, float]() for _ in range(3))
    outcomes: dict[str, list[bool]] = {"at first": [], "after the answers": []}
    for label, example in examples.items():
        scan = scenes.search(example, label, len(scenes.own(label)) + ANSWERS)
        before[label] = scenes.precision(scan.hits, label)
        first = zip(scan.hits[:ANSWERS], scenes.are_right(scan.hits, label), strict=False)
        unranked[label] = scenes.precision([*(hit for hit, is_right in first if is_right), *scan.hits[ANSWERS:]], label)
        after[label] = scenes.precision(accepted(*scenes.reviewed(scan, label).ranked(label)), label)
        scan = scenes.search(example, label)
        outcomes["at first"] += scenes.are_right(scan.hits, label)
        outcomes["after the answers"] += scenes.are_right(accepted(*scenes.reviewed(scan, label).ranked(label)), label)
    yield _summary("right", before)
    yield _summary(f"with the wrong ones of the first {ANSWERS} only struck out", unranked)
    yield _summary(f"after {ANSWERS} answers", after)
    for when, own in outcomes.items():
        yield f"with no --top, {when}: {sum(own) / len(scenes.marks):.1%} found, and {np.mean(own):.1%} right"


def _stretch(mark: Mark) -> str:
    return f"{mark.file}@{mark.start - 0.3:.1f}-{mark.end + 0.3:.1f}"


def takes(scenes: Callable[[str], Scenes]) -> Iterator[str]:
    """One take in a quiet room is the example."""
    taught = scenes("taught")
    for take in range(3):
        examples = {x: taught.folder / "lessons" / x / f"{take}.wav" for x in taught.labels}
        tops = {x: taught.search(path, x, len(taught.own(x))).hits for x, path in examples.items()}
        yield _summary(f"take {take}", {x: taught.precision(hits, x) for x, hits in tops.items()})
    yield from _ranked(taught, {x: str(taught.folder / "lessons" / x / "0.wav") for x in taught.labels})


def stretches(scenes: Callable[[str], Scenes]) -> Iterator[str]:
    """One occurrence, under noise that is as loud, is the example."""
    taught = scenes("taught")
    yield from _ranked(taught, {x: _stretch(taught.own(x)[13 * i % 36]) for i, x in enumerate(taught.labels)})


def kinds(scenes: Callable[[str], Scenes]) -> Iterator[str]:
    """The example is one dog, and the occurrences are other dogs."""
    known = scenes("known")
    quiet = Tracks().marks_in(known.folder / "known-quiet.txt")
    yield from _ranked(known, {x: _stretch(next(y for y in quiet if y.label == x)) for x in known.labels})


MEASURES = [takes, stretches, kinds]


def main(shared: Path, work: Path, half: str, wanted: Sequence[str]) -> None:
    logging.getLogger("edgecil").setLevel(logging.ERROR)
    if not (folder := work.absolute() / half).exists():
        subprocess.run([sys.executable, shared / "scenes.py", shared / "data/home" / half, folder], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (x for x in MEASURES if x.__name__ in wanted or not wanted):
            for line in measure(lambda kind: Scenes(folder, kind, scratch)):
                print(f"{measure.__name__}: {line}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4:])
