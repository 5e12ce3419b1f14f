"""What a run, a bundle or an update holds."""

import msgspec

from edgecil_core.formats.bundle import Bundle
from edgecil_core.formats.update import Adapter, Update
from edgecil_core.licences import ITS_MODEL, RECORDINGS, licence_of, origin_of
from edgecil_core.types import PathLike, Seconds
from edgecil_device.model import ModelLike, load
from edgecil_device.state.records import ADAPTER, Records
from edgecil_device.teaching.taught_file import unpack_taught
from edgecil_device.updates.checks import as_damage, require_whole
from edgecil_device.updates.files import is_update_file, open_update_file
from edgecil_device.watcher import Watcher


class StageSummary(msgspec.Struct, frozen=True):
    method: str
    domain: str
    labels: tuple[str, ...]
    clips: int
    validation_accuracy: float | None


class Summary(msgspec.Struct, frozen=True):
    kind: str
    formats: list[str]
    backbone: str
    width: float
    weights: int
    space: str
    sample_rate: int
    window: Seconds
    multi_label: bool
    domains: list[str]
    labels: list[str]
    # Examples that this device was taught.
    taught: dict[str, int]
    background_examples: int
    # The taught labels that have no detector.
    needs_takes: list[str]
    stages: list[StageSummary]  # empty for a bundle
    revision: int  # of the latest update installed here
    licence: str
    # Whether an earlier starter runs in place of the package's, for its adapters.
    is_earlier_starter: bool


class UpdateSummary(msgspec.Struct, frozen=True, tag="update", tag_field="kind"):
    holds: str  # "adapter", "bundle" or "classes"
    revision: int
    # The key, whether or not any device trusts it.
    signed_by: str | None
    # The model that it fits or brings. Empty for classes.
    space: str
    domains: list[str]
    labels: list[str]
    bytes: int
    licence: str


def inspect(model: ModelLike = None, state: PathLike | None = None) -> Summary | UpdateSummary:
    if is_update_file(model):
        return _inspect_update(open_update_file(model))
    loaded = load(model, state)
    source, taught = loaded.source, loaded.taught
    shape = source.info if isinstance(source, Bundle) else source.info.recipe
    stages = () if isinstance(source, Bundle) else source.info.stages
    graph, settings = source.info.graph, source.front_end.settings
    return Summary(
        "bundle" if isinstance(source, Bundle) else "run",
        list(source.backbones) if isinstance(source, Bundle) else [],
        shape.backbone,
        shape.width,
        graph.weight_count,
        source.model_id,
        settings.sample_rate,
        loaded.watcher.active.backbone.window_seconds,
        loaded.multi_label,
        loaded.domains,
        loaded.labels,
        {label: count for label, count in taught.items() if label is not None},
        taught.get(None, 0),
        loaded.watcher.active.detectors.lacking,
        [StageSummary(x.method, x.domain, x.labels, len(x.clips), x.validation_accuracy) for x in stages],
        loaded.revision,
        licence_of(_origins_in(loaded.watcher)),
        bool(loaded.watcher.active.kept_starter),
    )


def _origins_in(watcher: Watcher) -> set[str]:
    active = watcher.active
    origins = origin_of(active.stored.backbone) | active.stored.origins
    # A model from before origins were stored has at least its recordings.
    if active.knowledge.examples or not origins:
        origins.add(RECORDINGS)

    def of_adapters(records: Records) -> set[str]:
        entries = records.find(ADAPTER, (active.stored.model_id,))
        return {origin for entry in entries for origin in records.value(ADAPTER, entry).origins or [RECORDINGS]}

    return origins | watcher.store.read(of_adapters)


def _inspect_update(update: Update) -> UpdateSummary:
    offer, terms = update.offer, update.offer.terms
    require_whole(terms, update.body)
    with as_damage():
        if terms.kind == "bundle":
            manifest = Bundle.manifest_of(update.body)
            domains, tags = manifest.domains, list(manifest.tags)
            origins = origin_of(manifest.info.backbone).union(manifest.origins)
        elif terms.kind == "adapter":
            adapter = Adapter.unpack(update.body)
            domains, tags = [adapter.info], []
            origins = set(adapter.origins or (RECORDINGS, ITS_MODEL))
        else:
            domains, tags = [], [x.label for x in unpack_taught(update.body).examples if x.label]
            origins = {RECORDINGS, ITS_MODEL}
    return UpdateSummary(
        holds=terms.kind,
        revision=terms.revision,
        signed_by=offer.key if offer.is_signed else None,
        space=terms.backbone,
        domains=[info.name for info in domains],
        labels=sorted({*tags, *(label for info in domains for label in info.prototypes if label)}),
        bytes=terms.size,
        licence=licence_of(origins),
    )
