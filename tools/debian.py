"""Audio from Debian's packages."""

import subprocess
from pathlib import Path

from edgecil_core.audio.files import find_audio


def unpacked(package: str, folder: Path) -> Path:
    """It is unpacked in `folder`, once, and not installed."""
    if not (folder / package).exists():
        subprocess.run(["apt-get", "download", package], cwd=folder, check=True)
        subprocess.run(["dpkg-deb", "-x", *folder.glob(f"{package}_*.deb"), folder / package], check=True)
    return folder / package


def audio_of(package: str, folder: Path) -> list[Path]:
    return find_audio(unpacked(package, folder))
