"""Recordings to the examples that a head learns from. An example is the mean embedding of several views."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from edgecil_core.audio.augmentation import Augmenter, Spectrogram
from edgecil_core.network.embedding import Embedder
from edgecil_core.types import Floats

# Every fourth view is the recording as it is.
_CLEAN_EVERY = 4
# A long recording gives one example for each two windows of sound, up to this many.
MAX_EXAMPLES_PER_RECORDING = 40
_QUIET_ROOM_SLOPES = (0.0, -1.0, -2.0)
_QUIET_ROOM_DB = ((-90.0, -65.0), (-65.0, -45.0))
# From crops to their embeddings, in order.
EmbedAll = Callable[[Iterable[Floats]], Iterable[Floats]]


class ExampleMaker:
    """`embed_all` may do the work of `embedder.embed_crop` on other threads."""

    def __init__(self, embedder: Embedder, augment: bool = True, embed_all: EmbedAll | None = None) -> None:
        self._embedder, self._augment = embedder, augment
        self._embed_all = embed_all or partial(map, embedder.embed_crop)
        self._augmenter = Augmenter(embedder.front_end, embedder.graph.crop_shape())
        self._views = embedder.graph.views
        self._example_frames = 2 * embedder.window * embedder.stride

    def views(self, recording: Spectrogram) -> Floats:
        """[examples, views, size]."""
        count = self._count(recording.sounding_frames)
        crops = self._crops(recording, count * self._views)
        return np.array([list(self._embed_all(islice(crops, self._views))) for _ in range(count)])

    def examples(self, recording: Spectrogram) -> Floats:
        """[examples, size], of what stands out in the recording."""
        return self.views(recording).mean(1)

    def background_examples(self, recording: Spectrogram) -> Floats:
        """[examples, size], of every part of the recording, the dull ones too."""
        pieces = np.array_split(recording.mel, self._count(len(recording.mel)))
        return np.concatenate([self.examples(Spectrogram(piece, recording.front_end)) for piece in pieces])

    def quiet_rooms(self) -> Floats:
        """[examples, size]: a dead microphone, and faint noise of several colours. Every head ignores these."""
        rng = np.random.default_rng(0)
        examples = [self._embedder.embed_crop(self._embedder.silence(self._embedder.window))]
        for slope in _QUIET_ROOM_SLOPES:
            for decibels in _QUIET_ROOM_DB:
                noises = [
                    self._augmenter.noise(rng, slope, 10 ** (db / 10)) for db in np.linspace(*decibels, self._views)
                ]
                examples.append(np.mean([self._embedder.embed_crop(noise) for noise in noises], 0))
        return np.array(examples)

    def _crops(self, recording: Spectrogram, count: int) -> Iterator[Floats]:
        """Seeded by the audio itself, so that the order of teaching cannot matter."""
        rng = np.random.default_rng(zlib.crc32(recording.mel.data))
        for index, at in enumerate((np.arange(count) + rng.random(count)) / count):
            view = self._augmenter.view if self._augment and index % _CLEAN_EVERY != 1 else self._augmenter.crop
            yield view(recording, at, rng)

    def _count(self, frames: float) -> int:
        return min(max(round(frames / self._example_frames), 1), MAX_EXAMPLES_PER_RECORDING)
