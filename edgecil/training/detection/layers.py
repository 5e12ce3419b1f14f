"""The layers of a mixture: a few seconds of one kind of sound, with what each step of it holds."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgecil_core.audio.augmentation import Augmenter, Spectrogram, power_ratio
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.network.graph import Graph
from edgecil_core.types import Decibels, Floats, Seconds

# What a detector should say at one step. A mixture holds the highest of its layers' values.
ABSENT, UNSURE, PRESENT = 0, 1, 2
# Below the loudest step: where a sound is surely there, and where it may be.
LOUD_DB: Decibels = 15.0
FAINT_DB: Decibels = 30.0
# A detector may take this long to answer, and this long to let go.
ANSWER_TIME: Seconds = 0.35
RELEASE_TIME: Seconds = 1.0
# Deviations of the logarithm of the speed, and of the pitch in mel bands.
SPEED_SPREAD, PITCH_SPREAD = 0.1, 1.0
# An estranged sound is changed this many times as much, until it may be anything.
ESTRANGEMENT = 5


class Source(NamedTuple):
    recording: Spectrogram
    labels: tuple[str, ...] = ()
    # Labels that it may or may not deserve.
    doubts: tuple[str, ...] = ()


class Layer(NamedTuple):
    mel: Floats  # [frames, bands]; the loud parts' mean square is 1
    truth: NDArray[np.int8]  # [steps, labels]


class Pool:
    """Sources to draw from. Each group has its share, and within it a longer recording is a little more likely."""

    def __init__(self, groups: Iterable[tuple[Sequence[Source], float]]) -> None:
        self.sources: list[Source] = []
        chances = []
        for sources, share in groups:
            lengths = np.sqrt([len(source.recording.mel) for source in sources])
            chances.append(share * lengths / lengths.sum())
            self.sources += sources
        self._cumulative = np.cumsum(np.concatenate(chances))

    def draw(self, rng: np.random.Generator) -> Source:
        return self.sources[np.searchsorted(self._cumulative, rng.random() * self._cumulative[-1])]


class LayerMaker:
    def __init__(self, front_end: FrontEnd, graph: Graph, labels: Sequence[str], steps: int) -> None:
        self.front_end, self.labels, self.steps = front_end, labels, steps
        self._stride, self.frames = graph.stride, steps * graph.stride
        self.augmenter = Augmenter(front_end, graph.crop_shape()._replace(frames=self.frames))
        self._columns = {label: column for column, label in enumerate(labels)}
        step_seconds = graph.stride * front_end.settings.frame_seconds
        self._answer, self._release = (np.ones(1 + round(x / step_seconds)) for x in (ANSWER_TIME, RELEASE_TIME))

    def silence(self) -> Layer:
        mel = np.zeros((self.frames, self.front_end.settings.bands), np.float32)
        return Layer(mel, np.zeros((self.steps, len(self.labels)), np.int8))

    def sound(self, source: Source, rng: np.random.Generator, estranged: bool = False) -> Layer:
        """Something that stands out in the recording, somewhere in the layer. It may start and stop abruptly."""
        spread = ESTRANGEMENT if estranged else float(rng.random() < 0.65)
        place = int(rng.uniform(0.1, 0.85) * self.frames)
        offsets = (np.arange(self.frames) - place) * np.exp(rng.normal(0, spread * SPEED_SPREAD))
        frames = source.recording.frame_at(rng.random()) + np.round(offsets).astype(int)
        inside = (frames >= 0) & (frames < len(source.recording.mel))
        if rng.random() < 0.3:
            inside[: int(rng.uniform(0, 0.7) * place)] = False
        if rng.random() < 0.15:
            inside[int(rng.uniform(place + 0.2 * self.frames, 1.1 * self.frames)) :] = False
        mel = source.recording.mel.take(frames, 0, mode="clip") * inside[:, None]
        mel = self.augmenter.shift_pitch(mel, rng.normal(0, spread * PITCH_SPREAD)) if spread else mel
        if estranged:
            source = Source(source.recording, (), source.labels + source.doubts)
        return self._layer(mel, source)

    def stretch(self, pool: Pool, rng: np.random.Generator) -> Layer:
        """Ceaseless sound: the pool's recordings, one after another."""
        whole = self.silence()
        filled = -int(rng.integers(self.frames // 4))
        while filled < self.frames:
            source = pool.draw(rng)
            recording = source.recording.mel
            start = min(source.recording.frame_at(rng.random()) - self.frames // 2, len(recording) - self.frames)
            piece = recording[max(start, 0) + max(-filled, 0) :][: self.frames - max(filled, 0)]
            mel = np.zeros_like(whole.mel)
            mel[max(filled, 0) :][: len(piece)] = piece
            if mel.any():
                layer = self._layer(mel, source)
                whole = Layer(whole.mel + layer.mel, np.maximum(whole.truth, layer.truth))
            filled = max(filled, 0) + len(piece)
        if rng.random() < 0.6:
            return Layer(self.augmenter.shift_pitch(whole.mel, rng.normal(0, 2 * PITCH_SPREAD)), whole.truth)
        return whole

    def _layer(self, mel: Floats, source: Source) -> Layer:
        powers = self.front_end.mean_square(mel).reshape(self.steps, self._stride).mean(1) + 1e-20
        loud, faint = (powers >= powers.max() / power_ratio(depth) for depth in (LOUD_DB, FAINT_DB))
        present = np.convolve(loud, self._answer)[: self.steps] > 0
        possible = np.convolve(faint, self._release)[: self.steps] > 0
        truth = np.zeros((self.steps, len(self.labels)), np.int8)
        truth[:, self._known(source.doubts)] = UNSURE * possible[:, None]
        truth[:, self._known(source.labels)] = np.where(present, PRESENT, UNSURE * possible)[:, None]
        return Layer(mel / np.float32(powers[loud].mean()), truth)

    def _known(self, labels: Iterable[str]) -> list[int]:
        return [self._columns[label] for label in labels if label in self._columns]
