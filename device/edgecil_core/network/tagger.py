"""An imported network's own classifier, which gives a score for each of its AudioSet labels."""

from dataclasses import dataclass

import numpy as np

from edgecil_core.types import Arrays, Floats


@dataclass(frozen=True)
class Tagger:
    labels: tuple[str, ...]
    # "weight" [inputs, labels] and "bias". PANNs has a layer before those, "hidden_weight" and "hidden_bias".
    arrays: Arrays

    def scores(self, taps: Floats) -> Floats:
        """[patches, the backbone's outputs] to [patches, labels]."""
        size = len(self.arrays["weight"])
        features = taps[:, -size:]
        if "hidden_weight" in self.arrays:
            mean_plus_peak = taps[:, -2 * size : -size] + features
            features = np.maximum(mean_plus_peak @ self.arrays["hidden_weight"] + self.arrays["hidden_bias"], 0)
        # Nine in ten of a patch's features are zero, and reading the weights is most of the cost.
        used = np.nonzero(features.any(0))[0] if len(features) <= 2 else slice(None)
        logits = features[:, used].dot(self.arrays["weight"][used])
        logits += self.arrays["bias"]
        return sigmoid(logits)


def sigmoid(logits: Floats) -> Floats:
    """In this form a very low score keeps its precision, and nothing overflows."""
    return np.reciprocal(1 + np.exp(np.minimum(-logits, 80)))
