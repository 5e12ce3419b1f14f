"""A device's state. Every change goes to a backup too, from which a damaged state is rebuilt."""

import logging
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from edgecil_core.errors import EdgecilError, StateError
from edgecil_core.types import PathLike
from edgecil_device.event import Event
from edgecil_device.state.database import Damaged, Locked, RecordFile, explained, opened
from edgecil_device.state.events import EventStore
from edgecil_device.state.folder import StateFolder, remove_files
from edgecil_device.state.records import Records
from edgecil_device.state.repair import Repair, giving_up_on_damage, verified_token

# A state of up to this size is read through whenever it is opened.
QUICKLY_VERIFIED_BYTES = 4_000_000
Result = TypeVar("Result")

logger = logging.getLogger("edgecil")


class Store:
    """A job may run twice, where the first run meets damage. Without `may_mend`, reading never changes a file."""

    def __init__(self, folder: PathLike | None, may_mend: bool = True) -> None:
        self._may_mend = may_mend
        self.folder = StateFolder(folder)
        self.events = EventStore(self.folder)
        self._repair = Repair(self.folder, self.events)
        # Why the last event could not be stored.
        self.event_problem: str | None = None
        # Where the file can neither be used nor be mended: what it holds, and its stamp at that time.
        self._stand_in: tuple[Records, object] | None = None

    @property
    def problem(self) -> str | None:
        return " ".join(filter(None, (*self._repair.notices.values(), self.event_problem))) or None

    def stamp(self) -> object:
        """Differs whenever either file was written to, or tampered with."""
        return _stamp_of(self.folder.main), _stamp_of(self.folder.backup)

    def token(self) -> str:
        """That of the records, without listing them."""
        return self._look(RecordFile.token, lambda records: records.token)

    def read(self, job: Callable[[Records], Result]) -> Result:
        """It makes no file, unless one has to be mended or brought up to this release's format."""
        return self._look(lambda file: job(file.records()), job)

    def write(self, job: Callable[[Records], Result]) -> Result:
        """Stores what `job` changes, unless it raises. When this returns, the change is on the disk twice."""
        with self.folder.locked():
            if not self.folder.main.exists():
                self._repair.start_anew()
            try:
                return self._write(job)
            except Damaged as damage:
                self._repair.rebuild(damage)
            with giving_up_on_damage():
                return self._write(job)

    def check(self, thoroughly: bool = False) -> None:
        """Brings the backup up to date, and mends what it finds. It leaves a state alone that is being written."""
        with suppress(StateError, OSError), giving_up_on_damage():
            if not (self._may_mend and self.folder.main.exists()):
                return
            thoroughly = thoroughly or self.folder.main.stat().st_size <= QUICKLY_VERIFIED_BYTES
            with suppress(Damaged, StateError):
                if verified_token(self.folder.main, thoroughly) == verified_token(self.folder.backup, thoroughly):
                    return
            with self.folder.locked(patience=0):
                self._repair.mend(thoroughly)

    def keep_event(self, event: Event) -> Event:
        """With its id, if it can be stored. A full or read-only disk must not stop detection."""
        try:
            if not self.folder.main.exists():
                self.write(lambda _: None)
            event = self.events.add(event)
            self.event_problem = None
        except EdgecilError as error:
            if not self.event_problem:
                logger.warning("Events cannot be stored for correcting. %s", error)
            self.event_problem = error.message
        return event

    def start_history(self, earlier: Iterable[Event]) -> None:
        """`earlier` is read only the first time."""
        if not self.folder.main.exists():
            self.write(lambda _: None)
        self.events.start_history(earlier)

    def erase_traces(self, labels: Collection[str | None], embeddings: Collection[bytes]) -> None:
        """Removes such events with their clips, and the damaged files, which may hold anything that the state did."""
        self.folder.clips.remove(self.events.erase(labels, embeddings))
        with explained(self.folder.path):
            remove_files(*self.folder.damaged_files())

    def _look(self, in_file: Callable[[RecordFile], Result], in_memory: Callable[[Records], Result]) -> Result:
        main = self.folder.main
        if not os.path.lexists(main):
            self._clear_leftovers()
            return in_memory(Records())
        if self._stand_in and self._stand_in[1] == self.stamp():
            return in_memory(self._stand_in[0])
        for is_first_try in (True, False):
            try:
                with opened(main) as file:
                    return in_file(file)
            except (Damaged, StateError) as error:
                if isinstance(error, Locked) or not (main.is_file() and os.access(main, os.R_OK)):
                    raise
                if is_first_try and self._may_mend:
                    with suppress(StateError, Damaged), self.folder.locked():
                        self._repair.mend(thoroughly=True)
        stamp = self.stamp()
        self._stand_in = self._repair.read_into_memory(), stamp
        return in_memory(self._stand_in[0])

    def _write(self, job: Callable[[Records], Result]) -> Result:
        with opened(self.folder.main, "write") as file:
            records = file.records()
            before = list(records.entries)
            result = job(records)
            if records.entries != before:
                # The backup first, so that it never lacks what was reported as saved.
                self._repair.back_up(records)
                file.become(records)
        return result

    def _clear_leftovers(self) -> None:
        with suppress(StateError):
            if self._may_mend and self.folder.leftovers():
                with self.folder.locked():
                    remove_files(*([] if self.folder.main.exists() else self.folder.leftovers()))


def _stamp_of(path: Path) -> tuple[int, ...]:
    try:
        found = path.stat()
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
