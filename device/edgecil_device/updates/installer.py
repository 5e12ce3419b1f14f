"""The one way that an update is installed or taken back. Each is one transaction, so it is whole or not there."""

import threading
from collections.abc import Callable, Collection

import msgspec

from edgecil.core import storage
from edgecil.core.bundle import Bundle
from edgecil.core.domain import FeatureMap
from edgecil.core.errors import EdgecilError
from edgecil.core.parts import Parts
from edgecil.core.update import Offer, Terms, require_size
from edgecil_device.changes import Teach
from edgecil_device.database import Records
from edgecil_device.following import Following
from edgecil_device.installs import INSTALLS, Install, read_installs, revision_of
from edgecil_device.runtime import BUNDLE, Runtime
from edgecil_device.snapshot import Snapshot, chained
from edgecil_device.state import CHANGE, SPACE, KeptSpace
from edgecil_device.updates.checks import checked_record, require_backbone
from edgecil_device.updates.trust import configured_keys, require_signature, trusted_keys

# How many bundles, and adapters of one domain, stay on the device. All but the last are there to roll back to.
KEPT_VERSIONS = 3


class Installer:
    """`also_trusted` are keys beyond those in the state."""

    def __init__(self, runtime: Runtime, also_trusted: Collection[str] = ()) -> None:
        self.runtime, self._database, self._also_trusted = runtime, runtime.database, also_trusted
        self._lock = threading.Lock()
        self._in_force = Following(self._database, self._find_in_force)

    def installs(self) -> list[Install]:
        with self._database.reading() as records:
            return read_installs(records) if records else []

    def in_force(self) -> dict[str, int]:
        """The revision of the bundle in use, and of all pushed classes that were not forgotten since, by hash."""
        return self._in_force.current()

    def trusted(self) -> list[str]:
        return [*trusted_keys(self._database), *self._also_trusted]

    def receive(self, offer: Offer, body: Callable[[], bytes], local: bool = False, unsigned: bool = False) -> bool:
        """Carries an offer out, and says whether that changed anything. `body` is called only if it is needed.

        A `local` one comes from the device's own user. It needs no signature until the device trusts a key.
        """
        trusted = [*self.trusted(), *(configured_keys(self._database) if local else ())]
        require_signature(offer, None if local and (unsigned or not trusted) else trusted)
        terms = offer.terms
        storage.require_version(terms.version, "The update")
        if terms.kind == "rollback":
            return self.roll_back(terms.revision) is not None
        if terms.kind == "status" or self._has(self.installs(), terms, local):
            return False
        if not terms.revision and terms.sha256 in self.in_force():
            return False
        require_size(terms.size)
        if not isinstance(self.runtime.named, Bundle):
            raise EdgecilError("An update fits a bundle, not a run.", "Export the run, and name the bundle.")
        if terms.kind == "adapter":
            require_backbone(terms.backbone, self.runtime.current())
        if len(data := body()) < terms.size:
            raise EdgecilError(f"The update is cut off, at {len(data):,} of {terms.size:,} bytes.", "Send it again.")
        if storage.digest(data) != terms.sha256:
            raise EdgecilError("The update was altered: it does not match its signed hash.", "Export it again.")
        with self._lock:
            return self._install(terms, data, local)

    def roll_back(self, revision: int | None = None) -> Install | None:
        """Takes back that revision, or the latest, and returns it. One that has not come yet is barred."""
        with self._lock:
            classifier = self.runtime.current()
            before = classifier.memory.current()
            with self._database.writing() as records:
                installs = read_installs(records)
                if not (revision := revision or revision_of(installs)):
                    raise EdgecilError("There is no update to roll back.", "`edgecil inspect` shows the revision.")
                found = next((x for x in installs if x.revision == revision), None)
                if found and found.rolled_back:
                    return None
                if found:
                    _require_way_back(found, installs)
                    self._remove(records, found, before, classifier.model)
                undone = msgspec.structs.replace(
                    found or Install(revision, "", "", "", None), record=None, rolled_back=True
                )
                records.set(INSTALLS, [*(x for x in installs if x is not found), undone])
            self.runtime.current().memory.current()
            return found

    def _find_in_force(self) -> dict[str, int]:
        knowledge = self.runtime.current().memory.current().knowledge
        taught = {embedding for examples in knowledge.examples() for embedding in examples.embeddings}
        with self._database.reading() as records:
            if not records:
                return {}
            bundle = max(records.ids(BUNDLE, (self.runtime.place,)), default=None)

            def is_in_force(install: Install) -> bool:
                if install.kind == "classes" and install.record:
                    return all(taught.issuperset(x.embeddings) for x in records.value(install.record, Teach).examples)
                return bundle is not None and install.record == bundle

            return {x.sha256: x.revision for x in read_installs(records) if is_in_force(x)}

    def _install(self, terms: Terms, body: bytes, local: bool) -> bool:
        record, classifier = checked_record(self.runtime, terms, body), self.runtime.current()
        before = classifier.memory.current()
        with self._database.writing() as records:
            installs = read_installs(records)
            if self._has(installs, terms, local):
                return False
            revision = terms.revision or max((x.revision for x in installs), default=0) + 1
            new = Install(revision, terms.kind, terms.subject, terms.sha256, records.add(*record))
            installs = [*(x for x in installs if x.revision != revision), new]
            if terms.kind != "classes":
                for old in [x for x in _versions(new, installs) if x.record][:-KEPT_VERSIONS]:
                    taught = {examples.space for examples in before.knowledge.examples()}
                    _keep_spaces(records, before, taught, classifier.model.space)
                    records.remove(old.record)
                    installs[installs.index(old)] = msgspec.structs.replace(old, record=None)
            records.set(INSTALLS, installs)
        self.runtime.current().memory.current()
        return True

    def _remove(self, records: Records, install: Install, before: Snapshot, model: Parts) -> None:
        """What was taught since it came must still count without it."""
        space, back = model.space, None
        records.remove(install.record)
        if install.kind == "classes":
            return
        if install.kind == "bundle":
            earlier = records.get(BUNDLE, bytes, (self.runtime.place,))
            earlier_space = (Bundle.unpack(earlier) if earlier else self.runtime.named).space
            if earlier_space != space:
                if earlier_space not in model.former_spaces:
                    return
                records.execute(
                    "UPDATE records SET space = ? WHERE kind = ? AND space = ?", (earlier_space, CHANGE, space)
                )
                space, back = earlier_space, model.former_spaces[earlier_space].inverse()
        _keep_spaces(records, before, {x.space for x in before.knowledge.examples()}, space, back)

    @staticmethod
    def _has(installs: list[Install], terms: Terms, local: bool) -> bool:
        """Whether it is installed already. It raises if it may not be."""
        live, same = [x for x in installs if not x.rolled_back], [x for x in installs if x.revision == terms.revision]
        # Format 1's adapters have no revision.
        alike = live[-1:] if terms.kind == "adapter" and not terms.revision else [x for x in live if x in same]
        if any(x.sha256 == terms.sha256 for x in alike):
            return True
        if not local and any(x.rolled_back for x in same):
            raise EdgecilError(f"Revision {terms.revision} was rolled back on this device.", "Export it again.")
        if any(x in live for x in same):
            raise EdgecilError(f"Another update is installed as revision {terms.revision}.", "Export it again.")
        if 0 < terms.revision < revision_of(installs):
            raise EdgecilError(
                f"The update's revision {terms.revision} is older than the installed {revision_of(installs)}.",
                "Export it again, or use `edgecil rollback`.",
            )
        return False


def _versions(install: Install, installs: list[Install]) -> list[Install]:
    """Those that replace each other, oldest first."""
    alike = (x for x in installs if x.kind == install.kind and (x.kind == "bundle" or x.subject == install.subject))
    return [x for x in alike if not x.rolled_back]


def _require_way_back(install: Install, installs: list[Install]) -> None:
    *earlier, last = _versions(install, installs)
    if last is install and earlier and not earlier[-1].record:
        raise EdgecilError(
            f"What came before revision {install.revision} is no longer on the device.", "Export that one again."
        )


def _keep_spaces(
    records: Records, snapshot: Snapshot, spaces: Collection[str], backbone: str, onward: FeatureMap | None = None
) -> None:
    known = {backbone, *(x.space for x in records.read(SPACE, KeptSpace, (backbone,)).values())}
    for space in sorted(set(spaces) - known):
        way = chained(snapshot.to_base[space], onward)
        records.add(SPACE, KeptSpace(space, backbone, storage.pack(way.arrays()) if way else None), backbone)
