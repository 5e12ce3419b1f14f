"""Files to mono samples at their own rate and on their own clock. What is missing or skipped is logged."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from edgecil_core.audio.channels import Mixer
from edgecil_core.audio.frames import audio_stream, frames_of, open_container, samples_of
from edgecil_core.audio.headers import Header, read_header
from edgecil_core.audio.samples import CHUNK_SAMPLES, Chunk, require_rate
from edgecil_core.errors import AudioError
from edgecil_core.redaction import looks_like_address
from edgecil_core.types import Excerpt, PathLike, Seconds

# Timestamps wobble by less than this.
LEAST_GAP: Seconds = 0.1
# A longer jump is taken for a wrong timestamp.
LONGEST_GAP: Seconds = 3_600
# A codec needs some audio before the place that is sought.
_RUN_UP: Seconds = 0.5
# A WAV file says all in its header. Probing it further would take most of a short clip's time.
_NO_PROBING = {"probesize": "32", "analyzeduration": "1", "max_probe_packets": "1"}
# FFmpeg's length for the other formats is a guess from the file's size.
_STATE_THEIR_LENGTH = ("aiff", "asf", "au", "avi", "flac", "matroska", "mov", "wv")
# Pieces of these are often joined end to end, so a timestamp does not tell the place.
_JOINABLE = ("mpeg", "mpegts")

logger = logging.getLogger("edgecil")


class _File(NamedTuple):
    name: str
    header: Header
    container: InputContainer
    stream: av.AudioStream

    @property
    def format(self) -> str:
        return self.container.format.name.partition(",")[0]

    @property
    def duration(self) -> Seconds | None:
        return self.container.duration / av.time_base if self.container.duration else None

    @property
    def can_seek(self) -> bool:
        return not self.header.is_chained and self.format not in _JOINABLE

    @property
    def promised_end(self) -> Seconds | None:
        """Where the file says that its audio ends, if it does."""
        # An MP3 has a start time only if it has the header that holds its length.
        if not (self.format in _STATE_THEIR_LENGTH or (self.format == "mp3" and self.stream.start_time)):
            return self.header.promised
        if self.stream.duration and self.stream.time_base:
            return float(self.stream.duration * self.stream.time_base)
        return self.duration if len(self.container.streams) == 1 else None


class _Gap(NamedTuple):
    samples: int
    sample_rate: int


class Facts(NamedTuple):
    """What a file says of itself."""

    duration: Seconds | None
    # Whether a part can be read without all that comes before it.
    can_seek: bool
    # By their names in lower case.
    tags: dict[str, str]


class Reading(NamedTuple):
    """How reading a part went. Each text is to follow the file's name."""

    faults: list[str]
    # Where an undamaged file ends before the part does.
    shortfall: str | None
    # If so, a time in the file is no longer what its timestamps say.
    has_jumped: bool
    # The first and the last byte at which a packet lay.
    positions: tuple[int, int] | None


def warn_of(name: str, faults: list[str]) -> None:
    if faults:
        logger.warning("%s %s.", name, ". It ".join(faults))


def decode(audio: PathLike | Excerpt, centred: bool) -> Iterator[Chunk]:
    part = audio if isinstance(audio, Excerpt) else Excerpt(str(audio))
    with _opened(part.path) as file:
        reader = _Reader(file, part, centred)
        yield from reader.chunks()
        if not reader.is_empty:
            reading = reader.reading()
            warn_of(file.name, list(filter(None, (*reading.faults, reading.shortfall))))


def decode_as_in_whole(part: Excerpt, on_end: Callable[[Reading], None]) -> Iterator[Chunk]:
    """Its offset is the one that reading the whole file would take away. It warns of nothing."""
    with _opened(part.path) as file:
        reader = _Reader(file, part, centred=True)
        if part.start > _RUN_UP and file.can_seek:
            opening = _Reader(file, part._replace(start=0), centred=True)
            next((chunk for chunk in opening.chunks() if opening.mixer), None)
            reader.mixer = opening.mixer
        yield from reader.chunks()
        on_end(reader.reading())


def facts_of(path: PathLike) -> Facts:
    with _opened(path) as file:
        return Facts(file.duration, file.can_seek, {x.lower(): tag for x, tag in file.container.metadata.items()})


def duration(path: PathLike) -> Seconds | None:
    """As the file states it."""
    return facts_of(path).duration


class _Reader:
    """Walks through a part of a file, and keeps its time."""

    def __init__(self, file: _File, part: Excerpt, centred: bool) -> None:
        self._file, self._part, self._centred = file, part, centred
        self.mixer: Mixer | None = None
        self.is_empty = True
        self._positions: tuple[int, int] | None = None
        self._zero = (file.container.start_time or 0) / av.time_base
        self._trusts_timestamps = not file.header.is_chained
        self._time: Seconds = 0
        self._bad_packets: list[Seconds] = []
        self._gaps: list[tuple[Seconds, Seconds]] = []
        self._jump: Seconds | None = None
        # What kept FFmpeg from reading to the end.
        self._failure: Exception | None = None

    def chunks(self) -> Iterator[Chunk]:
        part = self._part
        for start, piece in self._pieces():
            rate = piece.sample_rate
            require_rate(rate)
            first = max(round((part.start - start) * rate), 0)
            last = round(min((part.end - start) * rate, piece.samples))
            self.is_empty = self.is_empty and first >= last
            if isinstance(piece, _Gap):
                for done in range(first, last, CHUNK_SAMPLES):
                    yield Chunk(np.zeros(min(last - done, CHUNK_SAMPLES), np.float32), rate)
            elif first < last:
                self.mixer = self.mixer or Mixer(self._file.name, rate, part.channel, centred=self._centred)
                yield Chunk(self.mixer.push(samples_of(piece)[first:last]), rate)
        if self.is_empty and self._failure:
            raise self._failure

    def _pieces(self) -> Iterator[tuple[Seconds, av.AudioFrame | _Gap]]:
        """Each with its start. A codec's frames are joined: converting them singly costs more than decoding them."""
        fifo, start = av.AudioFifo(), 0.0
        for time, piece in self._timed():
            if isinstance(piece, av.AudioFrame) and 0 < fifo.samples < CHUNK_SAMPLES:
                try:
                    fifo.write(piece)
                    continue
                except ValueError:  # The rate or the channels have changed.
                    pass
            if joined := fifo.read():
                yield start, joined
            if isinstance(piece, _Gap):
                yield time, piece
            else:
                fifo, start = av.AudioFifo(), time
                fifo.write(piece)
        if joined := fifo.read():
            yield start, joined

    def reading(self) -> Reading:
        faults, ending = self._damage(), self._bad_ending()
        shortfall = None
        if ending:
            faults.append(ending)
        elif self._part.end - self._time > LEAST_GAP and math.isfinite(self._part.end):
            shortfall = f"ends at {self._time:.1f} s, before the {self._part.end:g} s that were asked for"
        return Reading(faults, shortfall, self._jump is not None, self._positions)

    def _damage(self) -> list[str]:
        faults = []
        if bad := [time for time in self._bad_packets if time >= self._part.start]:
            packets = "a packet was" if len(bad) == 1 else f"{len(bad)} packets were"
            faults.append(f"has damage at {bad[0]:.1f} s, so {packets} skipped")
        if gaps := [(start, end) for start, end in self._gaps if end > self._part.start]:
            others = f" and in {len(gaps) - 1} more places" if len(gaps) > 1 else ""
            faults.append(f"has no audio from {gaps[0][0]:.1f} to {gaps[0][1]:.1f} s{others}, which counts as silence")
        if self._jump is not None:
            faults.append(f"has timestamps that jump at {self._jump:.1f} s, so later times count its samples")
        return faults

    def _bad_ending(self) -> str | None:
        header, promised = self._file.header, self._file.promised_end
        if self._time >= self._part.end:
            return None
        if promised and promised - self._time > (0 if header.is_wav else 2 * LEAST_GAP):
            return f"is cut off: it states {promised:.1f} s and holds {self._time:.1f}"
        if header.is_unfinished:
            return f"is cut off at {self._time:.1f} s"
        return f"cannot be read past {self._time:.1f} s" if self._failure or header.has_unread_part else None

    def _timed(self) -> Iterator[tuple[Seconds, av.AudioFrame | _Gap]]:
        file, start = self._file, self._part.start
        sought = start > _RUN_UP and file.can_seek
        if sought:
            file.container.seek(round((self._zero + start - _RUN_UP) * av.time_base))
        least_gap = LEAST_GAP
        for frame in self._frames():
            if frame is None:
                self._bad_packets.append(self._time)
                least_gap = 0
                continue
            rate = frame.sample_rate
            if self._trusts_timestamps and (stamp := frame.time) is not None:
                if sought:
                    self._time, sought = min(stamp - self._zero, start), False
                lag = stamp - self._zero - self._time
                if not -1 < lag <= least_gap and (gap := self._gap_of(lag, rate)):
                    yield self._time, gap
                    self._time += gap.samples / rate
            frame.pts, least_gap = None, LEAST_GAP
            yield self._time, frame
            self._time += frame.samples / rate
            if self._time >= self._part.end:
                return

    def _gap_of(self, lag: Seconds, rate: int) -> _Gap | None:
        """`lag` is how far the samples so far fall short of the next timestamp. No audio is ever dropped."""
        if lag < 0 or lag > LONGEST_GAP or self._time + lag > (self._file.duration or math.inf) + 1:
            self._trusts_timestamps, self._jump = False, self._time
            return None
        if lag > LEAST_GAP:
            self._gaps.append((self._time, self._time + lag))
        return _Gap(round(lag * rate), rate)

    def _frames(self) -> Iterator[av.AudioFrame | None]:
        try:
            yield from frames_of(self._file.container, self._file.stream, self._note_position)
        except av.FFmpegError as error:
            self._failure = error

    def _note_position(self, position: int) -> None:
        self._positions = self._positions[0] if self._positions else position, position


@contextmanager
def _opened(path: PathLike) -> Iterator[_File]:
    # An absolute path is never mistaken for one of FFmpeg's protocols.
    name, absolute = str(path), Path(path).absolute()
    if looks_like_address(name) and not absolute.exists():
        raise AudioError("An address was given where a file is needed.", "`listen` and `serve` take a stream.")
    try:
        header = read_header(absolute, name)
        options = _NO_PROBING | {"ignore_length": str(int(header.is_stale))} if header.is_wav else {}
        with open_container(str(absolute), options) as container:
            yield _File(name, header, container, audio_stream(container, name, "Pass a sound recording."))
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise AudioError(f"Cannot read {name}: {cause}.", "Check that it is a whole audio file.") from error
