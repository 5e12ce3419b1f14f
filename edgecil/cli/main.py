"""The `edgecil` command."""

import atexit
import gc
import io
import logging
import os
import sys

import click

from edgecil.cli import evaluating, learning, protocols, recognition, scanning, serving, updates, workstation
from edgecil.cli.output import LogFormatter, report
from edgecil_core.errors import EdgecilError
from edgecil_core.redaction import without_addresses

INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100})
@click.version_option(package_name="edgecil")
def cli() -> None:
    """Sound classifiers that keep learning after they are deployed."""


for group in (recognition, scanning, evaluating, learning, serving, updates, workstation, protocols):
    for command in group.COMMANDS:
        cli.add_command(command)


def _skip_last_collection() -> None:
    # PyTorch loads Triton, which would print each object that is left as a leak.
    if "torch" not in sys.modules:
        gc.freeze()


def main() -> None:
    # Our matrices are small. More BLAS threads only spin, and slow the start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Starting makes many objects and little garbage. Looking through them would take a tenth of a short command's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_last_collection)
    # The terminal's encoding may lack a label's characters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormatter())
    logger = logging.getLogger("edgecil")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        sys.exit(cli(prog_name="edgecil", standalone_mode=False))
    except click.ClickException as error:
        error.show(message := io.StringIO())
        click.echo(without_addresses(message.getvalue()), err=True, nl=False)
        sys.exit(error.exit_code)
    except click.Abort:
        click.echo("Interrupted.", err=True)
        sys.exit(INTERRUPTED)
    except (EdgecilError, OSError) as error:
        report(error if isinstance(error, EdgecilError) else without_addresses(str(error)))
        sys.exit(1)
