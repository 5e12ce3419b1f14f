"""A second detector for `smoke_alarm`. The first has met only horns in rooms, and doubts a bare tone."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from edgecil.importing.synthetic import Rng
from edgecil.training.detection.layers import LayerMaker, Pool, Source
from edgecil.training.detection.mixtures import Mixtures
from edgecil_core.audio.augmentation import Spectrogram
from edgecil_core.network.architectures import starter_graph
from edgecil_core.types import Floats
from tools.starter.alarms import plain_beeping
from tools.starter.material import Material

LABEL = "smoke_alarm"
COUNT = 150
# Of all background: beeping that is too low, and beeping that is too high.
OTHER_PITCHES_HZ = {(700, 2_400): 0.1, (4_200, 6_500): 0.04}


def mixtures_for(material: Material, seed: int, with_other_pitches: bool) -> Mixtures:
    front_end, graph, rng = material.maker.front_end, starter_graph(), np.random.default_rng(seed)

    def made(make: Callable[[Rng], Floats], labels: tuple[str, ...] = ()) -> Sequence[Source]:
        mels = (front_end.spectrogram(make(rng).astype(np.float32) / 4) for _ in range(COUNT))
        return [Source(Spectrogram(mel, front_end), labels) for mel in mels]

    behind = list(material.behind)
    for (low, high), share in OTHER_PITCHES_HZ.items() if with_other_pitches else ():
        behind.append((Pool([(made(partial(plain_beeping, low_hz=low, high_hz=high)), 1)]), share))
    total = sum(share for _, share in behind)
    maker = LayerMaker(front_end, graph, [LABEL], graph.window)
    return Mixtures(maker, made(plain_beeping, (LABEL,)), [(pool, share / total) for pool, share in behind])
