"""A label's events and near misses, ranked again by how they resemble the ones that have been answered."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from edgecil_core.network.tagger import sigmoid
from edgecil_core.types import Audio, Floats
from edgecil_device.scanning.by_label import NEAR_SHARE, LabelScan
from edgecil_device.scanning.hits import NEAR_MISSES, Answer, Hit, Ranking
from edgecil_device.scanning.index import Index
from edgecil_device.scanning.rows import RowMaker

# Answers move the log odds of the sounds that are most like them by up to about this.
_GAIN, _RIDGE = 2.5, 1.0
_AT_ONCE = 200


class LabelRanking:
    def __init__(self, scan: LabelScan) -> None:
        self.archive, self.name = scan.archive, "labels"
        self.examples: Sequence[Audio] = ()
        self.rules, self._index = scan.rules, Index(scan.archive, RowMaker())
        self._candidates: dict[str, list[Hit]] = {}
        self._gists: dict[Hit, Floats] = {}
        lowered = {label: NEAR_SHARE * value for label, value in scan.rules.threshold.values.items()}
        lenient = scan.rules.with_thresholds(lowered)
        counts: Counter[str] = Counter()
        for file, clues in scan.clues():
            hits = scan.hits_in(file, clues, scan.rules)
            # One that reaches the threshold holds a hit.
            near = [x for x in scan.hits_in(file, clues, lenient) if x.score < scan.rules.threshold[x.label]]
            counts.update(hit.label for hit in hits)
            for hit in (*hits, *near):
                self._candidates.setdefault(hit.label, []).append(hit)
        self.labels = sorted(self._candidates, key=lambda label: (-counts[label], label))
        # Now, on every core, so that no answer has to wait for it.
        list(self._index.each_file(len))

    def ranked(self, label: str, answers: Sequence[Answer]) -> Ranking:
        answered: dict[str, list[Hit]] = {}
        for answer in answers:
            answered.setdefault(answer.hit.file, []).append(answer.hit)
        left = [x for x in self._candidates.get(label, ()) if not any(map(x.overlaps, answered.get(x.file, ())))]
        ranked = sorted(self._rescored(left, answers) if left and answers else left, key=lambda hit: -hit.score)
        hits = [hit for hit in ranked if hit.score >= self.rules.threshold[label]]
        return Ranking(hits, ranked[len(hits) :][:NEAR_MISSES])

    def _rescored(self, hits: list[Hit], answers: Sequence[Answer]) -> list[Hit]:
        """By a ridge regression of the answers on their directions."""
        known, signs = self._gists_of([x.hit for x in answers]), [1 if x.is_right else -1 for x in answers]
        weights = np.linalg.solve(known @ known.T + _RIDGE * np.eye(len(known)), signs)
        scores = np.clip([hit.score for hit in hits], 1e-3, 1 - 1e-3)
        moved = sigmoid(np.log(scores / (1 - scores)) + _GAIN * self._gists_of(hits) @ (weights @ known))
        return [msgspec.structs.replace(hit, score=score) for hit, score in zip(hits, moved.tolist(), strict=True)]

    def _gists_of(self, hits: list[Hit]) -> Floats:
        """The mean direction of each, of unit length."""
        new = [hit for hit in hits if hit not in self._gists]
        for start in range(0, len(new), _AT_ONCE):
            some = new[start : start + _AT_ONCE]
            for hit, directions in zip(some, self._index.rows_at(some), strict=True):
                self._gists[hit] = (total := directions.sum(0)) / (np.linalg.norm(total) + 1e-9)
        return np.array([self._gists[hit] for hit in hits])
