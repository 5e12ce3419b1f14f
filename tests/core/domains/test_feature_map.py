import numpy as np
import pytest

from edgecil_core.domains.feature_map import FeatureMap, chained, pack_maps, unpack_maps
from support import rng

POINTS = rng().normal(size=(500, 6))
MATRIX, OFFSET = np.eye(6) + rng(1).normal(0, 0.15, (6, 6)), rng(2).normal(size=6)
MAP = FeatureMap(MATRIX, OFFSET)


def test_a_fit_finds_the_map_that_moved_the_points():
    found = FeatureMap.fit(POINTS, POINTS @ MATRIX + OFFSET)
    assert found.matrix == pytest.approx(MATRIX, abs=0.01) and found.offset == pytest.approx(OFFSET, abs=0.01)


def test_a_direction_that_the_points_do_not_cover_is_left_as_it_is():
    flat = POINTS * [1, 1, 1, 1, 1, 0]
    assert FeatureMap.fit(flat, flat @ MATRIX).matrix[5] == pytest.approx(np.eye(6)[5], abs=1e-6)


def test_only_the_learned_part_of_an_embedding_moves():
    moved = MAP.apply(np.hstack((POINTS, POINTS[:, :2])))
    assert moved[:, :6] == pytest.approx(POINTS @ MATRIX + OFFSET) and (moved[:, 6:] == POINTS[:, :2]).all()


def test_maps_chain_in_order_and_invert():
    other = FeatureMap(MATRIX.T, -2 * OFFSET)
    expected = (POINTS @ MATRIX + OFFSET) @ MATRIX.T - 2 * OFFSET
    assert chained(MAP, other).apply(POINTS) == pytest.approx(expected, abs=1e-5)
    assert chained(None, MAP) is MAP is chained(MAP, None)
    assert MAP.inverse().apply(MAP.apply(POINTS)) == pytest.approx(POINTS, abs=0.05)


def test_the_inverse_of_a_map_that_loses_a_direction_stays_small():
    assert np.abs(FeatureMap(np.diag([1.0, 1e-6]), np.zeros(2)).inverse().matrix).max() < 1.01


def test_a_stored_map_moves_points_as_it_did():
    assert unpack_maps(pack_maps({"a": MAP}))["a"].apply(POINTS) == pytest.approx(MAP.apply(POINTS), abs=5e-3)
