"""Cuts examples of a sound out of live audio. They are held in memory only."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from edgecil_core.detectors.spectrum import BAND_HZ
from edgecil_core.errors import AudioError
from edgecil_core.types import Decibels, Floats

# Lengths count blocks of a tenth of a second.
BLOCKS_PER_SECOND = 10
SETTLING_BLOCKS, BUSY_SETTLING_BLOCKS = 5, 40
LEAD_BLOCKS = 15
CLOSING_PAUSE_BLOCKS = 10
LONGEST_BLOCKS = 60
PATIENCE_BLOCKS = 300
BACKGROUND_BLOCKS = 50
SPARE_TAKES = 6
ALIKE = 0.6
# A room is busy if its level swings by the first, or stays above the second.
UNSTEADY: Decibels = 4.0
LOUD_ROOM: Decibels = -55.0
ABOVE_ROOM: Decibels = 12.0
ABOVE_BUSY_ROOM: Decibels = 8.0
# Once begun, a sound goes on until it is this far short of that.
STILL_ON: Decibels = 6.0
QUIETEST_SOUND: Decibels = -65.0
# The tail of a loud sound is over when it is this far down, however quiet the room is.
FADED: Decibels = 40.0


class _Block(NamedTuple):
    samples: Floats
    level: Decibels
    bands: Floats  # in dB


class _Room:
    """What is heard between the takes. A sound must rise above all of it: in level, or if it is busy, in some bands."""

    def __init__(self, blocks: Iterator[_Block]) -> None:
        self.blocks = deque(islice(blocks, SETTLING_BLOCKS), PATIENCE_BLOCKS)
        if self.is_busy:
            self.blocks.extend(islice(blocks, BUSY_SETTLING_BLOCKS - SETTLING_BLOCKS))

    @property
    def is_busy(self) -> bool:
        levels = [block.level for block in self.blocks]
        usual, high = np.quantile(levels or [QUIETEST_SOUND], [0.2, 0.8])
        return bool(high > max(usual + UNSTEADY, QUIETEST_SOUND) or usual > LOUD_ROOM)

    def excess(self, block: _Block) -> Decibels:
        """By how much it is louder than a sound has to be."""
        if not self.is_busy:
            usual = float(np.quantile([x.level for x in self.blocks], 0.3))
            return block.level - max(usual + ABOVE_ROOM, QUIETEST_SOUND)
        ceiling = np.quantile([x.bands for x in self.blocks], 0.98, 0)
        # Talk and music move from band to band.
        ceiling = np.max([np.pad(ceiling, 2, "edge")[shift:][: len(ceiling)] for shift in range(5)], 0)
        return float(np.max(block.bands - np.maximum(ceiling, block.bands.max() - FADED))) - ABOVE_BUSY_ROOM


class _Take(NamedTuple):
    samples: Floats
    # Its spectrum's peaks and valleys, of unit length.
    shape: Floats


def cut_takes(chunks: Iterable[Floats], rate: int, count: int, prompt: Callable[[str], None]) -> list[Floats]:
    """`count` sounds that stand out from the room, each with a little of the room around it.

    A television sets off takes of its own, so in a busy room it goes on until that many are alike.
    """
    blocks = _blocks(chunks, rate)
    room, takes, kept = _Room(blocks), list[_Take](), list[_Take]()
    while len(kept) < count and len(takes) < count + SPARE_TAKES:
        prompt(f"Make the sound now ({len(kept) + 1} of {count}).")
        if (take := _next_take(blocks, room)) is None:
            break
        takes.append(take)
        kept = _alike(takes) if room.is_busy else takes
    if len(takes) < count:
        raise AudioError(
            f"No sound stood out from the room for take {len(takes) + 1} of {count}, so nothing was learned.",
            "Wait for the prompt, and make the sound nearer the microphone.",
        )
    if len(kept) < min(count, 2):
        raise AudioError("No two takes sound alike, so nothing was learned.", "Turn other sounds down, and try again.")
    return [take.samples for take in kept[:count]]


def _alike(takes: list[_Take]) -> list[_Take]:
    """The largest group."""
    shapes = np.array([take.shape for take in takes])
    likeness = shapes @ shapes.T
    centre = np.where(likeness >= ALIKE, 1 + likeness, 0).sum(1).argmax()
    return [take for take, own in zip(takes, likeness[centre], strict=True) if own >= ALIKE]


def cut_background(chunks: Iterable[Floats], rate: int, count: int, prompt: Callable[[str], None]) -> list[Floats]:
    """`count` stretches of whatever is there."""
    blocks, takes = _blocks(chunks, rate), []
    for number in range(1, count + 1):
        prompt(f"Recording what to ignore, for {BACKGROUND_BLOCKS // BLOCKS_PER_SECOND} s ({number} of {count}).")
        if not (stretch := [block.samples for block in islice(blocks, BACKGROUND_BLOCKS)]):
            raise AudioError(f"The audio ended before take {number} of {count}.", "Ask for fewer takes.")
        takes.append(np.concatenate(stretch))
    return takes


def _next_take(blocks: Iterator[_Block], room: _Room) -> _Take | None:
    lead: deque[_Block] = deque(maxlen=LEAD_BLOCKS)
    for block in islice(blocks, PATIENCE_BLOCKS):
        lead.append(block)
        if (peak := room.excess(block)) > 0:
            break
        room.blocks.append(block)
    else:
        return None
    take, pause, strongest = list(lead), 0, [(peak, block.bands)]
    for block in islice(blocks, LONGEST_BLOCKS):
        take.append(block)
        peak = max(peak, excess := room.excess(block))
        strongest.append((excess, block.bands))
        pause = 0 if excess > max(-STILL_ON, peak - FADED) else pause + 1
        if pause == CLOSING_PAUSE_BLOCKS:
            break
    spectrum = np.mean([bands for excess, bands in strongest if excess > max(peak - ABOVE_ROOM, 0)], 0)
    shape = spectrum - np.convolve(np.pad(spectrum, 7, "edge"), np.full(15, 1 / 15), "valid")
    return _Take(np.concatenate([block.samples for block in take]), shape / (np.linalg.norm(shape) + 1e-9))


def _blocks(chunks: Iterable[Floats], rate: int) -> Iterator[_Block]:
    size, pending = rate // BLOCKS_PER_SECOND, np.zeros(0, np.float32)
    window = np.hanning(size)
    edges = np.unique(np.minimum(BAND_HZ / BLOCKS_PER_SECOND, size // 2).astype(int))
    for chunk in chunks:
        pending = np.concatenate((pending, chunk))
        while len(pending) >= size:
            samples, pending = pending[:size], pending[size:]
            powers = np.add.reduceat(np.abs(np.fft.rfft(samples * window)) ** 2, edges)[:-1]
            # Differences ignore the rumble and offset that a cheap microphone is full of.
            level = 10 * np.log10(np.mean(np.diff(samples) ** 2) + 1e-12)
            yield _Block(samples, float(level), 10 * np.log10(powers + 1e-9))
