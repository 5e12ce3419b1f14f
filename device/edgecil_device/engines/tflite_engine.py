"""Runs a bundle's int8 backbone in LiteRT."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from edgecil_core.domains.domain import BASE, Domain
from edgecil_core.formats.bundle import STATE, Bundle
from edgecil_core.network.graph import Graph
from edgecil_core.types import Floats
from edgecil_device.memory import return_free_memory

_first_start = threading.Lock()


class TfliteEngine:
    """A small backbone has an interpreter for each domain. A large one has one, rebuilt when the domain changes."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self._graph, self._base, self._threads = bundle.info.graph, bundle.domains[BASE], threads
        self._first = _Runner(bundle.backbones["tflite"](), self._graph, self._base, threads)
        # Each lasts only while a stream has it.
        self._runners = weakref.WeakValueDictionary({self._base.info.embedding_id: self._first})

    def stream(self, domain: Domain) -> "TfliteStream":
        if self._graph.is_large:
            return TfliteStream(self._first, domain)
        if not (runner := self._runners.get(domain.info.embedding_id)):
            runner = _Runner(self._first.file, self._graph, self._base, self._threads)
            self._runners[domain.info.embedding_id] = runner
        return TfliteStream(runner, domain)


class _Runner:
    """An interpreter that streams take turns on. `file` holds the adapter of `domain`."""

    def __init__(self, file: bytes, graph: Graph, domain: Domain, threads: int) -> None:
        self.file, self.graph, self._domain, self._threads = file, graph, domain, threads
        self._lock = threading.Lock()
        self._interpreter: Any = None
        self._frames = 0

    def or_a_free_one(self) -> "_Runner":
        """Threads need not wait for each other, unless a second copy of the weights would matter."""
        if self.graph.is_large or not self._lock.locked():
            return self
        with self._lock:
            return _Runner(self.file, self.graph, self._domain, self._threads)

    def run(self, domain: Domain, features: Floats, state: Floats) -> Floats:
        with self._lock:
            if self._interpreter is None or domain.info.embedding_id != self._domain.info.embedding_id:
                self._start(domain)
            interpreter = self._interpreter
            if len(features) != self._frames:
                interpreter.resize_tensor_input(self._features, features.shape)
                interpreter.allocate_tensors()
                self._frames = len(features)
            interpreter.set_tensor(self._features, features)
            for port in self._states:
                interpreter.set_tensor(port, state)
            interpreter.invoke()
            for port in self._next_states:
                state[:] = interpreter.get_tensor(port)
            return interpreter.get_tensor(self._taps)

    def _start(self, domain: Domain) -> None:
        self._interpreter = None
        if domain.info.embedding_id != self._domain.info.embedding_id:
            from edgecil_device.engines.tflite_adapter import apply_adapter

            # In this order there are never more than two copies of the kernels.
            return_free_memory()
            data, self.file = bytearray(self.file), b""
            try:
                apply_adapter(data, self.graph, domain.adapter, present=self._domain.adapter)
                self._domain = domain
            finally:
                self.file = bytes(data)
                del data
        interpreter = Interpreter(model_content=self.file, num_threads=self._threads)
        with _without_greeting():
            interpreter.allocate_tensors()
        self._features, *self._states = (port["index"] for port in interpreter.get_input_details())
        self._taps, *self._next_states = (port["index"] for port in interpreter.get_output_details())
        self._interpreter, self._frames = interpreter, self.graph.call_frames


class TfliteStream:
    def __init__(self, runner: _Runner, domain: Domain) -> None:
        self.graph, self._runner, self._domain = runner.graph, runner, domain
        self._state = np.zeros(self.graph.context_size, np.float32)
        self.contexts: dict[str, NDArray[Any]] = {STATE: self._state}

    def run(self, features: Floats) -> Floats:
        self._runner = self._runner.or_a_free_one()
        return self._runner.run(self._domain, features, self._state)


@contextmanager
def _without_greeting() -> Iterator[None]:
    """LiteRT announces XNNPACK on standard error once in a process, and has no setting against it."""
    if not _first_start.acquire(blocking=False):
        yield
        return
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)
