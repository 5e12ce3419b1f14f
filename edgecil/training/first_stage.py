"""What training from scratch and training from a run share."""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec
import torch

from edgecil.training import distributed
from edgecil.training.batches import Batches
from edgecil.training.loop import Checkpoint, Loop
from edgecil.training.network import Network, classification_loss
from edgecil_core import defaults
from edgecil_core.arrays import digest
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.datasets.clips import Clip, class_groups
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.domains import router
from edgecil_core.formats.run import Recipe
from edgecil_core.types import Arrays, Floats


def checkpoint_for(path: Path | None, job: object, calibration: Floats) -> Checkpoint | None:
    return Checkpoint(path, digest(msgspec.json.encode(job) + calibration.tobytes())) if path else None


def first_loop(network: Network, batches: Batches, front_end: FrontEnd, recipe: Recipe, clips: int) -> Loop:
    per_epoch = math.ceil(clips / recipe.batch_size)
    share = distributed.share_of(recipe.batch_size)
    usual = min(max(defaults.EPOCHS * per_epoch, defaults.FEWEST_BATCHES), defaults.MOST_BATCHES)
    return Loop(
        network,
        torch.optim.AdamW(network.parameters(), recipe.rate, weight_decay=0.05, foreach=True),
        lambda rng: batches.draw(share, rng, front_end),
        lambda features, targets: classification_loss(network(features), targets),
        recipe.epochs * per_epoch if recipe.epochs else usual,
        recipe.seed,
    )


def profile_of(front_end: FrontEnd, corpus: Corpus, clips: Sequence[Clip]) -> Arrays:
    groups = class_groups(clips)
    return router.make_profile(front_end, ([corpus[clip].mel for clip in group] for group in groups))
