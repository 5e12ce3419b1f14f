"""Whether a source carries the high frequencies that some labels need. A camera's G.711 ends at 4 kHz."""

import numpy as np

from edgecil_core.audio.augmentation import power_ratio
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.domains.domain import BASE
from edgecil_core.types import Decibels, Floats
from edgecil_device.active_model import ActiveModel

MIDDLE_HZ, HIGH_HZ = (2_000, 3_400), (4_600, 7_000)
# Even a room's dull noise falls by less than this between the two.
CLIFF: Decibels = 25
# A label needs more if less than this share of its sounds is still found.
LEAST_KEPT = 0.82
HINT = "Choose a codec or a microphone with at least 16,000 samples a second."


def is_narrow(mel: Floats, front_end: FrontEnd) -> bool:
    """By the audio itself, since it may have been resampled on its way. Medians keep a loud beep out of it."""
    hertz, powers = front_end.band_hz, front_end.mean_square(np.diag(_middle(mel)))
    middle, high = (_middle(powers[(low < hertz) & (hertz < top)]) for low, top in (MIDDLE_HZ, HIGH_HZ))
    return bool(high * power_ratio(CLIFF) < middle)


def narrow_band_warning(active: ActiveModel) -> str | None:
    """For a narrow source. None if all reported labels can do with that."""
    if not (detectors := active.domains.by_name[BASE].detectors):
        return None
    names = list(map(active.knowledge.name_of, detectors.labels))
    carried = {name for name, share in zip(names, detectors.narrow_shares, strict=True) if share >= LEAST_KEPT}
    lost = [label for label in active.labels if label in names and label not in carried]
    return f"Its audio ends at about 4 kHz, so these are often missed: {', '.join(lost)}." if lost else None


def _middle(values: Floats) -> Floats:
    """Along the first axis. NumPy's own median would load its masked arrays, a megabyte."""
    return np.sort(values, 0)[len(values) // 2]
