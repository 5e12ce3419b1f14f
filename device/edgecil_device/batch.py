"""Classifies many files, on every core."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from edgecil.core.audio import expand_folders, is_long
from edgecil.core.errors import AudioError
from edgecil.core.parallel import FEWEST_ITEMS, map_on_cores
from edgecil.core.progress import track
from edgecil.core.units import Audio
from edgecil_device.classifier import Classification, Classifier


def classify_all(
    classifier: Classifier, paths: Iterable[Audio], progress: bool
) -> Iterator[Classification | AudioError]:
    snapshot = classifier.memory.current()

    def classify(own: Classifier, audio: Audio | AudioError) -> Classification | AudioError:
        try:
            shown = progress and own is classifier and is_long(audio)
            return audio if isinstance(audio, AudioError) else own.classify(audio, None, snapshot, shown)
        except AudioError as error:
            return error

    def make_job() -> Callable[[Audio | AudioError], Classification | AudioError]:
        return partial(classify, classifier.in_this_process())

    if isinstance(paths, Iterator):
        # It may never end, as when it yields files as they are recorded.
        yield from map(make_job(), _expanded(paths))
        return
    items = list(_expanded(paths))
    fewest = 2 if len(items) < FEWEST_ITEMS and sum(map(is_long, items)) > 1 else FEWEST_ITEMS
    results = map_on_cores(make_job, items, classifier.most_processes, fewest)
    yield from track(results, "classifying", progress and len(items) >= fewest, len(items))


def _expanded(paths: Iterable[Audio]) -> Iterator[Audio | AudioError]:
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        try:
            yield from expand_folders(path)
        except AudioError as error:
            yield error
