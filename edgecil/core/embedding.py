"""Mel power to one embedding for each window: statistics of the backbone's taps, and of its input."""

import math
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from edgecil.core.backbone import BackboneStream
from edgecil.core.frontend import FrontEnd
from edgecil.core.units import Floats, Seconds

# A wide backbone's features are folded down to this many, since the head's covariance grows with the square.
MAX_LEARNED = 512
# A window is pooled twice. Weighting each step by its power raised to this finds a short sound in a long silence,
# and even weights keep the texture around it.
LOUDNESS_EXPONENT = 0.6
# Keeps square roots smooth near zero, where they would magnify rounding.
ROOT_OFFSET = 1e-3
_BLOCK_FRAMES = 512

Tensor = TypeVar("Tensor")


def weighted_moments(weights: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and deviation of `values` [steps, channels] under `weights` [windows, steps], in NumPy or in torch."""
    mean = weights @ values  # type: ignore[operator]
    variance = weights @ (values * values) - mean * mean  # type: ignore[operator]
    return mean, (abs(variance) + ROOT_OFFSET) ** 0.5


def folded_size(size: int) -> int:
    return size // math.ceil(size / MAX_LEARNED)


def fold(features: Tensor) -> Tensor:
    """[windows, size] to [windows, folded size], in NumPy or in torch. Each result sums features that lie far apart."""
    size = folded_size(features.shape[1])  # type: ignore[attr-defined]
    layers = features.shape[1] // size  # type: ignore[attr-defined]
    return features[:, : layers * size].reshape(-1, layers, size).sum(1) / layers**0.5  # type: ignore[index]


class Windows(NamedTuple):
    embeddings: Floats  # [windows, size]
    loudness: Floats  # [windows]; only ratios mean anything
    levels: Floats  # [steps], of every new step; see FrontEnd.decibels


class Embedder:
    """Holds one stream's last window. It starts as if silence had always come before."""

    def __init__(self, front_end: FrontEnd, backbone: BackboneStream) -> None:
        self.front_end = front_end
        self._backbone = backbone
        graph, settings = backbone.graph, front_end.settings
        self.graph, self.stride, self.window = graph, graph.stride, graph.window
        self.step_seconds: Seconds = self.stride * settings.frame_seconds
        self._inputs, self._columns = graph.input_size, settings.statistics_columns
        self._block_steps = max(_BLOCK_FRAMES // self.stride, self.window)
        self._step_mean = np.full(self.stride, 1 / self.stride, np.float32)
        self._exponent = np.array(LOUDNESS_EXPONENT * front_end.deviation[-1], np.float32)
        self._root_offset = np.array(ROOT_OFFSET, np.float32)
        self._weights = cache(partial(_window_weights, self.window))
        self._lay_out(graph.output_channels)

        self._history: Floats = np.zeros((self.window - 1, self._row_size), np.float32)
        self._silent_history = self._advance(self.silence(graph.memory + 2))[-1:].repeat(self.window - 1, 0)
        self._history = self._silent_history
        self._silent_contexts = {name: context.copy() for name, context in backbone.contexts.items()}

    def silence(self, steps: int) -> Floats:
        return np.zeros((steps * self.stride, self.front_end.settings.bands), np.float32)

    def reset(self) -> None:
        self._history = self._silent_history
        for name, context in self._silent_contexts.items():
            self._backbone.contexts[name][:] = context

    def push(self, mel: Floats, hop: int = 1) -> Iterator[Windows]:
        """Mel power, in whole hops of `hop` steps, to the window that ends at each hop, a block at a time."""
        block = self._block_steps // hop * hop * self.stride
        for start in range(0, len(mel), block):
            yield self._pool(self._advance(mel[start : start + block]), hop)

    def clip_windows(self, mel_chunks: Iterable[Floats]) -> Iterator[tuple[Floats, Floats]]:
        """Embeddings and loudness of the windows that lie inside a clip. A short clip is padded to one window.

        Every chunk but the last holds whole steps.
        """
        self.reset()
        early = self.window - 1
        for mel in self._padded(mel_chunks):
            for embeddings, loudness, _ in self.push(mel):
                if len(embeddings) > early:
                    yield embeddings[early:], loudness[early:]
                early = max(early - len(embeddings), 0)

    def embed_crop(self, mel: Floats) -> Floats:
        """The embedding of the last window of a crop that stands alone."""
        self.reset()
        return self._pool(self._advance(mel)[-self.window :]).embeddings[0]

    def _padded(self, mel_chunks: Iterable[Floats]) -> Iterator[Floats]:
        steps = 0
        for mel in mel_chunks:
            if extra := len(mel) % self.stride:
                mel = np.concatenate((mel, self.silence(1)[extra:]))
            steps += len(mel) // self.stride
            yield mel
        yield self.silence(max(self.window - steps, 0))

    def _lay_out(self, taps: int) -> None:
        """A row is one step: each column's mean, spread and change, then the taps. An embedding picks its moments."""
        columns = self._columns
        self._row_size = 3 * columns + taps
        index = np.arange(2 * 2 * self._row_size).reshape(2, 2, -1).swapaxes(0, 1)  # [moment, weighting, row]
        learned = index[:, 0, 3 * columns :]
        self._learned, self.learned_size = learned.size, folded_size(learned.size)
        positive = [learned, index[0, 0, columns : 3 * columns], index[1, 0, : 3 * columns]]
        positive += [index[0, 1, columns : 2 * columns], index[1, 1, : 2 * columns]]
        self._picks = np.concatenate([part.ravel() for part in [*positive, index[0, :, :columns]]])
        self._positive = sum(part.size for part in positive)
        self.size = len(self._picks) - self._learned + self.learned_size

    def _advance(self, mel: Floats) -> Floats:
        """The kept rows, and after them one for each new step."""
        columns, kept = self._columns, self.window - 1
        features = self.front_end.features(mel)
        taps = self._backbone.run(features[:, : self._inputs])
        frames = features[:, -columns:].reshape(-1, self.stride, columns)
        mean = self._step_mean @ frames
        frames -= mean[:, None]
        frames *= frames
        rows = np.empty((kept + len(frames), self._row_size), np.float32)
        rows[:kept] = self._history
        rows[kept:, :columns] = mean
        change = np.abs(mean - rows[kept - 1 : -1, :columns])
        np.concatenate((np.sqrt(self._step_mean @ frames), change, taps), 1, rows[kept:, columns:])
        self._history = rows[-kept:]
        return rows

    def _pool(self, rows: Floats, hop: int = 1) -> Windows:
        in_window, weights, loud_weights = self._weights(len(rows), hop)
        levels = rows[:, self._columns - 1]
        loudness = np.exp(self._exponent * levels)
        totals = in_window.dot(loudness)
        np.divide(in_window * loudness, totals[:, None], loud_weights)
        moments = np.concatenate(weighted_moments(weights, rows), 1)
        embeddings = moments.reshape(len(totals), -1).take(self._picks, 1)
        positive = embeddings[:, : self._positive]
        np.sqrt(positive + self._root_offset, positive)
        if self._learned > MAX_LEARNED:
            embeddings = np.hstack((fold(embeddings[:, : self._learned]), embeddings[:, self._learned :]))
        return Windows(embeddings, totals, levels[self.window - 1 :])


def _window_weights(window: int, rows: int, hop: int) -> tuple[Floats, Floats, Floats]:
    """Which rows each window holds; two weightings for each window; and a view of the first ones, to fill in."""
    lag = np.arange(rows) - np.arange(hop - 1, rows - window + 1, hop)[:, None]
    in_window = ((lag >= 0) & (lag < window)).astype(np.float32)
    weights = in_window.repeat(2, 0) / window
    return in_window, weights, weights[::2]
