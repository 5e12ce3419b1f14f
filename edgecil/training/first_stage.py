"""What training from scratch and training from a run share."""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec
import torch

from edgecil.core import router, storage
from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip, class_groups
from edgecil.core.frontend import FrontEnd
from edgecil.core.run import Recipe
from edgecil.core.units import Arrays, Floats
from edgecil.training import team
from edgecil.training.batches import Batches
from edgecil.training.loop import Checkpoint, Loop
from edgecil.training.network import Network, classification_loss

CALIBRATION_VIEWS = 256


def checkpoint_for(path: Path | None, job: object, calibration: Floats) -> Checkpoint | None:
    return Checkpoint(path, storage.digest(msgspec.json.encode(job) + calibration.tobytes())) if path else None


def first_loop(network: Network, batches: Batches, front_end: FrontEnd, recipe: Recipe, clips: int) -> Loop:
    per_epoch, share = math.ceil(clips / recipe.batch_size), team.share_of(recipe.batch_size)
    return Loop(
        network,
        torch.optim.AdamW(network.parameters(), recipe.rate, weight_decay=0.05, foreach=True),
        lambda rng: batches.draw(share, rng, front_end),
        lambda features, targets: classification_loss(network(features), targets),
        recipe.epochs * per_epoch if recipe.epochs else min(max(50 * per_epoch, 200), 2_000),
        recipe.seed,
    )


def profile_of(front_end: FrontEnd, corpus: Corpus, clips: Sequence[Clip]) -> Arrays:
    groups = class_groups(clips)
    return router.make_profile(front_end, ([corpus[clip].mel for clip in group] for group in groups))
