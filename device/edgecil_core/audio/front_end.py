"""Samples to mel power, and mel power to features. Training and the device share this code."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgecil_core.audio.reading import read_chunks
from edgecil_core.types import Arrays, Audio, Floats, Seconds

# The columns are the log-mel bands where the backbone takes them, then MFCCs, a few broad bands, and the level.
# The backbone reads the first columns, and the head reads statistics of all from the MFCCs on.
BROAD_BANDS = 8
_SILENCE = np.float32(1e-10)


class FrontEndSettings(msgspec.Struct, frozen=True, kw_only=True):
    """Lengths are in samples. "mfcc" follows python_speech_features, and "log-mel" follows PANNs."""

    kind: Literal["mfcc", "log-mel"]
    sample_rate: int
    frame_length: int
    frame_hop: int
    fft_size: int
    bands: int = 64
    low_hz: float = 50.0
    high_hz: float
    preemphasis: float
    coefficients: int = 40
    power_floor: float
    # As in YAMNet: the filters sum magnitudes, and the floor is added to those. "Power" is then their square.
    magnitude: bool = False
    # What lies beyond a recording's ends. With "none", the first frame starts at the first sample.
    edges: Literal["silence", "none", "reflect"] = "silence"

    @property
    def statistics_columns(self) -> int:
        return self.coefficients + BROAD_BANDS + 1

    @property
    def columns(self) -> int:
        return self.statistics_columns + (self.bands if self.kind == "log-mel" else 0)

    @property
    def frame_seconds(self) -> Seconds:
        return self.frame_hop / self.sample_rate


@dataclass(frozen=True)
class FrontEnd:
    settings: FrontEndSettings
    filter_bank: Floats  # [FFT bins, bands]
    mean: Floats  # [columns]
    deviation: Floats  # [columns]

    def features(self, mel: Floats) -> Floats:
        """[frames, bands] of power to standardized [frames, columns]."""
        features = self._logarithms(mel).dot(self._transform)
        features -= self._offset
        return features

    def bands_and_level(self, mel: Floats) -> tuple[Floats, Floats]:
        """Only the first and the last columns of log-mel `features`, which need no transform."""
        columns = self._logarithms(mel)
        columns *= self._plain[0]
        columns -= self._plain[1]
        return columns[:, :-1], columns[:, -1]

    def _logarithms(self, mel: Floats) -> Floats:
        """Of each band's power, and then of the frame's."""
        power = np.empty((len(mel), mel.shape[1] + 1), np.float32)
        if self.settings.magnitude:
            floored = np.square(np.sqrt(mel) + self._floor, out=power[:, :-1])
        else:
            floored = np.maximum(mel, self._floor, out=power[:, :-1])
        power[:, -1] = self.mean_square(floored)
        return np.log(power, out=power)

    def mean_square(self, mel: Floats) -> Floats:
        """Each frame's power as it was before pre-emphasis, with full scale at 1."""
        return mel.dot(self._level_weights)

    def decibels(self, level: Floats) -> Floats:
        """The standardized level column, in dB below full scale."""
        gain, offset = self._to_decibels
        return level * gain + offset

    def levels(self, mel: Floats, frames: int) -> Floats:
        """The level of each so many frames, in dB below full scale."""
        sums = np.add.reduce(self.mean_square(mel).reshape(-1, frames), 1)
        return np.log10(sums / np.float32(frames) + _SILENCE) * np.float32(10)

    def spectrogram(self, audio: Audio, array_rate: int | None = None) -> Floats:
        """The mel power of a whole recording, [frames, bands]."""
        return np.concatenate(list(self.mel_chunks(audio, array_rate)))

    def mel_chunks(self, audio: Audio, array_rate: int | None = None, group: int = 1) -> Iterator[Floats]:
        reflects = self.settings.edges == "reflect"
        stream = MelStream(self, group)
        chunks = read_chunks(audio, self.settings.sample_rate, array_rate, not reflects)
        if reflects:
            chunks = _reflected(chunks, self.settings.frame_length // 2)
        yield from map(stream.push, chunks)
        yield stream.finish()

    def standardized_on(self, mel: Floats, keep: int = 0) -> "FrontEnd":
        """The first `keep` columns stay as they are."""
        features = (self.features(mel) * self.deviation + self.mean)[:, keep:]
        mean, deviation = features.mean(0), np.maximum(features.std(0), 0.1)
        return replace(
            self, mean=np.append(self.mean[:keep], mean), deviation=np.append(self.deviation[:keep], deviation)
        )

    def arrays(self) -> Arrays:
        return {"filter_bank": self.filter_bank, "mean": self.mean, "deviation": self.deviation}

    @cached_property
    def window(self) -> Floats:
        length, periodic = self.settings.frame_length, self.settings.kind == "log-mel"
        return np.hanning(length + periodic)[:length].astype(np.float32)

    @cached_property
    def filter_blocks(self) -> list[tuple[slice, slice, Floats]]:
        """The filter bank as two blocks of bins and bands. They leave out half of it, which is zeros."""
        blocks, middle = [], self.settings.bands * 3 // 4
        for bands in (slice(middle), slice(middle, None)):
            used = np.flatnonzero(self.filter_bank[:, bands].any(1))
            blocks.append((bins := slice(used[0], used[-1] + 1), bands, self.filter_bank[bins, bands].copy()))
        return blocks

    @cached_property
    def band_hz(self) -> Floats:
        bin_hz = np.fft.rfftfreq(self.settings.fft_size, 1 / self.settings.sample_rate)
        return bin_hz @ self.filter_bank / self.filter_bank.sum(0)

    @cached_property
    def _to_decibels(self) -> list[Floats]:
        return [np.array(x[-1] * 10 / np.log(10), np.float32) for x in (self.deviation, self.mean)]

    @cached_property
    def _floor(self) -> Floats:
        return np.array(self.settings.power_floor ** (0.5 if self.settings.magnitude else 1), np.float32)

    @cached_property
    def _level_weights(self) -> Floats:
        delay = np.exp(-2j * np.pi * self.band_hz / self.settings.sample_rate)
        emphasis = np.abs(1 - self.settings.preemphasis * delay) ** 2
        bins_per_band = np.gradient(self.band_hz) * self.settings.fft_size / self.settings.sample_rate
        gains = self.filter_bank.sum(0) ** (2 if self.settings.magnitude else 1)
        return (2 * bins_per_band / gains / emphasis / np.sum(self.window**2)).astype(np.float32)

    @cached_property
    def _transform(self) -> Floats:
        bands, coefficients = self.settings.bands, self.settings.coefficients
        cosines = np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(coefficients)))
        transform = np.zeros((bands + 1, self.settings.statistics_columns))
        transform[:-1, :coefficients] = cosines / np.linalg.norm(cosines, axis=0)
        transform[np.arange(bands), coefficients + np.arange(bands) * BROAD_BANDS // bands] = BROAD_BANDS / bands
        transform[-1, -1] = 1
        transform = np.hstack((np.eye(bands + 1, self.settings.columns - transform.shape[1]), transform))
        return (transform / self.deviation).astype(np.float32)

    @cached_property
    def _plain(self) -> tuple[Floats, Floats]:
        columns = [*range(self.settings.bands), -1]
        return (1 / self.deviation[columns]).astype(np.float32), self._offset[columns]

    @cached_property
    def _offset(self) -> Floats:
        return (self.mean / self.deviation).astype(np.float32)


def first_frames(chunks: Iterable[Floats], frames: float) -> Floats:
    """Joins chunks until they hold that many frames, or run out."""
    taken = []
    for chunk in chunks:
        taken.append(chunk)
        if (frames := frames - len(chunk)) <= 0:
            break
    return np.concatenate(taken)


def _reflected(chunks: Iterator[Floats], margin: int) -> Iterator[Floats]:
    last = first_frames(chunks, margin + 1)
    yield np.pad(last, (margin, 0), "reflect" if len(last) else "constant")
    for chunk in chunks:
        yield chunk
        last = np.concatenate((last[-margin - 1 :], chunk))
    yield last[-2 : -margin - 2 : -1]


class MelStream:
    """Computes each frame once, `group` frames at a time."""

    def __init__(self, front_end: FrontEnd, group: int = 1) -> None:
        settings = front_end.settings
        self._hop, self._length, self._fft_size = settings.frame_hop, settings.frame_length, settings.fft_size
        # Power is divided by the FFT's size. NumPy's quickest transform divides by the square of that.
        self._window = front_end.window * np.float32(settings.fft_size**0.5)
        self._blocks, self._bands, self._magnitude = front_end.filter_blocks, settings.bands, settings.magnitude
        self._pads = settings.edges == "silence"
        self._preemphasis = np.array(-settings.preemphasis, np.float32)
        self._group_samples = group * settings.frame_hop
        # The frames' overlap, and one sample more for pre-emphasis.
        self._kept = settings.frame_length - settings.frame_hop + 1
        self._pending: Floats = np.zeros(self._kept if self._pads else 1, np.float32)
        self._used = 0
        # The samples that a group needs beyond its own.
        self.lead = self._kept - len(self._pending)

    def push(self, samples: Floats) -> Floats:
        """float32 samples to the mel power of the frames that they complete, [frames, bands]."""
        signal = np.concatenate((self._pending, samples))
        used = max(len(signal) - self._kept, 0) // self._group_samples * self._group_samples
        self._pending = signal[used:]
        if not used:
            return np.empty((0, self._bands), np.float32)
        if used != self._used:
            self._make_buffers(used)
        end, emphasized = used + self._kept, self._emphasized
        np.multiply(signal[: end - 1], self._preemphasis, emphasized)
        emphasized += signal[1:end]
        np.multiply(self._frames, self._window, self._windowed)
        power = np.abs(np.fft.rfft(self._padded, norm="forward", out=self._spectrum))
        if not self._magnitude:
            power *= power
        mel = np.empty((len(power), self._bands), np.float32)
        for bins, bands, filters in self._blocks:
            np.matmul(power[:, bins], filters, mel[:, bands])
        return np.square(mel, mel) if self._magnitude else mel

    def finish(self) -> Floats:
        """Completes the last group with silence, or where the edges are not silence, cuts it short."""
        if not self._pads:
            self._group_samples = self._hop
            return self.push(np.zeros(0, np.float32))
        return self.push(np.zeros((self._kept - len(self._pending)) % self._group_samples, np.float32))

    def _make_buffers(self, used: int) -> None:
        """A live stream brings the same number of frames each time, and allocating would be much of their cost."""
        self._used, count = used, used // self._hop
        self._emphasized = np.empty(used + self._kept - 1, np.float32)
        self._frames = np.ndarray((count, self._length), np.float32, self._emphasized, 0, (4 * self._hop, 4))
        # NumPy transforms several rows at once only if it need not pad them itself.
        self._padded = np.zeros((count, self._fft_size), np.float32)
        self._windowed = self._padded[:, : self._length]
        self._spectrum: NDArray[Any] = np.empty((count, self._fft_size // 2 + 1), np.complex64)
