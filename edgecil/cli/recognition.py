"""Commands that run a model."""

import logging
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

import edgecil
from edgecil.cli import options
from edgecil.cli.command import command, one_of
from edgecil.cli.meter import Meter
from edgecil.cli.output import percent, report, show
from edgecil_core import defaults
from edgecil_core.errors import AudioError

if TYPE_CHECKING:
    from edgecil_core.heads.settings import LabelRule
    from edgecil_device.classifying import Classification
    from edgecil_device.diagnostics.inspection import Summary, UpdateSummary
    from edgecil_device.event import Event

_EARLIER_STARTER = "This is an earlier starter. For the new one, make its adapters again with `edgecil adapt starter`."


@command()
@click.argument("files", nargs=-1, required=True)
@options.csv
@options.channel
@options.reporting
def classify(files: tuple[str, ...], csv: str | None, channel: int | None, as_json: bool, **model: Any) -> None:
    """Name the sound in each file. A folder stands for all the audio in it."""
    loaded, failed = edgecil.load(**model), False
    rule = loaded.source.rule
    results = loaded.classify_all(files, progress=sys.stderr.isatty(), channel=channel)
    for result in edgecil.saved_as_csv(results, csv) if csv else results:
        if isinstance(result, AudioError):
            report(result)
            failed = True
        else:
            show(result, _describe_result(result, rule), as_json)
    sys.exit(int(failed))


def _describe_result(result: "Classification", rule: "LabelRule") -> str:
    others = [
        (x, s) for x, s in result.scores.items() if rule.overlapping and s >= rule.least_score and x != result.label
    ]
    found = ", ".join(f"{label or '(unknown)'} {score:.2f}" for label, score in [(result.label, result.score), *others])
    return f"{result.file}: {found}{_in_domain(result.domain)}{'' if result.fits_domain else ' (fits no domain)'}"


def _in_domain(domain: str) -> str:
    return "" if domain == "base" else f" in {domain}"


@command()
@options.csv
@click.option("--audacity", metavar="FILE", help="Write the events as an Audacity label track too.")
@click.option(
    "--early",
    is_flag=True,
    help="Report a sound as soon as it is sure.  [default: for live audio, but not with --json]",
)
@options.input
@options.listening
def listen(csv: str | None, audacity: str | None, early: bool, as_json: bool, **settings: Any) -> None:
    """Report sounds as they happen. Ctrl-C stops."""
    from edgecil_device.event import LISTEN_FIELDS
    from edgecil_device.sources.opening import kind_of

    def tell(event: "Event") -> None:
        meter.clear()
        show(event.fields((*LISTEN_FIELDS, "ongoing") if early else LISTEN_FIELDS), describe_event(event), as_json)

    stop_on_signals()
    meter = Meter()
    early = early or (not as_json and kind_of(settings["input"]) != "recording")
    try:
        with suppress(KeyboardInterrupt):
            loaded = edgecil.load(**options.take_model(settings))
            events = loaded.listen(on_alert=tell if early else None, on_decision=meter.draw, **options.given(settings))
            events = edgecil.saved_as_csv(events, csv, ("start", "end", "label", "score", "domain")) if csv else events
            for event in edgecil.saved_as_labels(events, audacity) if audacity else events:
                if not early:
                    tell(event)
    finally:
        meter.clear()


def stop_on_signals() -> None:
    # SIGINT too, since a script starts its background jobs with that ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def describe_event(event: "Event") -> str:
    number = "" if event.id is None else f"  (event {event.id})"
    end = "" if event.ongoing else f" to {event.end:.1f}"
    return f"{event.start:8.1f}{end} s  {event.label} {event.score:.2f}{_in_domain(event.domain)}{number}"


@command()
@click.argument("folder", required=False)
@click.option("-m", "--model", envvar=options.MODEL_VARIABLE, help="The same as FOLDER.")
@options.state
@options.as_json
def inspect(folder: str | None, model: str | None, state: str | None, as_json: bool) -> None:
    """Show what a run, a bundle or an update file holds, by default the starter, and what it was taught here."""
    named = one_of(folder, None if options.is_from_environment("model") else model, "model")
    from edgecil_device.diagnostics.inspection import Summary

    summary = edgecil.inspect(named or model, state)
    show(summary, _describe_model(summary) if isinstance(summary, Summary) else _describe_update(summary), as_json)


def _describe_update(summary: "UpdateSummary") -> str:
    lines = [
        f"update: {summary.holds}, {summary.bytes / 1e3:,.0f} KB",
        *([f"revision: {summary.revision}"] if summary.revision else []),
        f"signed by: {summary.signed_by or 'nobody'}",
        f"licence: {summary.licence}",
        *([f"embedding space: {summary.space}", f"domains: {', '.join(summary.domains)}"] if summary.space else []),
        f"labels ({len(summary.labels)}): {', '.join(summary.labels)}",
    ]
    return "\n".join(lines)


def _describe_model(summary: "Summary") -> str:
    from edgecil_device.teaching.feedback import advice_on

    lines = [
        f"{summary.kind}: {summary.backbone}, width {summary.width:g}, {summary.weights:,} weights",
        f"licence: {summary.licence}",
        f"formats: {', '.join(summary.formats) or 'float'}",
        f"audio: {summary.sample_rate} Hz, a window of {summary.window:g} s",
        *([f"revision: {summary.revision}"] if summary.revision else []),
        f"embedding space: {summary.space}",
        f"domains: {', '.join(summary.domains)}",
        f"{'overlapping ' if summary.multi_label else ''}labels ({len(summary.labels)}): {', '.join(summary.labels)}",
        *(f"taught here: {label}, {count} examples" for label, count in summary.taught.items()),
        *([advice_on(summary.needs_takes)] if summary.needs_takes else []),
        *([_EARLIER_STARTER] if summary.is_earlier_starter else []),
        *([f"taught here: background, {summary.background_examples} examples"] if summary.background_examples else []),
        *(
            f"{x.method}{_in_domain(x.domain)}: {len(x.labels)} classes, {x.clips} clips, "
            f"validation {percent(x.validation_accuracy)}"
            for x in summary.stages
        ),
    ]
    return "\n".join(lines)


@command()
@options.hop
@click.option("--seconds", type=float, help=f"How long to measure in real time.  [default: {defaults.BENCH_SECONDS}]")
@options.running
def bench(as_json: bool, **settings: Any) -> None:
    """Time a model on this machine, from samples to scores."""
    speed = edgecil.bench(**options.given(settings))
    lines = [
        f"{speed.engine}, {speed.classes} classes, a decision every {speed.hop:g} s, loaded in {speed.load_ms:.0f} ms",
        f"back to back: {speed.decision_us:.0f} µs of CPU for each decision",
        f"in real time: {speed.paced_decision_us:.0f} µs, or {speed.cpu_share:.2%} of one core",
    ]
    show(speed, "\n".join(lines), as_json)


@command()
@click.option("-m", "--model", envvar=options.MODEL_VARIABLE, help="A bundle to try.  [default: the starter]")
@click.option("-i", "--input", help="One microphone or camera.  [default: every microphone]")
@options.channel
@options.ca_file
@click.option("--report", metavar="FILE", help="Write this machine's timings as a short text to publish.")
@options.state
@options.as_json
def doctor(as_json: bool, **settings: Any) -> None:
    """Check the system, the engines, the speed and the microphones."""
    failed = False
    for check in edgecil.doctor(**settings):
        mark = {True: "ok", False: "FAILED", None: "note"}[check.passed]
        show(check, f"{mark:7}{check.name}: {check.found} {check.hint}".rstrip(), as_json)
        failed |= check.passed is False
    sys.exit(int(failed))


@command()
def tour() -> None:
    """See the starter listen and learn, on synthesized sounds."""
    logging.getLogger("edgecil").setLevel(logging.WARNING)
    edgecil.tour(click.echo)


COMMANDS = (tour, classify, listen, inspect, bench, doctor)
