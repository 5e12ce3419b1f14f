"""The moments that resemble an example."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from edgecil_core.detectors.planes import scores_of
from edgecil_core.types import Seconds
from edgecil_device.listening.rules import EventRules
from edgecil_device.scanning.archive import Archive
from edgecil_device.scanning.hits import NEAR_MISSES, Answer, Hit, Ranking
from edgecil_device.scanning.index import STEPS, Index
from edgecil_device.scanning.likeness import Likeness
from edgecil_device.scanning.measure import Measure
from edgecil_device.scanning.peaks import peaks_in
from edgecil_device.scanning.rows import ROW_SECONDS

# A sound starts about this long before the end of its first row, and ends this long before the end of its last.
_START_LAG: Seconds = 0.45
_END_LAG: Seconds = 0.15


class ExampleSearch:
    """Its hits are the `top` best matches, or without that, all that reach the threshold."""

    def __init__(self, archive: Archive, likeness: Likeness, label: str, rules: EventRules, top: int | None) -> None:
        self.archive, self.rules, self.examples, self.labels = archive, rules, likeness.examples, [label]
        self.name = f"{likeness.checksum:08x}"
        self._likeness, self._index, self._top = likeness, Index(archive, likeness.maker), top
        self._threshold, self._pause = rules.threshold[label], round(rules.cooldown[label] / ROW_SECONDS)
        likeness.adapt_to(self._index.sample())

    def ranked(self, label: str, answers: Sequence[Answer]) -> Ranking:
        right, wrong = (self._index.rows_at([x.hit for x in answers if x.is_right == y]) for y in (True, False))
        matches = self._matches(label, self._likeness.measure(right, wrong), answers)
        if self._top is not None:
            return Ranking(list(islice(matches, max(self._top - len(right), 0))), list(islice(matches, NEAR_MISSES)))
        hits: list[Hit] = []
        for match in matches:
            if match.score < self._threshold:
                return Ranking(hits, [match, *islice(matches, NEAR_MISSES - 1)])
            hits.append(match)
        return Ranking(hits, [])

    def _matches(self, label: str, measure: Measure, answers: Sequence[Answer]) -> Iterator[Hit]:
        """The best first, and none that has an answer."""
        between_files = np.full(1, np.nan, np.float32)
        files, margins = [], [between_files]
        for file, parts in self._index.each_file(lambda rows: measure.margins(rows, STEPS)):
            own = np.concatenate([*parts, between_files])
            for hit in (answer.hit for answer in answers if answer.hit.file == file.path):
                first = round((hit.start + _START_LAG) / ROW_SECONDS) - 1
                last = round((hit.end + _END_LAG) / ROW_SECONDS) - 1
                own[max(first - self._pause, 0) : last + self._pause + 1] = np.nan
            files.append(file)
            margins.append(own)
        zeros = np.cumsum([len(own) for own in margins])
        for first, last, margin in peaks_in(np.concatenate(margins), self._pause):
            number = int(np.searchsorted(zeros, first, "right")) - 1
            start, end = ((row - int(zeros[number]) + 1) * ROW_SECONDS for row in (first, last))
            yield Hit.of(files[number], label, float(scores_of(np.array(margin))), start - _START_LAG, end - _END_LAG)
