"""Commands that sign, send, install and take back updates."""

import sys
import time
from functools import partial
from typing import TYPE_CHECKING, Any

import click

import edgecil
from edgecil.cli import options
from edgecil.cli.command import command
from edgecil.cli.output import duration, show, table
from edgecil_core import defaults

if TYPE_CHECKING:
    from edgecil_device.updates.report import Activity
    from edgecil_export.fleet.route import Outcome

# The exit status where nothing failed, but some devices have yet to take it.
SOME_WAITING = 3
_MOST_LABELS = 5

_reach = options.together(
    click.option("--broker", metavar="HOST[:PORT]", help="The fleet's MQTT broker. mqtts://… for TLS."),
    click.option("--group", help=f"[default: {defaults.GROUP}]"),
    click.option("--prefix", help=f"Of the topics.  [default: {defaults.TOPIC_PREFIX}]"),
    click.option("--username"),
    click.option("--password", envvar="EDGECIL_MQTT_PASSWORD", show_envvar=True),
    options.ca_file,
    click.option(
        "--timeout", type=float, help=f"Seconds to wait for a device's answer.  [default: {defaults.ANSWER_TIMEOUT}]"
    ),
    options.key,
)


@command()
@options.key
@options.as_json
def keygen(key: str | None, as_json: bool) -> None:
    """Make your signing key, unless you have one, and print its public half."""
    public = edgecil.keygen(key)
    show({"key": public}, public, as_json)
    click.echo("Pair each device by running `edgecil trust` there, with this key.", err=True)


@command()
@click.argument("key", required=False)
@click.option("--remove", is_flag=True, help="Trust it no longer.")
@click.option("-m", "--model", hidden=True, expose_value=False)
@options.state
@options.as_json
def trust(key: str | None, remove: bool, state: str | None, as_json: bool) -> None:
    """Take updates that are signed by KEY. With no KEY, list those that are trusted."""
    trusted = edgecil.trust(key, state, remove=remove)
    show({"keys": trusted}, "\n".join(["Trusted:", *trusted]) if trusted else "No key is trusted.", as_json)


@command()
@click.argument("file")
@click.option("--unsigned", is_flag=True, help="Take it even if no trusted key has signed it.")
@options.device
def install(file: str, unsigned: bool, as_json: bool, **model: Any) -> None:
    """Install an update on this device. A running `listen` or `serve` takes it up."""
    loaded = edgecil.load(**model)
    subject = loaded.install(file, unsigned=unsigned)
    fields = {
        "installed": subject,
        "domain": subject if subject in loaded.domains else None,
        "revision": loaded.revision,
    }
    show(fields, f"Installed {subject}. The revision is {loaded.revision}.", as_json)


@command()
@click.argument("file")
@click.argument("hosts", nargs=-1, metavar="[HOST[:PORT]]...")
@click.option("--first", type=int, metavar="N", help="Send it to N devices, and to the rest if those stay healthy.")
@click.option("--soak", type=float, help=f"Seconds to watch the first devices.  [default: {defaults.SOAK}]")
@click.option("--any-rate", is_flag=True, help="Go on even if their events jump, or fall to nothing.")
@_reach
@options.as_json
def push(file: str, hosts: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Send an update, a bundle or taught classes to devices, directly or through their broker."""
    on_outcome = partial(_show_outcome, as_json)
    _finish(edgecil.push(file, hosts, on_outcome=on_outcome, progress=True, **options.given(settings)))


@command()
@click.argument("hosts", nargs=-1, metavar="[HOST[:PORT]]...")
@click.option("--revision", type=int, help="The update to take back.  [default: the newest]")
@_reach
@options.device
def rollback(hosts: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Take back an update: on this device, on those named, or through a broker. What was taught stays."""
    model = options.take_model(settings)
    if hosts or settings["broker"]:
        _finish(edgecil.rollback(hosts, on_outcome=partial(_show_outcome, as_json), **options.given(settings)))
    else:
        revision = edgecil.load(**model).rollback(settings["revision"])
        show({"revision": revision}, f"Rolled back. The revision is {revision}.", as_json)


@command()
@click.argument("hosts", nargs=-1, metavar="[HOST[:PORT]]...")
@_reach
@options.as_json
def fleet(hosts: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Show each device's backbone, adapters, revision, health, rates of events and last contact."""
    reports = edgecil.fleet(hosts, **options.given(settings))
    if as_json:
        for report in reports:
            show(report, "", as_json)
        return
    rows = [
        (
            *(x.name, f"{x.backbone} {x.space[:8]}", ", ".join(x.adapters) or "-", x.revision),
            "offline" if not x.online else "healthy" if x.healthy else "unhealthy",
            f"{x.activity.per_hour():.1f}" if x.activity and x.activity.seconds else "-",
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(x.last_contact)) if x.last_contact else "-",
        )
        for x in reports
    ]
    heading = ("device", "backbone", "adapters", "revision", "health", "events an hour", "last contact")
    notes = [f"{x.name}: {_describe_activity(x.activity)}" for x in reports if x.activity and x.activity.events]
    notes += [f"{x.name}: {x.problem}" for x in reports if x.problem]
    notes += [f"{x.name}: {x.state_problem}" for x in reports if x.state_problem]
    notes += [f"{x.name}: The classes of revision {n} were forgotten there." for x in reports for n in x.forgotten]
    show(None, "\n".join([table([heading, *rows]), *notes]) if rows else "No device has reported.", False)


def _describe_activity(activity: "Activity") -> str:
    counts = [f"{label} {count}" for label, count in activity.events.items()]
    more = f", and {len(counts) - _MOST_LABELS} more labels" if len(counts) > _MOST_LABELS else ""
    return f"In the last {duration(activity.seconds)}: {', '.join(counts[:_MOST_LABELS])}{more}."


def _show_outcome(as_json: bool, outcome: "Outcome") -> None:
    show(outcome, f"{outcome.device}: {outcome.result}. {outcome.cause or f'Revision {outcome.revision}.'}", as_json)


def _finish(outcomes: list["Outcome"]) -> None:
    results = [outcome.result for outcome in outcomes]
    failed = [outcome for outcome in outcomes if outcome.result == "failed"]
    summary = f"Done on {results.count('done')} of {len(results)} devices."
    if failed:
        raise edgecil.EdgecilError(summary, f"{failed[0].device}: {failed[0].cause}")
    click.echo(summary if results else "No device has reported in this group. It waits on the broker.", err=True)
    sys.exit(0 if set(results) == {"done"} else SOME_WAITING)


COMMANDS = (keygen, trust, install, push, rollback, fleet)
