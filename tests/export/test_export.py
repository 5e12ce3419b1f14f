import shutil
from dataclasses import replace

import msgspec
import numpy as np
import onnx
import onnx.version_converter
import pytest
import torch
from ai_edge_litert.interpreter import Interpreter
from onnx.reference import ReferenceEvaluator

import edgecil
from edgecil import EdgecilError
from edgecil.training.filter_banks import new_front_end
from edgecil.training.network import Network
from edgecil_core.formats.bundle import FORMATS, SELF_TEST, open_bundle
from edgecil_core.network.architectures import ARCHITECTURES
from edgecil_core.network.backbone import FloatStream
from edgecil_device.engines.choosing import engine_for
from edgecil_device.engines.self_test import signal_to_noise
from edgecil_device.engines.tflite_adapter import apply_adapter
from edgecil_export.export import build_bundle
from support import cli, clip, rng


@pytest.fixture(
    scope="module", params=[("tc-resnet8", 1), ("tc-resnet14", 1), ("cnn14", 0.06), ("cnn14", 0.17)], ids=str
)
def awkward(request, adapted):
    """Random weights, whose two domains have negative, zero and tiny gains. The last backbone counts as large."""
    (backbone, width), run = request.param, edgecil.open_run(adapted)
    graph, front_end = ARCHITECTURES[backbone].graph(width, 3), new_front_end(ARCHITECTURES[backbone].front_end)
    features = rng().standard_normal((8 * graph.stride, front_end.settings.columns), np.float32)
    torch.manual_seed(0)
    network, adapters = Network(graph, front_end, 4), {}
    for name in run.domains:
        for norm in network.norms.values():
            norm.weight.data = torch.tensor([-1, 0, 1e-12, 1]).repeat(norm.num_features)[: norm.num_features]
            norm.weight.data = norm.weight.data[torch.randperm(norm.num_features)]
            norm.bias.data.uniform_(0, 0.5)
        torch.optim.swa_utils.update_bn([torch.from_numpy(features)[None]], network)
        adapters[name] = network.arrays()
    features = features[:, : graph.input_size]
    tensors = {name: FloatStream(graph, weights).activations(features) for name, weights in adapters.items()}
    peaks = {
        name: {x: max(float(abs(tensor).max()), 1e-3) for x, tensor in own.items()} for name, own in tensors.items()
    }
    domains = {name: replace(domain, adapter=adapters[name]) for name, domain in run.domains.items()}
    info = msgspec.structs.replace(run.info, graph=graph, peaks=peaks)
    run = replace(run, info=info, weights=adapters["base"], domains=domains)
    return run, build_bundle(run), features


def test_int8_follows_float_in_both_engines_and_domains_whatever_the_gains(awkward):
    run, bundle, features = awkward
    engines = [engine_for(bundle, name) for name in FORMATS]
    for name in ("cellar", "base", "cellar"):
        expected = run.stream(run.domains[name]).run(features)
        first, second = (engine.stream(bundle.domains[name]).run(features) for engine in engines)
        assert signal_to_noise(expected, first) > 15
        assert signal_to_noise(first, second) > 35


@pytest.mark.parametrize("name", FORMATS)
def test_steps_one_at_a_time_equal_one_pass_while_streams_take_turns(awkward, name):
    _, bundle, features = awkward
    engine = engine_for(bundle, name, threads=2)
    whole = [engine.stream(domain).run(features).copy() for domain in bundle.domains.values()]
    streams = [engine.stream(domain) for domain in bundle.domains.values()]
    steps = [[stream.run(step).copy() for stream in streams] for step in np.split(features, 8)]
    np.testing.assert_allclose(np.concatenate(steps, 1), whole, rtol=1e-5, atol=1e-6)


def test_the_onnx_file_is_valid_and_the_kernels_do_exact_integer_arithmetic(awkward):
    _, bundle, features = awkward
    file = onnx.load_from_string(bundle.backbones["onnx"]())
    onnx.checker.check_model(file, full_check=True)
    stream, step = engine_for(bundle, "onnx").stream(bundle.domains["base"]), features[: bundle.info.graph.stride]
    # The reference has DequantizeLinear only from opset 19.
    file = onnx.version_converter.convert_version(file, 19)
    expected = ReferenceEvaluator(file).run(["taps"], {"features": step, **stream.contexts})[0]
    assert signal_to_noise(expected, stream.run(step)) > 35


def test_every_tflite_operation_runs_on_xnnpack_in_every_domain(awkward):
    _, bundle, _ = awkward
    file = bytearray(bundle.backbones["tflite"]())
    apply_adapter(file, bundle.info.graph, bundle.domains["cellar"].adapter, bundle.domains["base"].adapter)
    for content in (bundle.backbones["tflite"](), bytes(file)):
        interpreter = Interpreter(model_content=content)
        interpreter.allocate_tensors()
        (delegate,) = (op for op in interpreter._get_ops_details() if op["op_name"] == "DELEGATE")
        # It takes the file's own inputs and gives its outputs, so nothing is left outside.
        assert {port["index"] for port in interpreter.get_input_details()} <= set(delegate["inputs"])
        assert {port["index"] for port in interpreter.get_output_details()} == set(delegate["outputs"])


def test_export_prints_its_comparison_and_writes_the_formats_asked_for(run, tmp_path):
    printed = cli("export", run, "-o", tmp_path, "--format", "onnx").stdout
    assert "int8 accuracy" in printed and "100.0%" in printed and "KB" in printed
    assert edgecil.load(tmp_path).engine == "onnx"
    with pytest.raises(EdgecilError, match="--format tflite"):
        edgecil.load(tmp_path, engine="tflite")


def test_an_export_that_loses_too_much_fails_and_keeps_the_old_bundle(run, bundle, tmp_path):
    out, run = shutil.copytree(bundle, tmp_path / "bundle"), edgecil.open_run(run)
    coarse = {"base": {name: 300 * peak for name, peak in run.info.peaks["base"].items()}}
    with pytest.raises(EdgecilError, match="lost too much"):
        edgecil.export(replace(run, info=msgspec.structs.replace(run.info, peaks=coarse)), out)
    assert edgecil.load(out).classify(clip("alarm")).label == "alarm"


def test_a_run_whose_audio_is_gone_needs_other_audio(data, tmp_path):
    run = edgecil.train(shutil.copytree(data, tmp_path / "data"), tmp_path / "run", epochs=1, detectors=False)
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(EdgecilError, match="--data"):
        edgecil.export(run, tmp_path / "bundle")
    assert edgecil.export(run, tmp_path / "bundle", data=data).comparisons[0].clips == 48


def test_an_engine_that_computes_wrongly_is_refused(bundle):
    opened = open_bundle(bundle)
    opened.domains["base"].adapter[SELF_TEST] *= 2
    with pytest.raises(EdgecilError, match="self-test"):
        edgecil.load(opened).classify(clip("alarm"))
