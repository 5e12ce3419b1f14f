"""What a recording that holds nothing would wrongly be reported as."""

import heapq
from collections.abc import Iterable, Iterator

from edgecil_core import defaults
from edgecil_core.audio.reading import read_chunks
from edgecil_core.types import Audio
from edgecil_device.active_model import ActiveModel
from edgecil_device.event import Event
from edgecil_device.listening.listener import Listener, events_in
from edgecil_device.listening.rules import EventRules
from edgecil_device.sources.source import Source
from edgecil_device.watcher import Frozen

# Lower than the default, since the next time such a sound may score higher.
THRESHOLD = 0.25
MOST_FALSE_ALARMS = 400


def false_alarms_in(active: ActiveModel, domain: str, recordings: Iterable[Audio], rate: int | None) -> list[Event]:
    """The surest, by the built-in labels alone, so that what was taught before cannot matter."""
    untaught, model_rate = Frozen(active.untaught(domain)), active.backbone.front_end.settings.sample_rate
    rules = EventRules(THRESHOLD, hold=0, cooldown=0)

    def events() -> Iterator[Event]:
        for audio in recordings:
            source = Source("", read_chunks(audio, model_rate, rate), model_rate)
            yield from events_in(source.blocks(), Listener(untaught, model_rate, defaults.HOP, rules))

    ended = (event for event in events() if not event.ongoing)
    return heapq.nlargest(MOST_FALSE_ALARMS, ended, key=lambda event: (event.score, event.embedding))
