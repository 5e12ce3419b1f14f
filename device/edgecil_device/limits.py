"""What one device may hold. With the starter or a TC-ResNet, these keep it within 350 MB."""

from collections.abc import Callable
from typing import NamedTuple

from edgecil_core.domains.domain import MAX_DOMAINS
from edgecil_core.errors import EdgecilError
from edgecil_core.labels import MAX_CLASSES
from edgecil_device.active_model import ActiveModel

MAX_EXAMPLES = 8_000
MAX_PROTOTYPES = 8_000
MAX_TAUGHT_FILE_BYTES = 45_000_000
MAX_ADAPTER_BYTES = 30_000_000


class _Limit(NamedTuple):
    subject: str
    most: int
    count: Callable[[ActiveModel], int]
    hint: str


_LIMITS = (
    _Limit("classes", MAX_CLASSES, lambda x: len(x.knowledge.labels), "Merge or drop some."),
    _Limit("domains", MAX_DOMAINS, lambda x: len(x.domains.by_name), "Roll back an adapter that is not needed."),
    _Limit("taught examples", MAX_EXAMPLES, lambda x: sum(x.knowledge.counts.values()), "Forget some."),
    _Limit(
        "prototypes",
        MAX_PROTOTYPES,
        lambda x: x.domains.prototype_count(x.knowledge),
        "Every class, correction and stretch of background has one or two in each domain. Forget some.",
    ),
)


def require_within_limits(before: ActiveModel, after: ActiveModel) -> None:
    """An earlier release allowed more. Such a state still opens, and may shrink."""
    for limit in _LIMITS:
        if (count := limit.count(after)) > limit.most and count > limit.count(before):
            raise EdgecilError(f"That makes {count:,} {limit.subject}, and the limit is {limit.most:,}.", limit.hint)


def require_few_examples(count: int) -> None:
    """Before the work of making or unpacking them all."""
    if count > MAX_EXAMPLES:
        raise EdgecilError(f"That is more than the limit of {MAX_EXAMPLES:,} taught examples.", "Use fewer.")
