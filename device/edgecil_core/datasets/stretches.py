"""A stretch of a recording, written as `night.wav@12.5-15` or `night.wav@1:02:03-1:02:07`."""

import os
import re

from edgecil_core.datasets import csv_tables
from edgecil_core.errors import EdgecilError
from edgecil_core.types import Audio, Excerpt

_STRETCH = re.compile(r"(.+)@([\d:.,]+)-([\d:.,]+)", re.DOTALL)


def with_stretch(audio: Audio) -> Audio:
    """A file that really has such a name stays a file."""
    if not isinstance(audio, str) or os.path.lexists(audio) or not (match := _STRETCH.fullmatch(audio)):
        return audio
    try:
        start, end = csv_tables.seconds(match[2]), csv_tables.seconds(match[3])
    except ValueError as error:
        raise EdgecilError(f"Cannot read the stretch {audio}:", str(error)) from error
    if end <= start:
        raise EdgecilError(f"The stretch {audio} does not end after its start.", "Write FILE@START-END.")
    return Excerpt(match[1], start, end)
