"""What every way of reaching devices offers."""

from collections.abc import Collection, Iterator
from typing import Literal, Protocol

import msgspec

from edgecil_core.formats.update import Terms, Update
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

    def offered(self) -> list[Terms]:
        """The updates that wait for devices that are away."""

    def send(self, update: Update, devices: Collection[str] | None, spared: Collection[str] = ()) -> Iterator[Outcome]:
        """To these devices, or to all but the `spared`. Each one's outcome comes as soon as it is known."""

    def withdraw(self, revision: int) -> None:
        """No device that has yet to take it will."""
