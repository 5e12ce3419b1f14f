"""Commands that change what a device knows."""

from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import click

import edgecil
from edgecil.cli import options
from edgecil.cli.command import command
from edgecil.cli.output import show

if TYPE_CHECKING:
    from edgecil_device.teaching.feedback import Taught


@command()
@click.argument("words", nargs=-1, metavar="LABEL [FILE]...")
@click.option("--background", is_flag=True, help="Learn what to ignore. Takes no LABEL.")
@click.option("--record", type=int, metavar="N", help="Record N examples, with prompts.")
@click.option("--track", metavar="PATH", help="The files' label track, or a folder of them.  [default: beside each]")
@options.input
@options.source
@options.running
def teach(
    words: tuple[str, ...],
    background: bool,
    record: int | None,
    track: str | None,
    channel: int | None,
    as_json: bool,
    **source: Any,
) -> None:
    """Add a class, or improve one, from files, folders or the microphone. FILE@12.5-15 is a stretch of a file."""
    from edgecil_core.labels import clean_label

    model = options.take_model(source)
    files = words if background else words[1:]
    if not (background or words) or not (files or record is not None):
        raise click.UsageError("Give a LABEL or --background, and then files or --record N.")
    if record is None and options.given(source):
        raise click.UsageError("--input, --rate, --channels and --ca-file go with --record.")
    if track and (background or record is not None):
        raise click.UsageError("--track goes with a LABEL and files.")
    label = None if background else clean_label(words[0])
    loaded = edgecil.load(**model)
    recordings: list[Any] = list(files)
    if record is not None:
        if files and channel:
            raise click.UsageError("With --channel, give files or --record, one after the other.")
        recordings += loaded.record(record, background=background, channel=channel, **options.given(source))
    learn = partial(loaded.teach, label, track=track) if label else loaded.teach_background
    _show_taught(learn(recordings, channel=channel if files else None), as_json)


@command()
@click.argument("label", required=False)
@options.comma_list("--event", convert=int, metavar="N", help="As `events` lists them.  [default: the last]")
@options.device
def correct(label: str | None, event: list[int] | None, as_json: bool, **model: Any) -> None:
    """Say what an event really was. With no LABEL it was a false alarm."""
    _show_taught(edgecil.load(**model).correct(event, label), as_json)


def _show_taught(taught: "Taught", as_json: bool) -> None:
    show(taught, taught.summary, as_json)
    for warning in taught.warnings:
        click.echo(f"Warning: {warning} `edgecil undo` takes it back.", err=True)


@command()
@options.device
def events(as_json: bool, **model: Any) -> None:
    """List the latest events, which can be corrected."""
    for event in edgecil.load(**model).events():
        time = datetime.fromisoformat(event.time).isoformat(timespec="seconds")
        fields = {"id": event.id, "label": event.label, "score": event.score, "time": time}
        show(fields, f"{event.id:13}  {time}  {event.label} {event.score:.2f}", as_json)


@command()
@click.argument("label", required=False)
@click.option("--background", is_flag=True, help="Forget what was taught as background.")
@click.option("--erase", is_flag=True, help="Remove its examples from the disk, for good. There is no undo.")
@options.device
def forget(label: str | None, background: bool, erase: bool, as_json: bool, **model: Any) -> None:
    """Remove what a label was taught. A built-in class that was taught nothing is ignored from now on."""
    if background == (label is not None):
        raise click.UsageError("Give a LABEL or --background.")
    loaded = edgecil.load(**model)
    if label is None:
        loaded.forget_background(erase=erase)
    else:
        loaded.forget(label, erase=erase)
    rest = " The built-in class remains; forget it again to ignore it." if label in loaded.labels else ""
    show({"forgot": label}, f"{'Erased' if erase else 'Forgot'} {label or 'the background'}.{rest}", as_json)


@command()
@click.argument("label")
@click.argument("new_label")
@options.device
def rename(label: str, new_label: str, as_json: bool, **model: Any) -> None:
    """Give a class another name."""
    edgecil.load(**model).rename(label, new_label)
    show({"label": label, "new_label": new_label}, f"{label} is now {new_label}.", as_json)


@command()
@options.device
def undo(as_json: bool, **model: Any) -> None:
    """Take back the last teaching, correction, load, rename or forget."""
    change = edgecil.load(**model).undo()
    show({"undid": change}, f"Undid {change}.", as_json)


@command()
@options.device
def redo(as_json: bool, **model: Any) -> None:
    """Bring back what `undo` took, unless the classes have changed since."""
    change = edgecil.load(**model).redo()
    show({"redid": change}, f"Redid {change}.", as_json)


@command()
@click.argument("labels", nargs=-1)
@click.option("-o", "--out", required=True, metavar="FILE")
@options.device
def save(labels: tuple[str, ...], out: str, as_json: bool, **model: Any) -> None:
    """Write taught classes to a file for another device. With no LABELS, all that was taught."""
    edgecil.load(**model).save_taught(out, labels)
    show({"file": out}, f"Wrote {out}.", as_json)


@command()
@click.argument("file")
@options.device
def load(file: str, as_json: bool, **model: Any) -> None:
    """Add the classes that `save` wrote on another device."""
    labels = edgecil.load(**model).load_taught(file)
    show({"labels": labels}, f"Learned {', '.join(label or 'what to ignore' for label in labels)}.", as_json)


@command()
@click.argument("name", required=False, metavar="[NAME|auto]")
@options.device
def domain(name: str | None, as_json: bool, **model: Any) -> None:
    """Show or set this device's domain. A running `listen` follows, unless it was given --domain."""
    loaded = edgecil.load(**model)
    if name is not None:
        loaded.set_domain(name, remember=True)
    text = f"The domain is {loaded.domain}. There are: {', '.join(loaded.domains)}."
    show({"domain": loaded.domain, "domains": loaded.domains}, text, as_json)


COMMANDS = (teach, correct, events, forget, rename, undo, redo, save, load, domain)
