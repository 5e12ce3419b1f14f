"""What a model stores about its head, so that a later release with other numbers still gives it the same scores."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from edgecil_core.errors import EdgecilError
from edgecil_core.types import Floats, Truth

DISCRIMINANT = "discriminant"


class LabelRule(NamedTuple):
    """How scores become labels."""

    # Whether a clip may have several.
    overlapping: bool
    least_score: float

    def label_of(self, labels: Sequence[str], scores: Floats) -> str | None:
        """The best of them."""
        return labels[int(scores.argmax())] if scores.max(initial=0) >= self.least_score else None

    def named(self, scores: Floats) -> Truth:
        """Which labels each clip gets, from [clips, labels]."""
        enough = scores >= self.least_score
        return enough if self.overlapping else enough & (scores.argmax(1)[:, None] == np.arange(scores.shape[1]))


class HeadSettings(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    temperature: float
    # The covariance is pulled towards its diagonal as if by this many examples.
    shrinkage_examples: float
    # The backbone has seen its training clips, which makes its part of the embedding look tighter than it is.
    learned_ridge: float
    variance_floor: float
    # A mean of few examples is far from everything. This many times the expected excess is credited back to it.
    few_examples_credit: float
    # A credit may close this share of the gap to another class.
    most_of_a_gap: float
    # Stands in for the agreement of a prototype that has one example.
    lone_agreement: float
    least_agreement: float
    # Familiarity is 0.1 at a cosine of the first times the agreement cubed, and 0.5 at the second times the agreement.
    doubtful_share: float
    even_share: float
    # The second stays this far above a table's strictness.
    even_margin: float
    # A clip whose best score is lower has no label.
    known_score: float
    # With several labels a clip: the log odds of a class rise by the slope from the average sound to its prototype.
    presence_slope: float
    presence_bar: float
    present_score: float
    surely_known: float

    def __post_init__(self) -> None:
        if self.kind != DISCRIMINANT:
            raise EdgecilError(
                f"The model has a head of the kind {self.kind!r}, which is not known.", "Upgrade edgecil."
            )

    def rule(self, multi_label: bool) -> LabelRule:
        return LabelRule(multi_label, self.present_score if multi_label else self.known_score)

    def cosine_cutoffs(self, agreements: Floats, strictness: float = 0) -> tuple[Floats, Floats]:
        """For each prototype, the cosines at which familiarity is 0.1 and 0.5.

        They follow how well its own examples agree: a doorbell is held to more than dogs are.
        """
        agreements = np.maximum(agreements, self.least_agreement)
        doubtful = np.maximum(self.doubtful_share * agreements**3, strictness * agreements)
        return doubtful, max(self.even_share, strictness + self.even_margin) * agreements


# What a model that is trained now gets.
NEW_HEAD = HeadSettings(
    kind=DISCRIMINANT,
    temperature=4.0,
    shrinkage_examples=60.0,
    learned_ridge=5.0,
    variance_floor=1e-4,
    few_examples_credit=2.0,
    most_of_a_gap=0.5,
    lone_agreement=0.8,
    least_agreement=0.4,
    doubtful_share=0.58,
    even_share=0.7,
    even_margin=0.3,
    known_score=0.1,
    presence_slope=8.0,
    presence_bar=1.0,
    present_score=0.5,
    surely_known=0.3,
)
