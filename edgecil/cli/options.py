"""Options that several commands share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Defaults live in the API. An option that was left out is not passed on."""
    return {name: value for name, value in options.items() if value is not None}


def take_model(options: dict[str, Any]) -> dict[str, Any]:
    """Removes and returns the options that `edgecil.load` takes."""
    return {
        name: options.pop(name) for name in ("model", "state", "domain", "engine", "threads", "only") if name in options
    }


def comma_list(convert: Callable[[str], Any]) -> Callable[[Any, Any, str | None], list[Any] | None]:
    def parse(_context: Any, _parameter: Any, text: str | None) -> list[Any] | None:
        try:
            return None if text is None else [convert(item.strip()) for item in text.split(",")]
        except ValueError as error:
            raise click.BadParameter(f"{text!r} is not a list such as 1,2,3.") from error

    return parse


def _parse_per_class(_context: Any, _parameter: Any, texts: Sequence[str]) -> dict[str, float] | None:
    try:
        return {label or "*": float(value) for label, _, value in (text.rpartition("=") for text in texts)} or None
    except ValueError as error:
        raise click.BadParameter("Give a number, or LABEL=NUMBER.") from error


def per_class(name: str, description: str) -> Callable[[Command], Command]:
    return click.option(name, multiple=True, metavar="[LABEL=]N", callback=_parse_per_class, help=description)


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
out = click.option("-o", "--out", required=True, metavar="DIR")
folds = click.option("--folds", metavar="1,2,…", callback=comma_list(int), help="Use only these published folds.")
hop = click.option(
    "--hop", type=float, help="Seconds between decisions, rounded to the backbone's steps.  [default: 0.1]"
)
state = click.option("--state", metavar="DIR", help="Where teaching is kept.  [default: the user's data folder]")
_model = click.option(
    "-m", "--model", envvar="EDGECIL_MODEL", show_envvar=True, help="A bundle or a run.  [default: the starter]"
)
device = together(
    _model,
    state,
    click.option("--engine", metavar="tflite|onnx", help="[default: the faster one that is installed]"),
    click.option("--threads", type=int, help="[default: 1, or half the cores for a large backbone]"),
    as_json,
)
running = together(
    click.option("--domain", metavar="NAME|auto", help="A room or microphone.  [default: as `edgecil domain` set it]"),
    device,
)
reporting = together(
    click.option("--only", multiple=True, metavar="LABEL", help="Report only this label. Give it once for each."),
    running,
)
source = together(
    click.option("-i", "--input", help="A microphone, rtsp://…, a file, or - for PCM.  [default: the microphone]"),
    click.option("--rate", type=int, help="Of PCM on standard input.  [default: 16000]"),
    click.option("--channels", type=int, help="Of PCM on standard input.  [default: 1]"),
)
listening = together(
    source,
    hop,
    per_class("--threshold", "The score that a sound needs.  [default: 0.4]"),
    per_class("--hold", "Seconds for which it must dominate the window.  [default: 0.5]"),
    per_class("--cooldown", "Repeats within this many seconds are one event.  [default: 2]"),
    reporting,
)
csv = click.option("--csv", metavar="FILE", help="Write the results as a table too. FILE must be new.")
key = click.option("--key", metavar="FILE", help="The private key.  [default: in the user's data folder]")
recipe = together(
    click.option("--backbone", help="tc-resnet8, tc-resnet14 or cnn14.  [default: tc-resnet8]"),
    click.option("--width", type=float, help="Multiplies the number of channels.  [default: 1]"),
    click.option("--window", type=float, help="Seconds that one decision covers.  [default: 3]"),
    click.option(
        "--multi-label", is_flag=True, default=None, help="Sounds may overlap.  [default: if the data says so]"
    ),
    click.option("--epochs", type=int, help="[default: 50, kept between 200 and 2,000 batches]"),
    click.option("--batch-size", type=int, help="[default: 32]"),
    click.option("--learning-rate", type=float, help="[default: 0.005, or 0.001 for cnn14]"),
    click.option("--augment/--no-augment", default=None, help="[default: augment]"),
    click.option("--validation", type=float, help="The share of each class that is held out.  [default: 0.15]"),
    click.option("--seed", type=int, help="[default: 0]"),
)
