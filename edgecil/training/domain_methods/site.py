"""A domain from recordings of a site that hold none of the sounds."""

from dataclasses import replace

import numpy as np

from edgecil.training.domain_methods.tables import with_room_tone
from edgecil.training.first_stage import profile_of
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.detectors.spectrum import slices_in
from edgecil_core.detectors.takes import background_takes
from edgecil_core.domains.domain import BASE, Domain
from edgecil_core.formats.run import Run, embedding_id_of
from edgecil_core.heads.prototypes import ClassExamples
from edgecil_core.progress import track
from edgecil_device.active_model import ActiveModel, ModelChoice
from edgecil_device.state.records import Records
from edgecil_device.teaching.background import false_alarms_in


def site_domain(run: Run, corpus: Corpus, name: str, progress: bool) -> Domain:
    """The backbone stays as it is, since audio with none of the sounds says nothing of how they are heard.

    Each false alarm becomes a prototype to ignore, and a correction for the label's detector. The audio's views are
    negatives for what a device is taught.
    """
    recordings, rate = [clip.audio for clip in corpus.clips], run.front_end.settings.sample_rate
    active = ActiveModel.read(ModelChoice(run), Records(), None)
    events = false_alarms_in(active, BASE, track(recordings, "listening", progress), None)
    embeddings = [np.frombuffer(event.embedding, "<f4")[None] for event in events]
    table, room = with_room_tone(run.table, run.embedder(), corpus)
    table = table.taught([ClassExamples(None, embedding) for embedding in embeddings])
    detectors = run.domains[BASE].detectors
    mistakes = {
        label: np.concatenate([x for x, event in zip(embeddings, events, strict=True) if event.label == label])
        for label in sorted({event.label for event in events}.intersection(detectors.labels if detectors else ()))
    }
    views = b"".join(take.views for take in background_takes(slices_in(audio, None, rate) for audio in recordings))
    embedding_id = embedding_id_of({"means": table.means, "views": np.frombuffer(views, np.uint8)}, run.front_end)
    domain = Domain.of(name, embedding_id, table, profile_of(run.front_end, corpus, corpus.clips), detectors)
    adapter = {key: array for key, array in run.weights.items() if not key.startswith("convs.")}
    return replace(domain, adapter=adapter, room=room, background=views, mistakes=mistakes)
