"""The model that ships inside the package, and opening any model by name.

Its one archive serves as a bundle and as a run. The kernels are most of its size, so they stand once: each engine's
file is stored with them blanked out, and the run's float kernels are those integers times a scale.
"""

import io
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from edgecil_core.arrays import pack, unpack
from edgecil_core.audio.front_end import FrontEnd, FrontEndSettings
from edgecil_core.domains.domain import BASE, Domain, DomainInfo
from edgecil_core.domains.feature_map import FeatureMap, pack_maps, unpack_maps
from edgecil_core.formats import migrations, storage
from edgecil_core.formats.bundle import Bundle, BundleInfo, open_bundle
from edgecil_core.formats.run import Run, RunInfo, read_run
from edgecil_core.types import Arrays, PathLike

NAME = "starter"
ARCHIVE = Path(__file__).with_name("starter.zip")
# By their ids. They stay for the adapters that were made for them.
EARLIER_ARCHIVES = {"4b07999bb5dd6a57": ARCHIVE.with_name("starter-1.zip")}
# The maps from earlier starters, by which what devices were taught carries over.
_EARLIER = "earlier_embeddings"
# The maps to them, which lie in their own archives.
_WAY_BACK = "way_back"
# How each file orders the axes of a kernel.
_AXES = {"onnx": (0, 1, 2, 3), "tflite": (0, 2, 3, 1)}


class _Contents(msgspec.Struct):
    run: RunInfo
    bundle: BundleInfo
    front_end: FrontEndSettings
    domain: DomainInfo
    # For each format, where in its file each kernel lies.
    offsets: dict[str, dict[str, int]]


def open_run(run: Run | PathLike) -> Run:
    """A run's folder, or "starter"."""
    return run if isinstance(run, Run) else starter_run() if is_starter(run) else read_run(run)


def open_model(model: Bundle | Run | PathLike | None) -> Bundle | Run:
    """A bundle's or a run's folder. None and "starter" are the starter's bundle."""
    if isinstance(model, Bundle | Run):
        return model
    if model is None or is_starter(model):
        return starter_bundle()
    return read_run(model) if storage.kind_of(model) == "run" else open_bundle(model)


def is_starter(name: object) -> bool:
    """A user's own model of that name comes first."""
    return name == NAME and not storage.kind_of(NAME)


def starter_bundle(path: Path = ARCHIVE) -> Bundle:
    with zipfile.ZipFile(path) as archive:
        contents = _contents_of(archive)
        front_end = FrontEnd(contents.front_end, **unpack(archive.read("front_end")))
        domain = Domain.unpack(contents.domain, archive.read("domain"))
        earlier = unpack_maps(archive.read(_EARLIER)) if _EARLIER in archive.namelist() else {}
    backbones = {name: partial(_backbone, path, name, offsets) for name, offsets in contents.offsets.items()}
    return Bundle(front_end, {BASE: domain}, earlier, contents.bundle, backbones, shipped=True)


def earlier_starter(model_id: str) -> Bundle:
    return starter_bundle(EARLIER_ARCHIVES[model_id])


def way_back_to(model_id: str) -> FeatureMap:
    """From the embedding of the package's starter to that of an earlier one."""
    with zipfile.ZipFile(EARLIER_ARCHIVES[model_id]) as archive:
        return FeatureMap(**unpack(archive.read(_WAY_BACK)))


def write_way_back(model_id: str, way: FeatureMap) -> None:
    with zipfile.ZipFile(path := EARLIER_ARCHIVES[model_id]) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    _write_archive(path, files | {_WAY_BACK: pack(way.arrays())})


def starter_run(path: Path = ARCHIVE) -> Run:
    bundle = starter_bundle(path)
    with zipfile.ZipFile(path) as archive:
        info = _contents_of(archive).run
        kernels, weights = (unpack(archive.read(name)) for name in ("kernels", "weights"))
    weights |= {f"convs.{name}.weight": x * weights[f"convs.{name}.weight"] for name, x in kernels.items()}
    return Run(
        bundle.front_end,
        {BASE: replace(bundle.domains[BASE], adapter={})},
        bundle.earlier_embeddings,
        info,
        weights,
        {},
    )


def write_starter(path: Path, run: Run, bundle: Bundle, kernels: Arrays) -> int:
    """`kernels` are the bundle's integers, which the run's kernels must be multiples of. Returns the size."""
    files = {}
    offsets = {}
    weights = dict(run.weights)
    for name, read in bundle.backbones.items():
        data = read()
        blocks = {conv: x.transpose(_AXES[name]).tobytes() for conv, x in kernels.items()}
        offsets[name] = {conv: data.index(block) for conv, block in blocks.items()}
        for block in blocks.values():
            data = data.replace(block, bytes(len(block)))
        files[name] = data
    for key in (f"convs.{conv}.weight" for conv in kernels):
        weights[key] = np.abs(weights[key]).max((1, 2, 3), keepdims=True) / run.info.graph.weight_limit
    domain = bundle.domains[BASE]
    contents = _Contents(run.info, bundle.info, run.front_end.settings, domain.info, offsets)
    files |= {"contents.json": msgspec.json.encode(contents), "domain": domain.pack()}
    files[_EARLIER] = pack_maps(run.earlier_embeddings)
    groups = {"front_end": run.front_end.arrays(), "kernels": kernels, "weights": weights}
    return _write_archive(path, files | {name: pack(arrays) for name, arrays in groups.items()})


def _write_archive(path: Path, files: dict[str, bytes]) -> int:
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 9)
    storage.write_file(path, packed.getvalue())
    return len(packed.getvalue())


def _contents_of(archive: zipfile.ZipFile) -> _Contents:
    return msgspec.convert(migrations.starter(msgspec.json.decode(archive.read("contents.json"))), _Contents)


def _backbone(path: Path, name: str, offsets: dict[str, int]) -> bytes:
    with zipfile.ZipFile(path) as archive:
        data = bytearray(archive.read(name))
        kernels = unpack(archive.read("kernels"))
    for conv, offset in offsets.items():
        data[offset : offset + kernels[conv].size] = kernels[conv].transpose(_AXES[name]).tobytes()
    return bytes(data)
