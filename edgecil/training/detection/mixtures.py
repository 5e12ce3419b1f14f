"""Which sounds are mixed with which."""

from collections.abc import Iterable, Sequence

import numpy as np

from edgecil.training.detection.everyday import everyday_sources
from edgecil.training.detection.layers import Layer, LayerMaker, Pool, Source
from edgecil.training.detection.mixing import Mixer, Mixture
from edgecil_core.audio.augmentation import Spectrogram
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.datasets.clips import Clip
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.network.graph import Graph
from edgecil_core.types import Seconds

# What is in front: a labelled sound, another sound, ceaseless background, or nothing.
FRONT_SHARES = (0.55, 0.22, 0.2, 0.03)
MIXED, MIXED_WITH_A_LABELLED_ONE = 0.6, 0.15
# Of the busy moments: silence, and the start of one of the user's other sounds, which is when it is most mistaken.
STILL, OWN_STARTS = 0.05, 0.3
# Of all background, where the user has this much of their own.
OWN_SHARE, PLENTY_SECONDS = 0.65, 120
# Background is cut into pieces, of which one in so many is held out.
PIECE_SECONDS: Seconds = 10
HELD_OUT_EVERY = 4


class Mixtures:
    """`behind` are pools of sounds that go on for a while, each with its share. `own` is the user's among them."""

    def __init__(
        self,
        maker: LayerMaker,
        sounds: Sequence[Source],
        behind: Sequence[tuple[Pool, float]],
        own: Pool | None = None,
    ) -> None:
        self.maker, self.mixer, self._behind, self._own = maker, Mixer(maker), behind, own
        by_label: dict[str, list[Source]] = {label: [] for label in maker.labels}
        for source in sounds:
            for label in source.labels:
                by_label[label].append(source)
        self._sounds = [Pool([(by_label[label], 1)]) for label in maker.labels]

    def draw(self, rng: np.random.Generator) -> Mixture:
        """To train on."""
        front = (self._labelled, self._other, self.background, lambda _: self.maker.silence())
        behind = self._labelled if rng.random() < MIXED_WITH_A_LABELLED_ONE else self.background
        sound = front[rng.choice(len(front), p=FRONT_SHARES)](rng)
        return self.mixer.mix(sound, behind(rng) if rng.random() < MIXED else None, rng)

    def busy(self, rng: np.random.Generator) -> Mixture:
        """A moment of a home that is seldom still."""
        if self._own and rng.random() < OWN_STARTS:
            return self.mixer.mix(self.maker.sound(self._own.draw(rng), rng), None, rng)
        return self.mixer.mix(self.maker.silence() if rng.random() < STILL else self.background(rng), None, rng)

    def sound(self, column: int, rng: np.random.Generator) -> Layer:
        """Of the label with that number."""
        return self.maker.sound(self._sounds[column].draw(rng), rng)

    def background(self, rng: np.random.Generator) -> Layer:
        return self.maker.stretch(self._pool(rng), rng)

    def _labelled(self, rng: np.random.Generator) -> Layer:
        return self.sound(int(rng.integers(len(self._sounds))), rng)

    def _other(self, rng: np.random.Generator) -> Layer:
        return self.maker.sound(self._pool(rng).draw(rng), rng, estranged=rng.random() < 0.5)

    def _pool(self, rng: np.random.Generator) -> Pool:
        return self._behind[rng.choice(len(self._behind), p=[share for _, share in self._behind])][0]


def mixtures_of(
    corpus: Corpus,
    training: Sequence[Clip],
    validation: Sequence[Clip],
    labels: Sequence[str],
    graph: Graph,
) -> tuple[Mixtures, Mixtures]:
    """Those to train on, and those to calibrate on. A label with no held-out clip lends the second its others."""
    front_end = corpus.front_end
    maker = LayerMaker(front_end, graph, labels, graph.window + graph.lead)
    held_out = {label for clip in validation for label in clip.labels}
    validation = [*validation, *(clip for clip in training if not held_out.issuperset(clip.labels))]
    own, everyday = _pieces(corpus.background.values(), front_end), everyday_sources(front_end)
    seconds = sum(len(source.recording.mel) for source in own) * front_end.settings.frame_seconds
    own_share = OWN_SHARE * min(seconds / PLENTY_SECONDS, 1) ** 0.5

    def mixtures(clips: Sequence[Clip], is_held_out: bool) -> Mixtures:
        behind = []
        for sources, share in ((everyday, 1 - own_share), (own, own_share)):
            part = [x for number, x in enumerate(sources, 1) if (number % HELD_OUT_EVERY == 0) == is_held_out]
            if sources:
                behind.append((Pool([(part or sources, 1)]), share))
        return Mixtures(
            maker, [Source(corpus[clip], clip.labels) for clip in clips], behind, behind[-1][0] if own else None
        )

    return mixtures(training, is_held_out=False), mixtures(validation, is_held_out=True)


def _pieces(recordings: Iterable[Spectrogram], front_end: FrontEnd) -> list[Source]:
    frames = PIECE_SECONDS / front_end.settings.frame_seconds
    pieces = (mel for x in recordings for mel in np.array_split(x.mel, max(round(len(x.mel) / frames), 1)))
    return [Source(Spectrogram(mel, front_end)) for mel in pieces if mel.any()]
