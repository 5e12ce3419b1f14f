"""Runs the listening path over recordings, and judges its events by their label tracks."""

import logging
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from edgecil_core.datasets.corpus import scratch_folder
from edgecil_core.datasets.recordings import Recording, Recordings, Sound, not_counted
from edgecil_core.errors import AudioError
from edgecil_core.evaluation.events import REACH_MS, Counts, EventEvaluation, LabelResult, Tally, add_to, counts_of
from edgecil_core.labels import respelled
from edgecil_core.parallel import map_on_cores
from edgecil_core.progress import track
from edgecil_core.types import Seconds
from edgecil_device.active_model import ActiveModel
from edgecil_device.classifying import fewest_worth_a_fork
from edgecil_device.evaluating import spool
from edgecil_device.evaluating.budget import within_budget
from edgecil_device.evaluating.hearing import Ear, Hearing
from edgecil_device.evaluating.sweep import thresholds_to_try

logger = logging.getLogger("edgecil")


class _Job(NamedTuple):
    recording: Recording
    spool_path: Path | None


def evaluate_recordings(ear: Ear, recordings: Recordings, budget: float | None, progress: bool) -> EventEvaluation:
    found = _as_the_model_spells(recordings.found, ear.active)
    scores = _Scores(ear, found)
    with nullcontext() if budget is None else tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        jobs = [_Job(x, Path(folder, str(number)) if folder else None) for number, x in enumerate(found)]
        for job, hearing in zip(jobs, _hear_all(ear, jobs, progress), strict=True):
            scores.add(job, hearing)
        results = scores.results()
        if budget is not None:
            kept = within_budget(results, budget, scores.hours, partial(scores.with_thresholds, progress=progress))
            results = [msgspec.structs.replace(x, within_budget=kept.get(x.label)) for x in results]
    return EventEvaluation(scores.hours, len(scores.heard), results, recordings.skipped + scores.skipped, budget)


class _Scores:
    """Of the recordings so far."""

    def __init__(self, ear: Ear, recordings: list[Recording]) -> None:
        self._ear = ear
        self._labels = sorted({*ear.active.labels, *(sound.label for x in recordings for sound in x.sounds)})
        self._tallies = {label: Tally() for label in self._labels}
        self._thresholds = thresholds_to_try(ear.rules, ear.active.labels)
        self._sweep = np.zeros((len(self._thresholds), len(ear.active.labels), 2), np.int64)
        self.heard: list[tuple[_Job, Seconds, list[Sound]]] = []
        self.hours = 0.0
        self.skipped: list[str] = []

    def add(self, job: _Job, hearing: Hearing | AudioError) -> None:
        path, _, sounds = job.recording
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
        self.heard.append((job, hearing.seconds, hearing.sounds))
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

    def with_thresholds(self, thresholds: Mapping[str, float], progress: bool) -> dict[str, Counts]:
        rules, tallies = self._ear.rules.with_thresholds(thresholds), {label: Tally() for label in self._labels}
        for job, seconds, sounds in track(self.heard, "trying thresholds", progress):
            assert job.spool_path
            add_to(tallies, job.recording.path, spool.replay(job.spool_path, self._ear.shape, rules, seconds), sounds)
        return {label: tallies[label].counts(threshold, self.hours) for label, threshold in thresholds.items()}


def _hear_all(ear: Ear, jobs: list[_Job], progress: bool) -> Iterator[Hearing | AudioError]:
    def make_job() -> Callable[[_Job], Hearing | AudioError]:
        own = replace(ear, active=ear.active.in_this_process())

        def hear(job: _Job) -> Hearing | AudioError:
            try:
                return own.hear(*job, progress and own.active.backbone is ear.active.backbone)
            except AudioError as error:
                return error

        return hear

    ear.active.complete()
    fewest = fewest_worth_a_fork([job.recording.path for job in jobs])
    hearings = map_on_cores(make_job, jobs, ear.active.backbone.most_processes, fewest)
    yield from track(hearings, "listening", progress and len(jobs) >= fewest, len(jobs))


def _as_the_model_spells(recordings: list[Recording], active: ActiveModel) -> list[Recording]:
    """Without the sounds of labels that the user has left out."""
    first_of = {x.label: x for recording in reversed(recordings) for x in reversed(recording.sounds)}
    meanings = respelled(sorted(first_of), active.knowledge.labels)
    only = active.choice.label_filter
    wanted = {label for label in meanings.values() if not only or label in only.labels}
    for label, sound in sorted(first_of.items()):
        if meanings[label] in wanted and meanings[label] not in active.knowledge.labels:
            logger.warning("%s has %r, which the model does not know. Such sounds count as missed.", sound.row, label)

    def sounds_of(recording: Recording) -> list[Sound]:
        sounds = (sound._replace(label=meanings[sound.label]) for sound in recording.sounds)
        return [sound for sound in sounds if sound.label in wanted]

    return [recording._replace(sounds=sounds_of(recording)) for recording in recordings]
