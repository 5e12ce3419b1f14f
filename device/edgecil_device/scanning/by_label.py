"""The events that `listen` would report. Pieces give clues, and each file's clues then become events in one go.

So a sound that lasts for hours, or a long hold or cool-down, comes out as if the file had never been split.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from edgecil_core import defaults
from edgecil_core.arrays import digest, pack
from edgecil_core.audio.samples import in_blocks
from edgecil_core.detectors.features import TICK_SECONDS
from edgecil_core.types import Floats, Seconds
from edgecil_device.active_model import ActiveModel
from edgecil_device.listening.events import CLOSING_SHARE, Clue, EventMaker, closing_levels
from edgecil_device.listening.evidence import Evidence, milliseconds
from edgecil_device.listening.listener import Listener, events_in
from edgecil_device.listening.rules import EventRules
from edgecil_device.listening.stream import Decision, ScoreStream
from edgecil_device.scanning.archive import Archive, AudioFile, key_of
from edgecil_device.scanning.hits import Hit
from edgecil_device.scanning.pieces import Job, Piece, Worker, through
from edgecil_device.sources.source import Source
from edgecil_device.watcher import Frozen

# A near miss reaches this share of its threshold.
NEAR_SHARE = 0.5
_LEAST_RUN_UP: Seconds = 15
_CLUE = np.dtype(
    [("time", "<i8"), ("start", "<i8"), ("end", "<i8"), ("score", "<f4"), ("label", "<u2"), ("domain", "u1")]
)
Clues = NDArray[np.void]


class LabelScan:
    def __init__(self, archive: Archive, active: ActiveModel, rules: EventRules, hop: Seconds) -> None:
        rules.require_known(active.labels)
        self.archive, self.rules = archive, rules
        self._active, self._hop = active, hop
        self._labels, self._domains = active.labels, list(active.domains.by_name)
        # Low enough for the near misses, and the same for all usual thresholds, so that those share the cache.
        usual = CLOSING_SHARE * defaults.THRESHOLD
        self._lowest_score = NEAR_SHARE * float(closing_levels(rules, self._labels).min(initial=usual))
        stream, graph = ScoreStream(Frozen(active), hop), active.backbone.graph
        self._rate, self._window = stream.sample_rate, stream.window_seconds
        self._block_samples = stream.block_samples
        self._job = Job(
            key=key_of(_identity_of(active), stream.hop_steps, self._lowest_score),
            rate=stream.sample_rate,
            period=math.lcm(stream.period_samples, round(TICK_SECONDS * stream.sample_rate)),
            run_up=max(_LEAST_RUN_UP, 2 * (graph.memory + graph.window) * stream.step_seconds),
            make_worker=self._make_worker,
            most_processes=active.backbone.most_processes,
        )

    def hits(self) -> Iterator[Hit]:
        """By file, and in each by their start."""
        for file, clues in self.clues():
            yield from self.hits_in(file, clues, self.rules)

    def clues(self) -> Iterator[tuple[AudioFile, Clues]]:
        for file, parts in through(self.archive, self._job, bytes):
            yield file, np.frombuffer(b"".join(parts), _CLUE)

    def hits_in(self, file: AudioFile, clues: Clues, rules: EventRules) -> list[Hit]:
        maker, events = EventMaker(rules, self._window), []
        counted = clues[clues["score"] >= closing_levels(rules, self._labels)[clues["label"]]]
        for time, start, end, score, label, domain in map(np.void.item, counted):
            events += maker.push_clue(Clue(self._labels[label], score, time, start, end, self._domains[domain]))
        ended = (event for event in (*events, *maker.finish()) if not event.ongoing)
        return sorted((Hit.of(file, x.label, x.score, x.start, x.end) for x in ended), key=lambda x: (x.start, x.label))

    def _make_worker(self) -> Worker:
        model = Frozen(self._active.in_this_process())
        label_numbers = {label: number for number, label in enumerate(self._labels)}
        # Its own events are not used.
        no_events = EventRules(threshold=1, hold=0, cooldown=0)

        def work(piece: Piece, chunks: Iterator[Floats]) -> bytes:
            zero = milliseconds(piece.heard_from / self._rate)
            first, last = (1_000 * sample / self._rate + 0.5 for sample in (piece.start, piece.end))
            rows, domain = [], 0

            def on_decision(decision: Decision) -> None:
                nonlocal domain
                domain = self._domains.index(decision.domain)

            def on_evidence(labels: list[str], found: list[Evidence]) -> None:
                for time, start, end, scores in (x for x in found if first < zero + x.time < last):
                    for column in (scores >= self._lowest_score).nonzero()[0].tolist():
                        label = label_numbers[labels[column]]
                        rows.append((zero + time, zero + start, zero + end, scores[column], label, domain))

            listener = Listener(model, self._rate, self._hop, no_events, on_decision, on_evidence=on_evidence)
            with _without_messages():
                list(events_in(Source("", in_blocks(chunks, self._block_samples), self._rate).blocks(), listener))
            return np.array(rows, _CLUE).tobytes()

        return work


def _identity_of(active: ActiveModel) -> object:
    """All that its scores depend on."""
    stored, front_end = active.stored, active.backbone.front_end
    domains = [(domain.info, digest(domain.pack())) for domain in active.domains.by_name.values()]
    tagger = stored.tagger and (stored.tags, digest(pack(stored.tagger.arrays)))
    choices = active.backbone.engine_name, active.wanted_domain(), active.labels, active.choice.label_filter is None
    return front_end.settings, domains, tagger, active.token, choices


@contextmanager
def _without_messages() -> Iterator[None]:
    """Every piece would say anew which domain it is in."""

    def is_shown(_: logging.LogRecord) -> bool:
        return False

    logging.getLogger("edgecil").addFilter(is_shown)
    try:
        yield
    finally:
        logging.getLogger("edgecil").removeFilter(is_shown)
