"""The head: a linear discriminant on the prototype table, scaled by how familiar the sound is."""

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np

from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.types import Floats, Integers

_LIMITED_AT_ONCE = 128
# A sound is what a correction was made for if its cosine to that is about this high. The log odds rise by the slope.
_CORRECTED_COSINE, _CORRECTED_SLOPE = 0.65, 20


class Head:
    """For one label a clip. `corrected` holds, for some labels, embeddings that were wrongly given them.

    A correction counts where it is nearer than each of the first `stored` prototypes, by default than all.
    """

    def __init__(self, table: PrototypeTable, corrected: Mapping[str, Floats] = {}, stored: int | None = None) -> None:
        self.labels, self._settings = table.classes, table.settings
        self._corrections = _Corrections(table, corrected) if corrected else None
        self.columns = len(self.labels) + len(corrected)
        column_of: dict[str | None, int] = {label: column for column, label in enumerate([*self.labels, None])}
        owners = np.array([column_of[label] for label in table.labels])
        order = np.argsort(owners, kind="stable")
        self._starts = np.searchsorted(owners[order], np.arange(len(column_of)))
        self._prototypes = len(order)
        self._stored = slice(None) if stored is None else np.flatnonzero(order < stored)
        self._ones = np.ones(len(column_of), np.float32)

        means = table.means - table.centre
        self._lengths = np.vecdot(table.discriminants, means)[order]
        bias = _limited_credits(table, means, owners)[order] - self._lengths / 2
        del means
        # One product gives the logits and the whitened embedding.
        rows = np.empty((len(order) + table.whitening.shape[1], len(table.centre)), np.float32)
        np.take(table.discriminants, order, 0, rows[: len(order)], "clip")
        rows[: len(order)] /= table.settings.temperature
        rows[len(order) :] = table.whitening.T
        self._matrix = rows.T
        offset = np.pad(bias / table.settings.temperature, (0, table.whitening.shape[1])) - table.centre @ self._matrix
        self._offset = offset[None].astype(np.float32)

        doubtful, even = table.settings.cosine_cutoffs(table.agreements[order], table.strictness)
        slopes = np.log(9) / (even - doubtful)
        self._directions = (table.directions(table.means)[order] * slopes[:, None]).astype(np.float32)
        self._cutoffs = (even * slopes).astype(np.float32)

    def scores(self, embeddings: Floats) -> Floats:
        """[windows, size] to [windows, columns]. What the labels lack of a sum of 1 is the chance of none of them.

        After the labels comes a column for each corrected one: the chance that this is what it was corrected for.
        """
        logits, whitened, shares = self._judge(embeddings)
        scores = self._label_scores(logits, shares)
        if not self._corrections:
            return scores
        mistaken = self._corrections.chances(embeddings, logits[:, self._stored].max(1), whitened)
        return np.concatenate((scores, mistaken), 1)

    def clip_scores(self, windows: Iterable[tuple[Floats, Floats]]) -> Floats:
        """The mean of a clip's windows. Loud and confident ones count most, so a short sound is not drowned."""
        total, total_weight = np.zeros(self.columns), 0.0
        for embeddings, loudness in windows:
            scores = self.scores(embeddings)
            weights = loudness * (scores.max(1, initial=0) + 1e-3)
            total += weights @ scores
            total_weight += float(weights.sum())
        return np.minimum(total / total_weight, 1)

    def _label_scores(self, logits: Floats, shares: Floats) -> Floats:
        return shares

    def _judge(self, embeddings: Floats) -> tuple[Floats, Floats, Floats]:
        """Each prototype's logit, the whitened embedding, and each label's share."""
        projected = embeddings.dot(self._matrix)
        projected += self._offset
        logits, whitened = projected[:, : self._prototypes], projected[:, self._prototypes :]
        best = logits.argmax(1)
        likeness = np.vecdot(whitened, self._directions.take(best, 0)) / np.sqrt(np.vecdot(whitened, whitened))
        odds_of_unknown = np.exp(self._cutoffs.take(best) - likeness)
        odds = np.add.reduceat(np.exp(logits - np.maximum.reduce(logits, 1, keepdims=True)), self._starts, 1)
        total = odds.dot(self._ones)
        return logits, whitened, odds[:, :-1] / (total + total * odds_of_unknown)[:, None]


class OverlappingHead(Head):
    """For several labels a clip. Each class is judged by itself, and their shares only say whether any is there."""

    def __init__(self, table: PrototypeTable, corrected: Mapping[str, Floats] = {}, stored: int | None = None) -> None:
        super().__init__(table, corrected, stored)
        gain = table.settings.presence_slope * table.settings.temperature
        self._gains = (gain / (self._lengths + 1e-6)).astype(np.float32)

    def _label_scores(self, logits: Floats, shares: Floats) -> Floats:
        log_odds = np.maximum.reduceat(logits * self._gains, self._starts, 1)[:, :-1] - self._settings.presence_bar
        known = np.minimum(shares.sum(1, keepdims=True) / self._settings.surely_known, 1)
        return (1 + np.tanh(log_odds / 2)) / 2 * known

    def clip_scores(self, windows: Iterable[tuple[Floats, Floats]]) -> Floats:
        """Each class's best window."""
        return reduce(np.maximum, (self.scores(embeddings).max(0) for embeddings, _ in windows))


class _Corrections:
    """Each is judged as a prototype would be, but takes nothing from any label but its own."""

    def __init__(self, table: PrototypeTable, corrected: Mapping[str, Floats]) -> None:
        embeddings, settings = np.concatenate(list(corrected.values())), table.settings
        counts = [len(own) for own in corrected.values()]
        self._starts = np.cumsum(counts) - counts
        discriminants = table.solve(embeddings - table.centre) / np.float32(settings.temperature)
        self._matrix = discriminants.T
        self._offset = -np.vecdot(discriminants, embeddings + table.centre) / 2
        self._directions = table.directions(embeddings).T.astype(np.float32)

    def chances(self, embeddings: Floats, best_logits: Floats, whitened: Floats) -> Floats:
        """[windows, corrected labels]."""
        leads = embeddings.dot(self._matrix) + self._offset - best_logits[:, None]
        likeness = whitened.dot(self._directions) / np.sqrt(np.vecdot(whitened, whitened))[:, None]
        chances = (1 + np.tanh(leads / 2)) * (1 + np.tanh(_CORRECTED_SLOPE * (likeness - _CORRECTED_COSINE) / 2)) / 4
        return np.maximum.reduceat(chances, self._starts, 1)


def head_for(table: PrototypeTable, corrected: Mapping[str, Floats] = {}, stored: int | None = None) -> Head:
    return (OverlappingHead if table.multi_label else Head)(table, corrected, stored)


def _limited_credits(table: PrototypeTable, means: Floats, owners: Integers) -> Floats:
    """However vague a prototype is, its credit must not win it another class's sounds. Background gets none."""
    is_named = np.array([label is not None for label in table.labels])
    limited = np.where(is_named, table.credits, 0).astype(np.float64)
    credited = np.flatnonzero(limited)
    lengths = np.vecdot(table.discriminants, means)
    # A few at a time, since all pairs at once would take memory by the square.
    for start in range(0, len(credited), _LIMITED_AT_ONCE):
        rows = credited[start : start + _LIMITED_AT_ONCE]
        half_distances = (lengths + lengths[rows, None]) / 2 - table.discriminants[rows] @ means.T
        limits = table.credits + table.settings.most_of_a_gap * half_distances
        is_rival = is_named & (owners != owners[rows, None])
        limited[rows] = np.minimum(limited[rows], limits.min(1, initial=np.inf, where=is_rival))
    return limited
