"""Classifies many files, on every core."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from edgecil.core.audio import expand_folders, listed, long_file, on_channel
from edgecil.core.channels import require_channel
from edgecil.core.errors import AudioError
from edgecil.core.parallel import FEWEST_ITEMS, map_on_cores
from edgecil.core.progress import track
from edgecil.core.units import Audio
from edgecil_device.classifier import Classification, Classifier


def classify_all(
    classifier: Classifier, paths: Iterable[Audio], progress: bool, channel: int | None = None
) -> Iterator[Classification | AudioError]:
    require_channel(channel)
    snapshot = classifier.memory.current()

    def classify(own: Classifier, audio: Audio | AudioError) -> Classification | AudioError:
        try:
            shown = progress and own is classifier
            if isinstance(audio, AudioError):
                return audio
            return own.classify(on_channel(audio, channel), None, snapshot, shown)
        except AudioError as error:
            return error

    def make_job() -> Callable[[Audio | AudioError], Classification | AudioError]:
        return partial(classify, classifier.in_this_process())

    if isinstance(paths, Iterator):
        # It may never end, as when it yields files as they are recorded.
        yield from map(make_job(), _expanded(paths))
        return
    items = list(_expanded(paths))
    fewest = 2 if len(items) < FEWEST_ITEMS and sum(1 for item in items if long_file(item)) > 1 else FEWEST_ITEMS
    results = map_on_cores(make_job, items, classifier.most_processes, fewest)
    yield from track(results, "classifying", progress and len(items) >= fewest, len(items))


def _expanded(paths: Iterable[Audio]) -> Iterator[Audio | AudioError]:
    for path in listed(paths):
        try:
            yield from expand_folders(path)
        except AudioError as error:
            yield error
