"""One review: its answers, the ranking that follows from them, and what they can be made into."""

import threading
from pathlib import Path
from typing import Any

from edgecil_core.errors import require_choice
from edgecil_core.types import Excerpt, PathLike
from edgecil_device.model import load
from edgecil_device.scanning.hits import Answer, Hit, Ranking
from edgecil_device.scanning.review.answers import Answers
from edgecil_device.scanning.scan import Scan
from edgecil_device.teaching.feedback import Taught


class Review:
    """Its methods may be called from several threads. An answer never waits for a ranking."""

    def __init__(self, scan: Scan, answers: PathLike | None, model: dict[str, Any]) -> None:
        self.archive, self.finder, self._model = scan.archive, scan.make_finder(), model
        self.answers = Answers(Path(answers or f"answers-{self.finder.name}.txt"), scan.archive, self.finder.labels)
        self._answering, self._ranking = threading.Lock(), threading.Lock()
        self._latest: dict[str, tuple[list[Answer], Ranking]] = {}

    def answer(self, hit: Hit, is_right: bool | None) -> None:
        require_choice("label", hit.label, self.finder.labels)
        with self._answering:
            self.answers.set(hit, is_right)

    def ranked(self, label: str) -> tuple[list[Answer], Ranking]:
        """With the answers that it has taken in."""
        require_choice("label", label, self.finder.labels)
        with self._ranking:
            answers = self.answers.of(label)
            if label not in self._latest or self._latest[label][0] != answers:
                self._latest[label] = answers, self.finder.ranked(label, answers)
            return self._latest[label]

    def teach(self, label: str, name: str) -> Taught:
        """One lesson, from the examples and that label's answers."""
        stretches: dict[bool, list[Excerpt]] = {True: [], False: []}
        for hit, is_right in self.answers.of(label):
            stretches[is_right].append(Excerpt(hit.file, hit.start, hit.end, self.archive.channel))
        return load(**self._model).teach(name, [*self.finder.examples, *stretches[True]], wrong=stretches[False])


def accepted(answers: list[Answer], ranking: Ranking) -> list[Hit]:
    """What was confirmed, and then the hits that have no answer."""
    return [*(answer.hit for answer in answers if answer.is_right), *ranking.hits]
