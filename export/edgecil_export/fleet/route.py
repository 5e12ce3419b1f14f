"""What every way of reaching devices offers."""

from collections.abc import Collection, Iterator
from typing import Literal, Protocol

import msgspec

from edgecil.core.update import Update
from edgecil_device.updates.report import Report


class Outcome(msgspec.Struct, frozen=True):
    device: str
    # "waiting" is a device that is offline, and will find the update on the broker. "held" was not sent it.
    result: Literal["done", "failed", "waiting", "held"]
    cause: str | None = None
    revision: int | None = None


class Route(Protocol):
    def reports(self) -> dict[str, Report]:
        """Of every device that is known."""

    def send(self, update: Update, devices: Collection[str] | None) -> Iterator[Outcome]:
        """To these devices, or to all. Each one's outcome comes as soon as it is known."""

    def withdraw(self, revision: int) -> None:
        """No device that has yet to take it will."""
