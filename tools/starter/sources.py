"""The starter's audio: ESC-50 with its labels, and much more without."""

import csv
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from edgecil.importing.synthetic import random_sound
from edgecil_core.audio.augmentation import Spectrogram, require_sound
from edgecil_core.audio.front_end import FrontEnd, first_frames
from edgecil_core.datasets.clips import Clip
from edgecil_core.datasets.finding import find_clips
from edgecil_core.errors import AudioError
from tools.debian import audio_of

SPEECH, MUSIC = "speech", "music"
# Debian 12's packages.
SPEECH_PACKAGES = [f"asterisk-core-sounds-{language}-wav" for language in ("en", "fr", "it", "ru")]
SPEECH_PACKAGES += ["fillets-ng-data-cs", "klettres-data", "ktuberling-data"]
OTHER_PACKAGES = """btanks-data caveexpress-data colobot-common-sounds drascula-music fillets-ng-data hyperrogue-music
lincity-ng-data lugaru-data megaglest-data oxygen-sounds scorched3d-data scratch searchandrescue-data sonic-pi-samples
sound-theme-freedesktop supertuxkart-data tuxpaint-stamps-default warmux-data wesnoth-1.16-data widelands-data"""
SYNTHETIC_SOUNDS = 1_500
MOST_FRAMES = 6_000
# A file in a folder named music is an effect if it is shorter.
MUSIC_FRAMES = 3_000


def gather(data: Path, folder: Path, front_end: FrontEnd) -> dict[Clip, Spectrogram]:
    """Every source. Their spectrograms are kept in `folder`. A clip's domain names its kind."""
    index, store = folder / "clips.json", folder / "mels.f32"
    if not index.exists():
        kept = []
        with store.open("wb") as file:
            for clip in (*_public_clips(data), *_debian_clips(folder)):
                try:
                    mel = first_frames(front_end.mel_chunks(clip.path), MOST_FRAMES)[:MOST_FRAMES]
                    require_sound(mel, front_end, clip.path)
                except AudioError:
                    continue
                if clip.domain == "effect" and len(mel) >= MUSIC_FRAMES and "music" in clip.path.lower():
                    clip = msgspec.structs.replace(clip, labels=(MUSIC,), domain=MUSIC)
                kept.append((clip, len(mel)))
                file.write(mel.tobytes())
        index.write_bytes(msgspec.json.encode(kept))
    clips, lengths = zip(*msgspec.json.decode(index.read_bytes(), type=list[tuple[Clip, int]]), strict=True)
    mels = np.asarray(np.memmap(store, np.float32, "r")).reshape(-1, front_end.settings.bands)
    found, rng = dict(zip(clips, np.split(mels, np.cumsum(lengths)), strict=False)), np.random.default_rng(1)
    for name in map(str, range(SYNTHETIC_SOUNDS)):
        found[Clip(name, (), name, domain="synthetic")] = front_end.spectrogram(random_sound(rng, 16_000))
    return {clip: Spectrogram(mel, front_end) for clip, mel in found.items()}


def _public_clips(data: Path) -> Iterator[Clip]:
    esc50, street = find_clips(data / "esc50"), find_clips(data / "urbansound8k")
    yield from (msgspec.structs.replace(clip, domain="esc50") for clip in esc50)
    # Recordings with a dog are for testing, and ESC-50 has some of the same recordings.
    with (data / "urbansound8k/metadata/UrbanSound8K.csv").open() as table:
        barred = {row["fsID"] for row in csv.DictReader(table) if row["class"] == "dog_bark"}
    barred |= {clip.recording for clip in esc50}
    yield from (Clip(clip.path, (), clip.recording, domain="street") for clip in street if clip.recording not in barred)


def _debian_clips(folder: Path) -> Iterator[Clip]:
    for package in (*SPEECH_PACKAGES, *OTHER_PACKAGES.split()):
        for path in audio_of(package, folder):
            # Tux Paint's stamps have spoken descriptions beside their sounds.
            spoken = package in SPEECH_PACKAGES or "_desc" in path.name
            yield Clip(str(path), (SPEECH,) * spoken, str(path), domain=SPEECH if spoken else "effect")
