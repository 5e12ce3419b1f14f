"""Writes samples as other programs would."""

from contextlib import suppress

import av
import numpy as np
import soxr


def encode(path, samples, codec, rate, with_video=False, tags=(), **options):
    """`samples` are at 16 kHz, mono or [samples, channels]."""
    samples = np.atleast_2d(soxr.resample(samples, 16_000, rate).T)
    layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[len(samples)]
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples, np.float32), "fltp", layout)
    frame.sample_rate, frame.pts = rate, 0
    with av.open(path, "w", options={"strict": "experimental", **options}) as container:
        container.metadata.update(tags)
        video = container.add_stream("mpeg4", 1) if with_video else None
        stream = container.add_stream(codec, rate, layout=layout, options={"strict": "experimental"})
        if video:
            container.mux([*video.encode(av.VideoFrame(640, 480, "yuv420p")), *video.encode(None)])
        container.mux(stream.encode(frame))
        # PyAV 19.2 cannot flush a long stereo MP3, which then lacks its last hundredths of a second.
        with suppress(av.error.MemoryError):
            container.mux(stream.encode(None))
    return path


def without_packets(source, path, start, end):
    """A copy that lacks that stretch of time, as a camera's recording does after a break in the network."""
    with av.open(source) as original, av.open(path, "w") as copy:
        stream = copy.add_stream_from_template(original.streams.audio[0])
        for packet in original.demux(audio=0):
            if packet.pts is not None and not start <= packet.pts * packet.time_base < end:
                packet.stream = stream
                copy.mux(packet)
    return path
