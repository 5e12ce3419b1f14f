"""What one device may hold. With the starter or a TC-ResNet, these keep it within 350 MB."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from edgecil_core.detectors.features import SIZE
from edgecil_core.domains.domain import MAX_DOMAINS
from edgecil_core.errors import EdgecilError
from edgecil_core.labels import MAX_CLASSES
from edgecil_device.active_model import ActiveModel
from edgecil_device.state.history import Examples, Teach

MAX_EXAMPLES = 8_000
MAX_PROTOTYPES = 8_000
MAX_VIEWS = 50_000
MAX_DETECTORS = 250
MAX_TAUGHT_FILE_BYTES = 60_000_000
MAX_ADAPTER_BYTES = 30_000_000


def views_in(examples: Iterable[Examples]) -> int:
    return sum(take.count for x in examples for take in x.takes)


def views_of(active: ActiveModel) -> int:
    return views_in(active.knowledge.examples) + sum(len(x.background) for x in active.domains.by_name.values()) // SIZE


class _Limit(NamedTuple):
    subject: str
    most: int
    count: Callable[[ActiveModel], int]
    hint: str


_LIMITS = (
    _Limit("classes", MAX_CLASSES, lambda x: len(x.knowledge.labels), "Merge or drop some."),
    _Limit("domains", MAX_DOMAINS, lambda x: len(x.domains.by_name), "Roll back an adapter that is not needed."),
    _Limit("taught examples", MAX_EXAMPLES, lambda x: sum(x.knowledge.counts.values()), "Forget some."),
    _Limit("detectors", MAX_DETECTORS, lambda x: len(x.detectors.labels), "Forget some sounds."),
    _Limit("views for the detectors", MAX_VIEWS, views_of, "Forget some sounds, or the background."),
    _Limit(
        "prototypes",
        MAX_PROTOTYPES,
        lambda x: x.domains.prototype_count(x.knowledge),
        "Every class, correction and stretch of background has one or two in each domain. Forget some.",
    ),
)


def has_room_for_takes(change: Teach, active: ActiveModel) -> bool:
    # The last tenth is kept for corrections.
    most_views = MAX_VIEWS * (1 if change.is_correction else 0.9)
    detectors = {*active.detectors.labels, *(x.label for x in change.examples if x.label and not x.apart)}
    return len(detectors) <= MAX_DETECTORS and views_in(change.examples) + views_of(active) <= most_views


def require_within_limits(before: ActiveModel, after: ActiveModel) -> None:
    """An earlier release allowed more. Such a state still opens, and may shrink."""
    for limit in _LIMITS:
        if (count := limit.count(after)) > limit.most and count > limit.count(before):
            raise EdgecilError(f"That makes {count:,} {limit.subject}, and the limit is {limit.most:,}.", limit.hint)


def require_few_examples(count: int) -> None:
    """Before the work of making or unpacking them all."""
    if count > MAX_EXAMPLES:
        raise EdgecilError(f"That is more than the limit of {MAX_EXAMPLES:,} taught examples.", "Use fewer.")
