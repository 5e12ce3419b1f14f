"""The one head: a linear discriminant on the prototype table, scaled by how familiar the sound is."""

from collections.abc import Iterable

import numpy as np

from edgecil.core.table import PrototypeTable
from edgecil.core.units import Floats

TEMPERATURE = 4.0
# A clip whose best score is lower has no label.
KNOWN_SCORE = 0.1


class Head:
    def __init__(self, table: PrototypeTable) -> None:
        self.labels = table.classes
        column_of: dict[str | None, int] = {label: column for column, label in enumerate([*self.labels, None])}
        owners = np.array([column_of[label] for label in table.labels])
        order = np.argsort(owners, kind="stable")
        self._starts = np.searchsorted(owners[order], np.arange(len(column_of)))
        self._prototypes = len(order)

        means = table.means[order] - table.centre
        weights = table.solve(means)
        bias = table.credits[order] - np.vecdot(weights, means) / 2
        # One product gives the logits and the whitened embedding.
        matrix = np.hstack((weights.T / TEMPERATURE, table.whitening))
        offset = np.pad(bias / TEMPERATURE, (0, table.whitening.shape[1])) - table.centre @ matrix
        self._matrix, self._offset = np.asfortranarray(matrix, np.float32), offset.astype(np.float32)

        doubtful, even = cosine_cutoffs(table.agreements[order])
        slopes = np.log(9) / (even - doubtful)
        self._directions = (table.directions(table.means[order]) * slopes[:, None]).astype(np.float32)
        self._cutoffs = (even * slopes).astype(np.float32)

    def scores(self, embeddings: Floats) -> Floats:
        """[windows, size] to [windows, labels]. What is missing from a sum of 1 is the chance of none of them."""
        projected = embeddings.dot(self._matrix)
        projected += self._offset
        logits, whitened = projected[:, : self._prototypes], projected[:, self._prototypes :]
        best = logits.argmax(1)
        likeness = np.vecdot(whitened, self._directions.take(best, 0)) / np.sqrt(np.vecdot(whitened, whitened))
        odds_of_unknown = np.exp(self._cutoffs.take(best) - likeness)
        odds = np.add.reduceat(np.exp(logits - np.maximum.reduce(logits, 1, keepdims=True)), self._starts, 1)
        total = np.add.reduce(odds, 1)
        return odds[:, :-1] / (total + total * odds_of_unknown)[:, None]

    def clip_scores(self, windows: Iterable[tuple[Floats, Floats]]) -> Floats:
        """The mean of a clip's windows. Loud and confident ones count most, so a short sound is not drowned."""
        total, total_weight = np.zeros(len(self.labels)), 0.0
        for embeddings, loudness in windows:
            scores = self.scores(embeddings)
            weights = loudness * (scores.max(1, initial=0) + 1e-3)
            total += weights @ scores
            total_weight += float(weights.sum())
        return np.minimum(total / total_weight, 1)

    def label_of(self, scores: Floats) -> str | None:
        return self.labels[scores.argmax()] if scores.max(initial=0) >= KNOWN_SCORE else None


def cosine_cutoffs(agreements: Floats) -> tuple[Floats, Floats]:
    """For each prototype, the cosines at which familiarity is 0.1 and 0.5.

    They follow how well its own examples agree: a doorbell is held to more than dogs are.
    """
    agreements = np.maximum(agreements, 0.4)
    return 0.55 * agreements**2, 0.7 * agreements
