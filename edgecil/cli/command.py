"""A command that never drops a part of what it was given."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import click


class Command(click.Command):
    """click would keep only the last value of an option that is given twice."""

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        *_, given = self.make_parser(context).parse_args(list(arguments))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                raise click.UsageError(f"{option.opts[-1]} is given {count} times, and takes one value.", context)
        return super().parse_args(context, arguments)


def command(name: str | None = None) -> Callable[[Callable[..., Any]], Command]:
    return click.command(name, Command)


def one_of(argument: str | None, option: str | None, name: str) -> str | None:
    """For what may be given either way."""
    if argument and option and argument != option:
        raise click.UsageError(f"Two {name}s are named. Keep one.")
    return argument or option
