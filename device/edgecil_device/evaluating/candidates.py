"""The models to measure. An update is tried in memory, and the state stays as it is."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from edgecil_core.domains.domain import AUTO, ENTROPY
from edgecil_core.errors import require_choice
from edgecil_core.formats.bundle import Bundle
from edgecil_core.formats.starter import open_model
from edgecil_core.labels import require_labels
from edgecil_core.types import PathLike
from edgecil_device.active_model import ActiveModel, ModelChoice, label_filter_of
from edgecil_device.model import ModelLike
from edgecil_device.state.store import Store
from edgecil_device.updates.checks import as_damage, require_whole
from edgecil_device.updates.files import is_update_file, open_update_file
from edgecil_device.updates.installer import Installer
from edgecil_device.watcher import Watcher


class Candidate(NamedTuple):
    model: ModelLike
    update: PathLike | None = None


def candidates_named(names: Sequence[str], default: str | None) -> list[Candidate]:
    """An update file is tried in the last model before it."""
    candidates, model = [], default
    for name in names:
        model = model if is_update_file(name) else name
        candidates.append(Candidate(model, name if is_update_file(name) else None))
    return candidates or [Candidate(default)]


def open_candidates(
    candidates: Sequence[Candidate],
    state: PathLike | None = None,
    domain: str | None = None,
    engine: str | None = None,
    threads: int | None = None,
    only: Collection[str] = (),
) -> list[ActiveModel]:
    """The keywords are those of `load`. It is enough that one of the models has the domain, or a label."""
    label_filter, store = label_filter_of(only), Store(state, may_mend=False)
    models = [_open(candidate, engine, threads, label_filter, store) for candidate in candidates]
    require_labels(label_filter or (), {x for y in models for x in y.knowledge.labels})
    domains = [[*model.domains.by_name, AUTO, ENTROPY] for model in models]
    require_choice("domain", domain or AUTO, dict.fromkeys(name for names in domains for name in names))
    return [
        replace(model, choice=replace(model.choice, domain_override=domain)) if domain in names else model
        for model, names in zip(models, domains, strict=True)
    ]


def _open(
    candidate: Candidate, engine: str | None, threads: int | None, label_filter: frozenset[str] | None, store: Store
) -> ActiveModel:
    model, path = candidate
    if path is None and is_update_file(model):
        model, path = None, model
    update = None if path is None else open_update_file(path)
    if update and update.offer.terms.kind == "bundle":
        require_whole(update.offer.terms, update.body)
        with as_damage():
            model, update = Bundle.unpack(update.body), None
    watcher = Watcher(ModelChoice(open_model(model), engine, threads, label_filter), store)
    return Installer(watcher).tried(update) if update else watcher.active
