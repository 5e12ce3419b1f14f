"""What the page can set: thresholds and domains. They are kept in the state, and override the configuration's."""

import logging
from collections.abc import Callable, Mapping
from typing import TypeVar

from edgecil_core.domains.domain import AUTO
from edgecil_core.errors import EdgecilError, require_choice
from edgecil_core.labels import clean_label, require_labels
from edgecil_device.active_model import ActiveModel
from edgecil_device.listening.rules import EventRules
from edgecil_device.service.config import Config
from edgecil_device.state.records import DEVICE, PAGE_SETTINGS, PageSettings, Records
from edgecil_device.watcher import Watcher

Value = TypeVar("Value")
_NONE_SET = PageSettings()


class Controls:
    def __init__(self, config: Config, watcher: Watcher) -> None:
        self._config, self._watcher, self._sources = config, watcher, config.sources
        self._rules = _NONE_SET, self._rules_of(_NONE_SET)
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
        if (settings := self._settings_in(self._watcher.active)) is not self._rules[0]:
            self._rules = settings, self._rules_of(settings)
        return self._rules[1]

    def domain_of(self, source: str) -> str | None:
        """None follows the device's own."""
        return self._settings_in(self._watcher.active).domains.get(source) or self._sources[source].domain

    def set_thresholds(self, changes: Mapping[str, float | None]) -> None:
        """A label of "*" stands for those that have none of their own. None goes back to the configuration's."""
        require_labels(changes, [*self._watcher.current().labels, "*"])
        self._change(lambda old: PageSettings(_updated(old.thresholds, changes), old.domains))

    def set_domain(self, source: str, domain: str | None) -> None:
        require_choice("domain", domain or AUTO, [*self._watcher.current().domains.by_name, AUTO])
        self._change(lambda old: PageSettings(old.thresholds, _updated(old.domains, {source: domain or None})))

    def _change(self, change: Callable[[PageSettings], PageSettings]) -> None:
        def edit(records: Records, active: ActiveModel) -> None:
            self._rules_of(settings := change(self._settings_in(active)))
            records.set(PAGE_SETTINGS, settings, self._config.scope)

        self._watcher.change(edit)

    def _settings_in(self, active: ActiveModel) -> PageSettings:
        """Before format 3, all services shared the device's."""
        return active.page_settings.get(self._config.scope) or active.page_settings.get(DEVICE, _NONE_SET)

    def _rules_of(self, settings: PageSettings) -> EventRules:
        given = self._config.threshold
        thresholds = (given if isinstance(given, dict) else {"*": given}) | settings.thresholds
        return EventRules(thresholds, self._config.hold, self._config.cooldown)


def _updated(settings: Mapping[str, Value], changes: Mapping[str, Value | None]) -> dict[str, Value]:
    return {name: value for name, value in {**settings, **changes}.items() if value is not None}
