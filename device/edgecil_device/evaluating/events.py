"""Runs the listening path over recordings, and judges its events by their label tracks."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import msgspec
import numpy as np

from edgecil_core.datasets.recordings import Recording, Recordings, Sound, not_counted
from edgecil_core.errors import AudioError
from edgecil_core.evaluation.events import REACH_MS, EventEvaluation, LabelResult, Tally, add_to, counts_of
from edgecil_core.labels import respelled
from edgecil_core.parallel import map_on_cores
from edgecil_core.progress import track
from edgecil_device.active_model import ActiveModel
from edgecil_device.classifying import fewest_worth_a_fork
from edgecil_device.evaluating.budget import within_budget
from edgecil_device.evaluating.hearing import Ear, Hearing
from edgecil_device.evaluating.sweep import thresholds_to_try

logger = logging.getLogger("edgecil")


def evaluate_recordings(ear: Ear, recordings: Recordings, budget: float | None, progress: bool) -> EventEvaluation:
    found = _as_the_model_spells(recordings.found, ear.active)
    scores = _Scores(ear, found)
    for recording, hearing in zip(found, _hear_all(ear, found, progress), strict=True):
        scores.add(recording, hearing)
    results = scores.results()
    if budget is not None:
        results = [msgspec.structs.replace(x, within_budget=within_budget(x, budget, scores.hours)) for x in results]
    return EventEvaluation(scores.hours, scores.heard, results, recordings.skipped + scores.skipped, budget)


class _Scores:
    """Of the recordings so far."""

    def __init__(self, ear: Ear, recordings: list[Recording]) -> None:
        self._ear = ear
        self._labels = sorted({*ear.active.labels, *(sound.label for x in recordings for sound in x.sounds)})
        self._tallies = {label: Tally() for label in self._labels}
        self._thresholds = thresholds_to_try(ear.rules, ear.active.labels)
        self._sweep = np.zeros((len(self._thresholds), len(ear.active.labels), 2), np.int64)
        self.heard = 0
        self.hours = 0.0
        self.skipped: list[str] = []

    def add(self, recording: Recording, hearing: Hearing | AudioError) -> None:
        path, _, sounds = recording
        if isinstance(hearing, AudioError):
            self.skipped.append(f"{not_counted(sounds)}: {hearing}" if sounds else str(hearing))
            return
        ending = f"the end of {path}, which lasts {hearing.seconds:.1f} s"
        if late := [sound for sound in sounds if sound.start > hearing.seconds]:
            self.skipped.append(f"{not_counted(late)}: it starts after {ending}.")
        if long := [sound for sound in hearing.sounds if sound.end > hearing.seconds + REACH_MS / 1_000]:
            logger.warning("%s runs past %s. It counts all the same.", long[0].row, ending)
        add_to(self._tallies, path, hearing.events, hearing.sounds)
        self._sweep += 0 if hearing.sweep is None else hearing.sweep
        self.heard += 1
        self.hours += hearing.seconds / 3_600

    def results(self) -> list[LabelResult]:
        if not self.heard:
            raise AudioError("No recording can be used.", self.skipped[0])
        numbers = {label: number for number, label in enumerate(self._ear.active.labels)}
        results = []
        for label, tally in self._tallies.items():
            threshold = self._ear.rules.threshold[label] if label in numbers else math.inf
            result = tally.result(label, threshold, self.hours, known=label in numbers)
            if self._ear.sweeps and math.isfinite(threshold):
                sounds = result.found + result.missed
                points = zip(self._thresholds, self._sweep[:, numbers[label]].tolist(), strict=True)
                sweep = [counts_of(x, found, sounds - found, false, self.hours) for x, (found, false) in points]
                result = msgspec.structs.replace(result, sweep=sweep)
            results.append(result)
        return results


def _hear_all(ear: Ear, recordings: list[Recording], progress: bool) -> Iterator[Hearing | AudioError]:
    def make_job() -> Callable[[Recording], Hearing | AudioError]:
        own = replace(ear, active=ear.active.in_this_process())

        def hear(recording: Recording) -> Hearing | AudioError:
            try:
                return own.hear(recording, progress and own.active.backbone is ear.active.backbone)
            except AudioError as error:
                return error

        return hear

    ear.active.complete()
    fewest = fewest_worth_a_fork([recording.path for recording in recordings])
    hearings = map_on_cores(make_job, recordings, ear.active.backbone.most_processes, fewest)
    yield from track(hearings, "listening", progress and len(recordings) >= fewest, len(recordings))


def _as_the_model_spells(recordings: list[Recording], active: ActiveModel) -> list[Recording]:
    """Without the sounds of labels that the user has left out."""
    first_of = {x.label: x for recording in reversed(recordings) for x in reversed(recording.sounds)}
    meanings = respelled(sorted(first_of), active.knowledge.labels)
    only = active.choice.label_filter
    wanted = {label for label in meanings.values() if not only or label in only}
    for label, sound in sorted(first_of.items()):
        if meanings[label] in wanted and meanings[label] not in active.knowledge.labels:
            logger.warning("%s has %r, which the model does not know. Such sounds count as missed.", sound.row, label)

    def sounds_of(recording: Recording) -> list[Sound]:
        sounds = (sound._replace(label=meanings[sound.label]) for sound in recording.sounds)
        return [sound for sound in sounds if sound.label in wanted]

    return [recording._replace(sounds=sounds_of(recording)) for recording in recordings]
