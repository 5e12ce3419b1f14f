"""Samples in, scores out, in chunks of any size."""

import logging
import math
from collections import deque
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgecil_core.audio.channels import Mixer, as_floats, require_finite
from edgecil_core.audio.front_end import MelStream
from edgecil_core.domains.domain import ENTROPY, Domain, DomainInfo
from edgecil_core.domains.router import PIECE_SECONDS, statistics
from edgecil_core.errors import EdgecilError, require_range
from edgecil_core.heads.scoring import Scorer
from edgecil_core.types import Floats, Seconds
from edgecil_device.active_model import ActiveModel
from edgecil_device.listening.backing import Backing
from edgecil_device.listening.detecting import DetectorStream
from edgecil_device.listening.muting import Muting
from edgecil_device.listening.stillness import Stillness
from edgecil_device.routing import CHECK_SECONDS, DomainTracker
from edgecil_device.watcher import Frozen, Watcher

# Of the audio that was skipped last, a stream hears this much when it wakes.
_CAUGHT_UP: Seconds = 0.65


class Decision(NamedTuple):
    """What the audio holds at one moment."""

    time: Seconds  # of the window's end, from the start of the stream
    labels: list[str]
    domain: str
    embedding_id: str
    embedding: Floats
    levels: Floats  # of each step since the last decision, in dB below full scale
    # Each kind of score is [labels], or None where no label has it. The first is by the prototypes, of the window.
    window_scores: Floats | None = None
    # The best since the last decision: by the model's own detectors or tags, and by those of taught sounds.
    step_scores: Floats | None = None
    detector_scores: Floats | None = None
    # [ticks, size]: what the detectors of taught and particular sounds heard.
    views: Floats | None = None

    @property
    def scores(self) -> Floats:
        """[labels], the highest of any kind."""
        kinds = [x for x in (self.window_scores, self.step_scores, self.detector_scores) if x is not None]
        return np.maximum.reduce([np.zeros(len(self.labels), np.float32), *kinds])


class ScoreStream:
    """Takes audio at the model's rate. `hop` is rounded to whole steps, and is at least one.

    It follows an update to a bundle of the same shape. After any other, it goes on with the old one, as `outdated`.
    One that `rests` repeats its last decision while the room is still, for as long as `may_rest` is set.
    """

    def __init__(
        self, watcher: Watcher | Frozen, hop: Seconds, domain_override: str | None = None, rests: bool = False
    ) -> None:
        self._watcher = watcher
        self.active = watcher.follow(self)
        self.outdated = False
        # This stream's domain, or a rule. None follows the model's.
        self.domain_override = domain_override
        if self.active.choice.domain_override == ENTROPY:
            raise EdgecilError("The entropy rule is for files only.", "Listen with --domain auto.")
        graph, front_end = self.active.backbone.graph, self.active.backbone.front_end
        self.sample_rate = front_end.settings.sample_rate
        self.window_steps, self._stride = graph.window, graph.stride
        self._step_samples = graph.stride * front_end.settings.frame_hop
        self.step_seconds = self._step_samples / self.sample_rate
        self.window_seconds = self.active.backbone.window_seconds
        require_range("hop", hop, 0.01, self.window_seconds)
        self.hop_steps = max(round(hop / self.step_seconds), 1)
        self._mel = MelStream(front_end, self.hop_steps * graph.stride)
        self._mixer = Mixer("the stream", self.sample_rate, live=True)
        self._detecting = DetectorStream(front_end, self.hop_steps * self._step_samples)
        self._backing: Backing | None = None
        self._muting: Muting | None = None
        self._steps = 0
        self.hop_seconds = self.hop_steps * self.step_seconds
        # The audio that its first decision needs.
        self.first_seconds = self.hop_seconds + self._mel.lead / self.sample_rate
        settling = math.ceil((graph.memory + graph.window) / self.hop_steps)
        self._stillness = Stillness(front_end, self.hop_steps * graph.stride, settling) if rests else None
        self.may_rest = False
        # The last decision that was worked out, and what scored it.
        self._last: tuple[Decision, Scorer] | None = None
        # The mel power and the levels of each hop.
        self._skipped: deque[tuple[Floats, Floats]] = deque()

        self._tracker = DomainTracker()
        self._check_steps = self.hop_steps * max(round(CHECK_SECONDS / self.step_seconds / self.hop_steps), 1)
        # The audio after which its decisions and its checks fall on the same samples again.
        self.period_samples = self._check_steps * self._step_samples
        self._piece_frames = round(PIECE_SECONDS / front_end.settings.frame_seconds)
        # Enough to fill a new adapter's contexts and window, and to route by.
        kept_steps = graph.memory + graph.window + self._piece_frames // graph.stride
        self._kept_frames = kept_steps * graph.stride
        self._recent: deque[Floats] = deque([np.zeros((0, front_end.settings.bands), np.float32)], kept_steps)
        self._domain: Domain | None = None
        self._follow_domain()
        # Pushes of this size take the least time, since an engine pays for each new size.
        self.block_samples = self._embedder.block_steps // self.hop_steps * self.hop_steps * self._step_samples

    def push(self, samples: NDArray[Any]) -> list[Decision]:
        """The decisions that these samples complete."""
        mono = self._mixer.push(samples) if samples.ndim == 2 else require_finite(as_floats(samples), "the stream")
        self._detecting.add_samples(mono)
        if not len(mel := self._mel.push(mono)):
            return []
        if (latest := self._watcher.active) is not self.active:
            self._take_up(latest)
        if len(self.active.domains.by_name) == 1:
            return self._decide(mel)
        decisions = []
        while len(mel):
            # Checks fall on fixed steps, so that the size of a chunk cannot matter.
            frames = (self._check_steps - self._steps % self._check_steps) * self._stride
            decisions += self._decide(mel[:frames])
            mel = mel[frames:]
            if not self._steps % self._check_steps:
                self._check_domain()
        return decisions

    def drain(self) -> list[Decision]:
        """Follows the audio with silence, until its last sound has left the window."""
        return self.push(np.zeros((self.window_steps + 2 * self.hop_steps) * self._step_samples, np.float32))

    def last_frames(self, frames: int) -> Floats:
        """Mel power, of which a few seconds are kept. Any thread may ask."""
        return np.concatenate(list(self._recent))[-frames:]

    def _decide(self, mel: Floats) -> list[Decision]:
        info = self._follow_domain().info
        scorer = self.active.scorer(info.name)
        levels = self._embedder.front_end.levels(mel, self._stride).reshape(-1, self.hop_steps)
        if last := self._decision_to_repeat(mel, scorer):
            self._skip(mel, levels)
            decisions = [last._replace(time=self._advance(), levels=own) for own in levels]
        else:
            self._catch_up(info, scorer)
            decisions = self._work_out(mel, levels, info, scorer)
            self._last = decisions[-1], scorer
        if len(mel) >= self._kept_frames:
            self._recent = deque([mel[-self._kept_frames :].copy()], self._recent.maxlen)
        else:
            self._recent.append(mel)
        return decisions

    def _decision_to_repeat(self, mel: Floats, scorer: Scorer) -> Decision | None:
        """The backbone keeps the contexts that it had. They are of audio that sounds like what it then skips."""
        if not (self._stillness and self._last):
            return None
        if scorer is not self._last[1]:
            self._stillness.reset()
        return self._last[0] if self._stillness.hear(mel) and self.may_rest else None

    def _skip(self, mel: Floats, levels: Floats) -> None:
        self._skipped += zip(mel.reshape(len(levels), -1, mel.shape[1]), levels[:, None], strict=True)
        while len(self._skipped) * self.hop_seconds > _CAUGHT_UP:
            self._skipped.popleft()
            self._detecting.skip()

    def _catch_up(self, info: DomainInfo, scorer: Scorer) -> None:
        """A faint sound has gone on for a moment before it is noticed, and its start must not be cut off.

        Those hops have had their decisions. They are heard only for the contexts and windows of the next ones.
        """
        self._steps -= len(self._skipped) * self.hop_steps
        while self._skipped:
            self._work_out(*self._skipped.popleft(), info, scorer)

    def _advance(self) -> Seconds:
        self._steps += self.hop_steps
        return self._steps * self._step_samples / self.sample_rate

    def _work_out(self, mel: Floats, all_levels: Floats, info: DomainInfo, scorer: Scorer) -> list[Decision]:
        hop, detectors = self.hop_steps, self.active.detector_scorer(info.name)
        detections = iter(self._detecting.push(mel, len(mel) // (hop * self._stride), detectors, scorer.needs_views))
        decisions: list[Decision] = []
        for windows in self._embedder.push(mel, hop):
            detected = list(islice(detections, len(windows.embeddings)))
            levels = all_levels[len(decisions) :][: len(detected)]
            by_window, by_step, kept = scorer.scores(windows, [x.views for x in detected])
            if kept is not None and by_step is not None:
                if not self._muting or self._muting.scorer is not scorer:
                    self._muting = Muting(scorer, self.window_steps // hop + 1)
                self._muting.mute(by_step, kept, levels)
            if scorer.backings is not None and by_window is not None and by_step is not None:
                if not self._backing or self._backing.scorer is not scorer:
                    self._backing = Backing(scorer, self.window_steps // hop)
                by_window = self._backing.backed(by_window, by_step)
            if detectors and by_window is not None:
                by_window = by_window * detectors.window_mask if detectors.needs_window else None
            for i, embedding in enumerate(windows.embeddings):
                decision = Decision(
                    self._advance(),
                    scorer.labels,
                    info.name,
                    info.embedding_id,
                    embedding,
                    levels[i],
                    None if by_window is None else by_window[i],
                    None if by_step is None else by_step[i],
                    *detected[i],
                )
                decisions.append(decision)
        return decisions

    def _check_domain(self) -> None:
        if self.active.wanted_domain(self.domain_override) not in self.active.domains.by_name:
            piece = statistics(self.active.backbone.front_end, self.last_frames(self._piece_frames))
            if piece is not None:
                self._tracker.check(self.active.domains.router, piece)

    def _follow_domain(self) -> Domain:
        domain = self._tracker.domain_in(self.active, self.domain_override)
        if self._domain is None or domain.info.embedding_id != self._domain.info.embedding_id:
            self._embedder = self.active.backbone.new_embedder(domain)
            # The kept contexts were another adapter's, so the last frames are played again.
            deque(self._embedder.push(self.last_frames(self._kept_frames)), maxlen=0)
            if self._domain:
                logging.getLogger("edgecil").info("The domain is now %r.", domain.info.name)
        self._domain = domain
        return domain

    def _take_up(self, latest: ActiveModel) -> None:
        old, new = self.active.backbone, latest.backbone
        shapes = [(x.front_end.settings, x.graph.stride, x.graph.window) for x in (old, new)]
        self.outdated = shapes[0] != shapes[1] or not np.array_equal(
            old.front_end.filter_bank, new.front_end.filter_bank
        )
        if not self.outdated:
            self.active = latest
            self._domain = self._domain if new is old else None
