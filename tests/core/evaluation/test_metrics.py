import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, label_ranking_average_precision_score

from edgecil_core.evaluation.metrics import lwlrap, mean_average_precision
from support import rng


@given(st.integers(0, 1_000))
def test_lwlrap_and_map_equal_scikit_learns_with_ties(seed):
    truth = (rng(seed).random((12, 6)) < 0.2) | np.eye(6, dtype=bool).repeat(2, 0)
    scores = rng(seed + 1).random((12, 6)).round(1)
    expected = label_ranking_average_precision_score(truth, scores, sample_weight=truth.sum(1))
    assert lwlrap(truth, scores) == pytest.approx(expected)
    assert mean_average_precision(truth, scores) == pytest.approx(average_precision_score(truth, scores))
