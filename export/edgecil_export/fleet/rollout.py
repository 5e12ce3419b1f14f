"""Pushing an update, perhaps in stages; taking one back; and asking how a fleet is."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgecil.core import keys, storage
from edgecil.core.bundle import open_bundle
from edgecil.core.errors import EdgecilError, require_range
from edgecil.core.units import PathLike, Seconds
from edgecil.core.update import Update, make_update, open_update
from edgecil_device import taught_file
from edgecil_device.broker import BrokerSettings, Link
from edgecil_device.updates.report import Report
from edgecil_device.updates.trust import require_signature
from edgecil_export.fleet.by_broker import BrokerRoute
from edgecil_export.fleet.by_http import HttpRoute
from edgecil_export.fleet.route import Outcome, Route

DEFAULT_TIMEOUT: Seconds = 120
DEFAULT_SOAK: Seconds = 10
OnOutcome = Callable[[Outcome], None]

logger = logging.getLogger("edgecil")


def push(
    file: PathLike,
    hosts: Sequence[str] = (),
    *,
    first: int = 0,
    soak: Seconds = DEFAULT_SOAK,
    key: PathLike | None = None,
    on_outcome: OnOutcome | None = None,
    **reach: Any,
) -> list[Outcome]:
    """Sends an update, a bundle's folder or a file of taught classes. For `hosts` and `reach`, see `fleet`.

    With `first`, that many devices get it, and the rest only if those stay healthy for `soak`.
    """
    require_range("number of first devices", first, 0, 1_000_000)
    require_range("soak time", soak, 0, 86_400)
    update = _as_update(Path(file), key)
    require_signature(update.offer, [update.offer.key or ""])
    with _route(hosts, key, **reach) as route:
        return _collect(_staged(route, update, first, soak, key) if first else route.send(update, None), on_outcome)


def rollback(
    hosts: Sequence[str] = (),
    *,
    revision: int | None = None,
    key: PathLike | None = None,
    on_outcome: OnOutcome | None = None,
    **reach: Any,
) -> list[Outcome]:
    """Takes `revision` back from every device, by default the newest that any has."""
    with _route(hosts, key, **reach) as route:
        if not revision:
            reports = route.reports().values()
            if not (revision := max((report.revision for report in reports), default=0)):
                away = " ".join(f"{x.name}: {x.problem}" for x in reports if not x.online and x.problem)
                raise EdgecilError("No device reports an update to roll back.", away or "`edgecil fleet` shows them.")
        return _collect(_take_back(route, revision, key, None), on_outcome)


def fleet(hosts: Sequence[str] = (), *, key: PathLike | None = None, **reach: Any) -> list[Report]:
    """Each device's report. Name `hosts`, or `broker` and perhaps `group`, `username`, `password` and `ca_file`."""
    with _route(hosts, key, **reach) as route:
        return list(route.reports().values())


@contextmanager
def _route(
    hosts: Sequence[str],
    key: PathLike | None,
    timeout: Seconds = DEFAULT_TIMEOUT,
    progress: bool = False,
    **broker: Any,
) -> Iterator[Route]:
    require_range("timeout", timeout, 0.1, 86_400)
    if bool(hosts) == ("broker" in broker):
        raise EdgecilError("It is not clear which devices are meant.", "Name hosts, or else a --broker.")
    if hosts:
        yield HttpRoute([hosts] if isinstance(hosts, str) else hosts, key, timeout)
        return
    route = BrokerRoute(link := Link(BrokerSettings(**broker)), timeout, progress)
    with link:
        link.require_connection()
        yield route


def _as_update(path: Path, key: PathLike | None) -> Update:
    """Only an update has a revision and a signature. The others get theirs now."""
    if path.is_dir():
        bundle = open_bundle(path)
        return make_update("bundle", bundle.backbone, bundle.space, bundle.pack(), keys.require_key(key))
    if storage.is_record(path, taught_file.FORMAT):
        return taught_file.as_update(taught_file.read_taught(path), keys.require_key(key))
    return open_update(path)


def _staged(route: Route, update: Update, count: int, soak: Seconds, key: PathLike | None) -> Iterator[Outcome]:
    # Without the key, the first devices could not be rolled back.
    keys.require_key(key)
    reports, revision = route.reports(), update.offer.terms.revision
    if not (first := [name for name, report in reports.items() if report.online and report.healthy][:count]):
        raise EdgecilError("No device is online and healthy, so none can go first.", "`edgecil fleet` shows why.")
    logger.info("First to %s, for %g s.", ", ".join(first), soak)
    outcomes = {outcome.device: outcome for outcome in route.send(update, first)}
    faults = {name: x.cause for name, x in outcomes.items() if x.result != "done"} or _watch(route, first, soak)
    if not faults:
        yield from outcomes.values()
        yield from (outcome for outcome in route.send(update, None) if outcome.device not in first)
        return
    # A device that had it before this push keeps it.
    changed = [name for name in first if outcomes[name].result != "failed" and revision not in reports[name].installed]
    back = {outcome.device for outcome in _take_back(route, revision, key, changed) if outcome.result == "done"}
    for name in reports:
        cause = faults.get(name, f"The rollout stopped at {min(faults)}.")
        yield Outcome(name, "failed" if name in faults else "held", f"{cause}{' It was rolled back.' * (name in back)}")


def _watch(route: Route, devices: list[str], seconds: Seconds) -> dict[str, str | None]:
    """What went wrong on any of them in that time."""
    deadline = time.monotonic() + seconds
    while True:
        reports, left = route.reports(), deadline - time.monotonic()
        unwell = [name for name in devices if not (reports[name].online and reports[name].healthy)]
        if unwell or left <= 0:
            return {
                x: f"It is not healthy after the update. {reports[x].problem or 'It went offline.'}" for x in unwell
            }
        time.sleep(min(left, 0.5))


def _take_back(route: Route, revision: int, key: PathLike | None, devices: list[str] | None) -> Iterator[Outcome]:
    command = make_update("rollback", "", "", b"", keys.require_key(key), revision)
    route.withdraw(revision)
    return route.send(command, devices) if devices is None or devices else iter(())


def _collect(outcomes: Iterable[Outcome], on_outcome: OnOutcome | None) -> list[Outcome]:
    collected = []
    for outcome in outcomes:
        collected.append(outcome)
        if on_outcome:
            on_outcome(outcome)
    return collected
