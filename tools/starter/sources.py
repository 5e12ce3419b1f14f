"""The starter's recordings. A clip's domain names its kind, and those of fold 5 are never trained on."""

import csv
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from edgecil_core.audio.files import find_audio
from edgecil_core.datasets.clips import Clip
from edgecil_core.datasets.finding import find_clips
from tools.debian import audio_of, unpacked

HELD_OUT = 5
SPEECH, MUSIC, ACTED = "speech", "music", "acted speech"
# Debian 12's packages.
SPEECH_PACKAGES = [f"asterisk-core-sounds-{language}-wav" for language in ("en", "fr", "it", "ru")]
SPEECH_PACKAGES += ["asterisk-prompt-it-menardi-wav", "fillets-ng-data-cs", "klettres-data", "ktuberling-data"]
ACTED_PACKAGE = "flight-of-the-amazon-queen"
OTHER_PACKAGES = """ardentryst asc-music blobwars-data btanks-data caveexpress-data colobot-common-sounds drascula-music
endless-sky-data enigma-data extremetuxracer-data fillets-ng-data flare-game freecol freedink-data freedroidrpg-data
freeorion-data fretsonfire-songs-muldjord fretsonfire-songs-sectoid gcompris-qt-data hedgewars-data hyperrogue-music
lincity-ng-data lmms-common lomiri-sounds lugaru-data marsshooter-data megaglest-data minetest-data openclonk-data
oxygen-sounds planetblupi-common planetblupi-music-ogg scorched3d-data scratch searchandrescue-data sonic-pi-samples
sound-theme-freedesktop starfighter-data supertuxkart-data trackballs-data tuxpaint-stamps-default ufoai-sound
unknown-horizons warmux-data wesnoth-1.16-data wesnoth-1.16-music widelands-data"""
STREET_LABELS = {"dog_bark": "dog", "siren": "siren", "car_horn": "car_horn", "street_music": MUSIC}
CHORE_LABELS = {"breathing": "breathing", "clapping": "clapping", "keyboard": "keyboard_typing", "laughing": "laughing"}


def find_sources(data: Path, folder: Path) -> list[Clip]:
    """None shares a Freesound recording with the scenes' test half."""
    barred = {recording_of(path) for path in find_audio(data / "home" / "test")}
    public = [*_esc50(data), *_streets(data), *_home(data / "home" / "train")]
    # A recording that ESC-50 shares with another dataset stays on ESC-50's side.
    folds = {clip.recording: clip.fold for clip in public if clip.domain == "esc50"}
    kept = (x for x in public if x.recording not in barred)
    refolded = (Clip(x.path, x.labels, x.recording, folds.get(x.recording, x.fold), x.domain) for x in kept)
    return [*refolded, *_debian(folder), *_acted(folder)]


def recording_of(path: Path) -> str:
    """Freesound's id, where the name is UrbanSound8K's or Kitchen20's. A spoken word's is its speaker's."""
    parts = path.stem.split("-")
    if len(parts) == 4 and parts[0].isdigit():
        return parts[0] if parts[2].isdigit() else parts[1]
    return path.stem.split("_")[0] if parts[0] == "word" else str(path)


def _clip(path: Path | str, label: str | None, recording: str, kind: str) -> Clip:
    return Clip(
        str(path), (label,) if label else (), recording, 1 + zlib.crc32(Path(recording).name.encode()) % 5, kind
    )


def _esc50(data: Path) -> Iterator[Clip]:
    for clip in find_clips(data / "esc50"):
        yield Clip(clip.path, clip.labels, Path(clip.path).stem.split("-")[1], clip.fold, "esc50")


def _streets(data: Path) -> Iterator[Clip]:
    """The test half's dogs and sirens are from folds 2 and 3. The rest of fold 3 is left to measure with."""
    with (data / "urbansound8k/metadata/UrbanSound8K.csv").open() as table:
        tested = {x["fsID"] for x in csv.DictReader(table) if x["class"] in ("dog_bark", "siren") and x["fold"] != "1"}
    for clip in find_clips(data / "urbansound8k", (1, 2)):
        if (recording := recording_of(Path(clip.path))) not in tested:
            yield _clip(clip.path, STREET_LABELS.get(clip.label), recording, "street")


def _home(folder: Path) -> Iterator[Clip]:
    """Its dogs and sirens are among the streets already."""
    for path in find_audio(folder / "known"):
        if path.parent.name not in ("dog", "siren"):
            yield _clip(path, path.parent.name, recording_of(path), "alert")
    for path in find_audio(folder / "other"):
        yield _clip(path, CHORE_LABELS.get(path.parent.name), recording_of(path), "chore")
    yield from (_clip(path, SPEECH, recording_of(path), "home speech") for path in find_audio(folder / "talk"))
    yield from (_clip(path, MUSIC, str(path), "home music") for path in find_audio(folder / "music"))


def _debian(folder: Path) -> Iterator[Clip]:
    for package in (*SPEECH_PACKAGES, *OTHER_PACKAGES.split()):
        for path in audio_of(package, folder):
            # Tux Paint's stamps have spoken descriptions beside their sounds.
            if package in SPEECH_PACKAGES or "_desc" in path.name:
                yield _clip(path, SPEECH, f"{package} {path.parent.name}", SPEECH)
            elif re.search("music|songs", str(path.relative_to(folder)).lower()) and path.stat().st_size > 200_000:
                yield _clip(path, MUSIC, str(path), MUSIC)
            else:
                yield _clip(path, None, str(path), "effect")


def _acted(folder: Path) -> Iterator[Clip]:
    """A game's dialogue, which is as lively as a television's. Its archive starts with a table of MP3 files."""
    archive = next(unpacked(ACTED_PACKAGE, folder).rglob("queen.1c")).read_bytes()
    (lines := folder / "dialogue").mkdir(exist_ok=True)
    (count,), row = struct.unpack_from(">H", archive, 13), struct.Struct(">8s4sxII")
    for stem, suffix, start, size in row.iter_unpack(archive[15 : 15 + count * row.size]):
        # A name starts with its scene's. Effects end in a row of S.
        if suffix.startswith(b".SB") and not stem.endswith(b"SS"):
            (path := lines / f"{stem.decode()}.mp3").write_bytes(archive[start : start + size])
            yield _clip(path, SPEECH, f"{ACTED_PACKAGE} {path.name[: 3 if stem.startswith(b'C') else 2]}", ACTED)
