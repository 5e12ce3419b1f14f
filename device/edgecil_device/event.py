"""The one record of a sound that was heard."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from edgecil_core.types import Seconds

# What `listen` prints, and what the service sends.
LISTEN_FIELDS = ("label", "score", "start", "end", "alerted", "domain", "id", "revision")
SERVICE_FIELDS = (*LISTEN_FIELDS, "ongoing", "time", "source", "device")


@dataclass(frozen=True)
class Event:
    label: str
    score: float
    # In the source's audio.
    start: Seconds
    end: Seconds
    domain: str
    # For `correct`. None where the event was not stored.
    id: int | None = None
    # Whether this is its alert. Its end and its score are then those so far.
    ongoing: bool = False
    # The clock at `start`, in ISO 8601.
    time: str = ""
    source: str = ""
    device: str = ""
    # Of the latest update in the model that heard it, or 0.
    revision: int = 0
    # How much of the source's audio had been heard at its alert.
    alerted: Seconds = 0
    # What a correction learns from: little-endian float32, and packed views. Neither ever leaves the device.
    embedding_id: str = field(default="", repr=False, compare=False)
    embedding: bytes = field(default=b"", repr=False, compare=False)
    views: bytes = field(default=b"", repr=False, compare=False)

    def fields(self, names: Iterable[str] = SERVICE_FIELDS) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}


def clock_time(seconds_since_1970: float) -> str:
    return datetime.fromtimestamp(seconds_since_1970).astimezone().isoformat(timespec="milliseconds")
