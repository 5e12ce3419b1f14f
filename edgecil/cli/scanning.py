"""Commands that search recordings."""

import logging
import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import edgecil
from edgecil.cli import options
from edgecil.cli.command import command
from edgecil.cli.output import duration, report_skipped, show, table
from edgecil.cli.recognition import stop_on_signals
from edgecil_core import defaults

if TYPE_CHECKING:
    from edgecil_device.scanning.hits import Hit
    from edgecil_device.scanning.scan import Scan
    from edgecil_device.scanning.summary import Tally

_BAR_WIDTH = 30
_cache = click.option("--cache", metavar="DIR", help="Where scans keep their work.  [default: the user's cache folder]")


@command()
@click.argument("paths", nargs=-1, required=True)
@click.option(
    "--like", multiple=True, metavar="EXAMPLE", help="Find what resembles a clip, or a stretch: FILE@12.5-15."
)
@click.option("--top", type=int, metavar="N", help="The N best matches.  [default: all that reach the threshold]")
@click.option("--label", help="What to call the matches.  [default: the example's name]")
@click.option("--review", is_flag=True, help="Hear the hits and near misses in the browser, and say yes or no.")
@click.option("--answers", metavar="FILE", help="Where a review's answers are kept.  [default: answers-….txt]")
@click.option("--port", type=int, help=f"Of the review's page.  [default: {defaults.REVIEW_PORT}]")
@click.option("--start", metavar="TIME", help="When the recording began, as 2027-01-31T22:00.  [default: as it says]")
@click.option("--timezone", metavar="ZONE", help="As Europe/Berlin or UTC+2.  [default: as each recording says]")
@options.csv
@click.option("--audacity", metavar="DIR", help="Write a label track for each recording. For one, name a .txt file.")
@click.option("--raven", metavar="FILE", help="Write a Raven selection table.")
@click.option("--summary", metavar="FILE", help="Write the counts for each day, hour and label, as CSV.")
@click.option("--picture", metavar="FILE", help="Draw the counts by hour and day, as PNG, SVG or PDF.")
@_cache
@click.option(
    "--cache-size", type=float, metavar="GB", help=f"0 stores nothing.  [default: {defaults.CACHE_GIGABYTES:g}]"
)
@options.channel
@options.rules
@options.reporting
def scan(
    paths: tuple[str, ...], like: tuple[str, ...], review: bool, picture: str | None, as_json: bool, **settings: Any
) -> None:
    """Find the events in files and folders, or with --like the moments that resemble an example.

    After an interruption, the same command goes on where it stopped.
    """
    from edgecil_device.scanning.saving import require_new

    files = {name: settings.pop(name) for name in ("csv", "raven", "summary", "audacity")}
    of_review = options.given({name: settings.pop(name) for name in ("answers", "port")})
    if of_review and not review:
        raise click.UsageError("--answers and --port go with --review.")
    require_new(files["csv"], files["raven"], files["summary"])
    if picture:
        options.require_picture(picture)
    stop_on_signals()

    def tell(hit: "Hit") -> None:
        show(hit, _describe_hit(hit), as_json)

    model = options.take_model(settings)
    settings = options.given(settings | {"like": like or None, "on_hit": None if review else tell})
    found = edgecil.scan(paths, progress=sys.stderr.isatty(), **model, **settings)
    if review:
        found = edgecil.review(found, **of_review, **model)
        for hit in found.hits:
            tell(hit)
    if found.files and not as_json:
        show(None, _describe_summary(found), as_json)
    if found.files:
        logging.getLogger("edgecil").info("%s", found.about_times)
        edgecil.save_scan(found, **files)
    if found.files and picture:
        edgecil.draw_summary(found, picture)
    report_skipped(found.skipped)


def _describe_hit(hit: "Hit") -> str:
    time = f"{hit.time[:10]} {hit.time[11:19]}  " if hit.time else ""
    return f"{time}{hit.file}@{hit.start:.1f}-{max(hit.end, hit.start + 0.1):.1f}  {hit.label} {hit.score:.2f}"


def _describe_summary(found: "Scan") -> str:
    summary, read = found.summary, [file.seconds for file in found.files if file.seconds]
    hits, files = _count(len(found.hits), "hit"), _count(len(read), "recording")
    groups = {"label": summary.by_label, "hour": summary.by_hour, "day": summary.by_day}
    tables = [_describe_tallies(title, tallies) for title, tallies in groups.items() if found.hits and tallies]
    return "\n\n".join([f"\n{hits} in {duration(sum(read))} of audio, from {files}.", *tables])


def _describe_tallies(title: str, tallies: Sequence["Tally"]) -> str:
    most = max(1, *(tally.hits for tally in tallies))
    rows = [
        (x.name, x.hits, duration(x.seconds), duration(x.recorded), _bar(x.hits / most).ljust(_BAR_WIDTH))
        for x in tallies
    ]
    return table([(title, "hits", "lasting", "recorded", ""), *rows])


def _bar(share: float) -> str:
    return "#" * math.ceil(_BAR_WIDTH * share)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@command("cache")
@click.option("--clear", is_flag=True, help="Delete it all. Nothing is lost but time.")
@_cache
@options.as_json
def show_cache(clear: bool, cache: str | None, as_json: bool) -> None:
    """Show or clear what `scan` has kept."""
    use = edgecil.scan_cache(cache, clear=clear)
    size = f"{use.bytes / 1e6:,.1f} MB"
    show(use._asdict(), f"Cleared {size} from {use.folder}." if clear else f"{use.folder} holds {size}.", as_json)


COMMANDS = (scan, show_cache)
