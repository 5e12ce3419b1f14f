"""Misses, false alarms and delay, as text and as JSON. Results are by the name of their model."""

import json
import math
import shlex
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from edgecil.cli.output import duration, table
from edgecil_core import defaults

if TYPE_CHECKING:
    from edgecil_core.evaluation.events import Counts, EventEvaluation, LabelResult

Results: TypeAlias = Mapping[str, "EventEvaluation"]
_COLUMNS = ("threshold", "found", "missed", "false alarms", "an hour", "95% interval", "delay")


def json_lines(results: Results) -> Iterator[dict[str, Any]]:
    for name, result in results.items():
        for label in result.labels:
            line = {"label": label.label, "model": name, "hours": result.hours} | msgspec.structs.asdict(label)
            if result.budget is not None:
                line["enough_audio"] = result.hours >= result.hours_needed
            yield line


def describe(results: Results, with_sweep: bool, given_thresholds: Mapping[str, float]) -> str:
    """The summary comes late, so that a long list of mistakes does not push it off the screen."""
    parts = [_mistakes(results), *(_sweeps(results) if with_sweep else ()), summary(results)]
    for name, result in results.items():
        if result.budget is not None:
            parts.append(_budget(result, f" of {name}" if len(results) > 1 else "", given_thresholds))
    return "\n\n".join(filter(None, parts))


def summary(results: Results) -> str:
    first = next(iter(results.values()))
    rows = [
        (label.label if label.known else f"{label.label} (not known)", name, *_cells(label))
        for name, label in _labels_of_note(results)
    ]
    lines = [_table(("label", "model", *_COLUMNS), rows, results)] if rows else []
    others = "No other label" if rows else "No label"
    recordings = f"{first.recordings} recording{'s' * (first.recordings != 1)}"
    return "\n".join([*lines, f"{duration(3_600 * first.hours)} in {recordings}. {others} raised an event."])


def _labels_of_note(results: Results) -> list[tuple[str, "LabelResult"]]:
    """Each model's result for the labels that are in the tracks, and then for those that raised an event."""
    every = [(name, label) for name, result in results.items() for label in result.labels]
    marked = {label.label for _, label in every if label.found + label.missed}
    raised = {label.label for _, label in every if label.false_alarms}
    of_note = (x for x in every if x[1].label in marked or x[1].label in raised)
    return sorted(of_note, key=lambda x: (x[1].label not in marked, x[1].label))


def _mistakes(results: Results) -> str:
    mistakes = [(x, label.label, name) for name, label in _labels_of_note(results) for x in label.mistakes]
    lines = []
    for x, label, name in sorted(mistakes, key=lambda x: (x[0].file, x[0].start)):
        what = f"missed {label}" if x.score is None else f"false alarm {label} {x.score:.2f}"
        lines.append(f"{x.file} {x.start:.1f} to {x.end:.1f} s: {what}{f' ({name})' * (len(results) > 1)}")
    return "\n".join(lines)


def _sweeps(results: Results) -> Iterator[str]:
    for name, label in _labels_of_note(results):
        if label.sweep:
            rows = [(label.label, name, *_cells(point)[:-1]) for point in label.sweep]
            yield _table(("label", "model", *_COLUMNS[:-1]), rows, results)


def _budget(result: "EventEvaluation", of_model: str, given: Mapping[str, float]) -> str:
    usual = given.get("*", defaults.THRESHOLD)
    thresholds = {"*": usual} if "*" in given else {}
    thresholds |= {label: value for label, value in result.thresholds.items() if value != usual or label in given}
    kept = {x.label: x.within_budget for x in result.labels if x.within_budget}
    shown = [x for x, counts in kept.items() if x in thresholds or counts.found + counts.missed + counts.false_alarms]
    lines = [f"For at most {result.budget:g} false alarms an hour for each label{of_model}:"]
    lines += [table([("label", *_COLUMNS), *((x, *_cells(kept[x])) for x in shown)])] if shown else []
    if thresholds:
        arguments = (f"{value:g}" if label == "*" else f"{label}={value:g}" for label, value in thresholds.items())
        entries = (f"{json.dumps(label, ensure_ascii=False)} = {value:g}" for label, value in thresholds.items())
        lines.append(f"On the command line: {' '.join(f'--threshold {shlex.quote(x)}' for x in arguments)}")
        lines.append(f"In a service's TOML: threshold = {{ {', '.join(entries)} }}")
    else:
        lines.append("Keep the default threshold.")
    if over := [x for x in shown if kept[x].false_alarms_per_hour > (result.budget or 0)]:
        lines.append(f"No threshold keeps the budget for {', '.join(over)}.")
    if result.hours < result.hours_needed:
        needed = (
            "No amount can"
            if math.isinf(result.hours_needed)
            else f"It takes {duration(3_600 * result.hours_needed)} to"
        )
        lines.append(f"There is too little audio to tell. {needed} show so low a rate, so no threshold was lowered.")
    return "\n".join(lines)


def _cells(counts: "Counts") -> tuple[object, ...]:
    low, high = map(_rate, counts.false_alarms_interval)
    return (
        "-" if counts.threshold is None else f"{counts.threshold:g}",
        counts.found,
        counts.missed,
        counts.false_alarms,
        _rate(counts.false_alarms_per_hour),
        f"{low} to {high}",
        "-" if counts.median_delay is None else f"{counts.median_delay:.1f} s",
    )


def _rate(per_hour: float) -> str:
    return f"{per_hour:.2f}" if 0 < per_hour < 1 else f"{per_hour:.1f}"


def _table(heading: tuple[str, ...], rows: list[tuple[object, ...]], results: Results) -> str:
    """The second column names the model, and is left out where there is only one."""
    return table(row if len(results) > 1 else (row[0], *row[2:]) for row in (heading, *rows))
