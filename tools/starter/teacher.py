"""YAMNet, as the starter's teacher."""

import numpy as np

from edgecil_core.domains.domain import BASE
from edgecil_core.formats.bundle import Bundle
from edgecil_core.network.backbone import run_patches
from edgecil_core.types import Floats
from edgecil_device.engines.choosing import engine_for

PATCH = 96


class Teacher:
    def __init__(self, yamnet: Bundle) -> None:
        self._yamnet, self._stream = yamnet, engine_for(yamnet, "tflite", 1).stream(yamnet.domains[BASE])

    def embeddings(self, mel: Floats) -> Floats:
        """[patches, size], of patches that do not overlap."""
        padded = np.pad(mel, ((0, -len(mel) % PATCH), (0, 0)))
        return run_patches(self._stream, self._yamnet.front_end.bands_and_level(padded)[0], PATCH, PATCH)

    def highest_tags(self, mel: Floats) -> dict[str, float]:
        assert self._yamnet.tagger
        scores = self._yamnet.tagger.scores(self.embeddings(mel[: 20 * PATCH])).max(0)
        return dict(zip(self._yamnet.tags, scores.tolist(), strict=True))
