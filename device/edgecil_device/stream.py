"""Samples in, scores out, in chunks of any size."""

import logging
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgecil.core.channels import Mixer, as_floats, require_finite
from edgecil.core.domain import BASE, ENTROPY, Domain
from edgecil.core.errors import EdgecilError, require_range
from edgecil.core.frontend import MelStream
from edgecil.core.router import PIECE_SECONDS
from edgecil.core.units import Floats, Seconds
from edgecil_device.classifier import Classifier
from edgecil_device.routing import CHECK_SECONDS, DomainTracker
from edgecil_device.runtime import Runtime
from edgecil_device.snapshot import Snapshot

DEFAULT_HOP: Seconds = 0.1


class Decision(NamedTuple):
    """What one window holds."""

    time: Seconds  # of the window's end, from the start of the stream
    labels: list[str]
    scores: Floats  # [labels]
    domain: str
    space: str
    embedding: Floats
    levels: Floats  # of each step since the last decision, in dB below full scale


class ScoreStream:
    """Takes audio at the model's rate. `hop` is rounded to whole steps, and is at least one.

    It follows an update to a bundle of the same shape. After any other, it goes on with the old one, as `outdated`.
    """

    def __init__(self, runtime: Runtime, hop: Seconds, choice: str | None = None) -> None:
        classifier, self._runtime, self.outdated = runtime.current(), runtime, False
        # This stream's domain, or a rule. None follows the model's.
        self.choice = choice
        if classifier.choice == ENTROPY:
            raise EdgecilError("The entropy rule is for files only.", "Listen with --domain auto.")
        graph, settings = classifier.graph, classifier.front_end.settings
        self.sample_rate, self.window_steps = settings.sample_rate, graph.window
        self._step_samples = graph.stride * settings.frame_hop
        self.step_seconds = self._step_samples / self.sample_rate
        self.window_seconds = round(graph.window * self.step_seconds, 3)
        require_range("hop", hop, 0.01, self.window_seconds)
        self.hop_steps = max(round(hop / self.step_seconds), 1)
        self.classifier, self._stride = classifier, graph.stride
        self._mel = MelStream(classifier.front_end, self.hop_steps * graph.stride)
        self._mixer = Mixer("the stream", self.sample_rate, live=True)
        self._steps = 0

        self.tracker = DomainTracker(classifier.front_end)
        self._check_steps = self.hop_steps * max(round(CHECK_SECONDS / self.step_seconds / self.hop_steps), 1)
        self._piece_frames = round(PIECE_SECONDS / settings.frame_seconds)
        # Enough to fill a new adapter's contexts and window, and to route by.
        self._kept_frames = (graph.memory + graph.window + self._piece_frames // graph.stride) * graph.stride
        self._recent: deque[Floats] = deque(
            [np.zeros((0, settings.bands), np.float32)], self._kept_frames // graph.stride
        )
        self._domain: Domain | None = None
        self._follow(classifier.memory.current())

    def push(self, samples: NDArray[Any]) -> list[Decision]:
        """The decisions that these samples complete."""
        mono = self._mixer.push(samples) if samples.ndim == 2 else require_finite(as_floats(samples), "the stream")
        mel = self._mel.push(mono)
        if not len(mel):
            return []
        if self._runtime.recent() is not self.classifier:
            self._take_up(self._runtime.recent())
        snapshot, decisions = self.classifier.memory.recent(), []
        tracking = len(snapshot.domains) > 1
        while len(mel):
            # Checks fall on fixed steps, so that the size of a chunk cannot matter.
            frames = (self._check_steps - self._steps % self._check_steps) * self._stride if tracking else len(mel)
            decisions += self._decide(mel[:frames], snapshot)
            mel = mel[frames:]
            if tracking and not self._steps % self._check_steps and self._wanted(snapshot) not in snapshot.domains:
                self.tracker.check(snapshot, self.last_frames(self._piece_frames))
        return decisions

    def drain(self) -> list[Decision]:
        """Follows the audio with silence, until its last sound has left the window."""
        return self.push(np.zeros((self.window_steps + 2 * self.hop_steps) * self._step_samples, np.float32))

    def last_frames(self, frames: int) -> Floats:
        """Mel power, of which a few seconds are kept. Any thread may ask."""
        return np.concatenate(list(self._recent))[-frames:]

    def _decide(self, mel: Floats, snapshot: Snapshot) -> list[Decision]:
        name, space = self._follow(snapshot)
        scorer, hop, decisions = snapshot.scorer(name), self.hop_steps, []
        for windows in self._embedder.push(mel, hop):
            scores, decibels = scorer.scores(windows), self._embedder.front_end.decibels(windows.levels)
            for i in range(len(scores)):
                self._steps += hop
                time, new_levels = (
                    self._steps * self._step_samples / self.sample_rate,
                    decibels[i * hop : i * hop + hop],
                )
                decisions.append(
                    Decision(time, scorer.labels, scores[i], name, space, windows.embeddings[i], new_levels)
                )
        if len(mel) >= self._kept_frames:
            self._recent = deque([mel[-self._kept_frames :].copy()], self._recent.maxlen)
        else:
            self._recent.append(mel)
        return decisions

    def _follow(self, snapshot: Snapshot) -> tuple[str, str]:
        """Moves to the domain that is wanted now, and returns its name and space."""
        domain = (
            snapshot.domains.get(self._wanted(snapshot))
            or snapshot.domains.get(self.tracker.domain)
            or snapshot.domains[BASE]
        )
        if self._domain is None or domain.info.space != self._domain.info.space:
            self._embedder = self.classifier.new_embedder(domain)
            # The kept contexts were another adapter's, so the last frames are played again.
            deque(self._embedder.push(self.last_frames(self._kept_frames)), maxlen=0)
            if self._domain:
                logging.getLogger("edgecil").info("The domain is now %r.", domain.info.name)
        self._domain = domain
        return domain.info.name, domain.info.space

    def _wanted(self, snapshot: Snapshot) -> str:
        return self.choice or self.classifier.wanted(snapshot)

    def _take_up(self, classifier: Classifier) -> None:
        shapes = [(x.front_end.settings, x.graph.stride, x.graph.window) for x in (classifier, self.classifier)]
        same_filters = np.array_equal(classifier.front_end.filter_bank, self.classifier.front_end.filter_bank)
        self.outdated = shapes[0] != shapes[1] or not same_filters
        if not self.outdated:
            self.classifier, self._domain, self.tracker.front_end = classifier, None, classifier.front_end
