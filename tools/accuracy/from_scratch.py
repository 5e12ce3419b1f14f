"""Measures the accuracy figures in docs/results.md, on the public data that it names.

python -m tools.accuracy.from_scratch --data DIR COMMAND
"""

import json
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec
import numpy as np

import edgecil
from edgecil.demos.sounds import RATE
from edgecil_core.datasets.clips import Clip, clips_by_label, labels_of
from edgecil_core.datasets.finding import find_clips
from edgecil_core.formats.bundle import FORMATS
from edgecil_device.model import Model
from tools.accuracy import scenes

ESC10 = {"chainsaw", "clock_tick", "crackling_fire", "crying_baby", "dog", "helicopter", "rain", "rooster"}
ESC10 |= {"sea_waves", "sneezing"}
# Small enough to train on one core.
NARROW_CNN14: dict[str, Any] = {"backbone": "cnn14", "width": 0.125, "batch_size": 16, "epochs": 20}


class Workspace:
    def __init__(self, data: Path, scratch: Path) -> None:
        self.data, self.scratch = data, scratch

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def clips(self, name: str, folds: Sequence[int] | None = None) -> list[Clip]:
        return find_clips(self.data / name, folds)

    def esc10_in_esc50(self, folds: Sequence[int], inside: bool = True) -> list[Clip]:
        return [clip for clip in self.clips("esc50", folds) if (clip.label in ESC10) == inside]

    def device(self, run: Any, **options: Any) -> Model:
        return edgecil.load(edgecil.export(run, self.folder()), self.folder(), **options)


def show(**figures: Any) -> None:
    click.echo(json.dumps(json.loads(msgspec.json.encode(figures), parse_float=lambda text: round(float(text), 4))))


@click.group()
@click.option("--data", type=Path, default="../shared/data", show_default=True)
@click.pass_context
def main(context: click.Context, data: Path) -> None:
    context.obj = Workspace(data, Path(context.with_resource(tempfile.TemporaryDirectory())))


@main.command()
@click.argument("dataset")
@click.option("--cnn14", is_flag=True)
@click.pass_obj
def folds(work: Workspace, dataset: str, cnn14: bool) -> None:
    """Cross-validation on the published folds. Each figure is by the label, and then by the top score."""
    clips, rows = work.clips(dataset), []
    for fold in sorted({clip.fold or 0 for clip in clips}):
        training = [x for x in clips if x.fold != fold]
        run = edgecil.train(training, work.folder(), detectors=False, **(NARROW_CNN14 if cnn14 else {}))
        bundle = edgecil.export(run, work.folder())
        models = [edgecil.load(run, work.folder()), *(edgecil.load(bundle, work.folder(), engine=x) for x in FORMATS)]
        rows.append([(x.accuracy, x.top_accuracy) for x in (model.evaluate(clips, [fold]) for model in models)])
    show(dataset=dataset, cnn14=cnn14, **dict(zip(("float", *FORMATS), np.mean(rows, 0).tolist(), strict=True)))


@main.command()
@click.pass_obj
def alarms(work: Workspace) -> None:
    """Misses against false alarms. Five ESC-10 classes are trained; then one is taught, and then all five."""
    training, test = work.esc10_in_esc50([1, 2, 3, 4]), work.esc10_in_esc50([5])
    labels, rng = random.Random(0).sample(labels_of(training), 10), np.random.default_rng(0)
    model = work.device(edgecil.train([clip for clip in training if clip.label in labels[:5]], work.folder()))
    # An hour each: 320 sounds of 40 other classes in a room, and the room alone, with its noise changing.
    untaught = _stream(work.esc10_in_esc50([5], inside=False), 11.25, rng)
    room = scenes.quiet_hour(rng)
    for taught, label in enumerate(labels[5:], 1):
        model.teach(label, [clip.path for clip in training if clip.label == label])
        for threshold in (0.2, 0.4, 0.6, 0.8) if taught in (1, 5) else ():
            wanted = [clip for clip in test if clip.label in model.labels]
            events = list(model.listen(_stream(wanted, 10, np.random.default_rng(1)), threshold=threshold))
            found = {int(x.start // 10) for x in events if wanted[int(x.start // 10)].label == x.label}
            false = [event.label for event in model.listen(untaught, threshold=threshold)]
            show(
                taught=taught,
                threshold=threshold,
                missed=1 - len(found) / len(wanted),
                events_per_sound=len(events) / len(wanted),
                untaught_per_hour=len(false),
                of_taught_classes=sum(label in labels[5:] for label in false),
                room_per_hour=len(list(model.listen(room, threshold=threshold))),
            )
    others = work.esc10_in_esc50([5], inside=False)
    show(untaught_clips_given_no_label=float(np.mean([model.classify(clip.path).label is None for clip in others])))


def _stream(clips: Sequence[Clip], spacing: float, rng: np.random.Generator) -> Any:
    samples = scenes.noise(round(len(clips) * spacing * RATE), -1, -60, rng)
    for index, clip in enumerate(clips):
        sound = scenes.read(clip.path)
        samples[round((index * spacing + 3) * RATE) :][: len(sound)] += sound
    return samples


@main.command()
@click.argument("task", type=click.Choice(["speakers", "places", "mixtures"]))
@click.argument("out")
@click.option("--cnn14", is_flag=True)
@click.pass_obj
def domains(work: Workspace, task: str, out: str, cnn14: bool) -> None:
    """The domain protocol. Fold 1 is the protocol's test fold, so ESC-50's fold 5 is renumbered."""
    settings: dict[str, Any] = NARROW_CNN14 | {"batches": 100} if cnn14 else {}
    if task == "speakers":
        clips = find_clips(work.data / "fsdd", domain_by="folder")
        settings |= {"window": 1} if cnn14 else {}
    else:
        base, later, test = (
            [work.clips("esc50", x) for x in ([1, 2, 3], [4], [5])] if task == "places" else _mixtures(work)
        )
        places, folder, clips = [None, *scenes.places(work.data, 3, seed=0)], work.folder(), []
        for index, place in enumerate(places):
            parts = [
                msgspec.structs.replace(x, fold=fold)
                for fold, own in ((2, later if place else base), (1, test))
                for x in own
            ]
            clips += scenes.heard_in(place, f"place{index}" if place else "original", parts, folder)
        settings |= {"epochs": 10} if cnn14 else {}
    for result in edgecil.compare_domains(clips, out, **settings):
        show(task=task, cnn14=cnn14, **msgspec.structs.asdict(result))


def _mixtures(work: Workspace) -> list[list[Clip]]:
    parts = (([1, 2, 3], 800), ([4], 300), ([5], 300))
    return [scenes.mixtures(work.esc10_in_esc50(x), count, x[0], work.folder()) for x, count in parts]


@main.command()
@click.pass_obj
def carry(work: Workspace) -> None:
    """Five taught classes, after another adapter or backbone arrives, against teaching them again."""
    clips, folder = work.esc10_in_esc50([1, 2, 3, 4, 5]), work.folder()
    place, extra = (
        scenes.places(work.data, 1, seed=0)[0],
        clips_by_label(work.esc10_in_esc50([1, 2, 3, 4], inside=False)),
    )
    rows = []
    for order in range(3):
        first = random.Random(order).sample(labels_of(clips), 5)
        old, new = ([x for x in clips if (x.label in first) == wanted] for wanted in (True, False))
        run = edgecil.train(old, work.folder(), folds=[1, 2, 3], detectors=False)
        adapted = edgecil.adapt(run, scenes.heard_in(place, "place", old, folder), domain="place", folds=[4])
        extended = edgecil.extend(run, extra[sorted(extra)[order]], work.folder(), method="aft")
        heard = scenes.heard_in(place, "place", new, folder)
        cases = {
            "adapter": (adapted, new, new),
            "backbone": (extended, new, new),
            "adapter_and_room": (adapted, heard, heard),
        }
        row: dict[str, float] = {}
        for name, (later, again, test) in cases.items():
            state, bundle = work.folder(), edgecil.export(later, work.folder())
            _teach(edgecil.load(edgecil.export(run, work.folder()), state), new)
            domain = list(later.domains)[-1]
            carried, taught = (
                edgecil.load(bundle, state, domain=domain),
                edgecil.load(bundle, work.folder(), domain=domain),
            )
            _teach(taught, again)
            row |= {
                f"{name}_{x}": m.evaluate(test, [4, 5]).top_accuracy
                for x, m in (("carried", carried), ("again", taught))
            }
        rows.append(row)
    show(**{name: float(np.mean([row[name] for row in rows])) for name in rows[0]})


def _teach(model: Model, clips: Sequence[Clip]) -> None:
    for label, own in clips_by_label(find_clips(clips, [1, 2, 3])).items():
        model.teach(label, [clip.path for clip in own])


if __name__ == "__main__":
    main()
