"""Options that several commands share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click
from click.core import ParameterSource

import edgecil
from edgecil_core import defaults

Command = TypeVar("Command", bound=Callable[..., Any])
_BATCHES = f"{defaults.FEWEST_BATCHES} and {defaults.MOST_BATCHES:,}"
MODEL_VARIABLE = "EDGECIL_MODEL"
INPUT_HELP = "A microphone, a camera's address, a file, or - for PCM.  [default: the microphone]"


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Defaults live in the API. An option that was left out is not passed on."""
    return {name: value for name, value in options.items() if value is not None}


def is_from_environment(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is ParameterSource.ENVIRONMENT


def take_model(options: dict[str, Any]) -> dict[str, Any]:
    """Removes and returns the options that `edgecil.load` takes."""
    return {
        name: options.pop(name) for name in ("model", "state", "domain", "engine", "threads", "only") if name in options
    }


def require_picture(path: str) -> None:
    """For before the long work."""
    _ = edgecil.draw_confusion  # Fails now, where nothing can draw.
    from edgecil.plots import require_room_for_picture

    require_room_for_picture(path)


def comma_list(
    name: str, *names: str, convert: Callable[[str], Any] = str, **settings: Any
) -> Callable[[Command], Command]:
    """An option that takes a list, in one piece or in several."""

    def parse(_context: Any, _parameter: Any, texts: Sequence[str]) -> list[Any] | None:
        try:
            return [convert(item.strip()) for text in texts for item in text.split(",")] or None
        except ValueError as error:
            raise click.BadParameter(f"{','.join(texts)!r} is not a list such as 1,2,3.") from error

    return click.option(name, *names, multiple=True, callback=parse, **settings)


def _parse_per_class(_context: Any, _parameter: Any, texts: Sequence[str]) -> dict[str, float] | None:
    try:
        return {label or "*": float(value) for label, _, value in (text.rpartition("=") for text in texts)} or None
    except ValueError as error:
        raise click.BadParameter("Give a number, or LABEL=NUMBER.") from error


def per_class(name: str, description: str) -> Callable[[Command], Command]:
    return click.option(name, multiple=True, metavar="[LABEL=]N", callback=_parse_per_class, help=description)


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
out = click.option("-o", "--out", required=True, metavar="DIR")
folds = comma_list("--folds", convert=int, metavar="1,2,…", help="Use only these published folds.")
hop = click.option(
    "--hop", type=float, help=f"Seconds between decisions, rounded to the backbone's steps.  [default: {defaults.HOP}]"
)
state = click.option("--state", metavar="DIR", help="Where teaching is kept.  [default: the user's data folder]")
channel = click.option("--channel", type=int, help="Hear only this one; 1 is the left.  [default: a mix of all]")
ca_file = click.option("--ca-file", metavar="FILE", help="The certificate to trust.  [default: the system's]")
_model = click.option(
    "-m", "--model", envvar=MODEL_VARIABLE, show_envvar=True, help="A bundle or a run.  [default: the starter]"
)
_engine = together(
    state,
    click.option("--engine", metavar="tflite|onnx", help="[default: the faster one that is installed]"),
    click.option("--threads", type=int, help="[default: 1, or half the cores for a large backbone]"),
    as_json,
)
_domain = click.option(
    "--domain", metavar="NAME|auto", help="A room or microphone.  [default: as `edgecil domain` set it]"
)
_only = click.option("--only", multiple=True, metavar="LABEL", help="Report only this label. Give it once for each.")
device = together(_model, _engine)
running = together(_domain, device)
reporting = together(_only, running)
reporting_side_by_side = together(
    _only,
    _domain,
    click.option(
        "-m",
        "--model",
        "models",
        multiple=True,
        help="A bundle, a run, or an update file to try in the model before it. Give it twice to compare."
        f"  [default: ${MODEL_VARIABLE}, or the starter]",
    ),
    _engine,
)
input = click.option("-i", "--input", help=INPUT_HELP)
source = together(
    click.option("--rate", type=int, help=f"Of PCM on standard input.  [default: {defaults.PCM_RATE}]"),
    click.option("--channels", type=int, help=f"Of PCM on standard input.  [default: {defaults.PCM_CHANNELS}]"),
    channel,
    ca_file,
)
rules = together(
    hop,
    per_class("--threshold", f"The score that a sound needs.  [default: {defaults.THRESHOLD}]"),
    per_class("--hold", f"Seconds for which it must go on before it is reported.  [default: {defaults.HOLD}]"),
    per_class("--cooldown", f"Repeats within this many seconds are one event.  [default: {defaults.COOLDOWN}]"),
)
listening = together(source, rules, reporting)
csv = click.option("--csv", metavar="FILE", help="Write the results as a table too. FILE must be new.")
key = click.option("--key", metavar="FILE", help="The private key.  [default: in the user's data folder]")
recipe = together(
    click.option("--backbone", help=f"tc-resnet8, tc-resnet14 or cnn14.  [default: {defaults.BACKBONE}]"),
    click.option("--width", type=float, help=f"Multiplies the number of channels.  [default: {defaults.WIDTH}]"),
    click.option("--window", type=float, help=f"Seconds that one decision covers.  [default: {defaults.WINDOW}]"),
    click.option(
        "--multi-label", is_flag=True, default=None, help="Sounds may overlap.  [default: if the data says so]"
    ),
    click.option("--epochs", type=int, help=f"[default: {defaults.EPOCHS}, kept between {_BATCHES} batches]"),
    click.option("--batch-size", type=int, help=f"[default: {defaults.BATCH_SIZE}]"),
    click.option("--learning-rate", type=float, help="[default: the backbone's own]"),
    click.option("--augment/--no-augment", default=None, help="[default: augment]"),
    click.option(
        "--validation",
        type=float,
        help=f"The share of each class that is held out.  [default: {defaults.VALIDATION_SHARE}]",
    ),
    click.option("--seed", type=int, help=f"[default: {defaults.SEED}]"),
)
