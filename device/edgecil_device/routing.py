"""Which domain a clip or a stream is in."""

import logging
from collections.abc import Iterable

import numpy as np

from edgecil.core import router
from edgecil.core.domain import BASE
from edgecil.core.frontend import FrontEnd
from edgecil.core.units import Floats, Seconds
from edgecil_device.snapshot import Snapshot

CHECK_SECONDS: Seconds = 2.0
# Each check keeps this share of the earlier ones.
STEADINESS = 0.7
# A stream moves to a domain whose chance leads by this much. That takes four clear checks, longer than one sound.
SWITCH_LEAD = 0.4
CHECKS_BEFORE_WARNING = 8


def route_clips(snapshot: Snapshot, front_end: FrontEnd, mels: Iterable[Floats]) -> tuple[str, bool]:
    """The likeliest domain, and whether the audio fits any."""
    if len(snapshot.domains) == 1 or not (
        pieces := [x for mel in mels for x in router.piece_statistics(front_end, mel)]
    ):
        return BASE, True
    best = int(snapshot.router.chances(np.array(pieces)).argmax())
    return snapshot.router.names[best], snapshot.router.fits(np.array(pieces), best)


class DomainTracker:
    """Follows a stream's domain, without flapping."""

    def __init__(self, front_end: FrontEnd) -> None:
        self.domain, self.fits = BASE, True
        self.front_end = front_end
        self._chances: dict[str, float] = {}
        self._misfits = 0

    def check(self, snapshot: Snapshot, mel: Floats) -> None:
        """`mel` is the last few seconds."""
        if (piece := router.statistics(self.front_end, mel)) is None:
            return
        # The first check counts in full, so a stream starts in its domain at once.
        names, kept, pieces = snapshot.router.names, STEADINESS if self._chances else 0, piece[None]
        latest = zip(names, snapshot.router.chances(pieces).tolist(), strict=True)
        self._chances = {name: kept * self._chances.get(name, 0) + (1 - kept) * chance for name, chance in latest}
        best = max(names, key=self._chances.__getitem__)
        if not kept or self._chances[best] - self._chances.get(self.domain, 0) > SWITCH_LEAD:
            self.domain = best
        change = -1 if snapshot.router.fits(pieces, names.index(best)) else 1
        self._misfits = min(max(self._misfits + change, 0), CHECKS_BEFORE_WARNING)
        if self.fits and self._misfits == CHECKS_BEFORE_WARNING:
            logging.getLogger("edgecil").warning(
                "The audio fits no domain. The nearest, %r, is in use; `edgecil adapt` adds one.", self.domain
            )
        self.fits = self._misfits < (CHECKS_BEFORE_WARNING if self.fits else 1)
