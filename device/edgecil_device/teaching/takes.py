"""Cuts examples of a sound out of live audio. They are held in memory only."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np

from edgecil_core.errors import AudioError
from edgecil_core.types import Decibels, Floats

# Lengths count blocks of a tenth of a second.
BLOCKS_PER_SECOND = 10
SETTLING_BLOCKS = 5
LEAD_BLOCKS = 15
CLOSING_PAUSE_BLOCKS = 10
LONGEST_BLOCKS = 60
PATIENCE_BLOCKS = 300
BACKGROUND_BLOCKS = 50
ABOVE_ROOM: Decibels = 12.0
QUIETEST_SOUND: Decibels = -65.0
# The tail of a loud sound is over when it is this far down, however quiet the room is.
FADED: Decibels = 40.0


def cut_takes(chunks: Iterable[Floats], rate: int, count: int, prompt: Callable[[str], None]) -> list[Floats]:
    """`count` sounds that stand out from the room, each with a little of the room around it."""
    blocks = _blocks(chunks, rate)
    room: deque[Decibels] = deque((level for _, level in islice(blocks, SETTLING_BLOCKS)), PATIENCE_BLOCKS)
    takes: list[Floats] = []
    while len(takes) < count:
        prompt(f"Make the sound now ({len(takes) + 1} of {count}).")
        take = _next_take(blocks, room)
        if take is None:
            raise AudioError(
                f"No sound stood out from the room for take {len(takes) + 1} of {count}, so nothing was learned.",
                "Start in quiet, then make the sound nearer the microphone.",
            )
        takes.append(take)
    return takes


def cut_background(chunks: Iterable[Floats], rate: int, count: int, prompt: Callable[[str], None]) -> list[Floats]:
    """`count` stretches of whatever is there."""
    blocks, takes = _blocks(chunks, rate), []
    for number in range(1, count + 1):
        prompt(f"Recording what to ignore, for {BACKGROUND_BLOCKS // BLOCKS_PER_SECOND} s ({number} of {count}).")
        if not (stretch := [block for block, _ in islice(blocks, BACKGROUND_BLOCKS)]):
            raise AudioError(f"The audio ended before take {number} of {count}.", "Ask for fewer takes.")
        takes.append(np.concatenate(stretch))
    return takes


def _next_take(blocks: Iterator[tuple[Floats, Decibels]], room: deque[Decibels]) -> Floats | None:
    lead: deque[Floats] = deque(maxlen=LEAD_BLOCKS)
    for block, peak in islice(blocks, PATIENCE_BLOCKS):
        lead.append(block)
        bar = max(float(np.quantile(room, 0.3)) + ABOVE_ROOM, QUIETEST_SOUND)
        if peak > bar:
            break
        room.append(peak)
    else:
        return None
    take, pause = list(lead), 0
    for block, level in islice(blocks, LONGEST_BLOCKS):
        take.append(block)
        peak = max(peak, level)
        pause = 0 if level > max(bar - ABOVE_ROOM / 2, peak - FADED) else pause + 1
        if pause == CLOSING_PAUSE_BLOCKS:
            break
    return np.concatenate(take)


def _blocks(chunks: Iterable[Floats], rate: int) -> Iterator[tuple[Floats, Decibels]]:
    size, pending = rate // BLOCKS_PER_SECOND, np.zeros(0, np.float32)
    for chunk in chunks:
        pending = np.concatenate((pending, chunk))
        while len(pending) >= size:
            block, pending = pending[:size], pending[size:]
            # Differences ignore the rumble and offset that a cheap microphone is full of.
            yield block, float(10 * np.log10(np.mean(np.diff(block) ** 2) + 1e-12))
