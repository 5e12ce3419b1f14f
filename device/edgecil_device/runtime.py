"""The model that is in force: the one that the user named, or a bundle that an update has put in its place."""

import msgspec

from edgecil.core import starter, storage
from edgecil.core.bundle import Bundle
from edgecil.core.run import Run
from edgecil_device.classifier import Classifier
from edgecil_device.database import Database
from edgecil_device.following import Following
from edgecil_device.memory import Memory
from edgecil_device.snapshot import Wanted
from edgecil_device.state import State

BUNDLE = "bundle"


class Runtime(Following[Classifier]):
    def __init__(
        self, named: Bundle | Run, database: Database, engine: str | None, threads: int | None, wanted: Wanted | None
    ) -> None:
        super().__init__(database, self._load)
        self.named, self.database = named, database
        self._engine, self._threads, self._wanted = engine, threads, wanted
        self._loaded: tuple[object, Classifier] | None = None
        # A bundle that is copied over the named one by hand has another place, and so is not hidden by an update.
        infos = [domain.info for domain in named.domains.values()]
        self.place = storage.digest(msgspec.json.encode([type(named).__name__, infos]))[:16]
        if isinstance(named, Bundle) and named.shipped:
            self.place = starter.NAME

    def classifier_for(self, model: Bundle | Run) -> Classifier:
        memory = Memory(model, State(self.database, model), self._wanted)
        memory.current()
        return Classifier(model, memory, self._engine, self._threads)

    def _load(self) -> Classifier:
        with self.database.reading() as records:
            query = "SELECT id, sha256 FROM records WHERE kind = ? AND space = ? ORDER BY id DESC"
            latest = records.execute(query, (BUNDLE, self.place)).fetchone() if records else None
            if self._loaded and self._loaded[0] == latest:
                return self._loaded[1]
            model = Bundle.unpack(records.value(latest[0], bytes)) if records and latest else self.named
        classifier = self.classifier_for(model)
        classifier.choice = self._loaded[1].choice if self._loaded else None
        self._loaded = latest, classifier
        return classifier
