"""Draws the mixtures that the starter learns from. All of it works on mel power."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from edgecil_core.audio.augmentation import NOISE_SLOPES, Augmenter, Spectrogram, power_ratio
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.datasets.clips import Clip, labels_of
from edgecil_core.network.graph import Graph
from edgecil_core.types import Floats

SHARES = {"esc50": 0.56, "effect": 0.2, "street": 0.1, "speech": 0.06, "music": 0.04, "synthetic": 0.04}
NOISE_ALONE = 0.02
MIXED = 0.45
# Of the sounds that are not mixed. These keep their whole label.
IN_A_STREET = 0.35
# So many sounds are changed beyond recognition, and lose their label. They stand in for the classes that it lacks.
ESTRANGED = 0.25
TELEPHONE_HZ = (3_200, 5_500)


class Mixer:
    def __init__(self, recordings: Mapping[Clip, Spectrogram], front_end: FrontEnd, graph: Graph) -> None:
        self.labels = labels_of(list(recordings))
        self._recordings, self._front_end = recordings, front_end
        self._frames = graph.window * graph.stride
        self._augmenter, self._with_lead = (
            Augmenter(front_end, graph.crop_shape(lead=0)),
            Augmenter(front_end, graph.crop_shape()),
        )
        kinds = defaultdict(list)
        for clip in recordings:
            kinds[clip.domain].append(clip)
        self._clips = [clip for kind in SHARES for clip in kinds[kind]]
        self._streets, chances = kinds["street"], []
        for kind, share in SHARES.items():
            lengths = np.sqrt([len(recordings[clip].mel) for clip in kinds[kind]])
            chances.append(share * lengths / lengths.sum())
        self._cumulative = np.cumsum(np.concatenate(chances))

    def draw(self, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """What the teacher hears, what the student hears, and each label's share. Unlabelled sounds take the rest."""
        augmenter = self._augmenter
        if rng.random() < NOISE_ALONE:
            mel = augmenter.noise(rng, rng.uniform(*NOISE_SLOPES), power_ratio(rng.uniform(-90, -40)))
            return mel, mel, np.zeros(len(self.labels), np.float32)
        mel, shares = self._sound(rng)
        if rng.random() < MIXED:
            other, other_shares = self._sound(rng)
            gain = power_ratio(rng.uniform(-20, 0))
            mel, shares = mel + gain * other, (shares + gain**0.4 * other_shares) / (1 + gain**0.4)
        elif rng.random() < IN_A_STREET:
            mel = self._in_a_street(augmenter.reverberate(mel, rng), augmenter, rng)
        if rng.random() < 0.25:
            mel = augmenter.reverberate(mel, rng)
        if rng.random() < 0.5:
            mel += augmenter.noise(rng, rng.uniform(*NOISE_SLOPES), power_ratio(-rng.uniform(15, 55)))
        mel *= power_ratio(rng.uniform(-25, -8))
        # The student must hear through a worse microphone what the teacher hears plainly.
        gains = augmenter.microphone(rng) * power_ratio(rng.triangular(-32, 0, 6))
        if rng.random() < 0.08:
            gains *= np.where(self._front_end.band_hz > rng.uniform(*TELEPHONE_HZ), 1e-6, 1).astype(np.float32)
        return mel, mel * gains, shares

    def distant(self, recording: Spectrogram, rng: np.random.Generator) -> Floats:
        """A view of it from afar."""
        augmenter = self._with_lead
        return self._in_a_street(
            augmenter.reverberate(augmenter.view(recording, rng.random(), rng), rng), augmenter, rng
        )

    def _in_a_street(self, mel: Floats, augmenter: Augmenter, rng: np.random.Generator) -> Floats:
        behind = augmenter.crop(self._recordings[self._streets[rng.integers(len(self._streets))]], rng.random(), rng)
        return mel + behind * (augmenter.peak(mel) / augmenter.peak(behind) / power_ratio(rng.uniform(3, 20)))

    def _sound(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """A crop whose peak is at full scale."""
        clip = self._clips[np.searchsorted(self._cumulative, rng.random() * self._cumulative[-1])]
        estranged = rng.random() < ESTRANGED
        recording, speed = self._recordings[clip], np.exp(rng.normal(0, 0.45 if estranged else 0.12))
        length, centre = len(recording.mel), recording.frame_at(rng.random())
        span = self._frames * speed
        start = centre - rng.uniform(0.05, 0.85) * span
        if rng.random() < 0.8 and length > span:
            start = min(max(start, 0), length - span)
        frames = np.round(start + speed * np.arange(self._frames)).astype(int)
        inside = (frames >= 0) & (frames < length)
        mel = recording.mel[frames.clip(0, length - 1)] * inside[:, None]
        mel = mel[::-1] if estranged and rng.random() < 0.15 else mel
        mel = self._augmenter.shift_pitch(mel, rng.normal(0, 7 if estranged else 1.3)) * self._augmenter.microphone(rng)
        shares = np.array([label in clip.labels and not estranged for label in self.labels], np.float32)
        return mel / self._augmenter.peak(mel), shares
