"""The sound of an RTSP camera."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from edgecil.core.errors import AudioError
from edgecil.core.units import Floats, Seconds

SCHEMES = ("rtsp://", "rtsps://")
OPEN_SECONDS: Seconds = 4
STALL_SECONDS: Seconds = 3
# UDP would lose packets in silence. Probing any longer only delays the first audio.
_OPTIONS = {"rtsp_transport": "tcp", "allowed_media_types": "audio", "analyzeduration": "200000"}


def camera_name(address: str) -> str:
    """Without the password and the path, where some cameras carry one."""
    return "the camera at " + re.split("[/?#]", address.partition("://")[2].rpartition("@")[2])[0]


@contextmanager
def open_camera(address: str) -> Iterator[tuple[Iterator[Floats], int]]:
    """Mono chunks and their rate. FFmpeg's own errors are never chained, since they repeat the address."""
    import av  # Late: a microphone needs no decoder.

    from edgecil.core.decoding import frame_to_mono

    name = camera_name(address)

    def chunks() -> Iterator[Floats]:
        cause = "it closed the connection"
        try:
            yield from map(frame_to_mono, container.decode(audio=0))
        except av.FFmpegError as error:
            cause = "it does not answer" if isinstance(error, av.ExitError) else str(error.strerror)
        raise AudioError(f"There is no more audio from {name}: {cause}.", "Check the camera and the network.")

    try:
        container = av.open(address, options=_OPTIONS, timeout=(OPEN_SECONDS, STALL_SECONDS), metadata_errors="ignore")
    except av.FFmpegError as error:
        cause = "it does not answer" if isinstance(error, av.ExitError) else error.strerror
        raise AudioError(f"Cannot open {name}: {cause}.", "Check its address, its password and its audio.") from None
    with container:
        if not container.streams.audio or not (rate := container.streams.audio[0].rate):
            raise AudioError(f"There is no audio track in {name}.", "Turn its microphone on.")
        yield chunks(), rate
