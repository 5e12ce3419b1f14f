"""Ed25519 keys. A public key is one word, so that it can be pasted into a command."""

import base64
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from edgecil_core.errors import EdgecilError
from edgecil_core.types import PathLike

# libsodium is loaded only where something is signed or checked.
if TYPE_CHECKING:
    from nacl.signing import SigningKey

_PREFIX = "ed25519:"
_PUBLIC_KEY = re.compile(rf"{_PREFIX}[\w-]{{43}}", re.ASCII)


def keygen(key: PathLike | None = None) -> str:
    """Makes a private key in the file `key`, unless there is one, and returns the public key."""
    from nacl.signing import SigningKey

    if not (path := _path(key)).exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            print(bytes(SigningKey.generate()).hex(), file=file, flush=True)
            os.fsync(file.fileno())
    return public_key(require_key(key))


def find_key(key: PathLike | None) -> "SigningKey | None":
    """None only where no file is named and the user has no key."""
    return require_key(key) if key is not None or _path(key).exists() else None


def require_key(key: PathLike | None) -> "SigningKey":
    from nacl.signing import SigningKey

    try:
        return SigningKey(bytes.fromhex(_path(key).read_text("ascii")))
    except FileNotFoundError as error:
        raise EdgecilError(f"There is no signing key at {_path(key)}.", "Make one with `edgecil keygen`.") from error
    except (OSError, ValueError) as error:
        raise EdgecilError(f"{_path(key)} is not a readable signing key.", "Restore it, or name another.") from error


def public_key(key: "SigningKey") -> str:
    return _PREFIX + base64.urlsafe_b64encode(bytes(key.verify_key)).decode().rstrip("=")


def clean_public_key(text: str) -> str:
    if not _PUBLIC_KEY.fullmatch(text.strip()):
        # It is not repeated, since it may be a private key.
        raise EdgecilError("That is not a public key.", f"Give the whole word that `edgecil keygen` prints, {_PREFIX}…")
    return text.strip()


def is_signed(message: bytes, signature: bytes, key: str) -> bool:
    from nacl.exceptions import CryptoError
    from nacl.signing import VerifyKey

    try:
        VerifyKey(base64.urlsafe_b64decode(key.removeprefix(_PREFIX) + "=")).verify(message, signature)
    except (CryptoError, ValueError):
        return False
    return True


def _path(key: PathLike | None) -> Path:
    return platformdirs.user_data_path("edgecil") / "signing.key" if key is None else Path(key)
