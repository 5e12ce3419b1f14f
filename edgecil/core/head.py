"""The one head: a linear discriminant on the prototype table, scaled by how familiar the sound is."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from edgecil.core.table import PrototypeTable
from edgecil.core.units import Floats, Integers

TEMPERATURE = 4.0
# A credit may close this share of the gap to another class.
MOST_OF_A_GAP = 0.5
# A clip whose best score is lower has no label.
KNOWN_SCORE = 0.1
# With several labels a clip: the log odds of a class rise by this much from the average sound to its prototype.
PRESENCE_SLOPE = 8.0
_PRESENCE_BAR = 1.0
PRESENT_SCORE = 0.5
_SURELY_KNOWN = 0.3


class Head:
    def __init__(self, table: PrototypeTable) -> None:
        self.labels, self.multi_label = table.classes, table.multi_label
        column_of: dict[str | None, int] = {label: column for column, label in enumerate([*self.labels, None])}
        owners = np.array([column_of[label] for label in table.labels])
        order = np.argsort(owners, kind="stable")
        self._starts = np.searchsorted(owners[order], np.arange(len(column_of)))
        self._prototypes, self._ones = len(order), np.ones(len(column_of), np.float32)

        means = table.means[order] - table.centre
        weights = table.discriminants[order]
        # Background prototypes come last, and get no credit.
        named, lengths = slice(self._starts[-1]), np.vecdot(weights, means)
        bias = -lengths / 2
        bias[named] += _limited(table.credits[order][named], weights[named] @ means[named].T, owners[order][named])
        self._presence_gains = (PRESENCE_SLOPE * TEMPERATURE / (lengths + 1e-6)).astype(np.float32)
        # One product gives the logits and the whitened embedding.
        matrix = np.hstack((weights.T / TEMPERATURE, table.whitening))
        offset = np.pad(bias / TEMPERATURE, (0, table.whitening.shape[1])) - table.centre @ matrix
        self._matrix, self._offset = np.asfortranarray(matrix, np.float32), offset[None].astype(np.float32)

        doubtful, even = cosine_cutoffs(table.agreements[order], table.strictness)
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
        total = odds.dot(self._ones)
        scores = odds[:, :-1] / (total + total * odds_of_unknown)[:, None]
        if not self.multi_label:
            return scores
        # Each class is judged by itself. The scores above only say whether anything known is there.
        presence = np.maximum.reduceat(logits * self._presence_gains, self._starts, 1)[:, :-1]
        return (
            (1 + np.tanh((presence - _PRESENCE_BAR) / 2))
            / 2
            * np.minimum(scores.sum(1, keepdims=True) / _SURELY_KNOWN, 1)
        )

    def clip_scores(self, windows: Iterable[tuple[Floats, Floats]]) -> Floats:
        """The mean of a clip's windows. Loud and confident ones count most, so a short sound is not drowned.

        With several labels a clip, it is each class's best window.
        """
        if self.multi_label:
            return reduce(np.maximum, (self.scores(embeddings).max(0) for embeddings, _ in windows))
        total, total_weight = np.zeros(len(self.labels)), 0.0
        for embeddings, loudness in windows:
            scores = self.scores(embeddings)
            weights = loudness * (scores.max(1, initial=0) + 1e-3)
            total += weights @ scores
            total_weight += float(weights.sum())
        return np.minimum(total / total_weight, 1)


def label_of(labels: Sequence[str], scores: Floats, multi_label: bool = False) -> str | None:
    known = scores.max(initial=0) >= (PRESENT_SCORE if multi_label else KNOWN_SCORE)
    return labels[int(scores.argmax())] if known else None


def _limited(credits: Floats, products: Floats, owners: Integers) -> Floats:
    """However vague a prototype is, its credit must not win it another class's sounds."""
    half_distances = (products.diagonal() + products.diagonal()[:, None]) / 2 - products
    limits = np.where(owners != owners[:, None], credits + MOST_OF_A_GAP * half_distances, np.inf)
    return np.minimum(credits, limits.min(1, initial=np.inf))


def cosine_cutoffs(agreements: Floats, strictness: float = 0) -> tuple[Floats, Floats]:
    """For each prototype, the cosines at which familiarity is 0.1 and 0.5.

    They follow how well its own examples agree: a doorbell is held to more than dogs are.
    """
    agreements = np.maximum(agreements, 0.4)
    return np.maximum(0.58 * agreements**3, strictness * agreements), max(0.7, strictness + 0.3) * agreements
