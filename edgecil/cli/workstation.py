"""Commands that need the train extra."""

from typing import TYPE_CHECKING, Any

import click

import edgecil
from edgecil.cli import event_report, options
from edgecil.cli.command import command
from edgecil.cli.output import percent, report_skipped, show, table
from edgecil_core import defaults

if TYPE_CHECKING:
    from collections.abc import Sequence

    from edgecil_core.formats.run import DetectorRecord, Run


@command()
@click.argument("data")
@options.out
@click.option("--from", "from_run", metavar="RUN|starter", help="Start from its backbone. --epochs fine-tunes it.")
@click.option("--background", metavar="PATH", help="Recordings that hold none of the sounds, to learn to ignore.")
@options.folds
@options.channel
@options.recipe
@click.option("--detectors/--no-detectors", default=None, help="Without them, it is only fit to classify clips.")
@options.as_json
def train(data: str, out: str, as_json: bool, **settings: Any) -> None:
    """Train a model. After an interruption, the same command goes on where it stopped."""
    run = edgecil.train(data, out, progress=True, **options.given(settings))
    from edgecil.training import distributed

    if not distributed.rank():
        _show_stage(run, out, as_json)


@command("import")
@click.argument("kind", type=click.Choice(["yamnet", "panns"]))
@click.argument("file", required=False)
@options.out
@click.option("--url", help="A mirror of YAMNet's file.  [default: its public source]")
@options.as_json
def import_model(kind: str, file: str | None, out: str, as_json: bool, **settings: Any) -> None:
    """Make a run of YAMNet or of a PANNs CNN14 checkpoint. With no FILE, YAMNet is downloaded."""
    labels = edgecil.import_model(kind, file, out, progress=True, **options.given(settings)).labels
    show({"run": out, "labels": labels}, f"Imported {kind} with {len(labels)} labels, and saved {out}.", as_json)


@command()
@click.argument("run")
@click.argument("data")
@options.out
@options.folds
@options.channel
@click.option("--method", help=f"head, aft, finetune, ewc, si, lwf or ldc.  [default: {defaults.EXTEND_METHOD}]")
@click.option("--batches", type=int, help="How long a method trains.")
@click.option("--backbone-rate", type=float)
@click.option("--classifier-rate", type=float)
@click.option("--strength", type=float, help="Of the penalty in ewc, si, lwf and ldc.")
@click.option("--alpha", type=float, help="AFT's feature distillation. 0 switches it off.")
@click.option("--beta", type=float, help="AFT's transformation network. 0 switches it off.")
@click.option("--gamma", type=float, help="AFT's sampling from the prototype table. 0 switches it off.")
@click.option("--selective/--no-selective", default=None, help="AFT's selective compression.")
@click.option("--shaped/--no-shaped", default=None, help="AFT's samples follow the shared covariance.")
@click.option("--search", is_flag=True, help="Choose the weights that are not given from AFT's published grid.")
@click.option("--search-data", metavar="DATA", help="Validation clips of old classes.  [default: the run's own]")
@options.as_json
def extend(run: str, data: str, out: str, as_json: bool, **settings: Any) -> None:
    """Add classes to a run, with none of the old audio."""
    _show_stage(edgecil.extend(run, data, out, progress=True, **options.given(settings)), out, as_json)


def _show_stage(run: "Run", out: str, as_json: bool) -> None:
    stage = run.info.stages[-1]
    clips, held_out = len(stage.clips), len(stage.validation_clips)
    classes = "1 class" if len(stage.labels) == 1 else f"{len(stage.labels)} classes"
    text = f"Learned {classes} from {clips} clips, and saved {out}."
    if held_out and len(run.labels) > 1:
        text += f"\nValidation accuracy: {percent(stage.validation_accuracy)} on {held_out} held-out clips."
    if stage.settings:
        text += "\n" + ", ".join(f"{name} {value}" for name, value in options.given(stage.settings).items())
    if stage.detectors:
        text += "\n" + _describe_detectors(stage.detectors)
    fields = {"run": out, "labels": run.labels, "clips": clips, "validation_accuracy": stage.validation_accuracy}
    show(fields | {"settings": stage.settings, "detectors": stage.detectors}, text, as_json)
    report_skipped(stage.skipped)


def _describe_detectors(records: "Sequence[DetectorRecord]") -> str:
    rows = [["detector, on mixtures", "heard as", "found in quiet", "under noise"]]
    for x in records:
        rows.append([x.label, "one sound" if x.is_particular else "a kind", f"{x.quiet:.0%}", f"{x.noisy:.0%}"])
    advice = ["Count the false alarms in recordings of your own: edgecil evaluate --events --background"]
    if any(x.quiet < 0.95 and not x.is_particular for x in records):
        advice[:0] = [
            "Where a detector misses sounds in quiet, the loudest sound's class fills in, later and less surely.",
            "More clips, --background and --from starter make detectors better.",
        ]
    return "\n".join([table(rows), *advice])


@command()
@click.argument("run")
@click.argument("data")
@click.option("--domain", required=True, metavar="NAME", help="What to call the room or microphone.")
@click.option("-o", "--out", metavar="DIR", help="[default: RUN itself]")
@options.folds
@options.channel
@click.option("--unlabelled", is_flag=True, help="Adapt only the statistics. Labels then only measure the result.")
@click.option("--background", is_flag=True, help="DATA holds none of the sounds. Learn to raise no event in it.")
@click.option("--batches", type=int, help=f"[default: {defaults.ADAPT_BATCHES}, or none for a pretrained model]")
@click.option("--learning-rate", type=float, help=f"[default: {defaults.ADAPT_RATE}]")
@click.option(
    "--site",
    multiple=True,
    metavar="PATH",
    help="Recordings to count events in, before and after.  [default: DATA, unless it is cut-out clips]",
)
@options.as_json
def adapt(run: str, data: str, out: str | None, site: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Add an adapter for a new room or microphone. Earlier domains stay exactly as they are."""
    from edgecil_core.datasets.recordings import find_recordings
    from edgecil_device.evaluating.evaluate import before_and_after

    original = edgecil.open_run(run)
    recordings = find_recordings((), site, settings["channel"]) if site else None
    adapted = edgecil.adapt(run, data, out, progress=True, **options.given(settings))
    stage = adapted.info.stages[-1]
    lines = [f"Added {stage.domain} by {stage.method}, from {len(stage.clips)} clips.", _describe_held_out(adapted)]
    fields: dict[str, Any] = {"domain": stage.domain, "method": stage.method, "held_out": len(stage.validation_clips)}
    fields |= {"before": stage.accuracy_before, "after": stage.validation_accuracy}
    if not site and all(clip.span or not clip.labels for clip in stage.clips):
        recordings = find_recordings((), data, settings["channel"])
    if not stage.labels and not settings["background"]:
        lines.append("If this audio holds none of your sounds, --background cuts its false alarms.")
    skipped = list(stage.skipped)
    if recordings:
        events = before_and_after(original, adapted, recordings, progress=True)
        lines += ["", event_report.summary(events), "Any event that no label track marks counts as a false alarm."]
        lines += [] if site else ["The adapter has learned from these recordings. Name others with --site."]
        fields["events"] = list(event_report.json_lines(events))
        skipped += events["after"].skipped
    else:
        lines.append("Clips say nothing of misses and false alarms. For those, name recordings with --site.")
    show(fields, "\n".join(lines), as_json)
    report_skipped(list(dict.fromkeys(skipped)))


def _describe_held_out(run: "Run") -> str:
    stage = run.info.stages[-1]
    clips, before, after = len(stage.validation_clips), stage.accuracy_before, stage.validation_accuracy
    if before is None or after is None:
        return "There are no labelled clips to spare, so none was tried."
    if run.info.recipe.multi_label:
        return f"lwlrap on {clips} held-out clips: {percent(before)} before, {percent(after)} after."
    return (
        f"Of {clips} held-out clips, {round(before * clips)} got their label before, and {round(after * clips)} after."
    )


@command()
@click.argument("run")
@click.option("-o", "--out", required=True, metavar="DIR|FILE")
@options.comma_list("--format", "formats", help="[default: onnx,tflite]")
@click.option("--domain", metavar="NAME", help="Write only this domain, as an update file.")
@click.option("--data", help="Other audio to calibrate and verify on.  [default: the run's own]")
@options.folds
@click.option("--revision", type=int, help="Of an update.  [default: the time in milliseconds]")
@options.key
@click.option(
    "--max-loss", type=float, help=f"Fail if int8 loses more points of accuracy.  [default: {defaults.MAX_LOSS}]"
)
@options.as_json
def export(run: str, out: str, as_json: bool, **settings: Any) -> None:
    """Make the int8 bundle that a device runs, and verify it. A FILE that ends in .update takes it as an update."""
    result = edgecil.export(run, out, progress=True, **options.given(settings))
    heading = ("domain", "engine", "clips", "float accuracy", "int8 accuracy", "float ms", "int8 ms", "signal to noise")
    rows = [
        (
            *(x.domain, x.engine, x.clips, percent(x.float_accuracy), percent(x.int8_accuracy)),
            *(f"{x.float_ms_per_clip:.2f}", f"{x.int8_ms_per_clip:.2f}", f"{x.signal_to_noise_db:.0f} dB"),
        )
        for x in result.comparisons
    ]
    sizes = (
        f"Backbone: {result.backbone_bytes / 1e3:,.0f} KB in int8 and {result.float_bytes / 1e3:,.0f} KB in float."
        f" A domain's scales and biases are {result.adapter_bytes / 1e3:.1f} KB.\n"
        f"Saved {out}, {result.written_bytes / 1e3:,.0f} KB in all."
    )
    if result.signed_by:
        sizes += f" It is signed by {result.signed_by}."
    elif settings["domain"] or out.endswith(".update"):
        sizes += " It is not signed, so it cannot be pushed. Run `edgecil keygen` first for that."
    show(result, f"{table([heading, *rows])}\n{sizes}", as_json)


@command()
@click.option("-o", "--out", default=defaults.DEMO_FOLDER, metavar="DIR")
def demo(out: str) -> None:
    """Train, export, listen and teach, on synthesized sounds."""
    edgecil.demo(out, click.echo)


COMMANDS = (train, import_model, extend, adapt, export, demo)
