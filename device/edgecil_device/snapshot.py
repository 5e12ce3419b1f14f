"""A model at one revision of its state: its domains, with what was installed and taught."""

import logging
from functools import cached_property, partial
from typing import NamedTuple

import msgspec
import numpy as np

from edgecil.core.domain import AUTO, BASE, Domain, FeatureMap
from edgecil.core.labels import respelled
from edgecil.core.parts import Parts
from edgecil.core.router import Router
from edgecil.core.scoring import Scorer
from edgecil.core.table import PrototypeTable
from edgecil.core.units import Floats
from edgecil_device.changes import Knowledge, Teach
from edgecil_device.state import Contents


class Wanted(NamedTuple):
    """The labels that a user wants to hear about."""

    labels: frozenset[str]
    also_taught: bool = False


class Snapshot:
    """Scorers are built when they are first needed, so an idle domain costs little."""

    def __init__(self, model: Parts, contents: Contents, wanted: Wanted | None = None) -> None:
        self.domains = dict(model.domains)
        # From every space that examples may have been taught in. None stands for no change.
        self.to_base: dict[str, FeatureMap | None] = {x.info.space: x.to_base for x in self.domains.values()}
        self.to_base |= model.former_spaces
        for adapter in contents.adapters:
            domain = adapter.domain()
            # The model lists the adapters that it has superseded.
            if adapter.backbone_space == model.space and domain.info.space not in model.former_spaces:
                # It may hold this very adapter, with classes that were added since.
                own = model.domains.get(domain.info.name)
                newer = own and own.info.space == domain.info.space and len(own.labels) > len(domain.labels)
                self.domains[domain.info.name] = own if own and newer else domain
            onward = model.former_spaces.get(adapter.backbone_space)
            self.to_base.setdefault(domain.info.space, chained(domain.to_base, onward))
        for kept in contents.spaces:
            self.to_base.setdefault(kept.space, chained(kept.to_base, model.former_spaces.get(kept.backbone_space)))
        built_in = {label for domain in self.domains.values() for label in domain.labels} | set(model.tags)
        self.knowledge = Knowledge(built_in, self.spaces, contents.changes)
        self._tags = [self.knowledge.name_of(tag) for tag in model.tags]
        self._only = wanted and wanted.labels.union(
            filter(None, self.knowledge.taught_counts()) if wanted.also_taught else ()
        )
        self.labels = sorted(x for x in self.knowledge.labels if self._only is None or x in self._only)
        self.selected = contents.selected if contents.selected in self.domains else AUTO
        self._scorers: dict[str, Scorer] = {}
        if contents.foreign_changes or self.knowledge.unusable:
            logging.getLogger("edgecil").warning(
                "Some of what this device was taught belongs to another model. It is kept, but not used here."
            )

    @property
    def spaces(self) -> set[str]:
        return set(self.to_base)

    @cached_property
    def router(self) -> Router:
        return Router({name: domain.profile for name, domain in self.domains.items()})

    def respelled(self, change: Teach) -> Teach:
        """With each label as this model spells it."""
        imported = {tag for tag in self._tags if tag} - self.knowledge.taught_counts().keys()
        meanings = respelled((x.label for x in change.examples if x.label), self.knowledge.labels, imported)
        examples = (msgspec.structs.replace(x, label=x.label and meanings[x.label]) for x in change.examples)
        return msgspec.structs.replace(change, examples=tuple(examples))

    def table(self, domain: str = BASE) -> PrototypeTable:
        target = self.domains[domain]
        involved = {target.info.space, *(examples.space for examples in self.knowledge.examples())}
        credit = max(float(x.room.credit[0]) for x in self.domains.values() if x.info.space in involved)
        return self.knowledge.table(target.table(), partial(self.carry, target=target), credit)

    def scorer(self, domain: str, table: PrototypeTable | None = None) -> Scorer:
        """`table` saves making the domain's table again."""
        if domain not in self._scorers:
            stored = len(self.domains[domain].info.prototypes)
            self._scorers[domain] = Scorer(table or self.table(domain), self._tags, stored, self._only)
        return self._scorers[domain]

    def carry(self, embeddings: Floats, space: str, target: Domain) -> tuple[Floats, Floats]:
        """The same audio as `target`'s adapter would embed it, and what being heard in its room would add.

        Examples stay in the space that they were taught in and are mapped each time, so errors never pile up.
        """
        if space == target.info.space:
            return embeddings, np.zeros_like(embeddings)
        roomless = embeddings - next((x.room.shift for x in self.domains.values() if x.info.space == space), 0)
        for step in filter(None, (self.to_base[space], target.from_base)):
            embeddings, roomless = step.apply(embeddings), step.apply(roomless)
        return embeddings, roomless - embeddings + target.room.shift


def chained(first: FeatureMap | None, second: FeatureMap | None) -> FeatureMap | None:
    return first.then(second) if first and second else first or second
