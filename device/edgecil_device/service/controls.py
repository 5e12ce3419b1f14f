"""What the page can set: thresholds and domains. They are kept in the state, and override the configuration's."""

import logging
from collections.abc import Callable, Mapping
from typing import TypeVar

import msgspec

from edgecil.core.domain import AUTO
from edgecil.core.errors import EdgecilError, require_choice
from edgecil.core.labels import clean_label, require_labels
from edgecil_device.database import DEVICE, Records
from edgecil_device.events import EventRules
from edgecil_device.following import Following
from edgecil_device.model import Model
from edgecil_device.service.config import Config

_KIND = "controls"
Value = TypeVar("Value")


class _Stored(msgspec.Struct, frozen=True):
    thresholds: dict[str, float] = {}
    domains: dict[str, str] = {}


class Controls:
    def __init__(self, config: Config, model: Model) -> None:
        self._config, self._model, self._database = config, model, model.runtime.database
        self._sources = config.sources
        self._stored, self.rules = _Stored(), self._rules_of(_Stored())
        self._following = Following(self._database, self._load)
        self.refresh()
        try:
            snapshot = model.runtime.current().memory.current()
            require_labels(map(clean_label, config.labels), snapshot.knowledge.labels)
            EventRules(config.threshold, config.hold, config.cooldown).require_labels(sorted(snapshot.knowledge.labels))
            for source in self._sources.values():
                require_choice("domain", source.domain or AUTO, [*snapshot.domains, AUTO])
        except EdgecilError as error:
            # A label or a domain may have gone since the file was written, and a device must start all the same.
            if not model.installer.installs() and not model.runtime.current().memory.state.contents().changes:
                raise
            logging.getLogger("edgecil").warning("%s It is passed over.", error.message)

    def refresh(self) -> None:
        """Takes up what another service of the same name has set."""
        self._following.current()

    def domain_of(self, source: str) -> str | None:
        """None follows the device's own."""
        return self._stored.domains.get(source) or self._sources[source].domain

    def set_thresholds(self, changes: Mapping[str, float | None]) -> None:
        """ "*" stands for the labels that have none of their own, and None goes back to the configuration's."""
        require_labels(changes, [*self._model.labels, "*"])
        self._change(lambda stored: _Stored(_updated(stored.thresholds, changes), stored.domains))

    def set_domain(self, source: str, domain: str | None) -> None:
        require_choice("domain", domain or AUTO, [*self._model.domains, AUTO])
        self._change(lambda stored: _Stored(stored.thresholds, _updated(stored.domains, {source: domain or None})))

    def _change(self, change: Callable[[_Stored], _Stored]) -> None:
        with self._database.writing() as records:
            self._rules_of(stored := change(self._read(records)))
            records.set(_KIND, stored, self._config.scope)
        self.refresh()

    def _read(self, records: Records | None) -> _Stored:
        """0.2.0 kept one record for all services."""
        return (records and records.get(_KIND, _Stored, (DEVICE, self._config.scope))) or _Stored()

    def _load(self) -> None:
        with self._database.reading() as records:
            if (stored := self._read(records)) != self._stored:
                self._stored, self.rules = stored, self._rules_of(stored)

    def _rules_of(self, stored: _Stored) -> EventRules:
        given = self._config.threshold
        thresholds = (given if isinstance(given, dict) else {"*": given}) | stored.thresholds
        return EventRules(thresholds, self._config.hold, self._config.cooldown)


def _updated(settings: Mapping[str, Value], changes: Mapping[str, Value | None]) -> dict[str, Value]:
    return {name: value for name, value in {**settings, **changes}.items() if value is not None}
