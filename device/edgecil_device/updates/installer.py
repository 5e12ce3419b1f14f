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
from edgecil_device.database import Records
from edgecil_device.runtime import BUNDLE, Runtime
from edgecil_device.snapshot import Snapshot, chained
from edgecil_device.state import CHANGE, SPACE, KeptSpace
from edgecil_device.updates.checks import checked_record, require_backbone
from edgecil_device.updates.trust import require_signature, trusted_keys

# How many bundles, and adapters of one domain, stay on the device. All but the last are there to roll back to.
KEPT_VERSIONS = 3
_INSTALLS = "installs"


class Install(msgspec.Struct, frozen=True):
    revision: int
    kind: str
    subject: str
    sha256: str
    # The record that holds it. None once that is gone.
    record: int | None
    rolled_back: bool = False


def revision_of(installs: list[Install]) -> int:
    return max((x.revision for x in installs if not x.rolled_back), default=0)


class Installer:
    """`also_trusted` are keys beyond those in the state."""

    def __init__(self, runtime: Runtime, also_trusted: Collection[str] = ()) -> None:
        self.runtime, self._database, self._also_trusted = runtime, runtime.database, also_trusted
        self._lock = threading.Lock()

    def installs(self) -> list[Install]:
        return self._database.get(_INSTALLS, list[Install]) or []

    def trusted(self) -> list[str]:
        return [*trusted_keys(self._database), *self._also_trusted]

    def receive(self, offer: Offer, body: Callable[[], bytes], local: bool = False, unsigned: bool = False) -> bool:
        """Carries an offer out, and says whether that changed anything. `body` is called only if it is needed.

        A `local` one comes from the device's own user. It needs no signature until the device trusts a key.
        """
        require_signature(offer, None if local and (unsigned or not self.trusted()) else self.trusted())
        terms = offer.terms
        storage.require_version(terms.version, "The update")
        if terms.kind == "rollback":
            return self.roll_back(terms.revision) is not None
        if terms.kind == "status" or self._has(self.installs(), terms, local):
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
                installs: list[Install] = records.get(_INSTALLS, list[Install]) or []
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
                records.set(_INSTALLS, [*(x for x in installs if x is not found), undone])
            self.runtime.current().memory.current()
            return found

    def _install(self, terms: Terms, body: bytes, local: bool) -> bool:
        record, classifier = checked_record(self.runtime, terms, body), self.runtime.current()
        before = classifier.memory.current()
        with self._database.writing() as records:
            installs: list[Install] = records.get(_INSTALLS, list[Install]) or []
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
            records.set(_INSTALLS, installs)
        self.runtime.current().memory.current()
        return True

    def _remove(self, records: Records, install: Install, before: Snapshot, model: Parts) -> None:
        """What was taught since it came must still count without it."""
        space, back = model.space, None
        if install.kind == "classes":
            # `undo` may have taken it back already, and its number may be another record's by now.
            records.execute("DELETE FROM records WHERE id = ? AND sha256 = ?", (install.record, install.sha256))
            return
        records.remove(install.record)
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
        if any(x.sha256 == terms.sha256 for x in live if x in same or (not terms.revision and x is live[-1])):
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
