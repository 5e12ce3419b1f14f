"""Tries an update on this device, before anything is stored."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from edgecil_core.arrays import digest
from edgecil_core.domains.domain import BASE, MAX_DOMAINS, clean_domain_name
from edgecil_core.domains.router import Router
from edgecil_core.errors import EdgecilError, require_range
from edgecil_core.formats.bundle import SELF_TEST, Bundle
from edgecil_core.formats.update import Adapter, Terms, require_size
from edgecil_core.types import Buffer
from edgecil_device.active_model import ActiveModel
from edgecil_device.earlier_starters import fitting_ids
from edgecil_device.limits import MAX_ADAPTER_BYTES, MAX_TAUGHT_FILE_BYTES
from edgecil_device.teaching.taught_file import require_usable, unpack_taught

_MOST_BYTES = {"adapter": MAX_ADAPTER_BYTES, "classes": MAX_TAUGHT_FILE_BYTES}


def check_terms(terms: Terms, active: ActiveModel) -> None:
    """What can be refused without taking in the body."""
    require_size(terms.size)
    if terms.size > (most := _MOST_BYTES.get(terms.kind, terms.size)):
        raise EdgecilError(f"The update is larger than its kind's limit of {most // 10**6} MB.", "Send fewer classes.")
    if not isinstance(active.choice.named, Bundle):
        raise EdgecilError("An update fits a bundle, not a run.", "Export the run, and name the bundle.")
    if terms.kind == "adapter":
        _require_backbone(terms.backbone, active)


def require_whole(terms: Terms, body: Buffer) -> None:
    if len(body) < terms.size:
        raise EdgecilError(f"The update is cut off, at {len(body):,} of {terms.size:,} bytes.", "Send it again.")
    if digest(body) != terms.sha256:
        raise EdgecilError("The update was altered: it does not match its signed hash.", "Export it again.")


def check_body(terms: Terms, body: Buffer, active: ActiveModel) -> None:
    """What can be refused without making a model of it."""
    if terms.kind == "bundle":
        domains = Bundle.manifest_of(body).domains
        require_range("number of domains", len(domains), 1, max(MAX_DOMAINS, len(active.domains.by_name)))
        for info in domains[1:]:
            clean_domain_name(info.name)
    elif terms.kind == "adapter":
        adapter = Adapter.unpack(body)
        if adapter.model_id != terms.backbone:
            raise EdgecilError("The update is for another backbone than its offer says.", "Export it again.")
        _require_backbone(adapter.model_id, active)
        # Format 1 had no revisions, and took any name.
        if terms.revision:
            clean_domain_name(adapter.info.name)
        _require_one_starter(adapter, active)
        if adapter.info.embedding_id in active.stored.earlier_embeddings:
            raise EdgecilError(f"The bundle has a newer adapter for {adapter.info.name!r}.", "Export the update again.")
    else:
        require_usable(change := unpack_taught(body), active, "The update")
        for sent, known in zip(change.examples, active.respelled(change).examples, strict=True):
            if sent.label != known.label:
                raise EdgecilError(f"The update has {sent.label!r}, and this device {known.label!r}.", "Rename one.")


def try_out(before: ActiveModel, after: ActiveModel) -> None:
    """For each domain that is new or changed: the backbone's self-test, and then all that a decision needs."""
    if any(examples.embedding_id not in after.domains.to_base for examples in before.knowledge.examples):
        raise EdgecilError(
            f"The bundle has another backbone, {after.stored.model_id}, which cannot use what this device was taught.",
            "Make it from this device's model, with `extend` or `train --from`, or `forget` what was taught.",
        )
    for name, domain in after.domains.by_name.items():
        if domain is not before.domains.by_name.get(name):
            embedder = after.backbone.new_embedder(domain, test_again=True)
            scores = after.scorer(name).scores(next(embedder.push(embedder.silence(1) + 1e-4)))
            are_finite = all(kind is None or np.isfinite(kind).all() for kind in scores)
            Router({name: domain.profile})
            if SELF_TEST not in domain.adapter or not are_finite:
                raise EdgecilError(f"The domain {name!r} fails its self-test.", "Export it again.")


@contextmanager
def as_damage() -> Iterator[None]:
    try:
        yield
    except EdgecilError:
        raise
    except Exception as error:  # Each engine and decoder has errors of its own, and none may stop the old model.
        raise EdgecilError(f"The update is damaged: {error}.", "Export it again.") from error


def _require_backbone(model_id: str, active: ActiveModel) -> None:
    named = active.choice.named
    starters = () if active.bundle_entry else (named.model_id, *fitting_ids(named))
    if model_id not in (active.stored.model_id, *starters):
        raise EdgecilError(
            f"The update is for another backbone: {model_id}, and this one is {active.stored.model_id}.",
            "Adapt the run that this bundle came from.",
        )


def _require_one_starter(adapter: Adapter, active: ActiveModel) -> None:
    """A device runs one backbone. While it keeps an earlier starter, it can take the renewals of its adapters."""
    others = ", ".join(name for name in active.domains.by_name if name not in (BASE, adapter.info.name))
    is_renewal = active.kept_starter and adapter.info.name in active.domains.by_name
    if adapter.model_id == active.stored.model_id or is_renewal or not others:
        return
    if active.kept_starter:
        raise EdgecilError(
            f"This device keeps an earlier starter, for its adapters for {others}.",
            "Make those again with `edgecil adapt starter`, and install them first.",
        )
    raise EdgecilError(
        f"The adapter is for an earlier starter than this device's adapters for {others}.",
        "Make it again with `edgecil adapt starter`.",
    )
