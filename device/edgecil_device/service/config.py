"""The service's settings, and the TOML file that they come from."""

import difflib
import os
import re
import socket
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from edgecil_core import defaults
from edgecil_core.arrays import digest
from edgecil_core.errors import EdgecilError, require_range
from edgecil_core.formats.signing import clean_public_key
from edgecil_core.formats.starter import NAME
from edgecil_core.labels import clean_label
from edgecil_core.types import PathLike, Seconds
from edgecil_device.broker_settings import BrokerSettings
from edgecil_device.sources.opening import kind_of
from edgecil_device.sources.source import SourceOptions
from edgecil_device.state.folder import StateFolder
from edgecil_device.web.loopback import is_loopback

MAX_SOURCES = 64
_MACHINE_IDS = ("/etc/machine-id", "/proc/device-tree/serial-number")


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class SourceSettings(SourceOptions, frozen=True, kw_only=True):
    name: str | None = None
    # As `listen --input`. None is the default microphone.
    input: str | None = None
    domain: str | None = None


class WebSettings(_Section, frozen=True):
    host: str = defaults.HOST
    port: int = defaults.PORT
    token: str | None = None

    def __post_init__(self) -> None:
        require_range("port", self.port, 0, 65_535)
        if not self.token and not is_loopback(self.host):
            raise EdgecilError(f"Serving on {self.host!r} needs a token.", "Set `token` under [web], or pass --token.")


class LogSettings(_Section, frozen=True):
    # By default events.jsonl, in the state's folder.
    file: str | None = None
    megabytes: float = 10

    def __post_init__(self) -> None:
        require_range("size of the log", self.megabytes, 0.002, 100_000)


class ClipSettings(_Section, frozen=True):
    enabled: bool = False
    megabytes: float = 100
    days: float = 7

    def __post_init__(self) -> None:
        require_range("size of the clips", self.megabytes, 0.4, 2_000)
        require_range("number of days to keep clips", self.days, 0.0001, 3_650)


class WebhookSettings(_Section, frozen=True):
    url: str
    token: str | None = None
    ca_file: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"https?://[!-?A-~]+(/[!-~]*)?", self.url) or not (self.token or "").isprintable():
            raise EdgecilError("The webhook's url is not an http or https address.", "Give a password as `token`.")


class Config(_Section, frozen=True):
    name: str | None = None
    model: str | None = None
    state: str | None = None
    engine: str | None = None
    threads: int | None = None
    hop: Seconds = defaults.HOP
    labels: list[str] = []
    threshold: float | dict[str, float] = defaults.THRESHOLD
    hold: float | dict[str, float] = defaults.HOLD
    cooldown: float | dict[str, float] = defaults.COOLDOWN
    trust: list[str] = []
    source: list[SourceSettings] = []
    web: WebSettings = msgspec.field(default_factory=WebSettings)
    log: LogSettings = msgspec.field(default_factory=LogSettings)
    clips: ClipSettings = msgspec.field(default_factory=ClipSettings)
    webhook: WebhookSettings | None = None
    mqtt: BrokerSettings | None = None

    def __post_init__(self) -> None:
        require_range("number of sources", len(self.source), 0, MAX_SOURCES)
        if len(self.sources) < len(self.source):
            raise EdgecilError("Two sources have the same name.", "Give each its own.")
        if [source.input for source in self.source].count("-") > 1:
            raise EdgecilError("Two sources read standard input.", "Keep one.")

    @property
    def sources(self) -> dict[str, SourceSettings]:
        given = self.source or [SourceSettings()]
        unnamed = (f"{kind_of(x.input)}{number if len(given) > 1 else ''}" for number, x in enumerate(given, 1))
        return {clean_label(x.name or name, "source's name"): x for x, name in zip(given, unnamed, strict=True)}

    @property
    def trusted_keys(self) -> list[str]:
        return [clean_public_key(key) for key in self.trust]

    @property
    def device_name(self) -> str:
        """Many Pis share a host name, so by default it ends in a mark of this machine and this state."""
        return clean_label(self.name or f"{socket.gethostname().replace('-', '_')}_{self._mark[:6]}", "device's name")

    @property
    def scope(self) -> str:
        """What this service keeps its own records under, in a state that others may share."""
        return f"service {self.name or ''}"

    @property
    def identity(self) -> str:
        """The same at each start. Two services that run at once differ in their machine, their port or their name."""
        own = [self._mark, self.device_name, self.web.host, self.web.port, [x.input for x in self.source]]
        # With neither a port nor a name of its own, there may be several that are alike.
        return digest(msgspec.json.encode(own if self.web.port or self.name else [own, os.getpid()]))

    @property
    def _mark(self) -> str:
        ids = b"".join(path.read_bytes() for path in map(Path, _MACHINE_IDS) if path.is_file())
        return digest(ids + bytes(StateFolder(self.state).main))


def read_config(path: PathLike | None, default_model: str | None = None, **options: Any) -> Config:
    """`options` are those of `edgecil serve`, and replace what the file says. `input` may be a list."""
    fields: dict[str, Any] = {"model": default_model} | ({} if path is None else _read_toml(Path(path)))
    inputs = options.pop("input", [])
    try:
        web, source = (
            _take(options, names) for names in (("host", "port", "token"), ("domain", *SourceOptions.__struct_fields__))
        )
        named = [{"input": x} for x in (inputs if isinstance(inputs, list) else [inputs])]
        sources = named or fields.get("source") or [{}]
        fields |= options | {"web": fields.get("web", {}) | web, "source": [x | source for x in sources]}
        return msgspec.convert(fields, Config, strict=False)
    except TypeError as error:
        raise EdgecilError(
            f"{path} cannot be used.", "Write [web] for the page, and [[source]] for each source."
        ) from error
    except msgspec.ValidationError as error:
        raise EdgecilError(f"{path or 'The settings'} cannot be used: {error}.", _guess(str(error))) from error


def _take(options: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        fields = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise EdgecilError(f"Cannot read {path}: {error.strerror}.", "Check its name.") from error
    except UnicodeError as error:
        raise EdgecilError(f"{path} is not in UTF-8.", "Save it again as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise EdgecilError(f"{path} is not TOML: {error}.", 'Text needs plain quotes, as in name = "hall".') from error
    if isinstance(fields.get("source"), dict):
        fields["source"] = [fields["source"]]
    # A service has no telling what folder it starts in, so paths start from the file's.
    places = [(fields, "model"), (fields, "state"), (fields.get("log"), "file"), (fields.get("mqtt"), "ca_file")]
    sources = fields["source"] if isinstance(fields.get("source"), list) else []
    places += [(section, "ca_file") for section in (fields.get("webhook"), *sources)]
    for section, key in places:
        if isinstance(section, dict) and isinstance(section.get(key), str) and (key, section[key]) != ("model", NAME):
            section[key] = str(path.absolute().parent / Path(section[key]).expanduser())
    return fields


def _guess(problem: str) -> str:
    sections = Config, SourceSettings, WebSettings, LogSettings, ClipSettings, WebhookSettings, BrokerSettings
    unknown = re.search("unknown field `(.*?)`", problem)
    close = unknown and difflib.get_close_matches(
        unknown[1].lower(), {x for s in sections for x in s.__struct_fields__}, 1
    )
    if unknown and close:
        return "It belongs under another heading." if close[0] == unknown[1] else f"Did you mean `{close[0]}`?"
    return "docs/service.md lists the settings."
