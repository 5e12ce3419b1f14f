"""What the page and Home Assistant can set. It is kept in the state, and overrides the configuration."""

import logging
import math

from edgecil_core.domains.domain import AUTO
from edgecil_core.errors import EdgecilError, require_choice
from edgecil_core.labels import clean_label, require_labels
from edgecil_device.active_model import ActiveModel
from edgecil_device.listening.rules import EventRules
from edgecil_device.service.config import Config
from edgecil_device.state.records import Records
from edgecil_device.state.settings import REST, PageSettings, SettingsChange
from edgecil_device.watcher import Watcher

# Of more labels than this, only those count as chosen that were named or taught.
MOST_CHOSEN = 64


class Controls:
    def __init__(self, config: Config, watcher: Watcher) -> None:
        self._config, self._watcher, self._sources = config, watcher, config.sources
        self._rules = (settings := PageSettings()), self._rules_of(settings)
        active = watcher.active
        try:
            require_labels(map(clean_label, config.labels), active.knowledge.labels)
            self._rules[1].require_known(active.knowledge.labels)
            for source in self._sources.values():
                require_choice("domain", source.domain or AUTO, [*active.domains.by_name, AUTO])
        except EdgecilError as error:
            # A label or a domain may have gone since the file was written, and a device must start all the same.
            if not active.has_history:
                raise
            logging.getLogger("edgecil").warning("%s It is passed over.", error.message)

    @property
    def rules(self) -> EventRules:
        if (settings := self._watcher.active.settings) is not self._rules[0]:
            self._rules = settings, self._rules_of(settings)
        return self._rules[1]

    @property
    def has_chosen(self) -> bool:
        """Whether anyone has said which sounds matter."""
        return bool(self._config.labels or self._watcher.active.settings.switches)

    def domain_of(self, source: str) -> str | None:
        """None follows the device's own."""
        return self._watcher.active.settings.domains.get(source) or self._sources[source].domain

    def labels_on(self) -> set[str]:
        threshold = self.rules.threshold
        return {label for label in self._watcher.active.labels if math.isfinite(threshold[label])}

    def threshold_of(self, label: str) -> float:
        """That which it has while it is on."""
        threshold = self.rules.threshold
        return threshold[label if math.isfinite(threshold[label]) else REST]

    def chosen_labels(self) -> list[str]:
        """One that is switched off stays among them, so that it can be switched on again."""
        active = self._watcher.active
        named = active.knowledge.labels & {
            *active.knowledge.counts,
            *active.settings.switches,
            *(active.choice.label_filter or ()),
        }
        unnamed = set(active.labels) - named
        return sorted(named | unnamed if len(unnamed) <= MOST_CHOSEN else named)

    def change(self, change: SettingsChange) -> None:
        """One that changes nothing leaves nothing to undo."""

        def edit(records: Records, active: ActiveModel) -> None:
            require_labels([*change.thresholds, *change.switches], [*active.knowledge.labels, REST])
            for domain in change.domains.values():
                require_choice("domain", domain or AUTO, [*active.domains.by_name, AUTO])
            self._rules_of(settings := active.settings.changed(change))
            if settings != active.settings:
                active.timeline.add_change(change, records)

        self._watcher.change(edit)

    def _rules_of(self, settings: PageSettings) -> EventRules:
        given = self._config.threshold
        thresholds = (given if isinstance(given, dict) else {REST: given}) | settings.thresholds
        rules = EventRules(thresholds, self._config.hold, self._config.cooldown)
        # A model's words for an empty room have no threshold, until they are switched on.
        woken = (label for label, is_on in settings.switches.items() if is_on and math.isinf(rules.threshold[label]))
        return rules.with_thresholds(dict.fromkeys(woken, rules.threshold[REST]))
