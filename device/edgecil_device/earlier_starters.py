"""What was made for an earlier starter goes on working on a device that has a later one."""

from dataclasses import replace

from edgecil_core.formats import starter
from edgecil_core.formats.bundle import Bundle
from edgecil_core.formats.run import Run
from edgecil_device.state.records import ADAPTER, Records


def fitting_ids(named: Bundle | Run) -> set[str]:
    """Of the earlier backbones whose adapters a device with this model can still run."""
    return set(starter.EARLIER_ARCHIVES) & named.known_ids if isinstance(named, Bundle) and named.shipped else set()


def starter_kept_for(named: Bundle | Run, records: Records) -> str | None:
    """An adapter fits one backbone. So an earlier starter stays for as long as any domain's latest adapter needs it."""
    earlier = fitting_ids(named)
    if not records.find(ADAPTER, earlier):
        return None
    adapters = (records.value(ADAPTER, entry) for entry in records.find(ADAPTER, named.known_ids))
    needs = {adapter.info.name: adapter.model_id for adapter in adapters}
    return next((model_id for model_id in needs.values() if model_id in earlier), None)


def knowing_the_starter(stored: Bundle | Run, named: Bundle | Run) -> Bundle | Run:
    """Where `stored` comes from an earlier starter than `named`, it gets the way from that one's embedding too."""
    shared = fitting_ids(named) & stored.known_ids
    if not shared or named.model_id in stored.known_ids:
        return stored
    back = starter.way_back_to(origin := min(shared))
    way = back.then(stored.earlier_embeddings[origin]) if origin in stored.earlier_embeddings else back
    return replace(stored, earlier_embeddings=stored.earlier_embeddings | {named.model_id: way})
