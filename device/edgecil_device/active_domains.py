"""A model's domains with the adapters that were installed, and the way from any of its embeddings to each."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgecil_core.domains.domain import Domain
from edgecil_core.domains.feature_map import FeatureMap, chained
from edgecil_core.domains.router import Router
from edgecil_core.formats.stored_model import StoredModel
from edgecil_core.formats.update import Adapter
from edgecil_core.heads.prototypes import ClassExamples, PrototypeTable
from edgecil_core.types import Floats
from edgecil_device.state.history import Examples
from edgecil_device.state.knowledge import Knowledge
from edgecil_device.state.records import ADAPTER, KEPT_EMBEDDING, Entry, Records


@dataclass(frozen=True)
class ActiveDomains:
    by_name: dict[str, Domain]
    # From every embedding that examples may have been taught in. None stands for no change.
    to_base: dict[str, FeatureMap | None]
    # The records that it was made from, and those of their adapters that are in use, with the model that each fits.
    entries: list[Entry]
    _in_use: dict[Entry, tuple[str, Domain]]

    @classmethod
    def read(cls, stored: StoredModel, records: Records, earlier: "ActiveDomains | None") -> "ActiveDomains":
        """`earlier` is for the same stored model. What has not changed is shared with it."""
        adapters, kept = (records.find(kind, stored.known_ids) for kind in (ADAPTER, KEPT_EMBEDDING))
        if earlier and earlier.entries == adapters + kept:
            return earlier
        by_name, in_use = dict(stored.domains), {}
        to_base: dict[str, FeatureMap | None] = {x.info.embedding_id: x.to_base for x in by_name.values()}
        to_base |= stored.earlier_embeddings
        for entry in adapters:
            model_id, domain = (earlier and earlier._in_use.get(entry)) or _unpacked(records.value(ADAPTER, entry))
            # The model lists the adapters that it has superseded.
            if model_id == stored.model_id and domain.info.embedding_id not in stored.earlier_embeddings:
                by_name[domain.info.name] = _newer(stored.domains.get(domain.info.name), domain)
                in_use[domain.info.name] = entry, (model_id, domain)
            onward = stored.earlier_embeddings.get(model_id)
            to_base.setdefault(domain.info.embedding_id, chained(domain.to_base, onward))
        for way in (records.value(KEPT_EMBEDDING, entry) for entry in kept):
            to_base.setdefault(way.embedding_id, chained(way.to_base, stored.earlier_embeddings.get(way.model_id)))
        return cls(by_name, to_base, adapters + kept, dict(in_use.values()))

    @cached_property
    def router(self) -> Router:
        return Router({name: domain.profile for name, domain in self.by_name.items()})

    def with_embedding(self, embedding_id: str) -> Domain | None:
        return next((x for x in self.by_name.values() if x.info.embedding_id == embedding_id), None)

    def carry(self, examples: Examples, target: Domain) -> tuple[Floats, Floats | None]:
        """The same audio as `target`'s adapter would embed it, and what being heard in its room would add.

        Examples stay in the embedding that they were taught in and are mapped each time, so errors never pile up.
        """
        embeddings = examples.array
        if examples.embedding_id == target.info.embedding_id:
            return embeddings, None
        own = self.with_embedding(examples.embedding_id)
        # The maps are linear, so every example moves alike.
        heard_there = np.zeros_like(embeddings[:1])
        roomless = heard_there - (own.room.shift if own else 0)
        for step in filter(None, (self.to_base[examples.embedding_id], target.from_base)):
            embeddings = step.apply(embeddings)
            heard_there = step.apply(heard_there)
            roomless = step.apply(roomless)
        shift = (roomless - heard_there + target.room.shift)[0]
        return embeddings, shift if shift.any() else None

    def table(self, name: str, knowledge: Knowledge) -> PrototypeTable:
        """A class that was taught in another room gets a second prototype, shifted to how it should sound here."""
        target = self.by_name[name]
        built_in = target.table()
        lessons: list[ClassExamples] = []
        shifts: dict[int, Floats] = {}
        for examples in (x for x in knowledge.examples if not x.corrected_label):
            embeddings, shift = self.carry(examples, target)
            for own in embeddings.reshape(examples.prototypes, -1, embeddings.shape[1]):
                if shift is not None:
                    shifts[len(built_in.labels) + len(lessons)] = shift
                lessons.append(ClassExamples(examples.label, own))
        labels = tuple(label and knowledge.name_of(label) for label in built_in.labels)
        table = replace(built_in, labels=labels).taught(lessons)
        if not shifts:
            return table
        # That is a guess, so it gets the credit of the least predictable room involved.
        involved = {target.info.embedding_id, *(examples.embedding_id for examples in knowledge.examples)}
        credit = max(float(x.room.credit[0]) for x in self.by_name.values() if x.info.embedding_id in involved)
        return table.with_prototypes_of(table, list(shifts), np.array(list(shifts.values())), credit)

    def corrected(self, name: str, knowledge: Knowledge) -> dict[str, Floats]:
        """Each label's false alarms, as they would be heard in that domain."""
        domain, found = self.by_name[name], dict[str, list[Floats]]()
        for built_in, embeddings in domain.mistakes.items():
            if label := knowledge.name_of(built_in):
                found.setdefault(label, []).append(embeddings)
        for examples in knowledge.examples:
            # A prototype with the right label outvotes another prototype, but not a detector.
            if label := examples.against if domain.detectors else examples.corrected_label:
                embeddings, shift = self.carry(examples, domain)
                found.setdefault(label, []).extend([embeddings] if shift is None else [embeddings, embeddings + shift])
        return {label: np.concatenate(parts) for label, parts in found.items()}

    def prototype_count(self, knowledge: Knowledge) -> int:
        """In all tables together, at most."""
        return sum(
            len(domain.info.prototypes)
            + sum(x.prototypes * (1 if x.embedding_id == domain.info.embedding_id else 2) for x in knowledge.examples)
            for domain in self.by_name.values()
        )


def _unpacked(adapter: Adapter) -> tuple[str, Domain]:
    return adapter.model_id, adapter.domain()


def _newer(own: Domain | None, installed: Domain) -> Domain:
    """The model may hold this very adapter, with classes that were added since."""
    is_same = own is not None and own.info.embedding_id == installed.info.embedding_id
    return own if own and is_same and len(own.labels) > len(installed.labels) else installed
