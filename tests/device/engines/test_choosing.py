from dataclasses import replace

import msgspec
import pytest

from edgecil_core.formats.starter import starter_bundle
from edgecil_core.network.architectures import panns_graph
from edgecil_device.engines import choosing


@pytest.mark.parametrize(
    ("features", "engine"),
    [
        ("flags\t\t: fpu sse sse2 avx avx2 avx512f", "onnx"),
        ("flags\t\t: fpu sse sse2 avx avx2 avx512f avx512_vnni", "tflite"),
        ("flags\t\t: fpu sse sse2 avx avx2 avx_vnni", "tflite"),
        ("Features\t: fp asimd evtstrm crc32 cpuid", "tflite"),
        (None, "tflite"),
    ],
)
def test_only_a_large_backbone_on_x86_without_vnni_defaults_to_onnx_runtime(tmp_path, monkeypatch, features, engine):
    monkeypatch.setattr(choosing, "PROCESSOR_INFO", tmp_path / "cpuinfo")
    if features:
        choosing.PROCESSOR_INFO.write_text(f"processor\t: 0\n{features}\n")
    small = starter_bundle()
    large = replace(small, info=msgspec.structs.replace(small.info, graph=panns_graph()))
    assert [choosing.choose_engine(model, None) for model in (small, large)] == ["tflite", engine]
    assert choosing.choose_engine(large, "tflite") == "tflite"
    monkeypatch.setattr(choosing, "is_installed", lambda name: name == "tflite")
    assert choosing.choose_engine(large, None) == "tflite"
