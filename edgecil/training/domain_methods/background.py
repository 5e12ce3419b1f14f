"""A domain from recordings of a site that hold none of the sounds."""

import os
from pathlib import Path

from edgecil.training.domain_methods.tables import with_room_tone
from edgecil_core.datasets.clips import Clip
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.datasets.finding import Data
from edgecil_core.datasets.recordings import find_recordings
from edgecil_core.detectors.spectrum import slices_in
from edgecil_core.detectors.takes import background_takes
from edgecil_core.domains.domain import BASE, Room
from edgecil_core.errors import EdgecilError
from edgecil_core.formats.run import Run
from edgecil_core.heads.prototypes import ClassExamples, PrototypeTable
from edgecil_core.progress import track
from edgecil_device.active_model import ActiveModel, ModelChoice
from edgecil_device.state.history import Examples
from edgecil_device.state.records import Records
from edgecil_device.teaching.background import false_alarms_in


def background_clips(data: Data, channel: int | None) -> list[Clip]:
    if not isinstance(data, str | os.PathLike):
        raise EdgecilError("Background must be a recording, or a folder of them.", "Give its path.")
    recordings = find_recordings((), data, channel).found
    if sound := next((sound for recording in recordings for sound in recording.sounds), None):
        raise EdgecilError(f"{sound.row} marks {sound.label!r}, so this is no background.", "Leave --background out.")
    return [Clip(str(Path(x.path).absolute()), (), x.path, channel=channel) for x in recordings]


def with_background(run: Run, corpus: Corpus, progress: bool) -> tuple[PrototypeTable, Room, bytes]:
    """The base table with a prototype to ignore for each false alarm, and packed views for a device's detectors."""
    recordings, rate = [clip.audio for clip in corpus.clips], run.front_end.settings.sample_rate
    active = ActiveModel.read(ModelChoice(run), Records(), None)
    events = false_alarms_in(active, BASE, track(recordings, "listening", progress), None)
    mistakes = (Examples(None, True, event.embedding_id, (event.embedding,)).array for event in events)
    table, room = with_room_tone(run.table, run.embedder(), corpus)
    takes = background_takes(slices_in(audio, None, rate) for audio in recordings)
    return table.taught([ClassExamples(None, x) for x in mistakes]), room, b"".join(take.views for take in takes)
