"""What the page can set: thresholds and domains. They are kept in the state, and go before the configuration's."""

import logging
import threading
from collections.abc import Mapping

import msgspec

from edgecil.core.domain import AUTO
from edgecil.core.errors import EdgecilError, require_choice
from edgecil.core.labels import clean_label, require_labels
from edgecil_device.events import EventRules
from edgecil_device.model import Model
from edgecil_device.service.config import Config

_KIND = "controls"


class _Stored(msgspec.Struct, frozen=True):
    thresholds: dict[str, float] = {}
    domains: dict[str, str] = {}


class Controls:
    def __init__(self, config: Config, model: Model) -> None:
        self._config, self._model, self._lock = config, model, threading.Lock()
        self._sources = config.sources
        self._use(model.runtime.database.get(_KIND, _Stored) or _Stored())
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

    def domain_of(self, source: str) -> str | None:
        """None follows the device's own."""
        return self._stored.domains.get(source) or self._sources[source].domain

    def set_thresholds(self, changes: Mapping[str, float | None]) -> None:
        """ "*" stands for the labels that have none of their own, and None goes back to the configuration's."""
        require_labels(changes, [*self._model.labels, "*"])
        with self._lock:
            thresholds = {x: value for x, value in {**self._stored.thresholds, **changes}.items() if value is not None}
            self._store(msgspec.structs.replace(self._stored, thresholds=thresholds))

    def set_domain(self, source: str, domain: str | None) -> None:
        require_choice("domain", domain or AUTO, [*self._model.domains, AUTO])
        with self._lock:
            domains = {x: value for x, value in {**self._stored.domains, source: domain}.items() if value}
            self._store(msgspec.structs.replace(self._stored, domains=domains))

    def _store(self, stored: _Stored) -> None:
        self._rules_of(stored)
        with self._model.runtime.database.writing() as records:
            records.set(_KIND, stored)
        self._use(stored)

    def _use(self, stored: _Stored) -> None:
        self._stored, self.rules = stored, self._rules_of(stored)

    def _rules_of(self, stored: _Stored) -> EventRules:
        given = self._config.threshold
        thresholds = (given if isinstance(given, dict) else {"*": given}) | stored.thresholds
        return EventRules(thresholds, self._config.hold, self._config.cooldown)
