"""What a taught sound must do besides being found: its times, two at once, near misses, corrections and noisy takes.

python -m tools.accuracy.taught SHARED train|test [MEASURE...]

SHARED holds scenes.py and data/. Settings are chosen on `train`.
"""

import logging
import os
import runpy
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import soxr

import edgecil
from edgecil.demos.sounds import RATE
from edgecil_core.types import Decibels, Floats, Seconds
from edgecil_device.event import Event
from edgecil_device.model import Model

CONDITIONS = (None, "talk", "music", "other")
ONSET: Seconds = 3
# The seconds on and off.
RHYTHMS = {"slow": (0.5, 0.5), "middling": (0.25, 0.25), "quick": (0.1, 0.1), "steady": (3.0, 0.0)}
PITCHES = (1_000, 2_000, 3_100, 4_000)


class Home:
    """The recordings of one half of `home/`, laid out as scenes.py does."""

    def __init__(self, shared: Path, half: str, scratch: str) -> None:
        self.maker = SimpleNamespace(**runpy.run_path(str(shared / "scenes.py")))
        self.rng, self._scratch, self.root = np.random.default_rng(0), scratch, shared / "data" / "home" / half
        self.pools = {name: self.maker.recordings(self.root / name) for name in filter(None, CONDITIONS)}
        self.sounds = self.by_folder("taught")

    def by_folder(self, kind: str) -> dict[str, list[Floats]]:
        return {
            x.name: list(map(self.maker.trimmed, self.maker.recordings(x)))
            for x in sorted((self.root / kind).iterdir())
        }

    def heard(self, *sounds: Floats, behind: str | None = None, under: Decibels = 0, onset: Seconds = ONSET) -> Floats:
        """Each from a place of its own, all equally loud."""
        start, level = round(onset * RATE), self.rng.uniform(-40, -25)
        samples = self.maker.room_noise(2 * start + max(map(len, sounds)), self.rng)
        for sound in sounds:
            placed = self.maker.at_level(self.maker.in_the_room(sound, self.rng), level)
            samples[start : start + len(placed)] += placed
        if behind:
            samples += self.maker.at_level(
                self.maker.stretch(self.pools[behind], len(samples), self.rng), level - under
            )
        return samples

    def takes(
        self, sounds: Sequence[Floats], count: int = 3, behind: str | None = None, under: Decibels = 0
    ) -> list[Floats]:
        return [self.heard(sounds[i % len(sounds)], behind=behind, under=under, onset=1.5) for i in range(count)]

    def later(self, label: str) -> Floats:
        """Never one that was taught from, where there are several."""
        sounds = self.sounds[label][3:] or self.sounds[label]
        return sounds[self.rng.integers(len(sounds))]

    def device(
        self, labels: Sequence[str] = (), count: int = 3, behind: str | None = None, under: Decibels = 0
    ) -> Model:
        model = edgecil.load(state=tempfile.mkdtemp(dir=self._scratch))
        for label in labels:
            model.teach(label, self.takes(self.sounds[label], count, behind, under))
        return model


def events(model: Model, label: str, samples: Floats) -> list[Event]:
    return [event for event in model.listen(samples) if event.label == label]


def is_found(model: Model, label: str, samples: Floats) -> bool:
    end = len(samples) / RATE - ONSET
    return any(event.end > ONSET - 1 and event.start < end + 1 for event in events(model, label, samples))


def percent(outcomes: Sequence[bool] | Sequence[float]) -> str:
    return f"{100 * np.mean(outcomes):.1f}% of {len(outcomes)}"


def times(home: Home) -> Iterator[str]:
    model = home.device(list(home.sounds))
    for behind in CONDITIONS:
        errors = []
        for label in list(home.sounds) * 8:
            sound = home.later(label)
            for event in events(model, label, home.heard(sound, behind=behind))[:1]:
                errors.append((event.start - ONSET, event.end - ONSET - len(sound) / RATE))
        starts, ends = (percent(list(abs(x) <= 0.5)) for x in np.transpose(errors))
        yield f"{behind or 'quiet'}: starts {starts} and ends {ends} within 0.5 s"


def two_at_once(home: Home) -> Iterator[str]:
    model, both = home.device(list(home.sounds)), {}
    for pair in combinations(home.sounds, 2):
        trials = (model.listen(home.heard(*map(home.later, pair))) for _ in range(3))
        both[pair] = [{event.label for event in trial} >= set(pair) for trial in trials]
    yield f"both found: {percent([x for trials in both.values() for x in trials])}"
    yield f"pairs with a miss: {[(*pair, sum(trials)) for pair, trials in both.items() if not all(trials)]}"


def beep(hertz: float, rhythm: str) -> Floats:
    time, (on, off) = np.arange(3 * RATE) / RATE, RHYTHMS[rhythm]
    return (np.sin(2 * np.pi * hertz * time) * (time % (on + off) < on)).astype(np.float32)


def beeps(home: Home) -> Iterator[str]:
    outcomes: dict[str, list[bool]] = {}
    for hertz in PITCHES:
        for rhythm in RHYTHMS:
            (model := home.device()).teach("beep", home.takes([beep(hertz, rhythm)]))
            trials = [("the same, found", beep(hertz, rhythm))] * 3
            trials += [("another pitch, taken for it", beep(hertz * 2**x, rhythm)) for x in (-0.2, 0.2)]
            trials += [("another rhythm, taken for it", beep(hertz, x)) for x in RHYTHMS if x != rhythm]
            for name, sound in trials:
                for behind in (None, "talk"):
                    outcome = is_found(model, "beep", home.heard(sound, behind=behind))
                    outcomes.setdefault(f"one taught, {behind or 'quiet'}: {name}", []).append(outcome)
        model = home.device()
        for rhythm in RHYTHMS:
            model.teach(rhythm, home.takes([beep(hertz, rhythm)]))
        for rhythm in list(RHYTHMS) * 3:
            found = {event.label for event in model.listen(home.heard(beep(hertz, rhythm)))}
            outcomes.setdefault("four rhythms taught: only the right one", []).append(
                found & RHYTHMS.keys() == {rhythm}
            )
    yield from (f"{name}: {percent(x)}" for name, x in sorted(outcomes.items()))


def _corrected(home: Home, model: Model, label: str, wrong: Sequence[Floats], true: list[Floats]) -> Iterator[Floats]:
    """For each of the `wrong` sounds that raises the label: how often it still does, and how the true ones fare."""
    before = np.mean([is_found(model, label, samples) for samples in true])
    for sound in wrong:
        if raised := events(model, label, home.heard(sound)):
            model.correct(raised[0])
            again = np.mean([is_found(model, label, home.heard(sound)) for _ in range(4)])
            yield np.array([1 - again, before, np.mean([is_found(model, label, samples) for samples in true])])
            model.undo()


def _summary(name: str, results: list[Floats]) -> str:
    if not results:
        return f"{name}: no false alarm to correct"
    stopped, before, after = 100 * np.mean(results, 0)
    true = f"true {before:.1f}% before, {after:.1f}% after"
    return f"{name}, {len(results)} corrections: {stopped:.1f}% of replays stop; {true}"


def corrections(home: Home) -> Iterator[str]:
    """False alarms come from chores, talk, alert sounds, and for a taught label also from itself out of tune."""
    chores = list(map(home.maker.trimmed, home.pools["other"]))
    alerts = [sound for sounds in home.by_folder("known").values() for sound in sounds]
    others = [*chores, *alerts, *map(home.maker.trimmed, home.pools["talk"])]
    model, taught, built_in = home.device(list(home.sounds)), list[Floats](), list[Floats]()
    raised = [{event.label for event in model.listen(home.heard(sound))} for sound in others]
    for label, sounds in home.sounds.items():
        wrong = [sound for sound, labels in zip(others, raised, strict=True) if label in labels][:12]
        wrong += [soxr.resample(sounds[0], RATE, RATE * x) for x in (0.94, 0.97, 1.03, 1.06)]
        true = [home.heard(home.later(label), behind=behind) for behind in CONDITIONS * 6]
        own = list(_corrected(home, model, label, wrong, true))
        yield f"  {_summary(label, own)}"
        taught += own
    yield _summary("taught", taught)
    model = home.device()
    raised = [{event.label for event in model.listen(home.heard(sound))} for sound in chores]
    for label, sounds in home.by_folder("known").items():
        if wrong := [sound for sound, labels in zip(chores, raised, strict=True) if label in labels]:
            built_in += _corrected(home, model, label, wrong[:12], [home.heard(sound) for sound in sounds[:30]])
    yield _summary("built-in, chores", built_in)


def noisy_takes(home: Home) -> Iterator[str]:
    trials = [(label, home.heard(home.later(label), behind=x)) for label in home.sounds for x in CONDITIONS * 6]
    for count, behind, under in (
        (3, None, 0),
        (1, None, 0),
        (3, "talk", 10),
        (3, "talk", 0),
        (3, "music", 5),
        (1, "talk", 10),
    ):
        model = home.device(list(home.sounds), count, behind, under)
        found = [is_found(model, label, samples) for label, samples in trials]
        taken = f"with {behind} {under} dB under them" if behind else "in quiet"
        in_noise = percent([outcome for number, outcome in enumerate(found) if number % 4])
        yield f"{count} takes {taken}: {percent(found[::4])} found in quiet, {in_noise} in noise"


def site(home: Home) -> Iterator[str]:
    """The same household on another day: its recordings in another order, from other places."""
    model = home.device(list(home.sounds))
    days = [home.maker.busy(home.pools.values(), home.rng) for _ in range(2)]
    true = [(label, home.heard(home.later(label), behind=x)) for label in home.sounds for x in CONDITIONS * 4]
    known = home.by_folder("known")
    true_built_in = [(label, home.heard(x)) for label in known.keys() & model.labels for x in known[label][:30]]
    for when in ("before", "after"):
        labels = [event.label for event in model.listen(days[1], threshold=dict.fromkeys(home.sounds, 0.25))]
        for kind, own, trials in (("taught, at 0.25", home.sounds, true), ("alert sounds", known, true_built_in)):
            found = percent([is_found(model, label, samples) for label, samples in trials])
            yield f"{when}, {kind}: {sum(map(own.__contains__, labels))} false alarms; {found} found"
        if when == "before":
            model.teach_background(np.array_split(days[0], 2))


MEASURES: list[Callable[[Home], Iterator[str]]] = [times, two_at_once, beeps, corrections, noisy_takes, site]


def main(shared: Path, half: str, wanted: Sequence[str]) -> None:
    logging.getLogger("edgecil").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        home = Home(shared, half, scratch)
        for measure in (x for x in MEASURES if x.__name__ in wanted or not wanted):
            home.rng = np.random.default_rng(0)
            for line in measure(home):
                print(f"{measure.__name__}: {line}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
