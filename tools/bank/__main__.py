"""python -m tools.bank FOLDER            FOLDER keeps Debian's packages. It takes about a minute."""

import sys
from pathlib import Path

import numpy as np

from edgecil.training.detection.household import RATE
from edgecil_core.arrays import digest, pack
from edgecil_core.audio.front_end import MelStream
from edgecil_core.detectors import bank
from edgecil_core.detectors.features import ViewStream
from edgecil_core.detectors.spectrum import SLICE_FRAMES, SLICE_SECONDS, front_end_at, joined_slices
from edgecil_core.types import Floats
from tools.bank.sources import pieces

MINUTES, VIEWS, AXES, NOISE_SECONDS = 120, 10_000, 384, 400


def whitening_of(views: Floats) -> bank.Whitening:
    """Rounded as it is stored."""
    variances, axes = np.linalg.eigh(np.cov(views.T))
    parts = views.mean(0), axes[:, -AXES:], np.sqrt(variances[-AXES - 1] / variances[-AXES:])
    return bank.Whitening(*(part.astype(np.float32) for part in parts))


def write_bank(path: Path, slices: Floats) -> None:
    views = ViewStream().push(slices)
    whitening = whitening_of(views)
    # Unusual views are the likeliest false alarms, and so the most useful.
    oddities = whitening.oddities(views).astype(float) ** 3
    chosen = np.random.default_rng(0).choice(len(views), VIEWS, replace=False, p=oddities / oddities.sum())
    directions = whitening.directions(views[chosen])
    noise = (
        np.log(slices[: round(NOISE_SECONDS / SLICE_SECONDS)] + 1e-12) + bank.NOISE_OFFSET
    ) * bank.NOISE_STEPS_A_NEPER
    arrays = vars(whitening) | {
        "directions": np.rint(directions * bank.DIRECTION_STEPS).astype(np.int8),
        "noise": np.rint(noise).astype(np.uint8),
    }
    path.write_bytes(pack(arrays | {"id": np.frombuffer(bytes.fromhex(digest(pack(arrays))), np.uint8)}))


def everyday_slices(folder: Path) -> Floats:
    folder.mkdir(parents=True, exist_ok=True)
    return joined_slices(map(MelStream(front_end_at(RATE), SLICE_FRAMES).push, pieces(folder, MINUTES)))


if __name__ == "__main__":
    write_bank(bank.FILE, everyday_slices(Path(sys.argv[1])))
