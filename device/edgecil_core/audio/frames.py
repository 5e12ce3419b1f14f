"""FFmpeg's containers, packets and frames, for a file and for a camera alike."""

from collections.abc import Callable, Iterator
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from edgecil_core.errors import AudioError

# Before 19, PyAV fails on tags that are not UTF-8 unless it is told this. From 19 on, it cannot be told.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_SAMPLE_TYPES: dict[str, Any] = {
    "u8": np.uint8,
    "s16": np.int16,
    "s32": np.int32,
    "s64": np.int64,
    "flt": np.float32,
    "dbl": np.float64,
}


def open_container(where: str, options: dict[str, str], timeout: tuple[float, float] | None = None) -> InputContainer:
    return av.open(where, "r", options=options, timeout=timeout, **_LENIENT_TAGS)


def audio_stream(container: InputContainer, name: str, hint: str) -> av.AudioStream:
    """The first that can be decoded."""
    if not container.streams.audio:
        raise AudioError(f"There is no audio track in {name}.", hint)
    if not (known := [stream for stream in container.streams.audio if stream.codec_context is not None]):
        raise AudioError(f"The audio of {name} is in a codec that is not known.", "Use AAC, Opus, G.711 or PCM.")
    return known[0]


def frames_of(
    container: InputContainer, stream: av.AudioStream, on_position: Callable[[int], None] | None = None
) -> Iterator[av.AudioFrame | None]:
    """None stands for a packet that cannot be decoded. PyAV's own loop would end there."""
    for packet in container.demux(stream):
        if on_position and packet.pos is not None:
            on_position(packet.pos)
        try:
            yield from stream.codec_context.decode(packet)
        except av.FFmpegError:
            yield None


def samples_of(frame: av.AudioFrame) -> NDArray[Any]:
    """[samples, channels]. Setting up FFmpeg's own converter takes longer than decoding a short clip."""
    name, channels = frame.format.name, frame.layout.nb_channels
    planes: Any = frame.planes
    sample_type = _SAMPLE_TYPES[name.removesuffix("p")]
    if frame.format.is_planar:
        samples = np.array([np.frombuffer(plane, sample_type, frame.samples) for plane in planes]).T
    else:
        samples = np.frombuffer(planes[0], sample_type, frame.samples * channels).reshape(-1, channels)
    if sample_type is np.uint8:
        return samples / 128 - 1
    return samples / 2**63 if sample_type is np.int64 else samples
