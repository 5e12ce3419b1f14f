"""What commands print. Results go to standard output, and everything else to standard error."""

import json
import logging
import sys
from collections.abc import Iterable, Sequence

import click
import msgspec


class LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def show(result: object, text: str, as_json: bool) -> None:
    if sys.stdout.isatty() and sys.stderr.isatty():
        # A progress bar may be on that line.
        click.echo("\r\x1b[K", nl=False, err=True)
    click.echo(json.dumps(msgspec.to_builtins(result)) if as_json else printable(text))


def report(error: object) -> None:
    click.echo(printable(f"Error: {error}"), err=True)


def report_skipped(problems: Sequence[str]) -> None:
    """Names each file that was left out, and then fails, so that a script notices."""
    for problem in problems:
        report(problem)
    if problems:
        sys.exit(1)


def printable(text: str) -> str:
    """A file's name must not be able to steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 6_000 else f"{seconds / 3_600:,.1f} hours"


def table(rows: Iterable[Sequence[object]]) -> str:
    """The first column is set left, and the others right."""
    cells = [[str(cell) for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]).rstrip() for row in cells)
