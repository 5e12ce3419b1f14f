"""Keeps a state's backup in step, and makes either file anew from the other. Callers hold the folder's lock."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edgecil_core.errors import StateError
from edgecil_core.formats.storage import sync_folder
from edgecil_device.state.database import Damaged, explained, opened
from edgecil_device.state.events import EventStore
from edgecil_device.state.folder import StateFolder, journal_of, remove_files
from edgecil_device.state.records import Records
from edgecil_device.state.salvage import salvaged


class Repair:
    def __init__(self, folder: StateFolder, events: EventStore) -> None:
        self.folder, self.events = folder, events
        # What the user should know of each file's last damage.
        self.notices: dict[Path, str] = {}

    def start_anew(self) -> None:
        remove_files(*self.folder.leftovers())
        self._put_in_place(self._write_apart(Records()))
        self.back_up(Records())

    def mend(self, thoroughly: bool) -> None:
        """Another process may have done it meanwhile."""
        try:
            verified_token(self.folder.main, thoroughly)
            self._mend_backup(thoroughly)
        except Damaged as damage:
            self.rebuild(damage)

    def rebuild(self, damage: Damaged) -> None:
        main, backup = self.folder.main, self.folder.backup
        with giving_up_on_damage(), explained(main):
            with salvaged(main, backup) as salvage:
                unfinished = self._write_apart(salvage.records)
                cause = "parts of it cannot be read" if salvage.is_early else damage
                account = salvage.account
            kept = self.folder.keep_damaged(main) if salvage.was_damaged else None
            if salvage.events:
                self.events.start_with(salvage.events)
            self._put_in_place(unfinished)
            if kept:
                self._tell(
                    self.folder.main,
                    f"The state was damaged: {cause}. It is kept as {kept}, and was rebuilt. {account}",
                )
        with suppress(StateError, Damaged):
            self._mend_backup()

    def read_into_memory(self) -> Records:
        """For a disk that cannot be written, as when it went read-only after a kill, or that must not be."""
        with giving_up_on_damage(), salvaged(self.folder.main, self.folder.backup) as salvage:
            data = {entry: bytes(salvage.records.data(entry)) for entry in salvage.records.entries}
            if salvage.was_damaged:
                self._tell(
                    self.folder.main,
                    f"The state at {self.folder.main} needs mending, and was not written. {salvage.account}",
                )
        return Records(data, lambda entry: iter([data[entry]]))

    def back_up(self, records: Records) -> None:
        for is_first_try in (True, False):
            try:
                with opened(self.folder.backup, "create") as file:
                    return file.become(records)
            except Damaged as damage:
                if damage.path != self.folder.backup or not is_first_try:
                    raise
                self._discard_backup(damage)

    def _mend_backup(self, thoroughly: bool = True) -> None:
        try:
            if self.folder.backup.exists():
                verified_token(self.folder.backup, thoroughly)
        except Damaged as damage:
            self._discard_backup(damage)
        with opened(self.folder.main) as file:
            self.back_up(file.records())

    def _discard_backup(self, damage: Damaged) -> None:
        # The main file may have a bad record too, of which this holds the only good copy.
        verified_token(self.folder.main, thoroughly=True)
        with explained(self.folder.backup):
            kept = self.folder.keep_damaged(self.folder.backup)
            remove_files(self.folder.backup)
        self._tell(
            self.folder.backup,
            f"The state's backup was damaged: {damage}. It is kept as {kept}, and a new one is made.",
        )

    def _write_apart(self, records: Records) -> Path:
        """A main file appears whole or not at all, so an empty one is known to be damaged."""
        remove_files(unfinished := self.folder.path / "state.new.sqlite")
        try:
            with opened(unfinished, "create") as file:
                file.become(records)
        except StateError:
            remove_files(unfinished)
            raise
        return unfinished

    def _put_in_place(self, unfinished: Path) -> None:
        journal_of(self.folder.main).unlink(missing_ok=True)
        unfinished.replace(self.folder.main)
        sync_folder(self.folder.path)
        sync_folder(self.folder.path.parent)

    def _tell(self, path: Path, notice: str) -> None:
        if notice != self.notices.get(path):
            logging.getLogger("edgecil").warning("%s", notice)
        self.notices = self.notices | {path: notice}


def verified_token(path: Path, thoroughly: bool) -> str:
    with opened(path, patience=0.1) as file:
        if thoroughly:
            file.verify()
        return file.token()


@contextmanager
def giving_up_on_damage() -> Iterator[None]:
    try:
        yield
    except Damaged as damage:
        raise StateError(
            f"The state at {damage.path} is damaged again: {damage}.", "The disk may be failing."
        ) from damage
