"""The prototype table: all that a head knows of its classes, in closed form, with no audio."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from edgecil_core.heads.settings import NEW_HEAD, HeadSettings, LabelRule
from edgecil_core.types import Arrays, Floats

WHITENED_SIZE = 96
# Before it has met a class, a pretrained table expects one to vary by this share of all sounds, as if from so many.
GENERAL_SHARE, GENERAL_EXAMPLES = 0.25, 100
_SOLVED_AT_ONCE = 1_024
_KEPT_APART = ("labels", "settings")
_PER_PROTOTYPE = ("means", "counts", "credits", "agreements", "selected_means", "radii")
_SCALARS = ("multi_label", "prior_examples", "strictness")
_COVARIANCES = ("scatter", "view_covariance")


class ClassExamples(NamedTuple):
    """The examples of one new prototype. With no label it is a sound to ignore."""

    label: str | None
    examples: Floats  # [examples, size]


@dataclass(frozen=True)
class PrototypeTable:
    """A label may own several prototypes. The first `learned` numbers of an embedding come from the backbone."""

    labels: tuple[str | None, ...]
    means: Floats  # [prototypes, size]
    counts: Floats  # [prototypes]
    credits: Floats  # [prototypes], added to the logits
    agreements: Floats  # [prototypes], mean cosine of an example to the mean of the others
    selected_means: Floats  # [prototypes, learned], over the examples that the network gets right; for AFT
    radii: Floats  # [prototypes], root mean variance of the learned part; for AFT
    scatter: Floats  # [size, size], of examples around their prototypes, summed
    view_covariance: Floats  # [size, size], of views around their example
    learned_variance: Floats  # [learned]
    centre: Floats  # [size]
    whitening: Floats  # [size, directions]; fixed by the first training, so a cosine means the same ever after
    multi_label: bool
    settings: HeadSettings
    # Examples that `scatter` holds beyond those of the prototypes.
    prior_examples: float = 0
    # A cosine below this share of a prototype's agreement is doubtful. Only a pretrained backbone can afford any.
    strictness: float = 0

    @property
    def classes(self) -> list[str]:
        return sorted({label for label in self.labels if label is not None})

    @property
    def rule(self) -> LabelRule:
        return self.settings.rule(self.multi_label)

    def taught(self, lessons: Sequence[ClassExamples]) -> "PrototypeTable":
        """This table with one more prototype for each lesson."""
        if not lessons:
            return self
        all_means = np.pad(self.means, ((0, len(lessons)), (0, 0)))
        means = all_means[len(self.means) :]
        for row, lesson in enumerate(lessons):
            means[row] = lesson.examples.mean(0)
        counts = np.array([len(lesson.examples) for lesson in lessons], np.float32)
        # A lone example has no offset, and most of a device's prototypes may be such corrections.
        several = np.flatnonzero(counts > 1)
        owners = np.repeat(several, counts[several].astype(int))
        offsets, filled = np.empty((len(owners), len(self.centre)), np.float32), 0
        for index in several.tolist():
            examples = lessons[index].examples
            np.subtract(examples, means[index], offsets[filled : (filled := filled + len(examples))])
        learned = len(self.learned_variance)
        squares = np.bincount(owners, np.vecdot(offsets[:, :learned], offsets[:, :learned]), len(lessons))
        grown = replace(
            self,
            labels=(*self.labels, *(lesson.label for lesson in lessons)),
            means=all_means,
            counts=np.append(self.counts, counts),
            agreements=np.append(self.agreements, [self.agreement_of_each(x.examples).mean() for x in lessons]),
            selected_means=np.vstack((self.selected_means, means[:, :learned])),
            radii=np.append(self.radii, np.sqrt(squares / learned / counts).astype(np.float32)),
            scatter=self.scatter + offsets.T @ offsets,
        )
        # Factoring the covariance is much of the cost of teaching, so one solution serves the head too.
        solved = np.vstack((offsets, grown.means))
        solved[len(offsets) :] -= self.centre
        grown.solve(solved, out=solved)
        spreads = np.bincount(owners, np.vecdot(offsets, solved[: len(offsets)]), len(lessons))
        credits = self.settings.few_examples_credit * spreads / np.maximum(counts * (counts - 1), 1) / 2
        table = replace(grown, credits=np.append(self.credits, credits.astype(np.float32)))
        vars(table)["discriminants"] = solved[len(offsets) :]
        return table

    @cached_property
    def discriminants(self) -> Floats:
        """[prototypes, size]: the weights of each prototype's logit."""
        return self.solve(self.means - self.centre)

    def covariance(self) -> Floats:
        """Of a view around its prototype. All prototypes share it."""
        return self.view_covariance + self.scatter / np.float64(self._free_examples)

    def solve(self, vectors: Floats, out: Floats | None = None) -> Floats:
        """[n, size] times the inverse of the shrunk covariance."""
        settings, covariance = self.settings, self.covariance()
        ridge = covariance.diagonal() + settings.variance_floor
        ridge[: len(self.learned_variance)] += settings.learned_ridge * self.learned_variance
        shrinkage = settings.shrinkage_examples / (settings.shrinkage_examples + self._free_examples)
        covariance[np.diag_indices_from(covariance)] += ridge * shrinkage
        solved = np.empty(vectors.shape, np.float32) if out is None else out
        for start in range(0, len(vectors), _SOLVED_AT_ONCE):
            rows = slice(start, start + _SOLVED_AT_ONCE)
            solved[rows] = np.linalg.solve(covariance, vectors[rows].T).T
        return solved

    def relabelled(self, labels: Sequence[str | None]) -> "PrototypeTable":
        """It shares what has been solved."""
        table = replace(self, labels=tuple(labels))
        if "discriminants" in vars(self):
            vars(table)["discriminants"] = self.discriminants
        return table

    def nearest_labels(self, among: Collection[str], count: int) -> dict[str, list[str]]:
        """For each label's first prototype, the labels that would be given to it, likeliest first."""
        first = self.first_rows()
        names = [label for label in among if label in first]
        rows = [first[label] for label in names]
        discriminants = self.discriminants[rows]
        logits = (self.means[list(first.values())] - self.centre) @ discriminants.T
        logits -= np.vecdot(discriminants, self.means[rows] - self.centre) / 2
        order = np.argsort(-logits, 1)[:, :count].tolist()
        return {label: [names[column] for column in columns] for label, columns in zip(first, order, strict=True)}

    def first_rows(self, count: int | None = None) -> dict[str, int]:
        """Each label's first prototype, among the first `count`."""
        return {label: row for row, label in reversed(list(enumerate(self.labels[:count]))) if label is not None}

    def directions(self, embeddings: Floats) -> Floats:
        """Unit vectors in the whitened space, where the cosine says how familiar a sound is."""
        whitened = (embeddings - self.centre) @ self.whitening
        return whitened / (np.linalg.norm(whitened, axis=-1, keepdims=True) + 1e-9)

    def agreement_of_each(self, examples: Floats) -> Floats:
        """The cosine of each example to the mean of the others."""
        if len(examples) == 1:
            return np.array([self.settings.lone_agreement], np.float32)
        others = (examples.sum(0) - examples) / (len(examples) - 1)
        return np.vecdot(self.directions(examples), self.directions(others))

    def with_prototypes_of(
        self, other: "PrototypeTable", rows: list[int], shifts: Floats, credit: float
    ) -> "PrototypeTable":
        """This table with shifted copies of some of `other`'s prototypes. They add nothing to the covariance."""
        added: dict[str, Any] = {name: getattr(other, name)[rows] for name in _PER_PROTOTYPE}
        added |= {"means": added["means"] + shifts, "counts": np.ones_like(added["counts"])}
        added["credits"] = added["credits"] + np.float32(credit)
        grown: dict[str, Any] = {name: np.concatenate((getattr(self, name), x)) for name, x in added.items()}
        return replace(self, labels=(*self.labels, *(other.labels[row] for row in rows)), **grown)

    def without_classes(self, most_examples: float) -> "PrototypeTable":
        """What it knows of sound in general. Its covariance then counts as at most that many examples."""
        rows = [row for row, label in enumerate(self.labels) if label is None]
        kept: dict[str, Any] = {name: getattr(self, name)[rows] for name in _PER_PROTOTYPE}
        count = min(self._free_examples, most_examples)
        scatter = self.scatter * np.float32(count / self._free_examples)
        return replace(self, labels=(None,) * len(rows), scatter=scatter, prior_examples=count, **kept)

    def moved(self, matrix: Floats, offset: Floats) -> "PrototypeTable":
        """This table for a new backbone, whose learned features are `old @ matrix + offset`."""
        learned = len(offset)
        whole = np.eye(len(self.centre), dtype=np.float32)
        whole[:learned, :learned] = matrix
        shift = np.pad(offset, (0, len(self.centre) - learned))
        return replace(
            self,
            means=self.means @ whole + shift,
            centre=self.centre @ whole + shift,
            selected_means=self.selected_means @ matrix + offset,
            scatter=whole.T @ self.scatter @ whole,
            view_covariance=whole.T @ self.view_covariance @ whole,
        )

    def arrays(self) -> Arrays:
        """Covariances are stored as deviations and a 16-bit triangle of correlations, a quarter of the size."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in _KEPT_APART}
        arrays |= {name: np.array(arrays[name]) for name in _SCALARS}
        for name in _COVARIANCES:
            deviation = np.sqrt(arrays[name].diagonal() + 1e-12)
            correlation = arrays[name] / np.outer(deviation, deviation)
            arrays[name] = np.round(correlation[np.tri(len(deviation), dtype=bool)].clip(-1, 1) * 32767).astype(
                np.int16
            )
            arrays[f"{name}_deviation"] = deviation
        return arrays

    @classmethod
    def from_arrays(cls, labels: Sequence[str | None], settings: HeadSettings, stored: Arrays) -> "PrototypeTable":
        arrays: dict[str, Any] = dict(stored)
        for name in _COVARIANCES:
            deviation = arrays.pop(f"{name}_deviation")
            lower = np.zeros((len(deviation), len(deviation)), np.float32)
            lower[np.tri(len(deviation), dtype=bool)] = arrays[name] / np.float32(32767)
            arrays[name] = (lower + np.tril(lower, -1).T) * np.outer(deviation, deviation)
        scalars = {name: arrays.pop(name).item() for name in _SCALARS if name in arrays}
        return cls(tuple(labels), settings=settings, **scalars, **arrays)

    @property
    def _free_examples(self) -> float:
        return max(float(np.sum(self.counts - 1)) + self.prior_examples, 1)


def seed_table(
    lessons: Sequence[ClassExamples], view_covariance: Floats, learned: int, multi_label: bool
) -> PrototypeTable:
    """A table with no prototypes yet, whose centre and whitening suit `lessons`."""
    examples = np.concatenate([lesson.examples for lesson in lessons])
    offsets = np.concatenate([lesson.examples - lesson.examples.mean(0) for lesson in lessons])
    variance = examples.var(0) + view_covariance.diagonal() + NEW_HEAD.variance_floor
    deviation = np.sqrt(variance)
    within = (view_covariance + offsets.T @ offsets / len(offsets)) / np.outer(deviation, deviation)
    strengths, axes = np.linalg.eigh(within)
    whitening = axes[:, -WHITENED_SIZE:] / np.sqrt(strengths[-WHITENED_SIZE:] + 0.5) / deviation[:, None]
    return _empty_table(examples.mean(0), view_covariance, variance[:learned], whitening, multi_label)


def general_table(views: Floats, ridge: float, directions: int, strictness: float) -> PrototypeTable:
    """A pretrained backbone's table with no prototypes yet, from [sounds, views, size] of many kinds of sound.

    `ridge` is the share of each feature's variance that stays on the covariance's diagonal for good.
    """
    flat, offsets = (x.reshape(-1, views.shape[2]) for x in (views, views - views.mean(1, keepdims=True)))
    total = np.cov(flat.T, dtype=np.float32)
    variance = (total.diagonal() + total.diagonal().mean()) / 2
    strengths, axes = np.linalg.eigh(total)
    whitening = axes[:, -directions:] / np.sqrt(strengths[-directions:] + strengths.mean())
    view_covariance = offsets.T @ offsets / len(offsets) + np.diag(ridge * variance)
    table = _empty_table(flat.mean(0), view_covariance, np.zeros_like(variance), whitening, False)
    scatter = GENERAL_EXAMPLES * GENERAL_SHARE * total
    return replace(table, scatter=scatter, prior_examples=GENERAL_EXAMPLES, strictness=strictness)


def _empty_table(
    centre: Floats, view_covariance: Floats, learned_variance: Floats, whitening: Floats, multi_label: bool
) -> PrototypeTable:
    none, size = np.zeros(0, np.float32), len(centre)
    return PrototypeTable(
        labels=(),
        means=none.reshape(0, size),
        counts=none,
        credits=none,
        agreements=none,
        selected_means=none.reshape(0, len(learned_variance)),
        radii=none,
        scatter=np.zeros_like(view_covariance),
        view_covariance=view_covariance,
        learned_variance=learned_variance,
        centre=centre,
        whitening=whitening,
        multi_label=multi_label,
        settings=NEW_HEAD,
    )
