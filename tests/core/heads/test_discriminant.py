from dataclasses import replace

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from edgecil_core.heads.discriminant import Head
from edgecil_core.heads.prototypes import ClassExamples, seed_table
from support import rng

SIZE = 100


@pytest.fixture(scope="module")
def gaussians():
    """Three overlapping classes with one skewed covariance, and a sound to ignore that is far from them."""
    mixing, means = (
        rng().normal(0, 0.1, (SIZE, SIZE)) + np.diag(rng(1).uniform(0.3, 3, SIZE)),
        rng(2).normal(0, 0.2, (3, SIZE)),
    )
    points = (means[:, None] + rng(3).normal(size=(3, 3_000, SIZE)) @ mixing).astype(np.float32)
    lessons = [ClassExamples(label, own) for label, own in zip("abc", points, strict=True)]
    table = seed_table(lessons, np.zeros((SIZE, SIZE), np.float32), learned=1, multi_label=False)
    return table.taught([ClassExamples(None, np.full((1, SIZE), 99, np.float32)), *lessons]), points


def test_with_many_examples_the_head_ranks_as_scikit_learns_discriminant_does(gaussians):
    table, points = gaussians
    flat = points.reshape(-1, SIZE)
    expected = LinearDiscriminantAnalysis().fit(flat, np.repeat(range(3), 3_000)).predict(flat)
    assert np.mean(Head(table).scores(flat).argmax(1) == expected) > 0.9


def test_no_credit_lets_a_class_take_anothers_prototype(gaussians):
    table, _ = gaussians
    vague = replace(table, credits=np.float32([0, 1e6, 0, 0]))
    assert Head(vague).scores(table.means[1:]).argmax(1).tolist() == [0, 1, 2]
