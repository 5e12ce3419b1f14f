"""What the starter is trained on: which sounds are mixed how often, and what its teacher hears in them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from edgecil.training.detection.layers import PRESENT, Layer, LayerMaker, Pool, Source
from edgecil.training.detection.mixing import Mixture
from edgecil.training.detection.mixtures import Mixtures
from edgecil_core.audio.augmentation import Spectrogram, power_ratio
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.network.architectures import starter_graph
from edgecil_core.types import Floats
from tools.starter.sources import ACTED, HELD_OUT, MUSIC, SPEECH
from tools.starter.spectrograms import ALERTS, LABELS, Entry
from tools.starter.teacher import PATCH, Teacher

# The share of each group among the sounds in front, and among those behind.
SOUNDS = dict.fromkeys(ALERTS, 0.04) | {"smoke_alarm": 0.025, "siren": 0.032, "made up siren": 0.008}
SOUNDS |= {"esc50": 0.36, "chore": 0.1, "effect": 0.08, "labelled effect": 0.025, "street": 0.025, "made up": 0.06}
SOUNDS |= {SPEECH: 0.02, ACTED: 0.015, "home speech": 0.01, MUSIC: 0.025}
Pools = Sequence[tuple[Mapping[str, float], float]]
BEHIND: Pools = [
    ({SPEECH: 0.45, ACTED: 0.35, "home speech": 0.2}, 0.28),
    ({MUSIC: 0.9, "home music": 0.1}, 0.27),
    ({"chore": 0.85, "made up": 0.15}, 0.31),
    ({"esc50": 0.4, "street": 0.35, "effect": 0.25}, 0.14),
]
# What thresholds are set on. Effects and made-up sounds are far more like the alerts than anything in a home is, and
# streets hold unlabelled dogs and sirens. The held-out chores are too few to do alone.
AT_HOME: Pools = [
    ({SPEECH: 0.4, ACTED: 0.3, "home speech": 0.3}, 0.25),
    ({MUSIC: 0.9, "home music": 0.1}, 0.25),
    ({"chore": 0.6, "trained chore": 0.4}, 0.5),
]
# These have real birds, frogs and weather in them, with no label.
_UNFIT_TO_CALIBRATE = ("ambience", "frog_music")
MIXED, MIXED_IF_ALERT, NO_SOUND = 0.5, 0.75, 0.04
# So many of the sounds that are no alerts stand in for the classes that it lacks.
ESTRANGED = 0.18
# The teacher costs half as much as the student. So there are only this many layers, and each is mixed anew many times.
SOUND_LAYERS, BEHIND_LAYERS = 120_000, 60_000
TEACHER_LEVEL_DB = -22
ALERT_COLUMNS = [sorted(LABELS).index(label) for label in ALERTS]


def grouped(entries: Sequence[tuple[Entry, Floats]], front_end: FrontEnd) -> dict[str, list[Source]]:
    groups = defaultdict(list)
    for entry, mel in entries:
        clip = entry.clip
        name = next((label for label in clip.labels if label in ALERTS), str(clip.domain))
        if (name, clip.domain) == ("siren", "made up"):
            name = "made up siren"
        elif name == "effect" and clip.labels:
            name = "labelled effect"
        groups[name].append(Source(Spectrogram(mel, front_end), clip.labels, entry.doubts))
    return groups


class Material:
    """Each layer follows from its number."""

    def __init__(self, groups: Mapping[str, Sequence[Source]], front_end: FrontEnd, pools: Pools = BEHIND) -> None:
        graph = starter_graph()
        self.maker = LayerMaker(front_end, graph, sorted(LABELS), graph.window)
        self._sounds = Pool((groups[name], share) for name, share in SOUNDS.items())
        self.behind = [(Pool((groups[name], x) for name, x in pool.items()), share) for pool, share in pools]
        self.mixtures = Mixtures(self.maker, [source for group in groups.values() for source in group], self.behind)

    def layer(self, number: int) -> Layer:
        rng = np.random.default_rng(number)
        if number >= SOUND_LAYERS:
            return self.mixtures.background(rng)
        if rng.random() < NO_SOUND:
            return self.maker.silence()
        source = self._sounds.draw(rng)
        return self.maker.sound(source, rng, rng.random() < ESTRANGED and set(source.labels).isdisjoint(ALERTS))

    def draw(self, rng: np.random.Generator) -> tuple[Mixture, dict[int, Layer]]:
        """With its layers by number, the one in front first."""
        front, back = int(rng.integers(SOUND_LAYERS)), SOUND_LAYERS + int(rng.integers(BEHIND_LAYERS))
        layers = {front: self.layer(front)}
        is_alert = (layers[front].truth[:, ALERT_COLUMNS] == PRESENT).any()
        if rng.random() < (MIXED_IF_ALERT if is_alert else MIXED):
            layers[back] = self.layer(back)
        return self.mixtures.mixer.mix(layers[front], layers.get(back), rng), layers

    def background(self, number: int, rng: np.random.Generator) -> tuple[Mixture, dict[int, Layer]]:
        """The same for one of the `BEHIND_LAYERS` with nothing in front, which is what a device mostly hears."""
        layer = self.layer(SOUND_LAYERS + number)
        return self.mixtures.mixer.mix(layer, None, rng), {SOUND_LAYERS + number: layer}


def held_out_material(entries: Sequence[tuple[Entry, Floats]], front_end: FrontEnd) -> Material:
    fit = [x for x in entries if not any(word in x[0].clip.path for word in _UNFIT_TO_CALIBRATE)]
    groups = grouped([x for x in fit if x[0].clip.fold == HELD_OUT], front_end)
    chores = grouped([x for x in fit if x[0].clip.fold != HELD_OUT and x[0].clip.domain == "chore"], front_end)
    return Material(groups | {"trained chore": chores["chore"]}, front_end, AT_HOME)


class Targets:
    """The teacher hears each layer alone, and the student must find them all in their sum."""

    def __init__(self, teacher: Teacher, front_end: FrontEnd, file: Path) -> None:
        self._teacher, self._front_end = teacher, front_end
        graph = starter_graph()
        shape = teacher.embeddings(np.zeros((graph.window * graph.stride, graph.input_size), np.float32)).shape
        file.touch()
        self._heard = np.memmap(file, np.float16, "r+", shape=(SOUND_LAYERS + BEHIND_LAYERS, *shape))

    def alone(self, number: int, layer: Layer) -> Floats:
        """[patches, size]."""
        if not self._heard[number, -1].any():
            self._heard[number] = np.sqrt(self._teacher.embeddings(layer.mel * power_ratio(TEACHER_LEVEL_DB)))
        return self._heard[number].astype(np.float32)

    def together(self, mixture: Mixture, layers: Mapping[int, Layer]) -> Floats:
        """Each feature's highest value among the layers. One that is drowned in a patch counts for less there."""
        heard = np.array([self.alone(number, layer) for number, layer in layers.items()])
        powers = np.array([self._front_end.mean_square(x.mel).reshape(-1, PATCH).mean(1) for x in layers.values()])
        powers[1:] *= mixture.behind
        audibility = ((powers + 1e-6) / (powers.max(0) + 1e-6)) ** 0.15
        return (heard * audibility[:, :, None]).max(0)
