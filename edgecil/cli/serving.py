"""Commands that run a device unattended."""

from pathlib import Path
from typing import Any

import click

import edgecil
from edgecil.cli import options
from edgecil.cli.output import show
from edgecil.cli.recognition import describe_event, stop_on_signals


@click.command()
@click.argument("file", required=False, metavar="[CONFIG]")
@click.option("-c", "--config", metavar="FILE", help="The same as CONFIG.")
@click.option("--port", type=int, help="[default: 8417]")
@click.option("--host", help="Any other address needs a token.  [default: 127.0.0.1]")
@click.option("--token", envvar="EDGECIL_TOKEN", show_envvar=True)
@options.listening
def serve(file: str | None, config: str | None, only: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Listen unattended, with a web page, MQTT and updates. CONFIG is a TOML file, and options go before it."""
    stop_on_signals()
    given = options.given(settings | {"labels": list(only) or None})
    edgecil.serve(file or config, on_event=lambda event: show(event, describe_event(event), as_json), **given)


@click.command()
@click.argument("config", required=False)
@click.option("-o", "--out", metavar="FILE", help="[default: print it]")
def unit(config: str | None, out: str | None) -> None:
    """Write the systemd unit that runs `serve` as you, with a watchdog."""
    text = edgecil.unit(config)
    if out is None:
        click.echo(text, nl=False)
    else:
        Path(out).write_text(text)


COMMANDS = (serve, unit)
