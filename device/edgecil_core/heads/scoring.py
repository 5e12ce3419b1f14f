"""Every label's score: the head's, its detectors', an imported network's own, and only those that the user wants."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from edgecil_core.detectors.planes import Planes, scores_of
from edgecil_core.heads.discriminant import Head, head_for
from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.heads.step_detectors import StepDetectors
from edgecil_core.heads.tag_tally import TagTally
from edgecil_core.network.embedding import Embedder, Windows
from edgecil_core.network.tagger import Tagger, sigmoid
from edgecil_core.types import Floats

# No label can have a control character. The first stands for taught background. The second goes before the label of
# a prototype that has a detector: it names clips, and rivals other prototypes, but raises no event unless it is backed.
_MUTED, _DETECTED = "\0", "\1"
# A detector may take a class that it was never trained against for its own, if it is among this many nearest.
_NEIGHBOURS = 8
# How quickly a clip's scores fall as its detector sinks below its floor.
_FLOOR_SLOPE = 2
# A true sound is in two overlapping patches, and a false tag often in one.
_EARLIER_PATCH_SHARE = np.float32(1 / 3)


class Scores(NamedTuple):
    """Each is [windows, labels], or None where no label is heard in that way."""

    # By the prototypes, of all that the window holds.
    by_window: Floats | None
    # By the detectors and the tags, of the window's last moments.
    by_step: Floats | None
    # The share of each score that the corrections have left. None where there are none.
    kept: Floats | None = None


class _Sources:
    """Picks each label's highest score among columns, of which it may own any number."""

    def __init__(self, names: Sequence[str | None], labels: Sequence[str]) -> None:
        owned: dict[str | None, list[int]] = {}
        for column, name in enumerate(names):
            owned.setdefault(name, []).append(column)
        self.labels = owned.keys() & labels
        self._are_labels = list(names) == list(labels)
        depth = max((len(owned[label]) for label in self.labels), default=1)
        # The column after the last is a zero.
        padded = [(owned.get(label, []) + [len(names)] * depth)[:depth] for label in labels]
        self._columns = np.array(padded, int).reshape(-1, depth).T

    def pick(self, scores: Floats) -> Floats:
        if self._are_labels:
            return scores
        padded = np.concatenate((scores, np.zeros((len(scores), 1), np.float32)), 1)
        return np.maximum.reduce(padded.take(self._columns, 1), 1)


class _ParticularSounds:
    def __init__(self, detectors: StepDetectors) -> None:
        self._rows = list(detectors.particular)
        self._planes = Planes(np.array([x.planes for x in detectors.particular.values()]))
        self._shares_of_taps = np.array([not x.is_alone for x in detectors.particular.values()], np.float32)

    def add_to(self, scores: Floats, views: Sequence[Floats | None]) -> None:
        """`scores` is [windows, detectors], by the taps."""
        scores[:, self._rows] *= self._shares_of_taps
        for row, own in zip(scores, views, strict=False):
            if own is not None:
                row[self._rows] = np.maximum(row[self._rows], scores_of(self._planes.margins(own).max(0)))


class Scorer:
    """`tags` names each of the tagger's outputs, or is None for one that is ignored.

    Where a sound belongs to one of the table's classes, or to background that was taught, the tags give way. A
    detector gives way only to a class that it may be confused with. The table's first `stored` prototypes were not
    taught. For `corrected`, see `Head`. With `table_again`, a head that no stream needs is solved only for a clip.
    """

    def __init__(
        self,
        table: PrototypeTable,
        *,
        detectors: StepDetectors | None = None,
        tagger: Tagger | None = None,
        tags: Sequence[str | None] | None = None,
        stored: int | None = None,
        only: Collection[str] | None = None,
        corrected: Mapping[str, Floats] = {},
        table_again: Callable[[], PrototypeTable] | None = None,
    ) -> None:
        self._detectors, self._tagger, self.rule = detectors, tagger, table.rule
        tags = (tagger.labels if tagger else ()) if tags is None else tags
        detected = detectors.labels if detectors else ()
        self.labels = sorted({x for x in (*table.classes, *tags) if x and (only is None or x in only)})
        stored = len(table.labels) if stored is None else stored
        undetected = set(filter(None, table.labels[:stored])).difference(detected)
        backings = _backings(detectors, self.labels)
        # The built-in labels whose prototypes raise events.
        self.heard_by_window = undetected.union(backings)
        # [labels]: a window's score counts only where the label's step score has lately reached this. Taught examples
        # need no backing.
        needs = [0 if label in table.labels[stored:] else backings.get(label, 0) for label in self.labels]
        self.backings = np.array(needs, np.float32) if any(needs) else None
        built_in = (x if x is None or x in undetected else _DETECTED + x for x in table.labels[:stored])
        taught = (x or _MUTED if tagger else x for x in table.labels[stored:])
        table = table.relabelled(names := (*built_in, *taught))
        self._names = table.classes
        corrected = {label: corrected[label] for label in self.labels if label in corrected}
        self._corrected = np.flatnonzero([label in corrected for label in self.labels])
        self._exclusive = only is not None and not self.rule.overlapping

        self._by_window, self._by_tag = _Sources(self._names, self.labels), _Sources(tags, self.labels)
        self._by_name = _Sources([x[1:] if x[0] == _DETECTED else None for x in self._names], self.labels)
        self._by_detector, self._by_step = _Sources(detected, self.labels), _Sources([*detected, *tags], self.labels)
        heard = [x[1:] if x[0] == _DETECTED and x[1:] in backings else x for x in self._names]
        self._by_heard_window = _Sources(heard, self.labels)
        self.window_labels = self._by_heard_window.labels
        self._rivals = self._find_rivals(table, detectors) if detectors and not table.multi_label else None
        is_particular = detectors and any(detected[row] in self.labels for row in detectors.particular)
        self._particular = _ParticularSounds(detectors) if detectors and is_particular else None
        self.needs_views = self._particular is not None
        mutes_tags = tagger and self._names
        self._needs_head = bool(self.window_labels or corrected or mutes_tags or self._rivals is not None)
        solve = partial(head_for, corrected=corrected, stored=stored if detectors else None)
        self._head: Callable[[], Head]
        if table_again and not self._needs_head:
            self._head = cache(lambda: solve(table_again().relabelled(names)))
        else:
            head = solve(table)
            self._head = lambda: head

    def scores(self, windows: Windows, views: Sequence[Floats | None] = ()) -> Scores:
        """`views` has those that each window adds, [ticks, size]. They matter only where it `needs_views`."""
        columns = self._head().scores(windows.embeddings) if self._needs_head else None
        steps = []
        if self._detectors:
            steps.append(_highest(sigmoid(self._detectors.logits(windows.taps, windows.steps)), windows))
            if self._particular:
                self._particular.add_to(steps[-1], views)
            if columns is not None and self._rivals is not None:
                steps[-1] *= np.square(1 - self._classes(columns).dot(self._rivals))
        if self._tagger:
            tags = self._tagger.scores(windows.taps[-windows.steps - 1 :])
            steadied = tags[1:] + _EARLIER_PATCH_SHARE * (tags[:-1] - tags[1:])
            steps.append(self._tags_left(_highest(steadied, windows), columns))
        by_window = by_step = None
        kept = self._kept_by_corrections(columns)
        if columns is not None and self.window_labels:
            by_window = _times(self._by_heard_window.pick(self._winners(columns)), kept)
        if steps:
            by_step = _times(self._by_step.pick(np.hstack(steps) if steps[1:] else steps[0]), kept)
        return Scores(by_window, by_step, kept)

    def clip_scores(self, embedder: Embedder, mel_chunks: Iterable[Floats]) -> Floats:
        """By the prototypes and the tags. A detector can only take its label away."""
        detectors, has_head = self._detectors, bool(self._head().columns)
        tally = self._tagger and TagTally(embedder, self._tagger, has_head and not embedder.graph.has_peak)
        peaks = np.full(len(detectors.labels) if detectors else 0, -1e3, np.float32)

        def on_block(block: Windows) -> None:
            if tally:
                tally.add_steps(block)
            if detectors:
                np.maximum(peaks, detectors.logits(block.taps, block.steps).max(0), out=peaks)

        chunks = tally.through(mel_chunks) if tally else mel_chunks
        if has_head:
            columns = self._head().clip_scores(embedder.clip_windows(chunks, on_block))[None]
        else:
            deque(chunks, maxlen=0)
            columns = np.zeros((1, 0))
        scores = self._by_window.pick(winners := self._winners(columns))
        if detectors:
            named = self._by_name.pick(winners)
            heard = self._by_detector.pick(sigmoid(_FLOOR_SLOPE * (peaks - detectors.floors))[None])
            # One share for all, so that the labels keep their order.
            scores = scores + named * (np.vdot(named, heard) / (named.sum() + 1e-30))
        if tally:
            scores = np.maximum(scores, self._by_tag.pick(self._tags_left(tally.mean()[None], columns)))
        return _times(scores, self._kept_by_corrections(columns))[0]

    def _classes(self, columns: Floats) -> Floats:
        return columns[:, : len(self._names)]

    def _winners(self, columns: Floats) -> Floats:
        """A class that loses to an unwanted one is not what was heard."""
        own = self._classes(columns)
        return own * (own >= own.max(1, keepdims=True, initial=0)) if self._exclusive else own

    def _tags_left(self, tags: Floats, columns: Floats | None) -> Floats:
        return tags if columns is None else tags * np.square(1 - self._classes(columns).sum(1, keepdims=True))

    def _kept_by_corrections(self, columns: Floats | None) -> Floats | None:
        if columns is None or not len(self._corrected):
            return None
        kept = np.ones((len(columns), len(self.labels)), columns.dtype)
        kept[:, self._corrected] = np.square(1 - columns[:, len(self._names) :])
        return kept

    def _find_rivals(self, table: PrototypeTable, detectors: StepDetectors) -> Floats | None:
        """[the head's labels, detectors]: 1 where the detector gives way. It never does to what is not reported."""
        owners = np.array([_DETECTED + label for label in detectors.labels])
        if not self.window_labels and not detectors.stages.any():
            return None
        rivals = np.zeros((len(self._names), len(owners)), np.float32)
        nearest, reported = table.nearest_labels(sorted(set(owners.tolist())), _NEIGHBOURS + 1), set(self.labels)
        for row, name in enumerate(self._names):
            if (label := name.removeprefix(_DETECTED)) in reported:
                neighbours = [other for other in nearest[name] if other[1:] != label][:_NEIGHBOURS]
                are_strangers = ~np.isin(detectors.stages, detectors.stages[owners == name])
                rivals[row] = np.isin(owners, neighbours) & are_strangers
        return rivals if rivals.any() else None


def _backings(detectors: StepDetectors | None, labels: Collection[str]) -> dict[str, float]:
    """As scores, for the labels that have only weak detectors."""
    if not detectors:
        return {}
    own: dict[str, list[float]] = {}
    alone = {row for row, x in detectors.particular.items() if x.is_alone}
    for row, label in enumerate(detectors.labels):
        own.setdefault(label, []).append(np.inf if row in alone else detectors.backings[row])
    return {x: float(sigmoid(np.array(own[x])).min()) for x in own.keys() & labels if np.isfinite(own[x]).all()}


def _times(scores: Floats, shares: Floats | None) -> Floats:
    if shares is not None:
        scores *= shares
    return scores


def _highest(scores: Floats, windows: Windows) -> Floats:
    """Of the steps that each window adds."""
    count = len(windows.embeddings)
    return scores if count == len(scores) else scores.reshape(count, -1, scores.shape[1]).max(1)
