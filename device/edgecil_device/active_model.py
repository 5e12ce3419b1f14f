"""The model in force: a backbone, its domains and what was taught, at one moment of the state. It never changes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import msgspec

from edgecil_core.arrays import digest
from edgecil_core.detectors.learning import Fits
from edgecil_core.domains.domain import AUTO
from edgecil_core.formats import starter
from edgecil_core.formats.bundle import Bundle
from edgecil_core.formats.run import Run
from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.heads.scoring import Scorer
from edgecil_core.labels import clean_label, respelled
from edgecil_device.active_detectors import ActiveDetectors, DetectorScorer
from edgecil_device.active_domains import ActiveDomains
from edgecil_device.earlier_starters import knowing_the_starter, starter_kept_for
from edgecil_device.engines.backbone import Backbone
from edgecil_device.state.history import Teach
from edgecil_device.state.knowledge import Knowledge
from edgecil_device.state.records import (
    BUNDLE,
    CHANGE,
    DOMAIN,
    FITS,
    HAS_LOST,
    INSTALLS,
    Entry,
    Install,
    Records,
    revision_of,
)
from edgecil_device.state.settings import REST, PageSettings
from edgecil_device.state.timeline import Moment, Timeline


def label_filter_of(labels: Collection[str]) -> frozenset[str] | None:
    """No labels stand for all."""
    return frozenset(map(clean_label, [labels] if isinstance(labels, str) else labels)) or None


@dataclass(frozen=True)
class ModelChoice:
    """What the user asked for."""

    named: Bundle | Run
    engine: str | None = None
    threads: int | None = None
    # The labels that a user wants to hear about. None stands for all.
    label_filter: frozenset[str] | None = None
    # A domain's name or a rule. None follows the state.
    domain_override: str | None = None
    # The service whose page may override the filter. It reports what was taught, whatever the filter says.
    service: str | None = None

    @cached_property
    def place(self) -> str:
        """The owner of the bundles that were pushed over it. One that is copied over it by hand has another."""
        if isinstance(self.named, Bundle) and self.named.shipped:
            return starter.NAME
        infos = (domain.info for domain in self.named.domains.values())
        identity = [{"name": x.name, "space": x.embedding_id, "prototypes": x.prototypes} for x in infos]
        return digest(msgspec.json.encode([type(self.named).__name__, identity]))[:16]


@dataclass(frozen=True)
class ActiveModel:
    choice: ModelChoice
    token: str
    backbone: Backbone
    domains: ActiveDomains
    knowledge: Knowledge
    detectors: ActiveDetectors
    # The records of the pushed bundle, if there is one, and of the changes.
    bundle_entry: Entry | None
    change_entries: list[Entry]
    # Whether the state holds lessons that only another model can use.
    has_foreign_lessons: bool
    # Whether it was ever taught or updated. Its labels and domains may then have come and gone.
    has_history: bool
    selected_domain: str
    installs: list[Install]
    timeline: Timeline
    # Solved when first needed, or all at once by `complete`.
    _scorers: dict[str, Scorer] = field(default_factory=dict)
    _detector_scorers: dict[str, DetectorScorer | None] = field(default_factory=dict)

    @classmethod
    def read(cls, choice: ModelChoice, records: Records, earlier: "ActiveModel | None") -> "ActiveModel":
        """What has not changed is shared with `earlier`."""
        bundle_entry = max(records.find(BUNDLE, (choice.place,)), default=None)
        kept = None if bundle_entry else starter_kept_for(choice.named, records)
        if earlier and earlier.bundle_entry == bundle_entry and (bundle_entry or earlier.kept_starter == kept):
            backbone = earlier.backbone
        else:
            stored = records.value(BUNDLE, bundle_entry) if bundle_entry else choice.named
            stored = starter.earlier_starter(kept) if kept else stored
            backbone = Backbone(knowing_the_starter(stored, choice.named), choice.engine, choice.threads)
            earlier = None
        owners = backbone.stored.known_ids
        domains = ActiveDomains.read(backbone.stored, records, earlier.domains if earlier else None)
        changes = records.find(CHANGE, owners)
        if earlier and earlier.domains is domains and changes[: len(earlier.change_entries)] == earlier.change_entries:
            knowledge = earlier.knowledge
            new = changes[len(earlier.change_entries) :]
        else:
            built_in = {label for domain in domains.by_name.values() for label in domain.labels}
            knowledge = Knowledge(built_in.union(backbone.stored.tags), domains.to_base.keys())
            new = changes
        if new:
            knowledge = knowledge.after(records.value(CHANGE, entry) for entry in new)
        same = earlier if earlier and earlier.knowledge is knowledge else None
        fits = Fits() if same else records.latest(FITS, owners) or Fits()
        selected = records.latest(DOMAIN, owners)
        steps = list(map(Moment, changes, knowledge.steps))
        timeline = Timeline.read(records, steps, owners, choice.service)
        made = cls(
            choice=choice,
            token=records.token,
            backbone=backbone,
            domains=domains,
            knowledge=knowledge,
            detectors=same.detectors if same else ActiveDetectors(knowledge, domains.by_name.values(), fits),
            bundle_entry=bundle_entry,
            change_entries=changes,
            has_foreign_lessons=knowledge.has_unusable or (not changes and bool(records.find(CHANGE, None))),
            has_history=bool(changes or timeline.undone or records.find(INSTALLS) or records.find(HAS_LOST)),
            selected_domain=selected if selected in domains.by_name else AUTO,
            installs=records.latest(INSTALLS) or [],
            timeline=timeline,
        )
        if same and same._only == made._only:
            return replace(made, _scorers=same._scorers, _detector_scorers=same._detector_scorers)
        return made

    @property
    def stored(self) -> Bundle | Run:
        return self.backbone.stored

    @property
    def kept_starter(self) -> str | None:
        """The id of an earlier starter that runs in place of the package's, for the adapters that were made for it."""
        is_kept = not self.bundle_entry and self.stored.model_id != self.choice.named.model_id
        return self.stored.model_id if is_kept else None

    @property
    def revision(self) -> int:
        return revision_of(self.installs)

    @cached_property
    def labels(self) -> list[str]:
        """Those that are reported."""
        return sorted(self.knowledge.labels if self._only is None else self.knowledge.labels & self._only)

    @cached_property
    def settings(self) -> PageSettings:
        """Those of the service's page."""
        return self.timeline.settings()

    def wanted_domain(self, override: str | None = None) -> str:
        """A domain's name, or the rule that picks one. A source's own `override` goes first."""
        return override or self.choice.domain_override or self.selected_domain

    def table(self, domain: str) -> PrototypeTable:
        return self.domains.table(domain, self.knowledge)

    def scorer(self, domain: str, table: PrototypeTable | None = None, for_stream: bool = False) -> Scorer:
        """`table` saves making the domain's table again."""
        if domain not in self._scorers:
            own = self.domains.by_name[domain]
            trained = own.detectors and own.detectors.renamed(self.knowledge.name_of)
            self._scorers[domain] = Scorer(
                table or self.table(domain),
                detectors=trained and self.detectors.corrected(trained),
                tagger=self.stored.tagger,
                tags=self._tags,
                stored=len(own.info.prototypes),
                only=self._only,
                corrected=self.domains.corrected(domain, self.knowledge),
                table_again=partial(self.domains.table, domain, self.knowledge) if for_stream else None,
            )
        return self._scorers[domain]

    def detector_scorer(self, domain: str) -> DetectorScorer | None:
        """For the labels of the domain's `scorer`, if any has a detector."""
        if domain not in self._detector_scorers:
            scorer = self.scorer(domain, for_stream=True)
            is_needed = not set(self.detectors.labels).isdisjoint(scorer.labels)
            self._detector_scorers[domain] = DetectorScorer(self.detectors, scorer) if is_needed else None
        return self._detector_scorers[domain]

    def untaught(self, domain: str) -> "ActiveModel":
        """With all its built-in labels and no others, held to one domain."""
        knowledge = self.knowledge.untaught()
        return replace(
            self,
            choice=replace(self.choice, label_filter=None, domain_override=domain, service=None),
            knowledge=knowledge,
            detectors=ActiveDetectors(knowledge, (), Fits()),
            _scorers={},
            _detector_scorers={},
        )

    def complete(self) -> None:
        """Does all the solving that a stream could meet. One clip needs only its own domain's."""
        for name in self.domains.by_name:
            self.detector_scorer(name)
        if len(self.domains.by_name) > 1:
            _ = self.domains.router

    def store_fits(self, records: Records) -> "ActiveModel":
        """Puts the detectors among its records, so that no later start has to learn them again."""
        owners, fits = self.stored.known_ids, self.detectors.fits
        if fits.key != (records.latest(FITS, owners) or Fits()).key:
            records.remove(entry.id for entry in records.find(FITS, owners))
            if fits.key:
                records.add(FITS, fits, self.stored.model_id)
        return replace(self, token=records.token)

    def in_this_process(self) -> "ActiveModel":
        return replace(self, backbone=self.backbone.in_this_process())

    def respelled(self, change: Teach) -> Teach:
        """With each label as this model spells it."""
        meanings = self.meanings_of(x.label for x in change.examples if x.label)
        examples = (msgspec.structs.replace(x, label=x.label and meanings[x.label]) for x in change.examples)
        return msgspec.structs.replace(change, examples=tuple(examples))

    def meanings_of(self, labels: Iterable[str]) -> dict[str, str]:
        imported = {tag for tag in self._tags if tag} - self.knowledge.counts.keys()
        return respelled(labels, self.knowledge.labels, imported)

    @cached_property
    def _tags(self) -> list[str | None]:
        return [self.knowledge.name_of(tag) for tag in self.stored.tags]

    @cached_property
    def _only(self) -> frozenset[str] | None:
        wanted = self.choice.label_filter
        if not self.choice.service:
            return wanted
        switches, known = self.settings.switches, self.knowledge.labels

        def is_on(label: str) -> bool:
            by_default = switches.get(REST, wanted is None or label in wanted)
            return switches.get(label, by_default or label in self.knowledge.counts)

        only = frozenset(filter(is_on, known))
        return None if only == known else only
