"""Runs a bundle's int8 backbone in ONNX Runtime."""

import os
import weakref
from dataclasses import dataclass
from typing import Any

# ONNX Runtime reports to its makers from the moment that it loads, unless this is set by then.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from edgecil_core.domains.domain import Domain
from edgecil_core.formats.bundle import NEXT, OUTPUT, SELF_TEST, Bundle, BundleInfo
from edgecil_core.network.graph import INPUT
from edgecil_core.types import Arrays, Floats
from edgecil_device.engines.self_test import probe_input

# For a program that had loaded it before us.
onnxruntime.disable_telemetry_events()


@dataclass
class _Session:
    inference: onnxruntime.InferenceSession
    # The values that it borrows, which must outlive it.
    borrowed: list[Any]


class OnnxEngine:
    """A small backbone has a session for each domain. A large one has one, which takes the adapter as inputs."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self._info = bundle.info
        self._file = bundle.backbones["onnx"]()
        self._threads = threads
        # Each lasts only while a stream has it, but for the latest.
        self._sessions: weakref.WeakValueDictionary[str, _Session] = weakref.WeakValueDictionary()
        self._latest: _Session | None = None

    def stream(self, domain: Domain) -> "OnnxStream":
        adapter = {name: array for name, array in domain.adapter.items() if name != SELF_TEST}
        key, constants = ("", {}) if self._info.graph.is_large else (domain.info.embedding_id, adapter)
        if not (session := self._sessions.get(key)):
            session = self._open(constants)
            if self._info.graph.weight_limit > 63:
                session = self._unless_it_saturates(session, self._open(constants, exact=True), adapter)
        self._sessions[key] = self._latest = session
        return OnnxStream(session, self._info, adapter)

    def _unless_it_saturates(self, quick: _Session, exact: _Session, adapter: Arrays) -> _Session:
        """8-bit kernels overflow on x86 without VNNI. The exact mode takes twice as long even where they do not."""
        loud = 8 * probe_input(self._info.graph.call_frames, self._info.graph)
        outputs = [OnnxStream(session, self._info, adapter).run(loud) for session in (quick, exact)]
        return quick if np.array_equal(outputs[0], outputs[1]) else exact

    def _open(self, constants: Arrays, exact: bool = False) -> _Session:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._threads
        # Idle threads would otherwise keep their cores busy between decisions.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
        options.log_severity_level = 3
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in constants.values()]
        for name, value in zip(constants, values, strict=True):
            options.add_initializer(name, value)
        return _Session(onnxruntime.InferenceSession(self._file, options, ["CPUExecutionProvider"]), values)


class OnnxStream:
    """Its buffers stay bound to the session and the contexts are updated in place, so a step copies almost nothing."""

    def __init__(self, opened: _Session, info: BundleInfo, adapter: Arrays) -> None:
        self.graph = info.graph
        self._session = session = opened.inference
        self._binding = session.io_binding()
        self._kept_alive = opened, adapter
        self._features: Floats = np.empty(0, np.float32)
        self._taps = self._features
        self.contexts: dict[str, NDArray[Any]] = {}
        for port in session.get_inputs():
            if port.name != INPUT:
                context = self.contexts[port.name] = np.full(port.shape, info.context_zeros[port.name], np.uint8)
                self._binding.bind_input(port.name, *_buffer(context))
                self._binding.bind_output(port.name + NEXT, *_buffer(context))
        for port in session.get_overridable_initializers():
            self._binding.bind_input(port.name, *_buffer(adapter[port.name]))

    def run(self, features: Floats) -> Floats:
        if len(features) != len(self._features):
            self._features = np.empty(features.shape, np.float32)
            rows = 1 if self.graph.patch else len(features) // self.graph.stride
            self._taps = np.empty((rows, self.graph.output_channels), np.float32)
            self._binding.bind_input(INPUT, *_buffer(self._features))
            self._binding.bind_output(OUTPUT, *_buffer(self._taps))
        self._features[:] = features
        self._session.run_with_iobinding(self._binding)
        return self._taps


def _buffer(array: NDArray[Any]) -> tuple[Any, ...]:
    return "cpu", 0, array.dtype, array.shape, array.ctypes.data
