"""`edgecil.scan`."""

import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from edgecil_core import defaults
from edgecil_core.audio.files import expand_folders, listed
from edgecil_core.audio.reading import on_channel
from edgecil_core.datasets.recordings import Paths
from edgecil_core.datasets.stretches import with_stretch
from edgecil_core.datasets.tracks import NOT
from edgecil_core.detectors.takes import MOST_TAKES
from edgecil_core.errors import EdgecilError, require_range
from edgecil_core.formats.bundle import Bundle
from edgecil_core.formats.starter import open_model
from edgecil_core.labels import MAX_LABEL_LENGTH, clean_label
from edgecil_core.types import Audio, Excerpt, Seconds
from edgecil_device.listening.rules import EventRules, PerClass
from edgecil_device.scanning.archive import Archive, AudioFile
from edgecil_device.scanning.by_example import ExampleSearch
from edgecil_device.scanning.clock import about_times
from edgecil_device.scanning.hits import Finder, Hit
from edgecil_device.scanning.likeness import Likeness
from edgecil_device.scanning.rows import RowMaker
from edgecil_device.scanning.summary import Summary, summarize

_MODEL_OPTIONS = ("model", "state", "domain", "engine", "threads", "only")


@dataclass(frozen=True)
class Scan:
    hits: list[Hit]
    archive: Archive = field(repr=False)
    # What a review ranks with.
    make_finder: Callable[[], Finder] = field(repr=False)

    @property
    def skipped(self) -> list[str]:
        """What is wrong with each file that could not be read."""
        return list(self.archive.problems.values())

    @property
    def files(self) -> list[AudioFile]:
        return self.archive.files

    @property
    def about_times(self) -> str:
        return about_times(file.start for file in self.files)

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.hits, self.files)


def scan(
    paths: Paths,
    *,
    like: Audio | Iterable[Audio] | None = None,
    top: int | None = None,
    label: str | None = None,
    hop: Seconds = defaults.HOP,
    threshold: PerClass = defaults.THRESHOLD,
    hold: PerClass = defaults.HOLD,
    cooldown: PerClass = defaults.COOLDOWN,
    on_hit: Callable[[Hit], None] | None = None,
    **options: Any,
) -> Scan:
    """The events in files and folders, as `listen` would report them. It never changes the device's state.

    With `like`, the moments that resemble those examples, the best first: the `top` best, or else all that reach the
    threshold. They are called `label`. Other keywords are those of `load` and of `Archive`.
    """
    rules = EventRules(threshold, hold, cooldown)
    model = {name: options.pop(name) for name in _MODEL_OPTIONS if name in options}
    if like is None and (top is not None or label is not None):
        raise EdgecilError("--top and --label go with --like.", "To pick among the model's labels, use --only.")
    if like is None:
        hits, archive, make_finder = _by_label(paths, rules, hop, model, options)
    elif model.get("only") or hold != defaults.HOLD or hop != defaults.HOP:
        raise EdgecilError("--only, --hold and --hop are not for use with --like.", "Leave them out.")
    else:
        hits, archive, make_finder = _by_example(paths, like, top, label, rules, _row_maker(model), options)
    found = []
    for hit in hits:
        found.append(hit)
        if on_hit:
            on_hit(hit)
    return Scan(found, archive, make_finder)


_Found = tuple[Iterable[Hit], Archive, Callable[[], Finder]]


def _by_label(paths: Paths, rules: EventRules, hop: Seconds, model: dict[str, Any], options: dict[str, Any]) -> _Found:
    # Late: a search by example needs no state.
    from edgecil_device.evaluating.candidates import Candidate, open_candidates
    from edgecil_device.scanning.by_label import LabelScan
    from edgecil_device.scanning.label_ranking import LabelRanking

    (active,) = open_candidates([Candidate(model.pop("model", None))], **model)
    scanner = LabelScan(archive := Archive(paths, **options), active, rules, hop)
    return scanner.hits(), archive, lambda: LabelRanking(scanner)


def _by_example(
    paths: Paths,
    like: Audio | Iterable[Audio],
    top: int | None,
    label: str | None,
    rules: EventRules,
    maker: RowMaker,
    options: dict[str, Any],
) -> _Found:
    require_range("number of matches", 1 if top is None else top, 1, 1_000_000)
    given = list(expand_folders(map(with_stretch, listed(like))))
    require_range("number of examples", len(given), 1, MOST_TAKES)
    # A clip is heard as it is. A stretch is taken to be from the recordings.
    examples = [on_channel(x, options.get("channel")) if isinstance(x, Excerpt) else x for x in given]
    label = clean_label(_name_of(examples[0]) if label is None else label)
    rules.require_known([label])
    likeness = Likeness(examples, maker)
    search = ExampleSearch(archive := Archive(paths, **options), likeness, label, rules, top)
    hits, near_misses = search.ranked(label, ())
    if near_misses and not hits:
        logging.getLogger("edgecil").warning(
            "No match reaches the threshold. The best scores %.2f, and --top 20 lists the nearest.",
            near_misses[0].score,
        )
    return hits, archive, lambda: search


def _row_maker(model: dict[str, Any]) -> RowMaker:
    """Whoever names another model may do so because the starter's licence does not suit them."""
    chosen = open_model(model.get("model"))
    return RowMaker(chosen if isinstance(chosen, Bundle) and chosen.shipped else None, model.get("engine"))


def _name_of(example: Audio) -> str:
    name = Path(example).stem if isinstance(example, str | os.PathLike) else ""
    return name if name.strip() and name.isprintable() and len(name) < MAX_LABEL_LENGTH - len(NOT) else "match"
