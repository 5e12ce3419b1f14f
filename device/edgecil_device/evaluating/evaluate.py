"""Measuring one model, or several on the same audio."""

from collections.abc import Collection, Sequence
from typing import Any

from edgecil_core import defaults
from edgecil_core.datasets.finding import Data, find_clips
from edgecil_core.datasets.recordings import Paths, Recordings, find_recordings
from edgecil_core.errors import require_range
from edgecil_core.evaluation.clips import Evaluation
from edgecil_core.evaluation.events import EventEvaluation
from edgecil_core.formats.run import Run
from edgecil_core.types import PathLike, Seconds
from edgecil_device.active_model import ActiveModel, ModelChoice
from edgecil_device.clip_accuracy import evaluate_clips
from edgecil_device.evaluating.candidates import Candidate, open_candidates
from edgecil_device.evaluating.events import evaluate_recordings
from edgecil_device.evaluating.hearing import Ear
from edgecil_device.listening.rules import EventRules, PerClass
from edgecil_device.model import ModelLike
from edgecil_device.state.records import Records


def evaluate(model: ModelLike, data: Data, *, update: PathLike | None = None, **options: Any) -> Evaluation:
    """On cut-out clips. `update` is a file to try in the model. Other keywords go to `clips_side_by_side`."""
    return clips_side_by_side([Candidate(model, update)], data, **options)[0]


def evaluate_events(
    model: ModelLike, data: Paths = (), *, update: PathLike | None = None, **options: Any
) -> EventEvaluation:
    """On whole recordings with label tracks. Other keywords go to `events_side_by_side`."""
    return events_side_by_side([Candidate(model, update)], data, **options)[0]


def clips_side_by_side(
    candidates: Sequence[Candidate],
    data: Data,
    *,
    folds: Collection[int] | None = None,
    channel: int | None = None,
    progress: bool = False,
    **options: Any,
) -> list[Evaluation]:
    """Other keywords are those of `load`."""
    return [
        evaluate_clips(active, find_clips(data, folds, channel=channel, known=active.knowledge.labels), progress)
        for active in open_candidates(candidates, **options)
    ]


def events_side_by_side(
    candidates: Sequence[Candidate],
    data: Paths = (),
    *,
    background: Paths = (),
    sweep: bool = False,
    false_alarms: float | None = None,
    hop: Seconds = defaults.HOP,
    threshold: PerClass = defaults.THRESHOLD,
    hold: PerClass = defaults.HOLD,
    cooldown: PerClass = defaults.COOLDOWN,
    channel: int | None = None,
    progress: bool = False,
    **options: Any,
) -> list[EventEvaluation]:
    """`background` is recordings that hold nothing. `false_alarms` is a budget for each label and hour.

    Other keywords are those of `load`.
    """
    require_range("number of false alarms an hour", false_alarms or 0, 0, 3_600)
    models = open_candidates(candidates, **options)
    rules = EventRules(threshold, hold, cooldown)
    rules.require_known({label for active in models for label in active.labels})
    recordings = find_recordings(data, background, channel)
    ears = (Ear(active, rules, hop, sweep or false_alarms is not None) for active in models)
    return [evaluate_recordings(ear, recordings, false_alarms, progress) for ear in ears]


def before_and_after(before: Run, after: Run, recordings: Recordings, progress: bool) -> dict[str, EventEvaluation]:
    """With the default settings, and nothing that this computer was taught."""
    rules, results = EventRules(defaults.THRESHOLD, defaults.HOLD, defaults.COOLDOWN), {}
    for name, run in (("before", before), ("after", after)):
        ear = Ear(ActiveModel.read(ModelChoice(run), Records(), None), rules, defaults.HOP, sweeps=False)
        results[name] = evaluate_recordings(ear, recordings, None, progress)
    return results
