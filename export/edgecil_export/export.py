"""A run to a bundle or an update, which is written only after the device runtime has agreed with the float model."""

import logging
import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import msgspec
import numpy as np

from edgecil_core import defaults
from edgecil_core.audio.augmentation import Augmenter
from edgecil_core.datasets.clips import Clip
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.datasets.finding import Data, find_any_clips
from edgecil_core.domains.domain import BASE
from edgecil_core.errors import EdgecilError, require_choice, require_range
from edgecil_core.formats import signing, storage
from edgecil_core.formats.bundle import FORMATS, SELF_TEST, Bundle, BundleInfo
from edgecil_core.formats.run import Run
from edgecil_core.formats.starter import open_run
from edgecil_core.formats.update import FORMAT, MAX_REVISION, Adapter, make_update
from edgecil_core.licences import origin_of
from edgecil_core.types import PathLike
from edgecil_device.engines.choosing import engine_for
from edgecil_device.engines.self_test import self_test_output
from edgecil_export.onnx_writer import write_onnx
from edgecil_export.quantize import quantize_adapter, quantize_kernels, zero_points
from edgecil_export.tflite_writer import write_tflite
from edgecil_export.verify import Comparison, compare, require_agreement

MAX_CLIPS = 400
_WRITERS = {"onnx": write_onnx, "tflite": write_tflite}


class Export(msgspec.Struct, frozen=True):
    path: str
    # Of the kernels in float, of the int8 file, of one domain's scales and biases, and of all that was written.
    float_bytes: int
    backbone_bytes: int
    adapter_bytes: int
    written_bytes: int
    comparisons: list[Comparison]
    signed_by: str | None = None

    def __fspath__(self) -> str:
        return self.path


def export(
    run: Run | PathLike,
    out: PathLike,
    *,
    formats: Collection[str] = FORMATS,
    domain: str | None = None,
    data: Data | None = None,
    folds: Collection[int] | None = None,
    max_loss: float = defaults.MAX_LOSS,
    revision: int | None = None,
    key: PathLike | None = None,
    progress: bool = False,
) -> Export:
    """Writes a bundle with every domain, or an update file with one `domain`.

    An `out` that ends in .update takes the whole bundle as an update. Updates are signed, if the user has a key.
    It verifies on `data`, by default the run's own, and fails if int8 is more than `max_loss` points less accurate.
    """
    require_range("loss allowed", max_loss, 0, 100)
    for name in formats or [""]:
        require_choice("format", name, FORMATS)
    run = open_run(run)
    as_update = domain is not None or Path(out).suffix == ".update"
    signing_key = signing.find_key(key) if as_update else None
    if revision is not None:
        require_range("revision", revision, 1, MAX_REVISION)
    if as_update:
        storage.require_room_for_record(out, FORMAT)
    else:
        storage.require_room_in(out, "bundle")
    if domain is not None:
        if len(run.domains) == 1:
            raise EdgecilError(f"The run has no adapter for {domain!r}.", "Make one with `edgecil adapt`.")
        require_choice("adapter", domain, [name for name in run.domains if name != BASE])
    corpora = _corpora(run, [domain] if domain else list(run.domains), data, folds, progress)
    peaks = {} if data is None else {x: _peaks_with(run, x, corpus) for x, corpus in corpora.items()}
    bundle = build_bundle(run, peaks, formats)
    comparisons = compare(run, bundle, corpora, progress)
    for comparison in comparisons:
        require_agreement(comparison, max_loss)
    exported = bundle.domains[domain or BASE]
    if domain:
        origins = tuple(sorted(run.origins | origin_of(run.backbone)))
        body = msgspec.msgpack.encode(Adapter(run.model_id, exported.info, exported.pack(), origins))
        written = make_update("adapter", domain, run.model_id, body, signing_key, revision).save(out)
    elif as_update:
        written = make_update("bundle", bundle.info.backbone, run.model_id, bundle.pack(), signing_key, revision).save(
            out
        )
    else:
        written = bundle.save(out)
    backbone_bytes = max(len(read()) for read in bundle.backbones.values())
    adapter_bytes = sum(array.nbytes for name, array in exported.adapter.items() if name != SELF_TEST)
    return Export(
        str(out),
        4 * run.info.graph.weight_count,
        backbone_bytes,
        adapter_bytes,
        written,
        comparisons,
        signing.public_key(signing_key) if signing_key else None,
    )


def build_bundle(run: Run, peaks: Mapping[str, dict[str, float]] = {}, formats: Collection[str] = FORMATS) -> Bundle:
    """`peaks` replaces the run's own, for the domains that it names."""
    graph, recipe, peaks = run.info.graph, run.info.recipe, {**run.info.peaks, **peaks}
    kernels = quantize_kernels(graph, run.weights)
    zeros = zero_points(graph)
    domains = {
        name: replace(domain, adapter=quantize_adapter(graph, kernels, run.weights_in(name), peaks[name]))
        for name, domain in run.domains.items()
    }
    context_zeros = {conv.name: zeros[conv.source] for conv in graph.stateful}
    adapter = dict(domains[BASE].adapter)
    backbones = {name: cache(partial(_WRITERS[name], graph, kernels, adapter)) for name in FORMATS if name in formats}
    info = BundleInfo(recipe.backbone, recipe.width, graph, context_zeros)
    bundle = Bundle(
        run.front_end, domains, run.earlier_embeddings, info, backbones, tagger=run.tagger, origins=run.origins
    )
    engine = engine_for(bundle)
    for domain in domains.values():
        domain.adapter[SELF_TEST] = self_test_output(engine.stream(domain))
    return bundle


def _corpora(
    run: Run, domains: list[str], data: Data | None, folds: Collection[int] | None, progress: bool
) -> dict[str, Corpus]:
    """Audio for each domain. One whose own audio is gone is verified on another's."""

    def read(clips: Data) -> Corpus:
        found = find_any_clips(clips, folds, known=run.labels)
        corpus = Corpus(random.Random(0).sample(found, min(len(found), MAX_CLIPS)), run.front_end, progress)
        corpus.log_skipped()
        return corpus

    if data is not None:
        return dict.fromkeys(domains, read(data))
    own = {name: _own_clips(run, name) for name in run.domains}
    if not (any_clips := next(filter(None, own.values()), None)):
        example = next((clip.path for stage in run.info.stages for clip in stage.clips), None)
        cause = (
            f"The run's audio is gone, such as {example}." if example else "A pretrained run has no audio to verify on."
        )
        raise EdgecilError(cause, "Name other audio with --data.")
    for name in (name for name in domains if not own[name] and any(x.clips for x in run.stages_in(name))):
        logging.getLogger("edgecil").warning("The audio of %r is gone, so it is verified on another domain's.", name)
    return {name: read(own[name] or any_clips) for name in domains}


def _own_clips(run: Run, domain: str) -> Sequence[Clip]:
    return [clip for stage in run.stages_in(domain) for clip in stage.clips if Path(clip.path).is_file()]


def _peaks_with(run: Run, domain: str, corpus: Corpus) -> dict[str, float]:
    augmenter = Augmenter(run.front_end, run.info.graph.crop_shape())
    rng = np.random.default_rng(0)
    crops = (augmenter.crop(corpus[clip], rng.random(), rng) for clip in corpus.clips)
    return run.stream(run.domains[domain]).peaks(run.front_end, crops, at_least=run.info.peaks[domain])
