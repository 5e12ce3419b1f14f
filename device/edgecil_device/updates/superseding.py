"""Which of the updates on a broker a device can do without."""

from collections import defaultdict
from collections.abc import Iterable

from edgecil_core.formats.update import Terms
from edgecil_device.updates.installer import KEPT_VERSIONS

_BUNDLES = ("bundle",)


def superseded(offered: Iterable[Terms]) -> set[int]:
    """The revisions that a device would clear away again, and that nothing later builds on.

    Without them it ends as one that took every update does, with as many versions to roll back to.
    """
    needless: set[int] = set()
    later_versions: dict[tuple[str, ...], int] = defaultdict(int)
    # The series whose next version comes before anything that may need the present one.
    replaced: set[tuple[str, ...]] = set()
    for terms in sorted(offered, key=lambda terms: terms.revision, reverse=True):
        if terms.kind == "classes":
            replaced.clear()
        elif terms.kind in ("adapter", "bundle"):
            series = _BUNDLES if terms.kind == "bundle" else (terms.backbone, terms.subject)
            if later_versions[series] >= KEPT_VERSIONS and series in replaced:
                needless.add(terms.revision)
            else:
                replaced.discard(_BUNDLES)
            later_versions[series] += 1
            replaced.add(series)
    return needless
