"""Commands that compare methods."""

from collections.abc import Sequence
from typing import Any

import click

import edgecil
from edgecil.cli import options
from edgecil.cli.command import command
from edgecil.cli.output import percent, show, table
from edgecil_core import defaults


@command("compare-classes")
@click.argument("data")
@options.out
@options.comma_list("--methods", help="A comma-separated list. `ablation` adds AFT's parts.")
@click.option("--orders", type=int, help=f"How many class orders.  [default: {defaults.CLASS_ORDERS}]")
@click.option("--first", type=int, help="Classes in the first step.  [default: half]")
@click.option("--step", type=int, help=f"Classes in each later step.  [default: {defaults.CLASSES_A_STEP}]")
@click.option("--shots", type=int, help="Clips of each later class.  [default: all]")
@click.option("--split", help="fold, recording, or random, which leaks.  [default: fold where there are folds]")
@options.recipe
@options.as_json
def compare_classes(data: str, out: str, as_json: bool, **settings: Any) -> None:
    """Run the class-incremental protocol, and write its tables and pictures."""
    results = edgecil.compare_classes(data, out, progress=True, **options.given(settings))
    heading = (f"{results[0].split} split", "ACC", "BWT", "device, top score", "device, label")
    rows = [(x.method, percent(x.acc), _signed(x.bwt), percent(x.device_top), percent(x.device)) for x in results]
    _show_all(results, table([heading, *rows]), as_json)


@command("compare-domains")
@click.argument("data")
@options.out
@options.comma_list("--domains", help="Their order; the first is the base.  [default: all]")
@click.option("--domain-by", metavar="COLUMN", help="For a table, such as TAU's city or device.")
@options.comma_list("--methods", help="A comma-separated list.  [default: all]")
@click.option("--split", help="fold, recording, or random, which leaks.  [default: fold where there are folds]")
@click.option("--batches", type=int, help=f"For each later domain.  [default: {defaults.ADAPT_BATCHES}]")
@options.recipe
@options.as_json
def compare_domains(data: str, out: str, as_json: bool, **settings: Any) -> None:
    """Run the domain-incremental protocol, and write its tables and pictures."""
    results = edgecil.compare_domains(data, out, progress=True, **options.given(settings))
    heading = (results[0].measure, "average", "forgetting", *results[0].by_domain)
    rows = [(x.method, percent(x.average), _signed(x.forgetting), *map(percent, x.by_domain.values())) for x in results]
    _show_all(results, table([heading, *rows]), as_json)


def _signed(value: float | None) -> str:
    return "-" if value is None else f"{value:+.3f}"


def _show_all(results: Sequence[object], text: str, as_json: bool) -> None:
    for result in results if as_json else [None]:
        show(result, text, as_json)


COMMANDS = (compare_classes, compare_domains)
