"""Which domain a clip or a stream is in."""

import logging
from collections.abc import Iterable

import numpy as np

from edgecil_core.domains import router
from edgecil_core.domains.domain import BASE, Domain
from edgecil_core.domains.router import Router
from edgecil_core.types import Floats, Seconds
from edgecil_device.active_model import ActiveModel

CHECK_SECONDS: Seconds = 2.0
# Each check keeps this share of the earlier ones.
STEADINESS = 0.7
# A stream moves to a domain whose chance leads by this much. That takes four clear checks, longer than one sound.
SWITCH_LEAD = 0.4
CHECKS_BEFORE_WARNING = 8


def route_clips(active: ActiveModel, mels: Iterable[Floats], override: str | None = None) -> tuple[str, bool]:
    """The domain that was asked for, or else the likeliest; and whether the audio fits any."""
    if (wanted := active.wanted_domain(override)) in active.domains.by_name:
        return wanted, True
    if len(active.domains.by_name) == 1:
        return BASE, True
    if not (pieces := [x for mel in mels for x in router.piece_statistics(active.backbone.front_end, mel)]):
        return BASE, True
    best = int(active.domains.router.chances(np.array(pieces)).argmax())
    return active.domains.router.names[best], active.domains.router.fits(np.array(pieces), best)


class DomainTracker:
    """Follows a stream's domain, without flapping."""

    def __init__(self) -> None:
        self.domain, self.fits = BASE, True
        self._chances: dict[str, float] = {}
        self._misfits = 0

    def domain_in(self, active: ActiveModel, override: str | None) -> Domain:
        domains = active.domains.by_name
        return domains.get(active.wanted_domain(override)) or domains.get(self.domain) or domains[BASE]

    def check(self, domains: Router, piece: Floats) -> None:
        """`piece` holds the statistics of the last few seconds."""
        # The first check counts in full, so a stream starts in its domain at once.
        kept = STEADINESS if self._chances else 0
        names, pieces = domains.names, piece[None]
        latest = zip(names, domains.chances(pieces).tolist(), strict=True)
        self._chances = {name: kept * self._chances.get(name, 0) + (1 - kept) * chance for name, chance in latest}
        best = max(names, key=self._chances.__getitem__)
        if not kept or self._chances[best] - self._chances.get(self.domain, 0) > SWITCH_LEAD:
            self.domain = best
        change = -1 if domains.fits(pieces, names.index(best)) else 1
        self._misfits = min(max(self._misfits + change, 0), CHECKS_BEFORE_WARNING)
        if self.fits and self._misfits == CHECKS_BEFORE_WARNING:
            logging.getLogger("edgecil").warning(
                "The audio fits no domain. The nearest, %r, is in use; `edgecil adapt` adds one.", self.domain
            )
        self.fits = self._misfits < (CHECKS_BEFORE_WARNING if self.fits else 1)
