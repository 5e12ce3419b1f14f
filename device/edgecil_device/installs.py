"""The list of updates that a device has taken."""

import msgspec

from edgecil_device.database import Records

INSTALLS = "installs"


class Install(msgspec.Struct, frozen=True):
    revision: int
    # Empty for a revision that was rolled back before it came.
    kind: str
    subject: str
    sha256: str
    # The record that holds it. None once that is gone.
    record: int | None
    rolled_back: bool = False


def read_installs(records: Records) -> list[Install]:
    """In 0.2.0, `undo` could remove pushed classes and leave them listed. Those count as rolled back."""

    def is_gone(install: Install) -> bool:
        query = "SELECT 1 FROM records WHERE id = ? AND sha256 = ?"
        return install.kind == "classes" and not records.execute(query, (install.record, install.sha256)).fetchone()

    installs = records.get(INSTALLS, list[Install]) or []
    return [msgspec.structs.replace(x, record=None, rolled_back=True) if is_gone(x) else x for x in installs]


def revision_of(installs: list[Install]) -> int:
    return max((x.revision for x in installs if not x.rolled_back), default=0)
