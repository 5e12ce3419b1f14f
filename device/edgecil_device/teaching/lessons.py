"""Recordings and corrected events to lessons."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from statistics import median

import numpy as np
from msgspec.structs import replace

from edgecil_core.audio.augmentation import Spectrogram, require_sound
from edgecil_core.audio.files import describe, long_file
from edgecil_core.audio.front_end import FrontEnd, first_frames
from edgecil_core.detectors import spectrum
from edgecil_core.detectors.locating import locate, loudest_part
from edgecil_core.detectors.surroundings import with_surroundings
from edgecil_core.detectors.takes import MOST_TAKES, Take, background_takes, id_of, takes_of
from edgecil_core.errors import AudioError, EdgecilError
from edgecil_core.heads.examples import ExampleMaker
from edgecil_core.labels import require_labels
from edgecil_core.parallel import map_on_cores
from edgecil_core.sampling import seed_of
from edgecil_core.types import Audio, Floats
from edgecil_device.active_model import ActiveModel
from edgecil_device.engines.threads import embedding_on, thread_pool
from edgecil_device.event import Event
from edgecil_device.limits import has_room_for_takes, require_few_examples
from edgecil_device.routing import route_clips
from edgecil_device.state.history import Examples, Teach
from edgecil_device.teaching.background import false_alarms_in
from edgecil_device.teaching.editing import add_lesson
from edgecil_device.teaching.feedback import FAINT, Taught, judge
from edgecil_device.teaching.mistakes import corrections_from
from edgecil_device.teaching.recordings import Material
from edgecil_device.watcher import Watcher

# A recording is held whole, and a device has little memory.
MAX_SECONDS = 3_601
_RECORDINGS_TO_ROUTE_BY = 5
# One that was read for that is read again, unless it is this short.
_MOST_KEPT_FRAMES = 10_000
_Place = tuple[int, int]


def teach(
    watcher: Watcher, label: str | None, material: Material, rate: int | None, domain_override: str | None = None
) -> Taught:
    """With no label, it is background. One bad recording stops it, so that a lesson is never learned in part."""
    given, wrong = material
    if not (given or wrong):
        raise EdgecilError("There is nothing to learn from.", "Give files, or record with --record.")
    require_few_examples(len(given) + len(wrong))
    active, kept = watcher.current(), dict[int, Spectrogram]()

    def read(number: int) -> Spectrogram:
        recording = kept.get(number) or _read(active.backbone.front_end, given[number], rate)
        if number < _RECORDINGS_TO_ROUTE_BY and len(recording.mel) <= _MOST_KEPT_FRAMES:
            kept[number] = recording
        return recording

    first = (read(number).mel for number in range(len(given))[:_RECORDINGS_TO_ROUTE_BY])
    domain = active.domains.by_name[route_clips(active, first, domain_override)[0]]
    spelled = label and active.meanings_of([label])[label]
    corrections = corrections_from(wrong, rate, spelled, active.backbone.embedder(domain), domain) if spelled else ()
    if not given:
        require_labels([str(spelled)], active.knowledge.labels)
        return _learn(watcher, Teach(corrections))

    def make_job() -> Callable[[int], tuple[_Place, Floats]]:
        backbone = active.backbone.in_this_process()
        # Forked processes use every core already.
        embed_all = embedding_on(pool, backbone, domain) if backbone is active.backbone else None
        maker = ExampleMaker(backbone.embedder(domain), embed_all=embed_all)
        make = maker.background_examples if label is None else maker.examples
        return lambda number: (_place_of(recording := read(number)), make(recording))

    embeddings: list[Floats] = []
    by_place: dict[_Place, int] = {}
    with thread_pool() as pool:
        made = map_on_cores(make_job, range(len(given)), active.backbone.most_processes)
        for number, (place, own) in enumerate(made):
            embeddings.extend(own)
            by_place[place] = number
            require_few_examples(len(embeddings))
    examples = Examples.of(spelled, label is None, domain.info.embedding_id, np.array(embeddings))
    # In an order of the audio's own, since that in which it was given must not matter.
    numbers = [by_place[place] for place in sorted(by_place)]

    def slices(number: int) -> Floats:
        return spectrum.slices_for(active.backbone.front_end, lambda: read(number).mel, given[number], rate)

    if label is None:
        mistakes = false_alarms_in(active, domain.info.name, (given[number] for number in numbers), rate)
        takes = background_takes(map(slices, numbers))
        lesson = replace(examples, takes=tuple(takes)), *_as_corrections(mistakes, active)
        return _learn(watcher, Teach(lesson))

    def take_of(number: int) -> tuple[Floats, slice]:
        heard, mark = with_surroundings(given[number])
        if heard is given[number]:
            return loudest_part(slices(number)), slice(None)
        return spectrum.slices_in(heard, None, active.backbone.front_end.settings.sample_rate), mark

    sounds = locate(*zip(*map(take_of, numbers[:MOST_TAKES]), strict=True))
    taught = _learn(watcher, Teach((replace(examples, takes=tuple(takes_of(sounds)), covered=True), *corrections)))
    clearances = [sound.clearance for sound in sounds if sound.clearance is not None]
    return replace(taught, faint=bool(clearances) and median(clearances) < FAINT)


def correct(watcher: Watcher, events: Iterable[Event], label: str | None) -> Taught:
    """With no label, they were false alarms."""
    active = watcher.current()
    label = label and active.meanings_of([label])[label]

    def examples_of(event: Event) -> Examples:
        takes = (Take(id_of(event.embedding), event.views),) if event.views else ()
        against = event.label if event.label != label and event.label in active.knowledge.labels else None
        return Examples(label, True, event.embedding_id, (event.embedding,), takes, bool(takes), against, event.id)

    return _learn(watcher, Teach(tuple(map(examples_of, events)), is_correction=True))


def _as_corrections(events: Iterable[Event], active: ActiveModel) -> Iterator[Examples]:
    for event in events:
        if label := active.knowledge.name_of(event.label):
            yield Examples(None, True, event.embedding_id, (event.embedding,), against=label)


def _learn(watcher: Watcher, change: Teach) -> Taught:
    judged: list[Taught] = []
    if is_full := not has_room_for_takes(change, watcher.current()):
        change = replace(change, examples=tuple(replace(x, takes=(), covered=False) for x in change.examples))
    watcher.change(partial(add_lesson, change), lambda _, after: judged.append(judge(change, after)))
    return replace(judged[-1], full=is_full)


def _read(front_end: FrontEnd, audio: Audio, rate: int | None) -> Spectrogram:
    most = MAX_SECONDS / front_end.settings.frame_seconds
    chunks = front_end.mel_chunks(audio, rate)
    if _stated_seconds(audio) > 2 * MAX_SECONDS or len(mel := first_frames(chunks, most + 1)) > most:
        raise AudioError(f"{describe(audio)} is longer than an hour, the limit for teaching.", "Cut it shorter.")
    require_sound(mel, front_end, describe(audio))
    return Spectrogram(mel, front_end)


def _place_of(recording: Spectrogram) -> _Place:
    """Among a lesson's recordings. Only copies share one."""
    return seed_of(recording.mel), zlib.crc32(recording.mel.data)


def _stated_seconds(audio: Audio) -> float:
    """A large file's own word for its length, which may be a guess. It saves decoding an hour to find out."""
    if not (path := long_file(audio)):
        return 0
    from edgecil_core.audio.decoding import duration

    return duration(path) or 0
