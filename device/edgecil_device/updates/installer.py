"""The one way that an update is installed or taken back. Each is one transaction, so it is whole or not there."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import msgspec

from edgecil_core.arrays import pack
from edgecil_core.domains.feature_map import FeatureMap, chained
from edgecil_core.errors import EdgecilError
from edgecil_core.formats import storage
from edgecil_core.formats.bundle import Bundle
from edgecil_core.formats.update import Offer, Terms, Update
from edgecil_core.types import Buffer
from edgecil_device.active_model import ActiveModel
from edgecil_device.state.history import Teach
from edgecil_device.state.records import (
    ADAPTER,
    BUNDLE,
    CHANGE,
    INSTALLS,
    KEPT_EMBEDDING,
    Install,
    KeptEmbedding,
    Kind,
    Records,
    revision_of,
)
from edgecil_device.updates.checks import as_damage, check_body, check_terms, require_whole, try_out
from edgecil_device.updates.trust import keys_for_local_install, require_signature, trusted_keys
from edgecil_device.watcher import Watcher

# How many bundles, and adapters of one domain, stay on the device. All but the last are there to roll back to.
KEPT_VERSIONS = 3
_KINDS: dict[str, Kind[Any]] = {"adapter": ADAPTER, "bundle": BUNDLE, "classes": CHANGE}


class Installer:
    """`also_trusted` are keys beyond those in the state."""

    def __init__(self, watcher: Watcher, also_trusted: Collection[str] = ()) -> None:
        self.watcher, self._also_trusted = watcher, also_trusted
        self._in_force: tuple[str, dict[str, int]] = "", {}

    def trusted(self) -> list[str]:
        """The keys that updates from the network must be signed by."""
        return [*self.watcher.store.read(trusted_keys), *self._also_trusted]

    def in_force(self) -> dict[str, int]:
        """The revision of the bundle in use, and of all pushed classes that were not forgotten since, by hash."""
        if (active := self.watcher.current()).token != self._in_force[0]:
            self._in_force = active.token, self.watcher.store.read(partial(_in_force, active))
        return self._in_force[1]

    def receive(self, offer: Offer, body: Callable[[], Buffer], local: bool = False, unsigned: bool = False) -> bool:
        """Carries an offer out, and says whether that changed anything. `body` is called only if it is needed.

        A `local` one comes from the device's own user. It needs no signature until the device trusts a key.
        """
        if local:
            require_signature(offer, None if unsigned else self.watcher.store.read(keys_for_local_install))
        else:
            require_signature(offer, self.trusted())
        terms, active = offer.terms, self.watcher.current()
        storage.require_version(terms.version, "The update")
        if terms.kind == "rollback":
            return self.roll_back(terms.revision)
        if terms.kind == "status" or _has(active.installs, terms, local):
            return False
        if not terms.revision and terms.sha256 in self.in_force():
            return False
        check_terms(terms, active)
        require_whole(terms, data := body())
        with as_damage():
            return self.watcher.change(partial(_install, terms, data, local), try_out)

    def tried(self, update: Update) -> ActiveModel:
        """The model as it would be with an adapter or classes, whatever their revision. Nothing is stored."""
        terms, before = update.offer.terms, self.watcher.current()
        check_terms(terms, before)
        require_whole(terms, update.body)

        def with_update(records: Records) -> ActiveModel:
            check_body(terms, update.body, before)
            (records := records.copy()).add_packed(_KINDS[terms.kind], update.body, _owner_of(terms, before))
            try_out(before, after := ActiveModel.read(before.choice, records, before))
            return after

        with as_damage():
            return self.watcher.store.read(with_update)

    def roll_back(self, revision: int | None = None) -> bool:
        """Takes back that revision, or the latest. One that has not come yet is barred."""
        return self.watcher.change(partial(_roll_back, revision))


def _install(terms: Terms, body: Buffer, local: bool, records: Records, active: ActiveModel) -> None:
    if _has(active.installs, terms, local):
        return
    check_body(terms, body, active)
    records.remove_undone()
    record = records.add_packed(_KINDS[terms.kind], body, _owner_of(terms, active))
    revision = terms.revision or max((x.revision for x in active.installs), default=0) + 1
    new = Install(revision, terms.kind, terms.subject, terms.sha256, record.id)
    installs = [*(x for x in active.installs if x.revision != revision), new]
    for old in [x for x in _versions(new, installs) if x.record][:-KEPT_VERSIONS]:
        _keep_embeddings(records, active, active.stored.model_id)
        records.remove([old.record])
        installs[installs.index(old)] = msgspec.structs.replace(old, record=None)
    records.set(INSTALLS, installs)


def _owner_of(terms: Terms, active: ActiveModel) -> str:
    return {"bundle": active.choice.place, "adapter": terms.backbone}.get(terms.kind, active.stored.model_id)


def _roll_back(revision: int | None, records: Records, active: ActiveModel) -> None:
    if not (revision := revision or active.revision):
        raise EdgecilError("There is no update to roll back.", "`edgecil inspect` shows the revision.")
    install = next((x for x in active.installs if x.revision == revision), Install(revision, "", "", "", None))
    if install.rolled_back:
        return
    _require_way_back(install, active.installs)
    records.remove([install.record])
    records.remove_undone()
    if install.kind == "adapter":
        _keep_embeddings(records, active, active.stored.model_id)
    elif install.kind == "bundle":
        _carry_lessons_back(records, active)
    undone = msgspec.structs.replace(install, record=None, rolled_back=True)
    records.set(INSTALLS, [*(x for x in active.installs if x is not install), undone])


def _carry_lessons_back(records: Records, active: ActiveModel) -> None:
    """What was taught since a bundle came must still count without it, unless the two backbones are unrelated."""
    left = records.find(BUNDLE, (active.choice.place,))
    earlier = (
        Bundle.manifest_of(records.data(left[-1])).domains[0].embedding_id if left else active.choice.named.model_id
    )
    if earlier == active.stored.model_id:
        _keep_embeddings(records, active, earlier)
    elif onward := active.stored.earlier_embeddings.get(earlier):
        for entry in records.find(CHANGE, (active.stored.model_id,)):
            records.rewrite(entry, owner=earlier)
        _keep_embeddings(records, active, earlier, onward.inverse())


def _keep_embeddings(records: Records, active: ActiveModel, model_id: str, onward: FeatureMap | None = None) -> None:
    """Stores the way to that model from each embedding that has examples, since the update that tells it may go."""
    kept = (records.value(KEPT_EMBEDDING, entry) for entry in records.find(KEPT_EMBEDDING, (model_id,)))
    known = {model_id, *(way.embedding_id for way in kept)}
    for embedding_id in sorted({examples.embedding_id for examples in active.knowledge.examples} - known):
        way = chained(active.domains.to_base[embedding_id], onward)
        records.add(
            KEPT_EMBEDDING, KeptEmbedding(embedding_id, model_id, pack(way.arrays()) if way else None), model_id
        )


def _in_force(active: ActiveModel, records: Records) -> dict[str, int]:
    taught = {embedding for examples in active.knowledge.examples for embedding in examples.embeddings}
    changes = {(entry.id, entry.sha256): entry for entry in records.find(CHANGE, None)}

    def is_in_force(install: Install) -> bool:
        if entry := changes.get((install.record or 0, install.sha256)):
            return all(
                taught.issuperset(x.embeddings)
                for x in msgspec.msgpack.decode(records.data(entry), type=Teach).examples
            )
        return active.bundle_entry is not None and install.record == active.bundle_entry.id

    return {install.sha256: install.revision for install in active.installs if is_in_force(install)}


def _has(installs: list[Install], terms: Terms, local: bool) -> bool:
    """Whether it is installed already. It raises if it may not be."""
    live = [x for x in installs if not x.rolled_back]
    same = [x for x in installs if x.revision == terms.revision]
    # Format 1's adapters have no revision.
    alike = live[-1:] if terms.kind == "adapter" and not terms.revision else [x for x in same if not x.rolled_back]
    if any(x.sha256 == terms.sha256 for x in alike):
        return True
    if not local and any(x.rolled_back for x in same):
        raise EdgecilError(f"Revision {terms.revision} was rolled back on this device.", "Export it again.")
    if any(not x.rolled_back for x in same):
        raise EdgecilError(f"Another update is installed as revision {terms.revision}.", "Export it again.")
    if 0 < terms.revision < revision_of(installs):
        raise EdgecilError(
            f"The update's revision {terms.revision} is older than the installed {revision_of(installs)}.",
            "Export it again, or use `edgecil rollback`.",
        )
    return False


def _versions(install: Install, installs: list[Install]) -> list[Install]:
    """Those that replace each other, oldest first. Classes only ever add to each other."""
    if install.kind not in ("adapter", "bundle"):
        return [install]
    alike = (x for x in installs if x.kind == install.kind and (x.kind == "bundle" or x.subject == install.subject))
    return [x for x in alike if not x.rolled_back]


def _require_way_back(install: Install, installs: list[Install]) -> None:
    *earlier, last = _versions(install, installs)
    if last is install and earlier and not earlier[-1].record:
        raise EdgecilError(
            f"What came before revision {install.revision} is no longer on the device.", "Export that one again."
        )
