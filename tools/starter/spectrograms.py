"""Every source as mel power, with what it holds. They are kept in a folder, since making them takes minutes."""

import re
import tomllib
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
import soxr
from scipy import signal

from edgecil.importing.synthetic import Rng, random_sound
from edgecil.training.detection.household import RATE, clatter, machine, texture, thuds
from edgecil_core.audio.augmentation import require_sound
from edgecil_core.audio.front_end import FrontEnd, first_frames
from edgecil_core.audio.reading import read_chunks
from edgecil_core.datasets.clips import Clip
from edgecil_core.errors import AudioError
from edgecil_core.parallel import map_on_cores
from edgecil_core.progress import track
from edgecil_core.types import Floats
from tools.starter import alarms
from tools.starter.sources import HELD_OUT, MUSIC, SPEECH
from tools.starter.teacher import Teacher

LABELS = tomllib.loads(Path(__file__).with_name("labels.toml").read_text())
ALERTS = ("coughing", "crying_baby", "dog", "door_wood_knock", "glass_breaking", "scream", "siren", "smoke_alarm")
# Each with its label, and how many are made.
MADE_UP: dict[str, tuple[Callable[[Rng], Floats], tuple[str, ...], int]] = {
    "smoke alarm": (alarms.smoke_alarm, ("smoke_alarm",), 1_000),
    "siren": (alarms.siren, ("siren",), 300),
    "beeps": (alarms.other_beeps, (), 500),
    "clatter": (clatter, (), 600),
    "machine": (machine, (), 300),
    "texture": (texture, (), 300),
    "thuds": (thuds, (), 200),
    "anything": (lambda rng: random_sound(rng, RATE), (), 800),
}
# By a clip's label, folder or kind: the labels that it may or may not deserve.
ALIKE = {
    "smoke_alarm": ("clock_alarm",),
    "beeps": ("clock_alarm",),
    "thuds": ("door_wood_knock", "footsteps"),
    "door-opening": ("door_wood_creaks",),
    "eat": ("drinking_sipping",),
    "dishwasher": ("washing_machine",),
    "yawn": ("breathing",),
    "water": ("pouring_water", "water_drops"),
    "water-flowing": ("pouring_water", "water_drops"),
    "clean-dishes": ("pouring_water", "water_drops"),
}
# YAMNet's scores, at which a file that is named for a label gets it, and at which any other may hold it.
AGREES, SUSPECTS = 0.2, 0.15
# Scarce recordings are also played at other speeds in other rooms, which mel power can only imitate.
COPIES = {"alert": 8, "chore": 4, "home speech": 2, "esc50": 2}
LONGEST = 90 * RATE


class Entry(msgspec.Struct, frozen=True):
    clip: Clip
    doubts: tuple[str, ...]
    frames: int
    is_copy: bool


def gather(
    clips: Sequence[Clip], folder: Path, front_end: FrontEnd, teacher: Callable[[], Teacher]
) -> list[tuple[Entry, Floats]]:
    index, store = folder / "clips.json", folder / "mels.f32"
    if not index.exists():
        clips, entries = [*clips, *_made_up()], []
        with store.open("wb") as file:
            results = map_on_cores(lambda: _Reader(front_end, teacher()).read, clips)
            for found in track(results, "reading", True, len(clips)):
                entries += [entry for entry, _ in found]
                file.writelines(mel.tobytes() for _, mel in found)
        index.write_bytes(msgspec.json.encode(entries))
    entries = msgspec.json.decode(index.read_bytes(), type=list[Entry])
    mels = np.asarray(np.memmap(store, np.float32, "r")).reshape(-1, front_end.settings.bands)
    return list(zip(entries, np.split(mels, np.cumsum([entry.frames for entry in entries])), strict=False))


def _made_up() -> Iterator[Clip]:
    for name, (_, labels, count) in MADE_UP.items():
        for number in range(count):
            yield Clip(f"{name}/{number}", labels, f"{name}/{number}", HELD_OUT if number % 10 == 0 else 1, "made up")


class _Reader:
    def __init__(self, front_end: FrontEnd, teacher: Teacher) -> None:
        self._front_end, self._teacher = front_end, teacher

    def read(self, clip: Clip) -> list[tuple[Entry, Floats]]:
        rng = np.random.default_rng(zlib.crc32(Path(clip.path).name.encode() + Path(clip.path).parent.name.encode()))
        try:
            if clip.domain == "made up":
                samples = _in_a_room(MADE_UP[Path(clip.path).parent.name][0](rng), rng)
            else:
                samples = first_frames(read_chunks(clip.path, RATE), LONGEST)[:LONGEST]
            require_sound(mel := self._front_end.spectrogram(samples), self._front_end, clip.path)
        except AudioError:
            return []
        clip, doubts = self._labelled(clip, mel)
        copies = COPIES.get("alert" if set(clip.labels) & set(ALERTS) else str(clip.domain), 0)
        mels = [mel]
        for _ in range(copies * (clip.domain != "made up")):
            faster = soxr.resample(samples, RATE * np.exp(rng.normal(0, 0.11)), RATE)
            mels.append(self._front_end.spectrogram(_in_a_room(faster, rng)))
        return [(Entry(clip, doubts, len(x), number > 0), x) for number, x in enumerate(mels)]

    def _labelled(self, clip: Clip, mel: Floats) -> tuple[Clip, tuple[str, ...]]:
        """Effects are labelled by their names and by YAMNet together."""
        path = Path(clip.path)
        doubts = {label for key in (*clip.labels, path.parent.name) for label in ALIKE.get(key, ())}
        if clip.domain not in ("effect", "street", "esc50", "chore"):
            return clip, tuple(sorted(doubts))
        tags = self._teacher.highest_tags(mel)
        scores = {label: max((tags[tag] for tag in words[1:]), default=0) for label, words in LABELS.items()}
        # Where people chose the labels, YAMNet's mistakes are the very ones to unlearn.
        open_to_doubt = LABELS if clip.domain in ("effect", "street") else (SPEECH, MUSIC)
        doubts |= {label for label in open_to_doubt if scores[label] >= SUSPECTS}
        if clip.domain == "effect":
            named = {label for label, words in LABELS.items() if re.search(words[0], path.stem.lower())}
            doubts |= named
            labels = tuple(sorted(label for label in named if scores[label] >= AGREES))
            clip = msgspec.structs.replace(clip, labels=labels)
        return clip, tuple(sorted(doubts - set(clip.labels)))


def _in_a_room(samples: Floats, rng: Rng) -> Floats:
    seconds = np.arange(RATE // 2) / RATE
    response = rng.normal(size=len(seconds)) * 10 ** (-3 * seconds / rng.uniform(0.1, 0.8))
    response *= 10 ** (rng.uniform(-18, 5) / 20) / np.linalg.norm(response)
    response[0] = 1
    heard = signal.fftconvolve(samples.astype(np.float32), response.astype(np.float32))
    return heard * np.float32(0.5 / (np.abs(heard).max() + 1e-9))
