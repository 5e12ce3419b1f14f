"""Pieces of talk, music and chores, from Debian 12's freely licensed packages and by synthesis.

A package that is added here needs its credit in device/edgecil_core/detectors/CREDITS.md.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import soxr
from scipy import signal

from edgecil.importing.synthetic import Rng, random_sound
from edgecil.training.detection.household import RATE, clatter, machine, texture, thuds
from edgecil_core.audio.reading import read_chunks
from edgecil_core.errors import AudioError
from edgecil_core.types import Floats
from tools.debian import audio_of, unpacked
from tools.rooms import reverberated

PIECE_SECONDS = 2.5
SPEECH_PACKAGES = [f"asterisk-core-sounds-{language}-g722" for language in ("en", "fr", "it", "ru")]
OTHER_PACKAGES = ["flare-game", "hyperrogue-music", "megaglest-data", "minetest-data", "scratch", "sonic-pi-samples"]
SHARES = {"speech": 18, "music": 28, "effect": 18, "clatter": 7, "machine": 7, "texture": 15, "thuds": 4, "made up": 3}
_LONGEST_READ = 90 * RATE


def read(path: Path) -> Floats:
    if path.suffix == ".g722":
        with av.open(path, format="g722") as file:
            return np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)]) / np.float32(32_768)
    return np.concatenate(list(read_chunks(path, RATE)))[:_LONGEST_READ]


def piece_of(groups: list[list[Path]]) -> Callable[[Rng], Floats]:
    """Each group is drawn from as often as any other. Changing the speed makes new voices and keys."""
    kept: dict[Path, Floats] = {}

    def draw(rng: Rng) -> Floats:
        group = groups[rng.integers(len(groups))]
        path = group[rng.integers(len(group))]
        if path not in kept:
            kept[path] = read(path)
        length = round(PIECE_SECONDS * RATE)
        piece = kept[path][rng.integers(max(len(kept[path]) - length, 1)) :][:length]
        return soxr.resample(piece, RATE * 2 ** rng.uniform(-0.35, 0.25), RATE)

    return draw


def makers(folder: Path) -> dict[str, Callable[[Rng], Floats]]:
    speech = [sorted(unpacked(package, folder).rglob("vm-*.g722")) for package in SPEECH_PACKAGES]
    found = [audio_of(package, folder) for package in OTHER_PACKAGES]
    is_music = {path: "music" in path.parent.name.lower() for paths in found for path in paths}
    return {
        "speech": piece_of(speech),
        "music": piece_of([own for paths in found if (own := [x for x in paths if is_music[x]])]),
        "effect": piece_of([[x for x in paths if not is_music[x]] for paths in found]),
        "clatter": clatter,
        "machine": machine,
        "texture": texture,
        "thuds": thuds,
        "made up": lambda rng: random_sound(rng, RATE),
    }


def in_a_room(samples: Floats, rng: Rng) -> Floats:
    heard = reverberated(samples, rng, longest_echo=0.25)
    heard *= 10 ** (rng.uniform(-45, -20) / 20) / (heard.std() + 1e-9)
    hiss = signal.lfilter([1], [1, -rng.uniform(0.5, 0.98)], rng.normal(size=len(heard)))
    return np.clip(heard + hiss * 10 ** (rng.uniform(-72, -55) / 20) / hiss.std(), -1, 1).astype(np.float32)


def pieces(folder: Path, minutes: float) -> Iterator[Floats]:
    """In no order, so that any stretch is a fair sample of them all."""
    rng, by_kind = np.random.default_rng(0), makers(folder)
    lengths = dict.fromkeys(SHARES, 0)
    while sum(lengths.values()) < minutes * 60 * RATE:
        kind = min(SHARES, key=lambda kind: lengths[kind] / SHARES[kind])
        with suppress(AudioError):
            if (samples := by_kind[kind](rng)).any():
                yield (heard := in_a_room(samples, rng))
                lengths[kind] += len(heard)
