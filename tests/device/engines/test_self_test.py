from types import SimpleNamespace

import numpy as np
import pytest

import edgecil
from edgecil import EdgecilError
from edgecil_core.formats.bundle import SELF_TEST
from edgecil_device.engines.self_test import require_self_test


def test_an_expected_output_of_zeros_is_met_by_zeros_alone():
    graph = edgecil.load().watcher.current().backbone.graph

    def giving(value):
        return SimpleNamespace(graph=graph, run=lambda _: np.full((2, 4), value, np.float32))

    domain = SimpleNamespace(adapter={SELF_TEST: np.zeros(4, np.float32)}, info=SimpleNamespace(name="base"))
    require_self_test(giving(0), domain)
    with pytest.raises(EdgecilError, match="self-test"):
        require_self_test(giving(0.01), domain)
