"""The unit file, and the messages that tell systemd that the service is alive."""

import getpass
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from edgecil_core.errors import EdgecilError
from edgecil_core.formats.starter import is_starter, open_model
from edgecil_core.formats.storage import require_replaceable
from edgecil_core.types import PathLike
from edgecil_device.service.config import read_config
from edgecil_device.state.folder import StateFolder

_UNIT = """[Unit]
Description=edgecil sound classifier
After=network.target sound.target
StartLimitIntervalSec=0

[Service]
Type=notify
User={user}
SupplementaryGroups=audio
# Where PipeWire and PulseAudio have their sockets.
Environment=XDG_RUNTIME_DIR=/run/user/{uid}
ExecStart={command}
WatchdogSec=30
Restart=always
RestartSec=2
NoNewPrivileges=yes
# A core dump would hold audio.
LimitCORE=0

[Install]
WantedBy=multi-user.target
"""


def unit(config: PathLike | None = None, out: PathLike | None = None) -> str:
    """A unit that serves `config` as `edgecil serve` would here: with this user, Python, state and $EDGECIL_MODEL.

    It is also written to `out`.
    """
    settings = read_config(config)
    if any(source.input == "-" for source in settings.source):
        raise EdgecilError("A service has no standard input to listen to.", "Name a microphone or a camera.")
    if os.environ.get("EDGECIL_TOKEN") not in (None, "", settings.web.token):
        raise EdgecilError(
            "The service would not have the token in EDGECIL_TOKEN, and any user can read a unit.",
            "Set `token` under [web] in the configuration.",
        )
    arguments = [] if config is None else [str(Path(config).absolute())]
    if not settings.model and (model := os.environ.get("EDGECIL_MODEL")) and not is_starter(model):
        open_model(model)
        arguments += ["--model", str(Path(model).absolute())]
    arguments += [] if settings.state else ["--state", str(StateFolder(None).path)]
    command = " ".join(
        [_quoted(sys.executable), "-P -m edgecil serve", *(_quoted(x).replace("$", "$$") for x in arguments)]
    )
    text = _UNIT.format(user=getpass.getuser(), uid=os.getuid(), command=command)
    if out is not None:
        if Path(out).is_file():
            require_replaceable(out, b"\nDescription=edgecil", 1_000)
        Path(out).write_text(text, "utf-8")
    return text


def notify(message: str) -> None:
    """Does nothing outside systemd. A name that starts with @ is an abstract socket's."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def _quoted(word: str) -> str:
    escaped = "".join(f"\\x{ord(c):02x}" if c in '"\\' or c < " " else c for c in word)
    return f'"{escaped.replace("%", "%%")}"'
