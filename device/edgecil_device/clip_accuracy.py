"""How often the model in force names labelled clips rightly."""

import logging
from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from edgecil_core.datasets.clips import Clip
from edgecil_core.errors import AudioError
from edgecil_core.evaluation.clips import Evaluation, evaluate_scores, require_shared_label
from edgecil_device.active_model import ActiveModel
from edgecil_device.classifying import classify_all


def evaluate_clips(active: ActiveModel, clips: Sequence[Clip], progress: bool) -> Evaluation:
    require_shared_label(active.labels, clips)
    if any(clip.span for clip in clips):
        logging.getLogger("edgecil").warning(
            "This judges only the labelled stretches, and ignores the gaps between them. "
            "For misses and false alarms, use `evaluate --events`."
        )
    done = []
    rows = []
    skipped = []
    domains = Counter[str]()
    for clip, result in zip(clips, classify_all(active, [clip.audio for clip in clips], progress), strict=True):
        if isinstance(result, AudioError):
            skipped.append(str(result))
            continue
        done.append(clip)
        rows.append(np.array([result.scores[label] for label in active.labels]))
        domains[result.domain] += 1
    if not done:
        raise AudioError(f"None of the {len(skipped)} clips can be used.", skipped[0])
    evaluation = evaluate_scores(done, active.labels, np.array(rows), active.stored.rule)
    return msgspec.structs.replace(evaluation, domains=dict(domains), skipped=skipped)
