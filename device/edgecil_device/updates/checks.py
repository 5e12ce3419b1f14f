"""Tries an update's body on this device, before anything is stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
import numpy as np

from edgecil.core.bundle import SELF_TEST, Bundle
from edgecil.core.domain import BASE, MAX_DOMAINS, Domain, clean_domain_name
from edgecil.core.errors import EdgecilError, require_range
from edgecil.core.labels import require_room_for
from edgecil.core.router import Router
from edgecil.core.update import Adapter, Terms
from edgecil_device.changes import Teach
from edgecil_device.classifier import Classifier
from edgecil_device.runtime import BUNDLE, Runtime
from edgecil_device.snapshot import Snapshot
from edgecil_device.state import ADAPTER, CHANGE
from edgecil_device.taught_file import require_usable


class Record(NamedTuple):
    kind: str
    value: object
    space: str


def checked_record(runtime: Runtime, terms: Terms, body: bytes) -> Record:
    """What to store for this update."""
    classifier = runtime.current()
    with _as_damage():
        if terms.kind == "bundle":
            _check_bundle(runtime, Bundle.unpack(body))
            return Record(BUNDLE, body, runtime.place)
        if terms.kind == "adapter":
            _check_adapter(classifier, adapter := msgspec.msgpack.decode(body, type=Adapter), terms)
            return Record(ADAPTER, adapter, classifier.model.space)
        snapshot, change = classifier.memory.current(), msgspec.msgpack.decode(body, type=Teach)
        require_usable(change, snapshot, "The update")
        for sent, known in zip(change.examples, snapshot.respelled(change).examples, strict=True):
            if sent.label != known.label:
                raise EdgecilError(f"The update has {sent.label!r}, and this device {known.label!r}.", "Rename one.")
        require_room_for(len(snapshot.knowledge.labels | {x.label for x in change.examples if x.label}))
        return Record(CHANGE, change, classifier.model.space)


def require_backbone(backbone: str, classifier: Classifier) -> None:
    if backbone != classifier.model.space:
        raise EdgecilError(
            f"The update is for another backbone: {backbone}, and this one is {classifier.model.space}.",
            "Adapt the run that this bundle came from.",
        )


def _check_adapter(classifier: Classifier, adapter: Adapter, terms: Terms) -> None:
    model, name, contents = classifier.model, adapter.info.name, classifier.memory.state.contents()
    require_backbone(adapter.backbone_space, classifier)
    # Format 1 had no revisions, and took any name.
    if terms.revision:
        clean_domain_name(name)
    if adapter.info.space in model.former_spaces:
        raise EdgecilError(f"The bundle has a newer adapter for {name!r}.", "Export the update again.")
    snapshot = Snapshot(model, contents._replace(adapters=[*contents.adapters, adapter]))
    require_range("number of domains", len(snapshot.domains), 1, MAX_DOMAINS)
    _try_out(classifier, snapshot, snapshot.domains[name])


def _check_bundle(runtime: Runtime, bundle: Bundle) -> None:
    taught, classifier = runtime.current().memory.current().knowledge.examples(), runtime.classifier_for(bundle)
    snapshot = classifier.memory.current()
    if any(examples.space not in snapshot.spaces for examples in taught):
        raise EdgecilError(
            f"The bundle has another backbone, {bundle.space}, which cannot use what this device was taught.",
            "Make it from this device's model, with `extend` or `train --from`, or `forget` what was taught.",
        )
    for name, domain in snapshot.domains.items():
        if name != BASE and name in bundle.domains:
            clean_domain_name(name)
        _try_out(classifier, snapshot, domain)


def _try_out(classifier: Classifier, snapshot: Snapshot, domain: Domain) -> None:
    """The backbone's self-test, and then all that a decision needs."""
    embedder = classifier.new_embedder(domain, test_again=True)
    scores = snapshot.scorer(domain.info.name).scores(next(embedder.push(embedder.silence(1) + 1e-4)))
    Router({domain.info.name: domain.profile})
    if SELF_TEST not in domain.adapter or not np.isfinite(scores).all():
        raise EdgecilError(f"The domain {domain.info.name!r} fails its self-test.", "Export it again.")


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except EdgecilError:
        raise
    except Exception as error:  # Each engine and decoder has errors of its own, and none may stop the old model.
        raise EdgecilError(f"The update is damaged: {error}.", "Export it again.") from error
