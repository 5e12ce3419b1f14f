"""The files of a state, and the lock that one writer at a time holds on them."""

import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import platformdirs

from edgecil_core.types import PathLike, Seconds
from edgecil_device.state.clips import ClipStore
from edgecil_device.state.database import LOCK_SECONDS, explained

# Of each file. A card that keeps failing must not be filled with them.
KEPT_DAMAGED = 5


class StateFolder:
    def __init__(self, path: PathLike | None) -> None:
        self.path = Path(platformdirs.user_data_path("edgecil") if path is None else path).absolute()
        self.main = self.path / "state.sqlite"
        self.backup = self.path / "state.backup.sqlite"
        # Events are written often. In a file of their own, they neither wait for a lesson nor put one at risk.
        self.events = self.path / "events.sqlite"
        self.clips = ClipStore(self.path / "event-clips")

    @contextmanager
    def locked(self, patience: Seconds = LOCK_SECONDS) -> Iterator[None]:
        """The lock is SQLite's, on a file that stays empty. The main file may be damaged, or be replaced."""
        lock = self.path / "state.lock"
        with explained(lock):
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            if lock.is_file() and lock.stat().st_size:
                lock.unlink()
        with explained(lock), closing(sqlite3.connect(lock, timeout=patience, isolation_level=None)) as connection:
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN EXCLUSIVE")
            yield

    def keep_damaged(self, path: Path) -> Path:
        """Gives the file a second name, and returns that. Its journal goes with it."""
        kept = self.path / f"{path.stem}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{time.time_ns() % 10**9:09}.sqlite"
        try:
            os.link(path, kept)
        except OSError:  # FAT has no links.
            shutil.copyfile(path, kept)
        with suppress(FileNotFoundError):
            journal_of(path).rename(journal_of(kept))
        remove_files(*sorted(self.path.glob(f"{path.stem}.damaged-*.sqlite"))[:-KEPT_DAMAGED])
        return kept

    def damaged_files(self) -> list[Path]:
        return sorted(self.path.glob("*.damaged-*.sqlite"))

    def leftovers(self) -> list[Path]:
        """What must go too where the user has deleted the main file, which is how everything is erased."""
        clips = (clip.path for clip in self.clips.files().values())
        paths = self.backup, self.events, journal_of(self.main), *self.damaged_files(), *clips
        return [path for path in paths if path.exists()]


def journal_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")


def remove_files(*paths: Path) -> None:
    """A journal that was left behind would be applied to the next file of that name."""
    for path in paths:
        journal_of(path).unlink(missing_ok=True)
        path.unlink(missing_ok=True)
