"""A review's answers. They are saved at once, as a Raven table that `teach` reads and a later review goes on from."""

import os
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from edgecil_core.datasets.tracks import NOT, Tracks
from edgecil_core.formats import storage
from edgecil_device.scanning.archive import Archive
from edgecil_device.scanning.hits import Answer, Hit
from edgecil_device.scanning.saving import raven_table

_COLUMN, _HEADER_BYTES = "Answer", 200


class Answers:
    def __init__(self, path: Path, archive: Archive, labels: Collection[str]) -> None:
        storage.require_replaceable(path, f"Annotation\t{_COLUMN}".encode(), _HEADER_BYTES)
        self.path, self._archive = path, archive
        self._files = {os.path.realpath(file.path): file for file in archive.files}
        self._answers: list[Answer] = []
        # About recordings that this scan does not have. They stay in the file.
        self._others: list[Answer] = []
        for mark in Tracks().marks_in(path.absolute()) if path.exists() else ():
            is_right = mark.label in labels or not mark.label.startswith(NOT)
            label = mark.label if is_right else mark.label.removeprefix(NOT)
            if file := self._files.get(os.path.realpath(mark.file)):
                self._answers.append(Answer(Hit.of(file, label, float(is_right), mark.start, mark.end), is_right))
            else:
                self._others.append(Answer(Hit(mark.file, label, 0, mark.start, mark.end, None), is_right))

    def of(self, label: str) -> list[Answer]:
        """The oldest first."""
        return [answer for answer in self._answers if answer.hit.label == label]

    def set(self, hit: Hit, is_right: bool | None) -> None:
        """It replaces any answer about the same sound. None only takes that back."""
        kept = [x for x in self._answers if not (x.hit.label == hit.label and x.hit.overlaps(hit))]
        answers = kept if is_right is None else [*kept, Answer(replace(hit, score=float(is_right)), is_right)]
        rows = [
            (x.hit, {_COLUMN: "yes"}) if x.is_right else (replace(x.hit, label=NOT + x.hit.label), {_COLUMN: "no"})
            for x in (*self._others, *answers)
        ]
        lengths = {file.path: file.seconds for file in self._archive.files}
        table = raven_table(rows, [_COLUMN], lengths, self._archive.channel)
        storage.write_file(self.path, table.encode(errors="backslashreplace"))
        self._answers = answers
