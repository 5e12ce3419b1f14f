"""Commands that run a device unattended."""

from typing import Any

import click

import edgecil
from edgecil.cli import options
from edgecil.cli.command import command, one_of
from edgecil.cli.output import show
from edgecil.cli.recognition import describe_event, stop_on_signals
from edgecil_core import defaults


@command()
@click.argument("file", required=False, metavar="[CONFIG]")
@click.option("-c", "--config", metavar="FILE", help="The same as CONFIG.")
@click.option("--port", type=int, help=f"[default: {defaults.PORT}]")
@click.option("--host", help=f"Any other address needs a token.  [default: {defaults.HOST}]")
@click.option("--token", envvar="EDGECIL_TOKEN", show_envvar=True)
@click.option("-i", "--input", multiple=True, help=f"Give it once for each. {options.INPUT_HELP}")
@options.listening
def serve(file: str | None, config: str | None, only: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Listen unattended, with a web page, MQTT and updates. CONFIG is a TOML file, which options override."""
    stop_on_signals()
    if options.is_from_environment("model"):
        settings["default_model"] = settings.pop("model")
    given = options.given(settings | {"labels": list(only) or None, "input": list(settings["input"]) or None})
    path = one_of(file, config, "configuration")
    edgecil.serve(path, on_event=lambda event: show(event.fields(), describe_event(event), as_json), **given)


@command()
@click.argument("config", required=False)
@click.option("-o", "--out", metavar="FILE", help="[default: print it]")
def unit(config: str | None, out: str | None) -> None:
    """Write the systemd unit that runs `serve` as you, with a watchdog."""
    text = edgecil.unit(config, out)
    if out is None:
        click.echo(text, nl=False)


COMMANDS = (serve, unit)
