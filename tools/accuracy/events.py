"""Misses, false alarms and delay on the scenes of a busy home, beside stock YAMNet with a plain threshold.

python -m tools.accuracy.events SHARED WORK [ROW...]

SHARED holds scenes.py and data/. The scenes and the other audio are made in WORK, once.
"""

import os
import runpy
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from statistics import median
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import soundfile
import soxr

import edgecil
from edgecil.cli.output import table
from edgecil.demos.sounds import RATE
from edgecil_core import defaults
from edgecil_core.datasets.recordings import find_recordings
from edgecil_core.evaluation.chance import count_interval
from edgecil_core.evaluation.events import Counts, EventEvaluation, Heard, Tally, add_to
from edgecil_core.types import Floats
from tools.accuracy.scenes import read
from tools.benchmarks import peers
from tools.debian import audio_of

CONDITIONS = ("quiet", "talk", "music", "chores")
# False alarms an hour for a label, to which thresholds are set on the training scenes.
BUDGET = 0.7
# Where several would do, the one that finds most on the training scenes.
YAMNETS_NAMES = {
    "coughing": "Cough",
    "crying_baby": "Baby cry, infant cry",
    "dog": "Bark",
    "door_wood_knock": "Knock",
    "glass_breaking": "Shatter",
    "siren": "Siren",
    "scream": "Screaming",
    "smoke_alarm": "Smoke detector, smoke alarm",
}
# Debian 12's packages, each with its folder of speech or music. No model may be trained or tuned on these.
UNMET_PACKAGES = {"fillets-ng-data-nl": "nl", "supertux-data": "music", "warzone2100-music": "music"}
NARROW = "at 8 kHz"
_PATCH, _PATCH_HOP = 15_600, 7_680
# Takes `data` and `background`, as `evaluate_events` does.
Judge = Callable[..., EventEvaluation]


class Stock:
    """Google's file every 0.48 s. Patches over the threshold are one event while no cool-down lies between them."""

    def __init__(self, data: Path, tags: Collection[str]) -> None:
        self._decide = peers.stock_yamnet(data)
        self._columns = [list(tags).index(name) for name in YAMNETS_NAMES.values()]
        self._scores = cache(self._scores_of)

    def judge(self, thresholds: Mapping[str, float], data: Any = (), background: Any = ()) -> EventEvaluation:
        tallies, hours = {label: Tally() for label in YAMNETS_NAMES}, 0.0
        for recording in (found := find_recordings(data, background).found):
            scores = self._scores(recording.path)
            add_to(tallies, recording.path, self._events(scores, thresholds), recording.sounds)
            hours += len(scores) * _PATCH_HOP / RATE / 3_600
        results = [tally.result(label, thresholds[label], hours, known=True) for label, tally in tallies.items()]
        return EventEvaluation(hours, len(found), results, [])

    def sweep(self, busy: Path) -> dict[str, list[Counts]]:
        results = [self.judge(dict.fromkeys(YAMNETS_NAMES, number / 100), background=busy) for number in range(5, 101)]
        return {label: [result[label] for result in results] for label in YAMNETS_NAMES}

    def _scores_of(self, path: str) -> Floats:
        samples = read(path)
        starts = range(0, len(samples) - _PATCH, _PATCH_HOP)
        return np.array([self._decide(samples[start : start + _PATCH])[self._columns] for start in starts])

    def _events(self, scores: Floats, thresholds: Mapping[str, float]) -> Iterator[Heard]:
        for label, column in zip(YAMNETS_NAMES, scores.T, strict=True):
            starts = np.flatnonzero(column >= thresholds[label]) * _PATCH_HOP / RATE
            for run in np.split(starts, np.flatnonzero(np.diff(starts) > _PATCH / RATE + defaults.COOLDOWN) + 1):
                if len(run):
                    yield Heard(label, run[0], run[-1] + _PATCH / RATE, run[0] + _PATCH / RATE, thresholds[label])


def tuned(sweeps: Mapping[str, Sequence[Counts]], budget: float = BUDGET) -> dict[str, float]:
    """For each label, the last threshold that keeps the budget on the way down."""
    thresholds = {}
    for label, sweep in sweeps.items():
        kept = list(takewhile(lambda point: point.false_alarms_per_hour <= budget, reversed(sweep)))
        thresholds[label] = (kept[-1].threshold if kept else None) or 1
    return thresholds


def percent_found(counts: Sequence[Counts]) -> float:
    return 100 * sum(x.found for x in counts) / sum(x.found + x.missed for x in counts)


def prepare(shared: Path, work: Path) -> None:
    maker = runpy.run_path(str(shared / "scenes.py"))
    for part in ("train", "test"):
        if not (work / part / "taught-chores.txt").exists():
            maker["main"](shared / "data" / "home" / part, work / part)
    for package, folder in UNMET_PACKAGES.items():
        if not (path := work / "unmet" / f"{package}.wav").exists():
            recordings = list(_with_sound([x for x in audio_of(package, work) if folder in x.parts]))
            maker["write"](path, maker["busy"]([recordings], np.random.default_rng(0)))
    if not (work / "yamnet").exists():
        run = edgecil.import_model("yamnet", shared / "data" / "yamnet" / "yamnet.tflite", work / "yamnet-run")
        edgecil.export(run, work / "yamnet", data=work / "train" / "lessons")


def narrowed(scene: Path) -> Path:
    """A copy as a camera's G.711 gives it, with its label track."""
    if not (path := scene.parent / "narrow" / scene.name).exists():
        path.parent.mkdir(exist_ok=True)
        soundfile.write(path, soxr.resample(read(scene), RATE, 8_000), 8_000, "ALAW")
        if (track := scene.with_suffix(".txt")).exists():
            shutil.copy(track, path.parent)
    return path


def _small_model(shared: Path, work: Path) -> Path:
    if not (path := work / "tc-resnet8").exists():
        edgecil.export(edgecil.train(shared / "data" / "esc10", work / "tc-resnet8-run"), path)
    return path


def _with_sound(paths: list[Path]) -> Iterator[Floats]:
    for path in paths:
        with suppress(edgecil.AudioError):
            if (samples := read(path)).any():
                yield samples


def rows(name: str, judge: Judge, kind: str, labels: Collection[str], work: Path) -> Iterator[list[str]]:
    """One for all the labels, and then one for each. A rate is that of the mean label."""
    paths = [work / "test" / f"{stem}.wav" for stem in ("busy", *(f"{kind}-{x}" for x in CONDITIONS))]
    busy, *played = map(narrowed, paths) if name.endswith(NARROW) else paths
    scenes = [judge(path) for path in played]
    backgrounds = [judge(background=path) for path in (busy, work / "unmet")]
    for title, group in [(name, labels), *((f"  {label}", [label]) for label in labels)]:
        row = [title]
        for results in ([scene[label] for label in group] for scene in scenes):
            row.append(f"{percent_found(results):.0f}")
        for result in backgrounds:
            count, hours = sum(result[label].false_alarms for label in group), result.hours * len(group)
            row.append("{:.2f} ({:.2f} to {:.2f})".format(*np.divide([count, *count_interval(count)], hours)))
        delays = [delay for scene in scenes for x in group if (delay := scene[x].median_delay) is not None]
        yield [*row, f"{median(delays):.1f} s" if delays else "-"]
    print(f"{name}: {backgrounds[0].hours:.2f} busy hours, and {backgrounds[1].hours:.2f} unmet", file=sys.stderr)


def both_yamnets(shared: Path, work: Path, scratch: Path) -> tuple[Judge, Stock]:
    """The imported one, with the scenes' names for its labels, and the stock file."""
    imported = edgecil.load(work / "yamnet", scratch / "renamed")
    imported.forget("Dog")  # Its name is needed.
    for label, name in YAMNETS_NAMES.items():
        imported.rename(name, label)
    judge = partial(edgecil.evaluate_events, work / "yamnet", state=scratch / "renamed")
    return judge, Stock(shared / "data", imported.source.tags)


def judges(shared: Path, work: Path, scratch: Path) -> Mapping[str, tuple[Callable[[], Judge], str, Collection[str]]]:
    """By name: what makes each, the kind of scene, and the labels to judge it on."""
    busy, lessons = work / "train" / "busy.wav", sorted((work / "test" / "lessons").iterdir())
    yamnet, stock = both_yamnets(shared, work, scratch)
    starter = partial(edgecil.evaluate_events, None, state=scratch / "none")

    def tuned_yamnet() -> Judge:
        swept = yamnet(background=busy, sweep=True)
        return partial(yamnet, threshold=tuned({label: swept[label].sweep for label in YAMNETS_NAMES}))

    def taught_on(model: Path | None) -> Judge:
        device = edgecil.load(model, state := tempfile.mkdtemp(dir=scratch))
        for folder in lessons:
            device.teach(folder.name, folder)
        return partial(edgecil.evaluate_events, model, state=state)

    built_in: dict[str, Callable[[], Judge]] = {
        "starter": lambda: starter,
        f"starter {NARROW}": lambda: starter,
        "imported YAMNet": lambda: yamnet,
        "imported YAMNet, tuned": tuned_yamnet,
        "stock YAMNet, tuned": lambda: partial(stock.judge, tuned(stock.sweep(busy))),
    }
    taught: dict[str, Callable[[], Judge]] = {
        "taught on starter": lambda: taught_on(None),
        "taught on YAMNet": lambda: taught_on(work / "yamnet"),
        "taught on TC-ResNet-8": lambda: taught_on(_small_model(shared, work)),
    }
    found = {name: (make, "known", list(YAMNETS_NAMES)) for name, make in built_in.items()}
    return found | {name: (make, "taught", [x.name for x in lessons]) for name, make in taught.items()}


def main(shared: Path, work: Path, wanted: Collection[str]) -> None:
    work.mkdir(parents=True, exist_ok=True)
    prepare(shared, work)
    heading = ["percent found", *CONDITIONS, "false alarms an hour: busy", "unmet", "delay"]
    with tempfile.TemporaryDirectory() as scratch:
        for name, (make_judge, kind, labels) in judges(shared, work, Path(scratch)).items():
            if name in wanted or not wanted:
                print(table([heading, *rows(name, make_judge(), kind, labels, work)]), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
