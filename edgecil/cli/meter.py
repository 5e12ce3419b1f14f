"""The line that shows the level and the top labels while listening."""

import shutil
import sys
import time
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from edgecil_device.listening.stream import Decision

_CLEAR_LINE = "\r\x1b[K"
# Without wrapping, wide characters cannot push the line onto a second row.
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"
_BAR_CELLS, _QUIETEST_DB = 16, -80
_REDRAW_SECONDS = 0.04


class Meter:
    """Draws only where standard error is a terminal."""

    def __init__(self) -> None:
        self._shown = sys.stderr.isatty()
        self._drawn = 0.0

    def draw(self, decision: "Decision") -> None:
        if not self._shown or time.monotonic() - self._drawn < _REDRAW_SECONDS:
            return
        self._drawn = time.monotonic()
        level = max(float(decision.levels.max()), _QUIETEST_DB)
        bar = "#" * min(round(_BAR_CELLS * (1 - level / _QUIETEST_DB)), _BAR_CELLS)
        top = "  ".join(f"{decision.labels[i]} {decision.scores[i]:.0%}" for i in decision.scores.argsort()[:-4:-1])
        line = f"{decision.time:6.0f} s [{bar:<{_BAR_CELLS}}] {level:3.0f} dB  {top}"[
            : shutil.get_terminal_size().columns - 1
        ]
        click.echo(f"{_CLEAR_LINE}{_NO_WRAP}{line}{_WRAP}", err=True, nl=False)

    def clear(self) -> None:
        if self._shown:
            click.echo(_CLEAR_LINE, err=True, nl=False)
