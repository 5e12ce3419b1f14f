"""A run to a bundle, which is written only after the device runtime has agreed with the float model."""

import random
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from edgecil.core import storage
from edgecil.core.augment import Augmenter
from edgecil.core.bundle import OUTPUT, Bundle, BundleInfo
from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip, Data, find_clips
from edgecil.core.errors import EdgecilError, require_range
from edgecil.core.graph import INPUT
from edgecil.core.run import Run, open_run
from edgecil.core.units import PathLike
from edgecil_device.engine import OnnxEngine
from edgecil_export.onnx_writer import write_onnx
from edgecil_export.quantize import quantize
from edgecil_export.verify import Comparison, compare, require_agreement

MAX_CLIPS = 400
DEFAULT_MAX_LOSS = 2.0
_SELF_TEST_STEPS = 8


class Export(msgspec.Struct, frozen=True):
    path: str
    float_bytes: int
    backbone_bytes: int
    bundle_bytes: int
    comparison: Comparison

    def __fspath__(self) -> str:
        return self.path


def export(
    run: Run | PathLike,
    out: PathLike,
    *,
    data: Data | None = None,
    folds: Collection[int] | None = None,
    max_loss: float = DEFAULT_MAX_LOSS,
    progress: bool = False,
) -> Export:
    """Verifies on `data`, by default the run's own. Fails if int8 is more than `max_loss` points less accurate."""
    require_range("loss allowed", max_loss, 0, 100)
    run = open_run(run)
    storage.require_room_in(out, "bundle")
    clips = find_clips(_own_clips(run) if data is None else data, folds)
    corpus = Corpus(random.Random(0).sample(clips, min(len(clips), MAX_CLIPS)), run.front_end, progress)
    corpus.log_skipped()
    bundle = build_bundle(run, None if data is None else _peaks_with(run, corpus))
    comparison = compare(run, bundle, corpus, progress)
    require_agreement(comparison, max_loss)
    return Export(str(out), 4 * run.info.graph.weight_count, len(bundle.onnx), bundle.save(out), comparison)


def build_bundle(run: Run, peaks: dict[str, float] | None = None) -> Bundle:
    graph, recipe = run.info.graph, run.info.recipe
    quantized = quantize(graph, run.weights, peaks or run.info.peaks)
    info = BundleInfo(recipe.backbone, recipe.width, run.space, graph, quantized.context_zeros)
    bundle = Bundle(info, run.front_end, run.table, write_onnx(quantized), self_test={})
    features = np.random.default_rng(0).standard_normal(
        (_SELF_TEST_STEPS * graph.stride, graph.input_channels), np.float32
    )
    return replace(bundle, self_test={INPUT: features, OUTPUT: OnnxEngine(bundle).stream().run(features)})


def _own_clips(run: Run) -> Sequence[Clip]:
    clips = [clip for stage in run.info.stages for clip in stage.training_clips + stage.validation_clips]
    if not (present := [clip for clip in clips if Path(clip.path).is_file()]):
        raise EdgecilError(f"The run's audio is gone, such as {clips[-1].path}.", "Name other audio with --data.")
    return present


def _peaks_with(run: Run, corpus: Corpus) -> dict[str, float]:
    augmenter, rng = Augmenter(run.front_end, run.info.graph.stride), np.random.default_rng(0)
    crops = (augmenter.crop(corpus[clip], rng.random(), rng) for clip in corpus.clips)
    return run.stream().peaks(run.front_end, crops, at_least=run.info.peaks)
