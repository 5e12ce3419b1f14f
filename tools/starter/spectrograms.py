"""Every source as mel power, with what it holds. They are kept in a folder, since making them takes minutes."""

import re
import tomllib
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
import soxr

from edgecil.importing.synthetic import Rng, random_sound
from edgecil.training.detection.household import RATE, clatter, machine, texture, thuds
from edgecil_core.audio.augmentation import require_sound
from edgecil_core.audio.front_end import FrontEnd, first_frames
from edgecil_core.audio.reading import read_chunks
from edgecil_core.datasets.clips import Clip
from edgecil_core.errors import AudioError
from edgecil_core.parallel import map_on_cores
from edgecil_core.progress import track
from edgecil_core.types import Floats, Seconds
from tools.rooms import reverberated
from tools.starter import alarms
from tools.starter.sources import ACTED, HELD_OUT, MUSIC, SPEECH
from tools.starter.teacher import Teacher

LABELS = tomllib.loads(Path(__file__).with_name("labels.toml").read_text())
ALERTS = ("coughing", "crying_baby", "dog", "door_wood_knock", "glass_breaking", "scream", "siren", "smoke_alarm")
# Each with its label, and how many are made.
MADE_UP: dict[str, tuple[Callable[[Rng], Floats], tuple[str, ...], int]] = {
    "smoke alarm": (alarms.smoke_alarm, ("smoke_alarm",), 1_000),
    "plain alarm": (alarms.plain_alarm, ("smoke_alarm",), 300),
    "siren": (alarms.siren, ("siren",), 300),
    "beeps": (alarms.other_beeps, (), 500),
    "plain beeps": (alarms.other_plain_beeps, (), 200),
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
    "plain beeps": ("clock_alarm",),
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
COPIES = {"alert": 8, "chore": 8, "home speech": 4, "esc50": 3}
# So is this share of the plentiful ones, in place of the original. Otherwise a room would be a sign of an alert.
MOVED_SHARE = 0.8
# Of the logarithm of a copy's speed. A chore is still one at any speed, and faster talk stands in for children.
SPEED_SPREADS, USUAL_SPREAD = {"chore": 0.2, SPEECH: 0.16, ACTED: 0.16, "home speech": 0.16}, 0.11
# By kind: the labels that YAMNet may suspect. Where people chose the labels, its mistakes are the ones to unlearn.
OPEN_TO_DOUBT: dict[str | None, Collection[str]] = {
    "effect": LABELS,
    "street": LABELS,
    "esc50": (SPEECH, MUSIC),
    "chore": (SPEECH, MUSIC),
    ACTED: ("breathing", "coughing", "dog", "laughing", "scream", "sneezing", "snoring", MUSIC),
}
ECHO: Seconds = 0.5
LONGEST = 60 * RATE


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
                samples = MADE_UP[Path(clip.path).parent.name][0](rng)
                samples = _at_half_scale(reverberated(samples, rng, ECHO) if rng.random() < MOVED_SHARE else samples)
            else:
                samples = first_frames(read_chunks(clip.path, RATE), LONGEST)[:LONGEST]
            require_sound(mel := self._front_end.spectrogram(samples), self._front_end, clip.path)
        except AudioError:
            return []
        clip, doubts = self._labelled(clip, mel)
        if clip.domain == "made up":
            return [(Entry(clip, doubts, len(mel), False), mel)]
        if copies := COPIES.get("alert" if set(clip.labels) & set(ALERTS) else str(clip.domain), 0):
            mels = [mel, *(self._moved(samples, clip, rng) for _ in range(copies))]
        else:
            mels = [self._moved(samples, clip, rng) if rng.random() < MOVED_SHARE else mel]
        return [(Entry(clip, doubts, len(x), number > 0), x) for number, x in enumerate(mels)]

    def _moved(self, samples: Floats, clip: Clip, rng: Rng) -> Floats:
        speed = np.exp(rng.normal(0, SPEED_SPREADS.get(str(clip.domain), USUAL_SPREAD)))
        return self._front_end.spectrogram(
            _at_half_scale(reverberated(soxr.resample(samples, RATE * speed, RATE), rng, ECHO))
        )

    def _labelled(self, clip: Clip, mel: Floats) -> tuple[Clip, tuple[str, ...]]:
        """Effects are labelled by their names and by YAMNet together."""
        path = Path(clip.path)
        doubts = {label for key in (*clip.labels, path.parent.name) for label in ALIKE.get(key, ())}
        if clip.domain not in OPEN_TO_DOUBT:
            return clip, tuple(sorted(doubts))
        tags = self._teacher.highest_tags(mel)
        scores = {label: max((tags[tag] for tag in words[1:]), default=0) for label, words in LABELS.items()}
        doubts |= {label for label in OPEN_TO_DOUBT[clip.domain] if scores[label] >= SUSPECTS}
        if clip.domain == "effect":
            named = {label for label, words in LABELS.items() if re.search(words[0], path.stem.lower())}
            doubts |= named
            labels = tuple(sorted(label for label in named if scores[label] >= AGREES))
            clip = msgspec.structs.replace(clip, labels=labels)
        return clip, tuple(sorted(doubts - set(clip.labels)))


def _at_half_scale(samples: Floats) -> Floats:
    return (samples * (0.5 / (np.abs(samples).max() + 1e-9))).astype(np.float32)
