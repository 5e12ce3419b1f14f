"""Commands that need the train extra."""

from typing import TYPE_CHECKING, Any

import click

import edgecil
from edgecil.cli import options
from edgecil.cli.output import percent, report_skipped, show, table

if TYPE_CHECKING:
    from edgecil.core.run import Run

_out = click.option("-o", "--out", required=True, metavar="DIR")


@click.command()
@click.argument("data")
@_out
@options.folds
@options.recipe
@options.as_json
def train(data: str, out: str, as_json: bool, **settings: Any) -> None:
    """Train a model. After an interruption, the same command goes on where it stopped."""
    _show_stage(edgecil.train(data, out, progress=True, **options.given(settings)), out, as_json)


@click.command()
@click.argument("run")
@click.argument("data")
@_out
@options.folds
@click.option("--method", help="head, aft, finetune, ewc, si, lwf or ldc.  [default: head]")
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
    clips, held_out = len(stage.training_clips + stage.validation_clips), len(stage.validation_clips)
    text = f"Learned {len(stage.labels)} classes from {clips} clips, and saved {out}."
    if held_out:
        text += f"\nValidation accuracy: {percent(stage.validation_accuracy)} on {held_out} held-out clips."
    if stage.settings:
        text += "\n" + ", ".join(f"{name} {value}" for name, value in options.given(stage.settings).items())
    fields = {"run": out, "labels": run.labels, "clips": clips, "validation_accuracy": stage.validation_accuracy}
    show(fields | {"settings": stage.settings}, text, as_json)
    report_skipped(stage.skipped)


@click.command()
@click.argument("run")
@_out
@click.option("--data", help="Other audio to calibrate and verify on.  [default: the run's own]")
@options.folds
@click.option("--max-loss", type=float, help="Fail if int8 loses more points of accuracy.  [default: 2]")
@options.as_json
def export(run: str, out: str, as_json: bool, **settings: Any) -> None:
    """Make the int8 bundle that a device runs, and verify it."""
    result = edgecil.export(run, out, progress=True, **options.given(settings))
    found = result.comparison
    rows = [
        (f"on {found.clips} clips", "accuracy", "ms a clip", "backbone KB"),
        ("float", percent(found.float_accuracy), f"{found.float_ms_per_clip:.2f}", result.float_bytes // 1000),
        ("int8", percent(found.int8_accuracy), f"{found.int8_ms_per_clip:.2f}", result.backbone_bytes // 1000),
    ]
    saved = f"Signal to noise {found.signal_to_noise_db:.0f} dB. Saved {out}, {result.bundle_bytes // 1000} KB in all."
    show(result, f"{table(rows)}\n{saved}", as_json)


@click.command("compare-classes")
@click.argument("data")
@_out
@click.option(
    "--methods", callback=options.comma_list(str), help="A comma-separated list. `ablation` adds AFT's parts."
)
@click.option("--orders", type=int, help="How many class orders.  [default: 3]")
@click.option("--first", type=int, help="Classes in the first step.  [default: half]")
@click.option("--step", type=int, help="Classes in each later step.  [default: 1]")
@click.option("--shots", type=int, help="Clips of each later class.  [default: all]")
@click.option("--split", help="fold, recording, or random, which leaks.  [default: fold where there are folds]")
@options.recipe
@options.as_json
def compare_classes(data: str, out: str, as_json: bool, **settings: Any) -> None:
    """Run the class-incremental protocol, and write its tables and pictures."""
    results = edgecil.compare_classes(data, out, progress=True, **options.given(settings))
    if as_json:
        for result in results:
            show(result, "", as_json)
        return
    rows = [
        (x.method, percent(x.acc), "-" if x.bwt is None else f"{x.bwt:+.3f}", percent(x.device_top), percent(x.device))
        for x in results
    ]
    show(None, table([(f"{results[0].split} split", "ACC", "BWT", "device, top score", "device, label"), *rows]), False)


@click.command()
@click.option("-o", "--out", default="edgecil-demo", metavar="DIR")
def demo(out: str) -> None:
    """Train, export, listen and teach, on synthesized sounds."""
    edgecil.demo(out, click.echo)


COMMANDS = (train, extend, export, compare_classes, demo)
