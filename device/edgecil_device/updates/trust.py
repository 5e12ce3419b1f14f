"""The keys that a device takes updates from."""

import logging
from collections.abc import Collection
from functools import partial

from edgecil_core.errors import EdgecilError
from edgecil_core.formats.signing import clean_public_key
from edgecil_core.formats.update import Offer
from edgecil_core.types import PathLike
from edgecil_device.state.records import CONFIGURED_KEYS, KEYS, SIGNATURES_REQUIRED, Records
from edgecil_device.state.store import Store


def trust(key: str | None = None, state: PathLike | None = None, *, remove: bool = False) -> list[str]:
    """Adds or removes a public key, and returns those that are trusted."""
    store = Store(state)
    if key is not None:
        store.write(partial(_remove_key if remove else _add_key, clean_public_key(key)))
    return store.read(keys_for_local_install) or []


def trusted_keys(records: Records) -> list[str]:
    return records.latest(KEYS) or []


def keys_for_local_install(records: Records) -> list[str] | None:
    """Those of the services' configurations count too. None where the device has never been given one."""
    configured = (key for entry in records.find(CONFIGURED_KEYS, None) for key in records.value(CONFIGURED_KEYS, entry))
    keys = list(dict.fromkeys([*trusted_keys(records), *configured]))
    return keys if keys or records.find(SIGNATURES_REQUIRED) else None


def note_configured_keys(store: Store, service: str, keys: list[str]) -> None:
    """`install` reads no configuration, and must still know that this device trusts a key."""
    if store.read(lambda records: records.latest(CONFIGURED_KEYS, (service,)) or []) != keys:
        store.write(lambda records: records.set(CONFIGURED_KEYS, keys, service))


def _add_key(key: str, records: Records) -> None:
    records.set(KEYS, [*(other for other in trusted_keys(records) if other != key), key])
    records.remove(entry.id for entry in records.find(SIGNATURES_REQUIRED))


def _remove_key(key: str, records: Records) -> None:
    records.set(KEYS, [other for other in trusted_keys(records) if other != key])
    for entry in records.find(CONFIGURED_KEYS, None):
        if key in (keys := records.value(CONFIGURED_KEYS, entry)):
            records.set(CONFIGURED_KEYS, [other for other in keys if other != key], entry.owner)
            logging.getLogger("edgecil").warning("A service trusts it until it is taken out of its `trust` too.")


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
