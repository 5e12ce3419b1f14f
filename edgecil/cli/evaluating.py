"""The command that measures models, on clips or by their events."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click
import msgspec

import edgecil
from edgecil.cli import event_report, options
from edgecil.cli.command import command
from edgecil.cli.output import percent, report_skipped, show, table

if TYPE_CHECKING:
    from edgecil_core.evaluation.clips import Evaluation
    from edgecil_device.evaluating.candidates import Candidate

_FOR_EVENTS = ("background", "sweep", "false_alarms", "hop", "threshold", "hold", "cooldown")


@command()
@click.argument("data", nargs=-1)
@click.option("--events", is_flag=True, help="Listen to whole recordings: misses, false alarms and delay.")
@click.option("--background", multiple=True, metavar="PATH", help="Recordings that hold nothing, and need no track.")
@click.option("--sweep", is_flag=True, default=None, help="Count at every threshold too.")
@click.option("--false-alarms", type=float, metavar="N", help="Find thresholds for N an hour, for each label.")
@click.option(
    "--picture", metavar="FILE", help="Draw the confusion matrix, or with --events the sweep, as PNG, SVG or PDF."
)
@options.rules
@options.folds
@options.channel
@options.reporting_side_by_side
def evaluate(
    data: tuple[str, ...], events: bool, models: tuple[str, ...], picture: str | None, as_json: bool, **settings: Any
) -> None:
    """Measure a model on labelled clips, or with --events on recordings with label tracks."""
    from edgecil_device.evaluating.candidates import candidates_named

    settings = options.given(settings | {"background": settings["background"] or None})
    if misplaced := [name for name in (["folds"] if events else _FOR_EVENTS) if name in settings]:
        raise click.UsageError(f"--{misplaced[0].replace('_', '-')} is {'not ' * events}for use with --events.")
    if not (data or "background" in settings) or (len(data) > 1 and not events):
        raise click.UsageError("Give DATA." if events else "Give one DATA, or several with --events.")
    if len(set(models)) < len(models) or (picture and len(models) > 1 and not events):
        raise click.UsageError("Name each model once, and only one for a confusion matrix.")
    candidates = candidates_named(models, os.environ.get(options.MODEL_VARIABLE) or None)
    named = {str(x.update or x.model or "starter"): x for x in candidates}
    if picture:
        options.require_picture(picture)
    if events:
        _by_events(named, data, picture, as_json, settings)
    else:
        _on_clips(named, data[0], picture, as_json, settings)


def _by_events(
    named: Mapping[str, "Candidate"],
    data: tuple[str, ...],
    picture: str | None,
    as_json: bool,
    settings: dict[str, Any],
) -> None:
    from edgecil_device.evaluating.evaluate import events_side_by_side

    shows_sweep = settings.pop("sweep", False)
    found = events_side_by_side([*named.values()], data, sweep=shows_sweep or bool(picture), progress=True, **settings)
    results = dict(zip(named, found, strict=True))
    if as_json:
        for line in event_report.json_lines(results):
            show(line, "", as_json)
    else:
        show(None, event_report.describe(results, shows_sweep, settings.get("threshold", {})), as_json)
    if picture:
        edgecil.draw_sweep(results, picture)
    report_skipped(list(dict.fromkeys(problem for result in found for problem in result.skipped)))


def _on_clips(
    named: Mapping[str, "Candidate"], data: str, picture: str | None, as_json: bool, settings: dict[str, Any]
) -> None:
    from edgecil_device.evaluating.evaluate import clips_side_by_side

    found = clips_side_by_side([*named.values()], data, progress=True, **settings)
    for name, result in zip(named, found, strict=True):
        text = _describe(result) if len(found) == 1 else f"{name}\n{_describe(result)}\n"
        show(msgspec.structs.asdict(result) | {"model": name}, text, as_json)
    if picture:
        edgecil.draw_confusion(found[0], picture)
    report_skipped(list(dict.fromkeys(problem for result in found for problem in result.skipped)))


def _describe(result: "Evaluation") -> str:
    rows = [
        (x.label if x.known else f"{x.label} (not known)", x.clips, percent(x.recall), percent(x.precision))
        for x in result.classes
    ]
    summary = (
        f"accuracy {result.accuracy:.1%} on {result.clips} clips; by the top score alone {result.top_accuracy:.1%}"
    )
    if result.multi_label:
        summary = f"lwlrap {result.lwlrap:.1%} and mAP {result.mean_average_precision:.1%} on {result.clips} clips"
    if list(result.domains) != ["base"]:
        summary += "\ndomains used: " + ", ".join(f"{name} {count}" for name, count in result.domains.items())
    return table([("class", "clips", "recall", "precision"), *rows]) + f"\n\n{summary}"


COMMANDS = (evaluate,)
