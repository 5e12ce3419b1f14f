"""The detectors of what a device was taught. They hear the audio itself, so one set serves every domain."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from edgecil_core.detectors.bank import everyday_bank
from edgecil_core.detectors.features import TICK_SLICES, unpack_views
from edgecil_core.detectors.learning import Fits, SoundTakes, learn
from edgecil_core.detectors.planes import scores_of
from edgecil_core.detectors.rhythm import RHYTHM_SLICES, Beep, agreed
from edgecil_core.detectors.takes import Take, id_of
from edgecil_core.detectors.tilting import tilted_from
from edgecil_core.domains.domain import Domain
from edgecil_core.heads.scoring import Scorer
from edgecil_core.heads.step_detectors import StepDetectors
from edgecil_core.types import Floats
from edgecil_device.state.knowledge import Knowledge

# The most that a beep scores until its rhythm is the taught one. It keeps an event open, and opens none by default.
OTHER_RHYTHM_SCORE = 0.3
# Behind a sound with this margin, the other detectors look again.
SURE_MARGIN = 0.2


class ActiveDetectors:
    """`earlier` saves learning again what has not changed."""

    def __init__(self, knowledge: Knowledge, domains: Iterable[Domain], earlier: Fits) -> None:
        self._knowledge, self._earlier = knowledge, earlier
        self._background = [Take(id_of(x.background), x.background) for x in domains if x.background]
        self._takes: dict[str, list[Take]] = defaultdict(list)
        self._corrections: dict[str, list[Take]] = defaultdict(list)
        for examples in knowledge.examples:
            if examples.against:
                self._corrections[examples.against] += examples.takes
            if examples.label:
                self._takes[examples.label] += examples.takes
            elif not examples.against:
                self._background += examples.takes
        # A corrected event alone is too little to learn a detector from.
        self.labels = sorted(label for label, takes in self._takes.items() if any(take.gist for take in takes))

    @cached_property
    def fits(self) -> Fits:
        sounds = {label: SoundTakes(self._takes[label], self._corrections[label]) for label in self.labels}
        return learn(sounds, self._background, self._earlier)

    @property
    def lacking(self) -> list[str]:
        """The taught labels that have none, and so are heard only in a quiet room."""
        return sorted({label for label in self._knowledge.counts if label}.difference(self.labels))

    def gists_of(self, labels: Sequence[str]) -> Floats:
        """[labels, size]: the direction of each one's mean view."""
        means = [unpack_views(b"".join(x.gist for x in sorted(self._takes[label]))).mean(0) for label in labels]
        return everyday_bank().whitening.directions(np.array(means))

    def beeps_of(self, label: str) -> set[Beep]:
        """Empty where its rhythm is not checked. A corrected event, which has no gist, may have had any."""
        takes = self._takes[label]
        is_checked = label not in self.fits.varied and all(take.gist for take in takes)
        return agreed([take.beep for take in takes]) if is_checked else set()

    def corrected(self, trained: StepDetectors) -> StepDetectors:
        """A model's particular sounds heed the corrections and the background too."""
        particular = {}
        for row, sound in trained.particular.items():
            takes = sorted([*self._corrections[trained.labels[row]], *self._background])
            views = b"".join(take.views for take in takes)
            particular[row] = sound._replace(planes=tilted_from(sound.planes, views)) if views else sound
        return replace(trained, particular=particular)

    def sole_labels(self) -> set[str]:
        """Those that only their detector reports. A window's prototypes would add little but false alarms."""
        uncovered = (examples.label for examples in self._knowledge.examples if not examples.covered)
        return set(self.labels).difference(uncovered, self.fits.varied)


class DetectorScorer:
    """Scores in the order of the scorer's labels, of which any may have no detector."""

    def __init__(self, detectors: ActiveDetectors, scorer: Scorer) -> None:
        labels, own, sole = scorer.labels, set(detectors.labels), detectors.sole_labels() - scorer.heard_by_window
        self._columns = np.flatnonzero([label in own for label in labels])
        detected = [label for label in labels if label in own]
        self._planes, self._gists = detectors.fits.planes_of(detected), detectors.gists_of(detected)
        beeps = ((column, detectors.beeps_of(labels[column])) for column in self._columns.tolist())
        self._beeps = {column: own for column, own in beeps if own}
        # 1 for a label whose score from the window counts, and 0 for the others.
        self.window_mask = np.array([label not in sole for label in labels], np.float32)
        self.needs_window = not scorer.window_labels <= sole

    def scores(self, views: Floats, slices: Floats) -> Floats:
        """[views, labels]. `slices` end with the last view, and start `RHYTHM_SLICES` before the first."""
        scores = np.zeros((len(views), len(self.window_mask)), np.float32)
        margins = self._planes.margins(views)
        if (best := np.maximum.reduce(margins, None)) > SURE_MARGIN and len(self._columns) > 1:
            sure = margins.max(1) > SURE_MARGIN
            behind = self._planes.margins_behind(views[sure], self._gists[margins[sure].argmax(1)])
            margins[sure] = np.maximum(margins[sure], behind)
        scores[:, self._columns] = scores_of(margins)
        if self._beeps and scores_of(best) > OTHER_RHYTHM_SCORE:
            self._check_rhythms(scores, slices)
        return scores

    def _check_rhythms(self, scores: Floats, slices: Floats) -> None:
        for tick, column in np.argwhere(scores > OTHER_RHYTHM_SCORE).tolist():
            end = len(slices) - (len(scores) - 1 - tick) * TICK_SLICES
            recent = slices[end - RHYTHM_SLICES : end]
            if column in self._beeps and not any(beep.is_in(recent) for beep in self._beeps[column]):
                scores[tick, column] = OTHER_RHYTHM_SCORE
