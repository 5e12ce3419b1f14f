"""The unit file, and the messages that tell systemd that the service is alive."""

import getpass
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

from edgecil.core.errors import EdgecilError
from edgecil.core.units import PathLike
from edgecil_device.database import Database
from edgecil_device.service.config import read_config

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


def unit(config: PathLike | None = None) -> str:
    """A unit that serves `config` as the present user, with this Python and this user's state."""
    settings = read_config(config)
    if any(source.input == "-" for source in settings.source):
        raise EdgecilError("A service has no standard input to listen to.", "Name a microphone or a camera.")
    arguments = [] if config is None else [str(Path(config).absolute())]
    arguments += [] if settings.state else ["--state", str(Database(None).path.parent)]
    command = " ".join(
        [_quoted(sys.executable), "-P -m edgecil serve", *(_quoted(x).replace("$", "$$") for x in arguments)]
    )
    return _UNIT.format(user=getpass.getuser(), uid=os.getuid(), command=command)


def notify(message: str) -> None:
    """Does nothing outside systemd. A name that starts with @ is an abstract socket's."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def _quoted(word: str) -> str:
    escaped = "".join(f"\\x{ord(c):02x}" if c in '"\\' or c < " " else c for c in word)
    return f'"{escaped.replace("%", "%%")}"'
