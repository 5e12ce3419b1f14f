import json
import shutil

import pytest

from edgecil.comparisons.classes import backward_transfer
from edgecil.comparisons.domains import METHODS
from edgecil_core.datasets.clips import Clip
from support import json_lines


def test_backward_transfer_by_hand():
    a1, a2, b, c = (Clip(name, (name[0],), name) for name in ("a1", "a2", "b", "c"))
    given = [{a1: "a", a2: "a"}, {a1: "a", a2: "b", b: "b"}, {a1: "a", a2: "c", b: "c", c: "c"}]
    assert backward_transfer(given) == pytest.approx(((0.5 - 1) + (0 - 1)) / 2)


def test_the_class_protocol_writes_tables_and_pictures(data, tmp_path):
    methods = ["head", "finetune", "lwf", "ldc", "joint"]
    arguments = ["--methods", ",".join(methods), "--orders", 1, "--first", 3, "--epochs", 20, "--batch-size", 8]
    results = {x["method"]: x for x in json_lines("compare-classes", data, "-o", tmp_path, *arguments)}
    assert list(results.values()) == json.loads((tmp_path / "results.json").read_text())
    assert results["head"]["acc_by_step"] == [1, 1] and results["joint"]["bwt"] is None
    assert results["ldc"]["acc"] > results["finetune"]["acc"]
    pictures = {"steps.png", *(f"{kind}-{method}.png" for kind in ("confusion", "tsne") for method in methods)}
    assert {path.name for path in tmp_path.glob("*.png")} == pictures


def test_the_domain_protocol_runs_every_method_in_the_order_given(data, cellar, tmp_path):
    for name, folder in (("open", data), ("cellar", cellar)):
        shutil.copytree(folder, tmp_path / "domains" / name)
    arguments = ["--domains", "open,cellar", "--epochs", 15, "--batch-size", 8, "--batches", 20]
    results = {x["method"]: x for x in json_lines("compare-domains", tmp_path / "domains", "-o", tmp_path, *arguments)}
    assert list(results) == list(METHODS) and list(results["adil"]["by_domain"]) == ["open", "cellar"]
    assert results["adil"]["forgetting"] == 0 and results["device-auto"]["average"] == 1
    # With 16 test clips, the two may tie.
    assert results["adil"]["average"] >= max(results["feature-extraction"]["average"], 0.9)
    assert {path.name for path in tmp_path.glob("*.png")} == {"steps.png", "domains.png"}
