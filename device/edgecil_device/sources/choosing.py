"""Which microphone a name means."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import platformdirs

from edgecil_core.arrays import digest
from edgecil_core.errors import EdgecilError

SOUND_CARDS = Path("/proc/asound")
# ALSA numbers its cards in the order that it finds them, so this part of a name may change at any boot.
_NUMBER = re.compile(r"\s*\((?:plug)?hw:(\d+),(\d+)\)$")
_CARD = re.compile(r"^ *(\d+) \[.*\]: .*? - (.*)\n(?:.* at (usb-[^,\s]+))?", re.MULTILINE)
_seen_twice: set[str] = set()


class Microphone(msgspec.Struct, frozen=True):
    name: str
    # PortAudio's. None for one that is busy, which it leaves out of its list.
    index: int | None = None
    # The sound system, such as ALSA. Windows has four, which each list every microphone.
    system: str = "ALSA"
    channels: int = 0
    rate: int = 0
    is_default: bool = False
    # The USB socket that it is plugged into.
    port: str | None = None
    # Of a busy one: the program that holds it.
    holder: str | None = None

    @property
    def kind(self) -> str:
        """The name that twins share."""
        return _NUMBER.sub("", self.name)

    @property
    def alsa_name(self) -> str:
        return "hw:{},{}".format(*number) if (number := _number_of(self.name)) else self.name

    @property
    def lasting_name(self) -> str:
        return f"{self.kind} at {self.port}" if self.port else self.name


def with_sound_cards(listed: Sequence[Microphone]) -> list[Microphone]:
    """PortAudio's list, with what Linux knows besides: each one's port, and those that are busy."""
    by_number = {_number_of(microphone.name): microphone for microphone in listed}
    microphones = list(listed)
    for card, card_name, port in _CARD.findall(_read(SOUND_CARDS / "cards")):
        for folder in sorted(SOUND_CARDS.glob(f"card{card}/pcm*c")):
            device = folder.name[3:-1]
            if known := by_number.get((card, device)):
                microphones[microphones.index(known)] = msgspec.structs.replace(known, port=port or None)
            elif owner := re.search(r"owner_pid\s*: (\d+)", _read(folder / "sub0" / "status")):
                program = _read(SOUND_CARDS.parent / owner[1] / "comm").strip() or "another program"
                name = f"{card_name}: {_part_name(folder, card_name)} (hw:{card},{device})"
                microphones.append(Microphone(name, port=port or None, holder=f"{program} (process {owner[1]})"))
    note_twins(microphone.name for microphone in microphones)
    return microphones


def note_twins(names: Iterable[str]) -> None:
    """Remembers which kinds there are two of. Once one is unplugged, nothing else shows that the other is not it."""
    numbers = defaultdict(set)
    for name in filter(_NUMBER.search, names):
        numbers[_NUMBER.sub("", name)].add(_number_of(name))
    for kind in (kind for kind in numbers if len(numbers[kind]) > 1):
        _seen_twice.add(kind)
        with suppress(OSError):
            _mark_of(kind).parent.mkdir(0o700, parents=True, exist_ok=True)
            _mark_of(kind).touch()


def names_of(microphones: Sequence[Microphone]) -> list[str]:
    """What to call each."""
    return list(dict.fromkeys(x.lasting_name if _has_twin(x.kind) else x.name for x in microphones))


def choose(microphones: Sequence[Microphone], wanted: str | None) -> Microphone:
    """None is the default. `wanted` is never repeated in a message, since it may be a mistyped address."""
    if not microphones:
        files = ", and no file of that name" if wanted else ""
        raise EdgecilError(f"No microphone was found{files}.", "Plug one in, or give a file.")
    found = _default(microphones) if wanted is None else _matches(microphones, wanted.strip())
    found = [microphone for microphone in found if microphone.system == found[0].system]
    if len(found) > 1:
        raise EdgecilError(f"Several microphones have that name: {_listed(found)}.", "Give more of it.")
    if not found:
        missing = "no default microphone" if wanted is None else "no file and no microphone of that name"
        raise EdgecilError(f"There is {missing}. The microphones are {_listed(microphones)}.", "Name one with --input.")
    if found[0].holder:
        raise EdgecilError(
            f"The microphone {found[0].name!r} is busy: {found[0].holder} holds it.",
            "Stop that program, or share the microphone through a sound server such as PipeWire.",
        )
    return found[0]


def _default(microphones: Sequence[Microphone]) -> list[Microphone]:
    """Where ALSA's own default cannot be opened, PortAudio offers the first card that can. That may be another one."""
    default = [microphone for microphone in microphones if microphone.is_default]
    if default and not _number_of(default[0].name):
        return default
    busy = [microphone for microphone in microphones if microphone.holder]
    return sorted(default + busy, key=lambda x: tuple(map(int, _number_of(x.name) or ())))[:1]


def _matches(microphones: Sequence[Microphone], wanted: str) -> list[Microphone]:
    if wanted.isdecimal():
        return [x for x in microphones if x.index == int(wanted)]
    if exact := [x for x in microphones if wanted in (x.name, x.lasting_name, x.port, f"{x.name}, {x.system}")]:
        return exact
    kind = _NUMBER.sub("", wanted)
    words = re.compile(".*".join(map(re.escape, kind.split())), re.IGNORECASE)
    found = [x for x in microphones if words.search(f"{x.name}, {x.system}")]
    if kind == wanted:
        return found
    same_number = [x for x in found if _number_of(x.name) == _number_of(wanted)]
    return same_number or [x for x in found if not _has_twin(x.kind)]


def _part_name(folder: Path, card_name: str) -> str:
    """PortAudio leaves out the words that a part's name shares with its card's."""
    stated = re.search(r"^name: (.*)", _read(folder / "info"), re.MULTILINE)
    words = stated[1].split() if stated else []
    for word in card_name.split():
        if words[:1] != [word]:
            break
        words.pop(0)
    return " ".join(words) or "-"


def _listed(microphones: Sequence[Microphone]) -> str:
    return ", ".join(map(repr, names_of(microphones)))


def _number_of(name: str) -> tuple[str, ...] | None:
    return match.groups() if (match := _NUMBER.search(name)) else None


def _has_twin(kind: str) -> bool:
    return kind in _seen_twice or _mark_of(kind).exists()


def _mark_of(kind: str) -> Path:
    return platformdirs.user_data_path("edgecil") / f"twins-{digest(kind.encode())[:12]}"


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""
