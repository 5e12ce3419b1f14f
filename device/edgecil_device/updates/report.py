"""What a device and the sender of updates tell each other."""

import time

import msgspec

from edgecil_core.domains.domain import BASE
from edgecil_core.formats.update import Offer
from edgecil_device.updates.installer import Installer

_LATEST = 20


class Activity(msgspec.Struct, frozen=True):
    """The last hour of audio, or as much as the service has heard under this revision."""

    revision: int
    seconds: float
    # By label, the commonest first.
    events: dict[str, int]

    def per_hour(self, label: str | None = None) -> float:
        """Of one label, or of all."""
        return 3_600 * self.count(label) / self.seconds if self.seconds else 0

    def count(self, label: str | None = None) -> int:
        return sum(self.events.values()) if label is None else self.events.get(label, 0)


class Report(msgspec.Struct, frozen=True):
    name: str
    backbone: str = ""
    space: str = ""
    adapters: list[str] = []
    revision: int = 0
    healthy: bool = False
    # Why it is not.
    problem: str | None = None
    # What is wrong with its state, or was. It listens all the same.
    state_problem: str | None = None
    # By the device's clock, in seconds since 1970.
    last_contact: float = 0
    online: bool = True
    # The revisions that it still holds.
    installed: list[int] = []
    rolled_back: list[int] = []
    # Of those installed: the bundle in use and the classes, by hash; and classes that were forgotten on the device.
    in_force: dict[str, int] = {}
    forgotten: list[int] = []
    activity: Activity | None = None
    # Through a broker: for each sending, None if it was carried out, or else why not.
    answers: dict[str, str | None] = {}


class Posting(msgspec.Struct, frozen=True):
    """An offer as it lies on the broker. Only the offer is signed, so the rest can at most withhold it."""

    offer: Offer
    # Differs each time that it is pushed, which makes a device that refused it try again.
    sending: str
    pieces: int
    # None for the whole group.
    devices: list[str] | None = None
    # Those that have the same under another revision.
    spared: list[str] = []


def make_report(
    name: str, installer: Installer, problem: str | None, activity: Activity | None, answers: dict[str, str | None]
) -> Report:
    in_force, active = installer.in_force(), installer.watcher.active
    live = [install for install in active.installs if not install.rolled_back]
    return Report(
        name=name,
        backbone=active.stored.backbone,
        space=active.stored.model_id,
        adapters=[domain for domain in active.domains.by_name if domain != BASE],
        revision=active.revision,
        healthy=problem is None,
        problem=problem,
        state_problem=installer.watcher.problem,
        last_contact=time.time(),
        installed=[x.revision for x in live if x.record or x.kind == "classes"],
        rolled_back=[x.revision for x in active.installs if x.rolled_back and x.kind][-_LATEST:],
        in_force=in_force,
        forgotten=[x.revision for x in live if x.kind == "classes" and x.sha256 not in in_force],
        activity=activity,
        answers=dict(list(answers.items())[-_LATEST:]),
    )
