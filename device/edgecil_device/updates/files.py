"""Updates as a user has them on disk: an update file, or a file of taught classes."""

import os
from typing import TypeGuard

from edgecil_core.formats import storage
from edgecil_core.formats.update import FORMAT, Update, open_update
from edgecil_core.types import PathLike
from edgecil_device.teaching import taught_file


def is_update_file(path: object) -> TypeGuard[PathLike]:
    return isinstance(path, str | os.PathLike) and any(storage.is_record(path, x) for x in (FORMAT, taught_file.FORMAT))


def open_update_file(path: PathLike) -> Update:
    if storage.is_record(path, taught_file.FORMAT):
        return taught_file.as_update(taught_file.read_taught(path), None, 0)
    return open_update(path)
