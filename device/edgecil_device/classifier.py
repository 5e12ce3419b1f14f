"""An engine and a memory, put to work on clips."""

import os
import threading
from collections.abc import Iterable
from itertools import chain

import msgspec
import numpy as np

from edgecil.core.audio import describe, long_file
from edgecil.core.bundle import Bundle
from edgecil.core.domain import AUTO, ENTROPY, Domain
from edgecil.core.embedding import Embedder
from edgecil.core.errors import require_choice
from edgecil.core.frontend import first_frames
from edgecil.core.head import label_of
from edgecil.core.metrics import entropy
from edgecil.core.progress import track_seconds
from edgecil.core.run import Run
from edgecil.core.units import Audio, Floats, Seconds
from edgecil_device.engine import choose_engine, choose_threads, engine_for, require_self_test
from edgecil_device.memory import Memory
from edgecil_device.routing import route_clips
from edgecil_device.snapshot import Snapshot

# A file's domain is chosen from this much of its start, so that memory does not grow with its length.
ROUTING_SECONDS: Seconds = 30
MOST_PROCESSES_IF_LARGE = 4


class Classification(msgspec.Struct, frozen=True, omit_defaults=True):
    file: str | None  # None for an array
    label: str | None  # None for an unknown sound
    score: float  # the highest of `scores`
    scores: dict[str, float]
    domain: str
    # False where the domain was chosen automatically, and is only the nearest.
    fits_domain: bool = True


class Classifier:
    def __init__(self, model: Bundle | Run, memory: Memory, engine: str | None, threads: int | None) -> None:
        self.front_end, self.graph, self.memory = model.front_end, model.info.graph, memory
        self.model, self.engine_name, self.threads = (
            model,
            choose_engine(model, engine),
            choose_threads(self.graph, threads),
        )
        self._engine = engine_for(model, engine, threads)
        # A domain's name or a rule. None follows the state.
        self.choice: str | None = None
        self._process = os.getpid()
        self._tested: set[str] = set()
        self._per_thread = threading.local()

    def in_this_process(self) -> "Classifier":
        """Itself, or after a fork a new one, since an engine's threads do not survive that."""
        if os.getpid() == self._process:
            return self
        twin = Classifier(self.model, self.memory, self.engine_name if isinstance(self.model, Bundle) else None, 1)
        twin.choice = self.choice
        return twin

    @property
    def most_processes(self) -> int | None:
        """Each has its own copy of the backbone."""
        return MOST_PROCESSES_IF_LARGE if self.graph.is_large else None

    def choose(self, choice: str | None) -> None:
        snapshot = self.memory.current()
        require_choice("domain", AUTO if choice is None else choice, [*snapshot.domains, AUTO, ENTROPY])
        if choice in snapshot.domains:
            self.embedder(snapshot.domains[choice])
        self.choice = choice

    def wanted(self, snapshot: Snapshot) -> str:
        return self.choice or snapshot.selected

    def new_embedder(self, domain: Domain, test_again: bool = False) -> Embedder:
        if test_again or domain.info.space not in self._tested:
            require_self_test(self._engine, domain)
            self._tested.add(domain.info.space)
        return Embedder(self.front_end, self._engine.stream(domain), self.model.tagger)

    def embedder(self, domain: Domain) -> Embedder:
        """For one clip at a time. Each thread has its own."""
        own: dict[str, Embedder] = vars(self._per_thread)
        if domain.info.space not in own:
            own[domain.info.space] = self.new_embedder(domain)
        return own[domain.info.space]

    def domain_for(self, snapshot: Snapshot, mels: Iterable[Floats], choice: str | None = None) -> tuple[str, bool]:
        """The domain that was asked for, or else the likeliest; and whether the audio fits."""
        wanted = choice or self.wanted(snapshot)
        return (wanted, True) if wanted in snapshot.domains else route_clips(snapshot, self.front_end, mels)

    def classify(
        self, audio: Audio, rate: int | None, snapshot: Snapshot | None = None, progress: bool = False
    ) -> Classification:
        snapshot = snapshot or self.memory.current()

        def mel_chunks() -> Iterable[Floats]:
            chunks = self.front_end.mel_chunks(audio, rate, self.graph.stride)
            if not (progress and (path := long_file(audio))):
                return chunks
            from edgecil.core.decoding import duration

            return track_seconds(chunks, lambda mel: len(mel) * self.front_end.settings.frame_seconds, duration(path))

        if self.wanted(snapshot) == ENTROPY:
            tried = {name: self._scores(snapshot, name, mel_chunks()) for name in snapshot.domains}
            name = min(tried, key=lambda name: float(entropy(tried[name])))
            scores, fits = tried[name], True
        else:
            chunks = iter(mel_chunks())
            start = first_frames(chunks, ROUTING_SECONDS / self.front_end.settings.frame_seconds)
            name, fits = self.domain_for(snapshot, [start])
            scores = self._scores(snapshot, name, chain([start], chunks))
        scorer = snapshot.scorer(name)
        return Classification(
            None if isinstance(audio, np.ndarray) else describe(audio),
            label_of(scorer.labels, scores, scorer.multi_label),
            float(scores.max(initial=0)),
            dict.fromkeys(snapshot.labels, 0.0) | dict(zip(scorer.labels, scores.tolist(), strict=True)),
            name,
            fits,
        )

    def _scores(self, snapshot: Snapshot, name: str, mel_chunks: Iterable[Floats]) -> Floats:
        return snapshot.scorer(name).clip_scores(self.embedder(snapshot.domains[name]), mel_chunks)
