"""A published network to a run. It comes with no audio, so its table and its int8 ranges are set on made-up sounds."""

from collections.abc import Iterator
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from tqdm import tqdm

from edgecil.importing import yamnet
from edgecil.importing.published import Published
from edgecil.importing.synthetic import random_sound
from edgecil_core.audio.augmentation import Augmenter, Spectrogram
from edgecil_core.domains import router
from edgecil_core.domains.domain import BASE, Domain
from edgecil_core.errors import EdgecilError, require_choice
from edgecil_core.formats import storage
from edgecil_core.formats.run import Recipe, Run, RunInfo, Stage, embedding_id_of
from edgecil_core.heads.examples import ExampleMaker
from edgecil_core.heads.prototypes import ClassExamples, general_table
from edgecil_core.network.backbone import FloatStream
from edgecil_core.progress import track
from edgecil_core.redaction import host_of
from edgecil_core.types import Floats, PathLike
from edgecil_device.engines.backbone import Backbone
from edgecil_device.engines.threads import embedding_on, thread_count, thread_pool
from edgecil_export.export import build_bundle

# Of made-up sounds. A large backbone takes fifty times longer over each.
SOUNDS, SOUNDS_IF_LARGE = 600, 100
VIEWS, CALIBRATION_VIEWS = 4, 24
RIDGE, DIRECTIONS, STRICTNESS = 0.15, 256, 0.45
_DOWNLOAD_SECONDS = 30


def import_model(
    kind: str, file: PathLike | None, out: PathLike, *, url: str = yamnet.URL, progress: bool = False
) -> Run:
    """`kind` is "yamnet" or "panns". With no `file`, YAMNet is downloaded from `url`."""
    require_choice("published model", kind, ("yamnet", "panns"))
    storage.require_room_in(out, "run")
    if kind == "yamnet":
        data = _download(url, progress) if file is None else _read(file)
        published = yamnet.read_yamnet(data, str(file or "The download"))
    elif file is None:
        raise EdgecilError("PANNs' checkpoint must be given as a file.", "Download it from Zenodo's record 3987831.")
    else:
        from edgecil.importing.panns import read_panns  # Late: only this needs torch.

        published = read_panns(Path(file))
    storage.prepare_folder(out, "run")
    (run := _to_run(published, progress)).save(out)
    return run


def _to_run(published: Published, progress: bool) -> Run:
    backbone, front_end, graph, weights, tagger = published
    rng, settings = np.random.default_rng(0), front_end.settings
    count = SOUNDS_IF_LARGE if graph.is_large else SOUNDS
    mels = [front_end.spectrogram(random_sound(rng, settings.sample_rate)) for _ in range(count)]
    # Named before anything is measured, so that the same file has the same space on every machine.
    space = embedding_id_of(weights, front_end)
    front_end = front_end.standardized_on(np.concatenate(mels), keep=settings.bands)
    augmenter = Augmenter(front_end, graph.crop_shape())
    recordings = [Spectrogram(mel, front_end) for mel in mels]
    crops = [augmenter.view(x, rng.random(), rng)[-graph.call_frames :] for x in recordings[:CALIBRATION_VIEWS]]
    # Digital silence is the lowest input that there is.
    peaks = FloatStream(graph, weights).peaks(front_end, [*crops, 0 * crops[0], 0 * crops[0]])
    seconds = (graph.window + graph.memory) * graph.stride * settings.frame_seconds
    info = RunInfo(
        Recipe(backbone=backbone, window=seconds, pretrained=True),
        (Stage("import", (), {}, (), (), None, ()),),
        graph,
        {BASE: peaks},
    )
    no_outputs = np.zeros((0, graph.learned_size), np.float32)
    weights = weights | {"classifier.weight": no_outputs, "classifier.bias": no_outputs[:, 0]}
    run = Run(front_end, {BASE: Domain.bare(space)}, {}, info, weights, {}, tagger=tagger)

    def crops_of(recording: Spectrogram) -> Iterator[Floats]:
        return ((augmenter.view if i else augmenter.crop)(recording, rng.random(), rng) for i in range(VIEWS))

    bundle = build_bundle(run)
    in_int8, base = Backbone(bundle, None, thread_count() if graph.is_large else None), bundle.domains[BASE]
    with thread_pool() as pool:
        embed_all = embedding_on(pool, in_int8, base)
        views = [list(embed_all(crops_of(x))) for x in track(recordings, "embedding", progress)]
    table = general_table(np.array(views), RIDGE, DIRECTIONS, STRICTNESS)
    quiet_rooms = ExampleMaker(in_int8.embedder(base)).quiet_rooms()
    table = table.taught([ClassExamples(None, example[None]) for example in quiet_rooms])
    return replace(run, domains={BASE: Domain.of(BASE, run.model_id, table, router.make_profile(front_end, [mels]))})


def _read(file: PathLike) -> bytes:
    try:
        with Path(file).open("rb") as opened:
            return opened.read(yamnet.MAX_BYTES)
    except OSError as error:
        raise EdgecilError(f"Cannot read {file}: {error.strerror}.", "Leave the file out to download it.") from error


def _download(url: str, progress: bool) -> bytes:
    data = bytearray()
    try:
        with (
            urlopen(url, timeout=_DOWNLOAD_SECONDS) as response,
            tqdm(desc="downloading", total=response.length, unit="B", unit_scale=True, disable=not progress) as bar,
        ):
            while len(data) < yamnet.MAX_BYTES and (block := response.read(1 << 16)):
                data += block
                bar.update(len(block))
    except (OSError, ValueError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise EdgecilError(
            f"Cannot download it from {host_of(url) or 'there'}: {cause}.", "Fetch it another way, and give the file."
        ) from error
    return bytes(data)
