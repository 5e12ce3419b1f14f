"""The keys that a device takes updates from."""

import logging
from collections.abc import Collection
from itertools import chain

from edgecil.core.errors import EdgecilError
from edgecil.core.keys import clean_public_key
from edgecil.core.units import PathLike
from edgecil.core.update import Offer
from edgecil_device.database import Database

_KEYS = "keys"
# For each service, the keys in its configuration.
_CONFIGURED = "configured keys"
_ByService = dict[str, list[str]]


def trust(key: str | None = None, state: PathLike | None = None, *, remove: bool = False) -> list[str]:
    """Adds or removes a public key, and returns those that are trusted."""
    database = Database(state)
    if key is not None:
        key = clean_public_key(key)
        with database.writing() as records:
            others = [x for x in records.get(_KEYS, list[str]) or () if x != key]
            records.set(_KEYS, others if remove else [*others, key])
            if remove and key in chain(*(configured := records.get(_CONFIGURED, _ByService) or {}).values()):
                records.set(_CONFIGURED, {name: [x for x in keys if x != key] for name, keys in configured.items()})
                logging.getLogger("edgecil").warning("A service trusts it until it is taken out of its `trust` too.")
    return list(dict.fromkeys([*trusted_keys(database), *configured_keys(database)]))


def note_configured_keys(database: Database, service: str, keys: list[str]) -> None:
    """`install` reads no configuration, and must still know that this device trusts a key."""
    if (database.get(_CONFIGURED, _ByService) or {}).get(service, []) != keys:
        with database.writing() as records:
            records.set(_CONFIGURED, (records.get(_CONFIGURED, _ByService) or {}) | {service: keys})


def configured_keys(database: Database) -> list[str]:
    return list(chain(*(database.get(_CONFIGURED, _ByService) or {}).values()))


def trusted_keys(database: Database) -> list[str]:
    return database.get(_KEYS, list[str]) or []


def require_signature(offer: Offer, trusted: Collection[str] | None) -> None:
    """With `trusted` as None, any key or none will do."""
    if offer.key is None and trusted is not None:
        raise EdgecilError("The update is not signed.", "Run `edgecil keygen`, and export it again.")
    if offer.key is not None and not offer.is_signed:
        raise EdgecilError("The update was altered: its signature does not match.", "Export it again.")
    if trusted is not None and offer.key not in trusted:
        raise EdgecilError(
            f"The update is signed by a key that this device does not trust, {offer.key}.",
            "If that is your key, give it to `edgecil trust` on the device.",
        )
