"""Mel power to one embedding for each window: statistics of the backbone's taps, and of its input."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.network.backbone import BackboneStream, PatchStream, run_patches
from edgecil_core.types import Floats, Seconds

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


def sum_down(features: Tensor, size: int) -> Tensor:
    """[windows, any size] to [windows, size], in NumPy or in torch. Each result sums features that lie far apart."""
    layers = features.shape[1] // size  # type: ignore[attr-defined]
    return features[:, : layers * size].reshape(-1, layers, size).sum(1) / layers**0.5  # type: ignore[index]


class Windows(NamedTuple):
    embeddings: Floats  # [windows, size]
    loudness: Floats  # [windows]; only ratios mean anything
    # [rows, taps]. The last `steps` rows are new, and those before them fill the first window.
    taps: Floats
    steps: int


class Embedder:
    """Holds one stream's last window. It starts as if silence had always come before."""

    def __init__(self, front_end: FrontEnd, backbone: BackboneStream) -> None:
        self.front_end, self._backbone = front_end, backbone
        graph, settings = backbone.graph, front_end.settings
        self._stream = PatchStream(backbone) if graph.patch else backbone
        self.graph, self.stride, self.window = graph, graph.stride, graph.window
        self.step_seconds: Seconds = self.stride * settings.frame_seconds
        self._inputs, self._columns = graph.input_size, settings.statistics_columns
        self.block_steps = max(_BLOCK_FRAMES // self.stride, self.window)
        self._step_mean = np.full(self.stride, 1 / self.stride, np.float32)
        self._exponent = np.array(LOUDNESS_EXPONENT * front_end.deviation[-1], np.float32)
        self._root_offset = np.array(ROOT_OFFSET, np.float32)
        self._weights = cache(partial(_window_weights, self.window))
        self._taps, self._pooled, self.learned_size = graph.output_channels, graph.pooled_size, graph.learned_size
        self._pools_all = graph.pooling == "all"
        if self._pools_all:
            self._lay_out()
        else:
            self._row_size = 1 + self._taps
            self.size = self.learned_size

        self._history: Floats = np.zeros((self.window - 1, self._row_size), np.float32)
        self._silent_history = self._advance(self.silence(graph.memory + 2))[-1:].repeat(self.window - 1, 0)
        self._history = self._silent_history
        self._silent_contexts = {name: context.copy() for name, context in self._stream.contexts.items()}

    def silence(self, steps: int) -> Floats:
        return np.zeros((steps * self.stride, self.front_end.settings.bands), np.float32)

    def reset(self) -> None:
        self._history = self._silent_history
        for name, context in self._silent_contexts.items():
            self._stream.contexts[name][:] = context

    def push(self, mel: Floats, hop: int = 1) -> Iterator[Windows]:
        """Mel power, in whole hops of `hop` steps, to the window that ends at each hop, a block at a time."""
        block = self.block_steps // hop * hop * self.stride
        for start in range(0, len(mel), block):
            yield self._pool(self._advance(mel[start : start + block]), hop)

    def clip_windows(
        self, mel_chunks: Iterable[Floats], on_block: Callable[[Windows], None] | None = None
    ) -> Iterator[tuple[Floats, Floats]]:
        """Embeddings and loudness of the windows that lie inside a clip. A short clip is padded to one window.

        Every chunk but the last holds whole steps.
        """
        self.reset()
        early = self.window - 1
        for mel in self._padded(mel_chunks):
            for block in self.push(mel):
                if on_block:
                    on_block(block)
                embeddings, loudness = block.embeddings, block.loudness
                if len(embeddings) > early:
                    yield embeddings[early:], loudness[early:]
                early = max(early - len(embeddings), 0)

    def embed_crop(self, mel: Floats) -> Floats:
        """The embedding of the last window of a crop that stands alone."""
        self.reset()
        return self._pool(self._advance(mel)[-self.window :], 1).embeddings[0]

    def patch_taps(self, mel: Floats, frames: int, hop: int) -> Floats:
        """For patches of any size, which stand apart from the stream."""
        return run_patches(self._backbone, self.front_end.bands_and_level(mel)[0], frames, hop)

    # Bound methods as attributes would make a cycle, and keep an engine's memory until the collector comes.
    def _advance(self, mel: Floats) -> Floats:
        return self._advance_all(mel) if self._pools_all else self._advance_taps(mel)

    def _pool(self, rows: Floats, hop: int) -> Windows:
        return self._pool_all(rows, hop) if self._pools_all else self._pool_taps(rows, hop)

    def _padded(self, mel_chunks: Iterable[Floats]) -> Iterator[Floats]:
        """The end goes with the chunk before it, since an engine pays for each new size."""
        held, steps = self.silence(0), 0
        for mel in mel_chunks:
            if len(mel) > self.stride and len(held):
                yield held
                steps, held = steps + len(held) // self.stride, mel
            else:
                held = np.concatenate((held, mel))
        missing = max((self.window - steps) * self.stride - len(held), -len(held) % self.stride)
        yield np.concatenate((held, self.silence(self.window)[:missing]))

    def _lay_out(self) -> None:
        """A row is one step: each column's mean, spread and change, then the taps. An embedding picks its moments."""
        columns = self._columns
        self._row_size = 3 * columns + self._taps
        index = np.arange(2 * 2 * self._row_size).reshape(2, 2, -1).swapaxes(0, 1)  # [moment, weighting, row]
        learned = index[:, 0, 3 * columns :]
        positive = [learned, index[0, 0, columns : 3 * columns], index[1, 0, : 3 * columns]]
        positive += [index[0, 1, columns : 2 * columns], index[1, 1, : 2 * columns]]
        self._picks = np.concatenate([part.ravel() for part in [*positive, index[0, :, :columns]]])
        self._positive = sum(part.size for part in positive)
        self.size = len(self._picks) - self._pooled + self.learned_size

    def _advance_all(self, mel: Floats) -> Floats:
        """The kept rows, and after them one for each new step."""
        columns, kept = self._columns, self.window - 1
        features = self.front_end.features(mel)
        taps = self._stream.run(features[:, : self._inputs])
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

    def _pool_all(self, rows: Floats, hop: int) -> Windows:
        weights, totals = self._weigh(rows[:, self._columns - 1], hop)
        moments = np.concatenate(weighted_moments(weights, rows), 1)
        embeddings = moments.reshape(len(totals), -1).take(self._picks, 1)
        positive = embeddings[:, : self._positive]
        np.sqrt(positive + self._root_offset, positive)
        if self._pooled > self.learned_size:
            learned = sum_down(embeddings[:, : self._pooled], self.learned_size)
            embeddings = np.hstack((learned, embeddings[:, self._pooled :]))
        return Windows(embeddings, totals, rows[:, -self._taps :], len(totals) * hop)

    def _advance_taps(self, mel: Floats) -> Floats:
        """A pretrained backbone needs no help from statistics. Its rows are the level and the taps."""
        bands, levels = self.front_end.bands_and_level(mel)
        taps, kept = self._stream.run(bands), self.window - 1
        rows = np.empty((kept + len(taps), self._row_size), np.float32)
        rows[:kept] = self._history
        rows[kept:, 0] = levels.reshape(-1, self.stride).dot(self._step_mean)
        rows[kept:, 1:] = taps
        self._history = rows[-kept:]
        return rows

    def _pool_taps(self, rows: Floats, hop: int) -> Windows:
        weights, totals = self._weigh(rows[:, 0], hop)
        taps = rows[:, 1:]
        if self._pooled > self._taps:
            pooled = np.concatenate(weighted_moments(weights[::2], taps), 1)
        else:
            pooled = weights[::2].dot(taps)
        embeddings = sum_down(np.sqrt(pooled + self._root_offset), self.learned_size)
        return Windows(embeddings, totals, taps, len(totals) * hop)

    def _weigh(self, levels: Floats, hop: int) -> tuple[Floats, Floats]:
        """Each window's weights on the rows, by loudness and then evenly; and its loudness."""
        in_window, weights, loud_weights = self._weights(len(levels), hop)
        loudness = np.exp(self._exponent * levels)
        totals = in_window.dot(loudness)
        np.divide(in_window * loudness, totals[:, None], loud_weights)
        return weights, totals


def _window_weights(window: int, rows: int, hop: int) -> tuple[Floats, Floats, Floats]:
    """Which rows each window holds; two weightings for each window; and a view of the first ones, to fill in."""
    lag = np.arange(rows) - np.arange(hop - 1, rows - window + 1, hop)[:, None]
    in_window = ((lag >= 0) & (lag < window)).astype(np.float32)
    weights = in_window.repeat(2, 0) / window
    return in_window, weights, weights[::2]
