"""A folder or a taught file gets its revision when it is pushed. Pushed again, it must not become a second update."""

from collections.abc import Mapping, Sequence

from edgecil_core.formats.update import Terms
from edgecil_device.updates.report import Report


def earlier_push(
    terms: Terms, reports: Mapping[str, Report], offered: Sequence[Terms]
) -> tuple[int | None, dict[str, int]]:
    """A revision to send it under again, if every device that lacks it would take that; and who has it as which.

    `offered` are the updates that wait on the broker.
    """
    holders = {
        name: report.in_force[terms.sha256] for name, report in reports.items() if terms.sha256 in report.in_force
    }
    posted = [x.revision for x in offered if x.sha256 == terms.sha256]
    earlier = max([*holders.values(), *posted], default=0)
    later = [x for x in offered if x.revision >= earlier and x.sha256 != terms.sha256]
    # A device that is offline has yet to take the bundle that replaces this one.
    if not earlier or (terms.kind == "bundle" and any(x.kind == "bundle" for x in later)):
        return None, {}
    lacking = [report for name, report in reports.items() if name not in holders]
    is_welcome = all(report.revision < earlier and earlier not in report.rolled_back for report in lacking)
    keeps_the_order = earlier in posted or not later
    return earlier if is_welcome and keeps_the_order else None, holders
