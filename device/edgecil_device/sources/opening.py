"""Opens whatever the user named: a microphone, a camera, a file, an array, or raw PCM on standard input."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, cast

from edgecil_core import defaults
from edgecil_core.audio.channels import Mixer
from edgecil_core.audio.files import describe, is_audio
from edgecil_core.audio.reading import on_channel, read_chunks
from edgecil_core.redaction import looks_like_address
from edgecil_core.types import Audio
from edgecil_device.sources.microphone import open_microphone
from edgecil_device.sources.source import Pace, Source, SourceOptions, read_pcm

STANDARD_INPUT = 0
Kind = Literal["microphone", "camera", "pipe", "recording"]


@contextmanager
def open_source(
    source: Audio | None,
    model_rate: int,
    options: SourceOptions,
    pace: Pace | None = None,
    reads_steadily: bool = False,
) -> Iterator[Source]:
    """None is the default microphone."""
    kind = kind_of(source)
    if kind == "microphone":
        with open_microphone(cast(str | None, source), options.channel, pace, reads_steadily) as microphone:
            yield microphone
    elif kind == "camera":
        from edgecil_device.sources.camera import open_camera  # Late: a microphone needs no decoder.

        with open_camera(str(source).strip(), options) as camera:
            yield camera
    elif kind == "pipe":
        name, rate = "standard input", options.rate or defaults.PCM_RATE
        mixer = Mixer(name, rate, options.channel, live=True)
        yield Source(name, read_pcm(STANDARD_INPUT, "<i2", options.channels, mixer), rate)
    else:
        recording = on_channel(cast(Audio, source), options.channel)
        yield Source(describe(recording), read_chunks(recording, model_rate, options.rate), model_rate)


def kind_of(source: Audio | None) -> Kind:
    if not isinstance(source, str):
        return "microphone" if source is None else "recording"
    if source == "-":
        return "pipe"
    if os.path.lexists(source):
        return "recording"
    if looks_like_address(source):
        return "camera"
    return "recording" if is_audio(source) else "microphone"
