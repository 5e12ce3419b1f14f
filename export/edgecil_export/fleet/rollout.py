"""Pushing an update, perhaps in stages; taking one back; and asking how a fleet is."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from edgecil_core import defaults
from edgecil_core.errors import EdgecilError, require_range
from edgecil_core.formats import signing, storage
from edgecil_core.formats.bundle import open_bundle
from edgecil_core.formats.update import Update, make_update, open_update
from edgecil_core.types import PathLike, Seconds
from edgecil_device.broker import Link
from edgecil_device.broker_settings import BrokerSettings
from edgecil_device.teaching import taught_file
from edgecil_device.updates.report import Report
from edgecil_device.updates.trust import require_signature
from edgecil_export.fleet.by_broker import BrokerRoute
from edgecil_export.fleet.by_http import HttpRoute
from edgecil_export.fleet.repeats import earlier_push
from edgecil_export.fleet.route import Outcome, Route
from edgecil_export.fleet.soak import watch

OnOutcome = Callable[[Outcome], None]

logger = logging.getLogger("edgecil")


def push(
    file: PathLike,
    hosts: Sequence[str] = (),
    *,
    first: int = 0,
    soak: Seconds = defaults.SOAK,
    any_rate: bool = False,
    key: PathLike | None = None,
    on_outcome: OnOutcome | None = None,
    **reach: Any,
) -> list[Outcome]:
    """Sends an update, a bundle's folder or a file of taught classes. For `hosts` and `reach`, see `fleet`.

    With `first`, that many devices get it, and the rest only if those stay healthy for `soak`. Unless `any_rate`
    is set, their events must also neither jump nor fall to nothing.
    """
    require_range("number of first devices", first, 0, 1_000_000)
    require_range("soak time", soak, 0, 86_400)
    content = _content_of(Path(file), key)
    update = content or open_update(file)
    require_signature(update.offer, [update.offer.key or ""])
    with _route(hosts, key, **reach) as route:
        terms = update.offer.terms
        revision, holders = earlier_push(terms, route.reports(), route.offered()) if content else (None, {})
        if revision:
            update = make_update(
                terms.kind, terms.subject, terms.backbone, update.body, signing.require_key(key), revision
            )
        spared = {name: held for name, held in holders.items() if held != revision}
        had_it = [Outcome(name, "done", f"It has this as revision {held}.", held) for name, held in spared.items()]
        sent = _staged(route, update, spared, first, soak, any_rate, key) if first else route.send(update, None, spared)
        return _collect(chain(had_it, sent), on_outcome)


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
        reports = route.reports()
        known = {x for report in reports.values() for x in (*report.installed, *report.rolled_back)}
        wanted = max((report.revision for report in reports.values()), default=0) if revision is None else revision
        if wanted not in known | {terms.revision for terms in route.offered()}:
            missing = "an update to roll back" if revision is None else f"revision {revision}"
            away = " ".join(f"{x.name}: {x.problem}" for x in reports.values() if not x.online and x.problem)
            raise EdgecilError(f"No device reports {missing}.", away or "`edgecil fleet` shows them.")
        outcomes = _take_back(route, wanted, key, None)
        return _collect((_noting_if_unchanged(x, wanted, reports.get(x.device)) for x in outcomes), on_outcome)


def fleet(hosts: Sequence[str] = (), *, key: PathLike | None = None, **reach: Any) -> list[Report]:
    """Each device's report. Name `hosts`, or `broker` and perhaps `group`, `username`, `password` and `ca_file`."""
    with _route(hosts, key, **reach) as route:
        return list(route.reports().values())


@contextmanager
def _route(
    hosts: Sequence[str],
    key: PathLike | None,
    timeout: Seconds = defaults.ANSWER_TIMEOUT,
    progress: bool = False,
    **broker: Any,
) -> Iterator[Route]:
    require_range("timeout", timeout, 0.1, 86_400)
    if bool(hosts) == ("broker" in broker):
        raise EdgecilError("It is not clear which devices are meant.", "Name hosts, or else a --broker.")
    if hosts:
        yield HttpRoute([hosts] if isinstance(hosts, str) else hosts, key, timeout, broker.get("ca_file"))
        return
    route = BrokerRoute(link := Link(BrokerSettings(**broker)), timeout, progress)
    with link:
        link.require_connection()
        yield route


def _content_of(path: Path, key: PathLike | None) -> Update | None:
    """A folder or a taught file, which gets its revision and its signature now. None for anything else."""
    if path.is_dir():
        bundle = open_bundle(path)
        return make_update("bundle", bundle.backbone, bundle.model_id, bundle.pack(), signing.require_key(key))
    if storage.is_record(path, taught_file.FORMAT):
        return taught_file.as_update(taught_file.read_taught(path), signing.require_key(key))
    return None


def _noting_if_unchanged(outcome: Outcome, revision: int, before: Report | None) -> Outcome:
    if outcome.result == "done" and before and before.online and revision not in before.installed:
        return msgspec.structs.replace(outcome, cause=f"It did not have revision {revision}, and will not take it.")
    return outcome


def _staged(
    route: Route,
    update: Update,
    spared: Collection[str],
    count: int,
    soak: Seconds,
    any_rate: bool,
    key: PathLike | None,
) -> Iterator[Outcome]:
    # Without the key, the first devices could not be rolled back.
    signing.require_key(key)
    reports = {name: report for name, report in route.reports().items() if name not in spared}
    revision = update.offer.terms.revision
    if spared and not reports:
        return
    if not (first := [name for name, report in reports.items() if report.online and report.healthy][:count]):
        raise EdgecilError("No device is online and healthy, so none can go first.", "`edgecil fleet` shows why.")
    logger.info("First to %s, for %g s.", ", ".join(first), soak)
    outcomes = {outcome.device: outcome for outcome in route.send(update, first)}
    faults = {name: x.cause for name, x in outcomes.items() if x.result != "done"}
    if not faults:
        faults |= watch(route, {name: reports[name] for name in first}, revision, soak, any_rate)
    if not faults:
        yield from outcomes.values()
        yield from (outcome for outcome in route.send(update, None, spared) if outcome.device not in first)
        return
    # A device that had it before this push keeps it.
    changed = [name for name in first if outcomes[name].result != "failed" and revision not in reports[name].installed]
    back = {outcome.device for outcome in _take_back(route, revision, key, changed) if outcome.result == "done"}
    for name in reports:
        cause = faults.get(name, f"The rollout stopped at {min(faults)}.")
        yield Outcome(name, "failed" if name in faults else "held", f"{cause}{' It was rolled back.' * (name in back)}")


def _take_back(route: Route, revision: int, key: PathLike | None, devices: list[str] | None) -> Iterator[Outcome]:
    command = make_update("rollback", "", "", b"", signing.require_key(key), revision)
    route.withdraw(revision)
    return route.send(command, devices) if devices is None or devices else iter(())


def _collect(outcomes: Iterable[Outcome], on_outcome: OnOutcome | None) -> list[Outcome]:
    collected = []
    for outcome in outcomes:
        collected.append(outcome)
        if on_outcome:
            on_outcome(outcome)
    return collected
