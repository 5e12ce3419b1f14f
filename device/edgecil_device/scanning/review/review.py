"""One review: its answers, the ranking that follows from them, and what they can be made into."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from edgecil_core.errors import require_choice
from edgecil_core.types import Excerpt, PathLike
from edgecil_device.model import load
from edgecil_device.scanning.hits import Answer, Hit, Ranking
from edgecil_device.scanning.review.answers import Answers
from edgecil_device.scanning.scan import Scan
from edgecil_device.teaching.feedback import Taught

_BEST_FIRST = 3
# A score is doubtful within this of the threshold.
_DOUBTFUL = 0.2


class Review:
    """Its methods may be called from several threads. An answer never waits for a ranking."""

    def __init__(self, scan: Scan, answers: PathLike | None, model: dict[str, Any]) -> None:
        self.archive, self.finder, self._model = scan.archive, scan.make_finder(), model
        self.answers = Answers(Path(answers or f"answers-{self.finder.name}.txt"), scan.archive, self.finder.labels)
        self._answering = threading.Lock()
        # Each thread that fitted planes would keep the memory for it.
        self._worker = ThreadPoolExecutor(1)
        self._latest: dict[str, tuple[list[Answer], Ranking]] = {}

    def answer(self, hit: Hit, is_right: bool | None) -> None:
        require_choice("label", hit.label, self.finder.labels)
        with self._answering:
            self.answers.set(hit, is_right)

    def ranked(self, label: str) -> tuple[list[Answer], Ranking]:
        """With the answers that it has taken in."""
        require_choice("label", label, self.finder.labels)
        return self._worker.submit(self._ranked, label).result()

    def to_ask(self, label: str, answers: list[Answer], ranking: Ranking) -> list[Hit]:
        """After the best few, those nearest the threshold come first. Their answers teach the ranking most."""
        threshold, every = self.finder.rules.threshold[label], [*ranking.hits, *ranking.near_misses]
        doubtful = (hit for hit in every if abs(hit.score - threshold) < _DOUBTFUL)
        best = every[: max(_BEST_FIRST - len(answers), 0)]
        return list(dict.fromkeys([*best, *sorted(doubtful, key=lambda hit: abs(hit.score - threshold)), *every]))

    def teach(self, label: str, name: str) -> Taught:
        """One lesson, from the examples and that label's answers."""
        return self._worker.submit(self._teach, label, name).result()

    def _ranked(self, label: str) -> tuple[list[Answer], Ranking]:
        answers = self.answers.of(label)
        if label not in self._latest or self._latest[label][0] != answers:
            self._latest[label] = answers, self.finder.ranked(label, answers)
        return self._latest[label]

    def _teach(self, label: str, name: str) -> Taught:
        stretches: dict[bool, list[Excerpt]] = {True: [], False: []}
        for hit, is_right in self.answers.of(label):
            stretches[is_right].append(Excerpt(hit.file, hit.start, hit.end, self.archive.channel))
        return load(**self._model).teach(name, [*self.finder.examples, *stretches[True]], wrong=stretches[False])


def accepted(answers: list[Answer], ranking: Ranking) -> list[Hit]:
    """What was confirmed, and then the hits that have no answer."""
    return [*(answer.hit for answer in answers if answer.is_right), *ranking.hits]
