"""A stored model's backbone, running in an engine."""

import os
import threading

from edgecil_core.domains.domain import Domain
from edgecil_core.formats.bundle import Bundle
from edgecil_core.formats.run import Run
from edgecil_core.network.embedding import Embedder
from edgecil_device.engines.choosing import choose_engine, choose_threads, engine_for
from edgecil_device.engines.self_test import require_self_test

# Each process has its own copy.
MOST_PROCESSES_IF_LARGE = 4


class Backbone:
    def __init__(self, stored: Bundle | Run, engine: str | None, threads: int | None) -> None:
        self.stored = stored
        self.front_end, self.graph = stored.front_end, stored.info.graph
        settings, frames = self.front_end.settings, self.graph.window * self.graph.stride
        self.window_seconds = round(frames * settings.frame_hop / settings.sample_rate, 3)
        self.engine_name = choose_engine(stored, engine)
        self.threads = choose_threads(self.graph, threads)
        self.most_processes = MOST_PROCESSES_IF_LARGE if self.graph.is_large else None
        self._engine = engine_for(stored, engine, threads)
        self._engine_choice, self._process = engine, os.getpid()
        self._tested: set[str] = set()
        self._per_thread = threading.local()

    def in_this_process(self) -> "Backbone":
        """Itself, or after a fork a new one, since an engine's threads do not survive that."""
        return self if os.getpid() == self._process else Backbone(self.stored, self._engine_choice, 1)

    def new_embedder(self, domain: Domain, test_again: bool = False) -> Embedder:
        stream = self._engine.stream(domain)
        if test_again or domain.info.embedding_id not in self._tested:
            require_self_test(self._engine.stream(domain), domain)
            self._tested.add(domain.info.embedding_id)
        return Embedder(self.front_end, stream)

    def embedder(self, domain: Domain) -> Embedder:
        """For one clip at a time. Each thread has its own."""
        own: dict[str, Embedder] = vars(self._per_thread)
        if domain.info.embedding_id not in own:
            own[domain.info.embedding_id] = self.new_embedder(domain)
        return own[domain.info.embedding_id]
