"""What training from scratch and training from a run share."""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor

from edgecil.training import distributed
from edgecil.training.detection.fitting import DetectorFitter, as_tensors
from edgecil.training.detection.head import DetectorHead, detection_loss
from edgecil.training.loop import Checkpoint, Loop
from edgecil.training.network import Network, classification_loss
from edgecil.training.stage import StageData
from edgecil_core import defaults
from edgecil_core.arrays import digest
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.datasets.clips import Clip, class_groups
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.domains import router
from edgecil_core.formats.run import DetectorRecord
from edgecil_core.heads.step_detectors import StepDetectors
from edgecil_core.types import Arrays, Floats


def checkpoint_for(path: Path | None, data: StageData, calibration: Floats, start_id: str = "") -> Checkpoint | None:
    job = [data.recipe, data.training, start_id, [len(recording.mel) for recording in data.corpus.background.values()]]
    return Checkpoint(path, digest(msgspec.json.encode(job) + calibration.tobytes())) if path else None


def first_loop(network: Network, head: DetectorHead | None, data: StageData, front_end: FrontEnd) -> Loop:
    """Each batch has views of clips to name, and with a `head` half as many mixtures to find the labels in."""
    recipe = data.recipe
    per_epoch = math.ceil(len(data.training) / recipe.batch_size)
    share = distributed.share_of(recipe.batch_size)
    usual = min(max(defaults.EPOCHS * per_epoch, defaults.FEWEST_BATCHES), defaults.MOST_BATCHES)

    def draw(rng: np.random.Generator) -> tuple[Tensor, ...]:
        views = data.batches.draw(share, rng, front_end)
        if not head:
            return views
        return views + as_tensors([data.mixtures[0].draw(rng) for _ in range(share // 2)], front_end)

    def loss(views: Tensor, targets: Tensor, *mixtures: Tensor) -> Tensor:
        if not head:
            return classification_loss(network(views), targets)
        features, truth = mixtures
        # In one pass, so that the batch norms meet both.
        taps_of_views, taps = network.taps(torch.cat((views, features))).split(share)
        naming = classification_loss(network.classify(network.pool(views, taps_of_views)), targets)
        return naming + detection_loss(head(taps)[:, network.graph.filling_steps :], truth).sum()

    trained = head.train() if head else torch.nn.Module()
    parameters = [*network.parameters(), *trained.parameters()]
    optimizer = torch.optim.AdamW(parameters, recipe.rate, weight_decay=0.05, foreach=True)
    steps = recipe.epochs * per_epoch if recipe.epochs else usual
    return Loop(network, optimizer, draw, loss, steps, recipe.seed, head=trained)


def first_detectors(
    fitter: DetectorFitter, head: DetectorHead | None, data: StageData
) -> tuple[StepDetectors | None, tuple[DetectorRecord, ...]]:
    """A lone class is the nearest to any clip or window, so its detector must say whether it is there at all."""
    if not head:
        return None, ()
    is_lone = len(data.labels) == 1
    return data.finished_detectors(fitter, head, is_lone and not data.corpus.background, guards_clips=is_lone)


def profile_of(front_end: FrontEnd, corpus: Corpus, clips: Sequence[Clip]) -> Arrays:
    groups = class_groups(clips)
    return router.make_profile(front_end, ([corpus[clip].mel for clip in group] for group in groups))
