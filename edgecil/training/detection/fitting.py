"""Detectors for a backbone that stays as it is: learning them, finishing them, and carrying them to another."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from edgecil.training.detection import calibration
from edgecil.training.detection.head import DetectorHead, detection_loss, pool_spans
from edgecil.training.detection.mixing import Mixture
from edgecil.training.detection.mixtures import Mixtures
from edgecil.training.loop import seeded, warm_then_cool
from edgecil.training.network import Network
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.formats.run import DetectorRecord
from edgecil_core.heads.step_detectors import StepDetectors, spans_for
from edgecil_core.progress import track
from edgecil_core.types import Floats

# Multiplications that a backbone may spend on the mixtures of one stage: about half a minute of one core's time.
WORK = 1e12
FEWEST_MIXTURES, MIXTURES_A_LABEL = 100, 150
# As shares of the mixtures to learn from: the busy ones to calibrate on, and those of each kind of trial.
BUSY_SHARE, TRIAL_SHARE = 0.4, 0.04
FEWEST_TRIALS = 8
EPOCHS, BATCH, RATE, WEIGHT_DECAY = 8, 64, 3e-3, 1.0
# A detector that misses more than this share in a quiet room does not work alone. It then backs its label's
# prototypes from this many logits below those faintest sounds.
MOST_MISSED, BACKING_MARGIN = 0.05, 1.0
# A clip keeps its label down to this many logits below the faintest tenth of the label's own sounds.
FLOOR_MARGIN = 3.0
DRIFT_MIXTURES, DRIFT_RIDGE = 512, 0.1
_AT_ONCE = 32


@dataclass(frozen=True)
class DetectorFitter:
    """`wanted` is how many mixtures it learns from, where the backbone is small enough."""

    network: Network
    front_end: FrontEnd
    wanted: int = 0
    progress: bool = False

    def new_head(self, labels: int) -> DetectorHead:
        graph = self.network.graph
        head = DetectorHead(graph.output_channels, spans_for(self._step_seconds, graph.window), labels)
        return head.to(self._device)

    def learn(self, mixtures: Mixtures) -> DetectorHead:
        rng, count = np.random.default_rng(0), self._count(mixtures)
        taps, truth = self._taps(track((mixtures.draw(rng) for _ in range(count)), "mixing", self.progress, count))
        head, steps = self.new_head(len(mixtures.maker.labels)), max(EPOCHS * count // BATCH, 100)
        optimizer = torch.optim.AdamW(head.parameters(), RATE, weight_decay=WEIGHT_DECAY)
        with seeded(0):
            for step in range(steps):
                optimizer.param_groups[0]["lr"] = RATE * warm_then_cool(step, steps)
                rows = torch.randint(count, (BATCH,))
                optimizer.zero_grad()
                detection_loss(head(taps[rows])[:, self.network.graph.filling_steps :], truth[rows]).sum().backward()
                optimizer.step()
        return head.eval()

    def peaks(self, head: DetectorHead, held_out: Mixtures, busy: int, trials: int) -> calibration.Peaks:
        @torch.no_grad()
        def hear(mixtures: Iterable[Mixture]) -> tuple[Floats, np.ndarray]:
            taps, truth = self._taps(mixtures)
            logits = torch.cat([head(part)[:, self.network.graph.filling_steps :] for part in taps.split(_AT_ONCE)])
            return logits.cpu().numpy(), truth[:, -logits.shape[1] :].cpu().numpy()

        return calibration.measure_peaks(hear, held_out, busy, trials, self._step_seconds)

    def finish(
        self, head: DetectorHead, held_out: Mixtures, works_alone: bool = False, guards_clips: bool = False
    ) -> tuple[StepDetectors, tuple[DetectorRecord, ...]]:
        """With `works_alone`, even a weak one does. With `guards_clips`, a clip needs its detector to get a label."""
        count = self._count(held_out)
        trials = max(round(TRIAL_SHARE * count / len(held_out.maker.labels)), FEWEST_TRIALS)
        peaks = self.peaks(head, held_out, round(BUSY_SHARE * count), trials)
        thresholds = calibration.thresholds_for(peaks)
        floors = np.minimum(calibration.quiet_quantile(peaks, 0.1), thresholds) - FLOOR_MARGIN
        records = calibration.records_of(peaks, thresholds, held_out.maker.labels)
        detectors = detectors_of(head, thresholds, floors if guards_clips else floors - np.inf, records)
        faintest = calibration.quiet_quantile(peaks, MOST_MISSED)
        backings = np.where(works_alone | (faintest >= thresholds), np.inf, faintest - BACKING_MARGIN)
        return replace(detectors, backings=calibration.scaled(backings, thresholds)), records

    def carry(self, detectors: StepDetectors, old: Network, mixtures: Mixtures) -> StepDetectors:
        """They were made for `old`. The least change that makes them answer on this network as they did there."""
        rng = np.random.default_rng(0)
        drawn = [mixtures.draw(rng) for _ in range(min(DRIFT_MIXTURES, self._count(mixtures)))]
        before, after = (
            pool_spans(x._taps(drawn)[0], detectors.spans)[:, self.network.graph.filling_steps :]
            .flatten(0, 1)
            .cpu()
            .numpy()
            for x in (replace(self, network=old), self)
        )
        errors, mean = (before - after) @ detectors.weights.T, after.mean(0)
        scatter = (centred := after - mean).T @ centred
        scatter[np.diag_indices_from(scatter)] += DRIFT_RIDGE * scatter.diagonal().mean() + 1e-6
        change = np.linalg.solve(scatter, centred.T @ errors).T
        return replace(
            detectors, weights=detectors.weights + change, biases=detectors.biases + errors.mean(0) - change @ mean
        )

    @torch.no_grad()
    def _taps(self, mixtures: Iterable[Mixture]) -> tuple[Tensor, Tensor]:
        taps, truth, remaining = [], [], iter(mixtures)
        with threadpool_limits(1, "blas"):
            while batch := list(islice(remaining, _AT_ONCE)):
                features, own_truth = as_tensors(batch, self.front_end)
                taps.append(self.network.taps(features.to(self._device)))
                truth.append(own_truth)
        return torch.cat(taps), torch.cat(truth).to(self._device)

    def _count(self, mixtures: Mixtures) -> int:
        affordable = round(WORK / self.network.graph.step_multiplications / mixtures.maker.steps)
        labels = len(mixtures.maker.labels)
        return max(min(max(self.wanted, MIXTURES_A_LABEL * labels), affordable), FEWEST_MIXTURES)

    @property
    def _step_seconds(self) -> float:
        return self.network.graph.stride * self.front_end.settings.frame_seconds

    @property
    def _device(self) -> torch.device:
        return self.network.classifier.weight.device


def as_tensors(mixtures: list[Mixture], front_end: FrontEnd) -> tuple[Tensor, Tensor]:
    """The features [mixtures, frames, columns], and the truth."""
    features = np.stack([front_end.features(mixture.mel) for mixture in mixtures])
    return torch.from_numpy(features), torch.from_numpy(np.stack([mixture.truth for mixture in mixtures]))


def detectors_of(
    head: DetectorHead, thresholds: Floats, floors: Floats, records: Iterable[DetectorRecord]
) -> StepDetectors:
    weights, biases = head.folded()
    records = list(records)
    return StepDetectors(
        labels=tuple(record.label for record in records),
        spans=head.spans,
        weights=weights * np.float32(calibration.SLOPE),
        biases=calibration.scaled(biases, thresholds),
        floors=calibration.scaled(floors, thresholds),
        backings=np.full_like(biases, np.inf),
        narrow_shares=np.array([min((x.narrow + 0.01) / (x.quiet + 0.01), 1) for x in records], np.float32),
        stages=np.zeros(len(records), np.int32),
    )
