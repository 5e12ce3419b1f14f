"""Confusion matrices, sweeps, a scan's summary, curves and t-SNE. Labels are drawn as plain text, never as TeX."""

import io
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgecil_core.errors import EdgecilError
from edgecil_core.evaluation.clips import Evaluation
from edgecil_core.evaluation.events import Counts, EventEvaluation
from edgecil_core.formats import storage
from edgecil_core.types import Floats, PathLike
from edgecil_device.scanning.scan import Scan
from edgecil_device.scanning.summary import Tally

FORMATS = ("png", "svg", "pdf")
_LARGEST_BYTES = 10_000_000
_MOST_NAMED_CLASSES = 100
_MOST_NUMBERED_CLASSES = 25
_MOST_SWEPT_LABELS = 20
_MOST_COLOURED_LABELS = 9


def draw_confusion(evaluation: Evaluation, path: PathLike) -> None:
    counts = np.array(evaluation.confusion)
    truths = [result.label for result in evaluation.classes]
    side = 3 + 0.3 * min(len(evaluation.labels), 60)
    with _picture(path, side + 1, side) as axes:
        shares = counts / counts.sum(1, keepdims=True)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set(xlabel="given", ylabel="true", title=f"{evaluation.accuracy:.1%} of {evaluation.clips} clips")
        if max(counts.shape) <= _MOST_NAMED_CLASSES:
            axes.set_xticks(range(counts.shape[1]), [*evaluation.labels, "(none)"], rotation=60, ha="right")
            axes.set_yticks(range(len(truths)), truths)
        for row, column in np.argwhere(counts) if max(counts.shape) <= _MOST_NUMBERED_CLASSES else ():
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=8)


def draw_sweep(evaluations: EventEvaluation | Mapping[str, EventEvaluation], path: PathLike) -> None:
    """Misses against false alarms, for the labels with most sounds. Several evaluations go by their models' names."""
    named = evaluations if isinstance(evaluations, Mapping) else {"": evaluations}
    swept = [(name, x) for name, evaluation in named.items() for x in evaluation.labels if x.sweep]
    if not swept:
        raise EdgecilError("There is no sweep to draw.", "Evaluate with sweep=True.")
    # With no sound to miss, false alarms stand against the threshold.
    has_sounds = any(x.found + x.missed for _, x in swept)
    sizes = Counter({x.label: x.found + x.missed if has_sounds else x.sweep[0].false_alarms for _, x in swept})
    labels = sorted(label for label, _ in (+sizes).most_common(_MOST_SWEPT_LABELS))

    def point(counts: Counts) -> tuple[float, float]:
        height = 100 * counts.missed / (counts.found + counts.missed) if has_sounds else counts.threshold or 0
        return counts.false_alarms_per_hour, height

    with _picture(path, 8, 5) as axes:
        lines, names = [], []
        for name, result in (x for x in swept if x[1].label in labels):
            colour = matplotlib.colormaps["tab20"](
                2 * labels.index(result.label) % 20 + labels.index(result.label) // 10
            )
            style = ("-", "--", ":", "-.")[list(named).index(name) % 4]
            lines += axes.plot(
                *zip(*map(point, result.sweep), strict=True), style, color=colour, marker=".", clip_on=False
            )
            names.append(f"{result.label} ({name})" if len(named) > 1 else result.label)
            axes.plot(*point(result), "o", color=colour, markersize=10, fillstyle="none", clip_on=False)
        hours = next(iter(named.values())).hours
        axes.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(1 / hours)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="false alarms an hour", xlim=(0, None), title="A ring marks the threshold in use")
        axes.set(ylabel="missed, %" if has_sounds else "threshold", ylim=(0, 100 if has_sounds else 1))
        axes.grid(alpha=0.3)
        axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1.02, 1), ncols=1 + len(names) // 26, fontsize=8)


def draw_summary(scan: Scan, path: PathLike) -> None:
    """The hits by label, and where their times are known, by hour of the day and by day."""
    summary = scan.summary
    labels = [tally.name for tally in summary.by_label[:_MOST_COLOURED_LABELS]]
    hours = {f"{hour:02}:00": Tally(f"{hour:02}:00") for hour in range(24)} | {x.name: x for x in summary.by_hour}
    panels = {"label": summary.by_label[:_MOST_NUMBERED_CLASSES]}
    panels |= {"hour of the day": list(hours.values()), "day": summary.by_day} if summary.by_day else {}
    with _figure(path, 10, 3.2 * len(panels)) as figure:
        figure.suptitle(textwrap.fill(f"{len(scan.hits):,} hits. {scan.about_times}", 120), size=10)
        for axes, (title, tallies) in zip(
            figure.subplots(len(panels), squeeze=False)[:, 0], panels.items(), strict=True
        ):
            _draw_tallies(axes, tallies, labels)
            axes.set(xlabel=title, ylabel="hits")
        figure.tight_layout()


def _draw_tallies(axes: Axes, tallies: list[Tally], labels: list[str]) -> None:
    places, tops = np.arange(len(tallies)), np.array([tally.hits for tally in tallies])
    axes.bar(places, tops, color="0.6")
    bottoms = np.zeros(len(tallies))
    for number, label in enumerate(labels):
        heights = [tally.labels[label] for tally in tallies]
        axes.bar(places, heights, bottom=bottoms, color=f"C{number + (number >= 7)}")
        bottoms += heights
    for place in (place for place, tally in enumerate(tallies) if not tally.recorded):
        axes.text(place, 0, " not recorded", rotation=90, ha="center", va="bottom", size=7, color="0.5")
    named = slice(None, None, len(tallies) // 32 + 1)
    axes.set_xticks(places[named], [tally.name for tally in tallies][named], rotation=45, ha="right")
    axes.set(xlim=(-1, max(len(tallies), 8)), ylim=(0, 1.05 * tops.max(initial=1)))
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]


def draw_curves(steps: Sequence[object], curves: Mapping[str, Sequence[float]], x_label: str, path: PathLike) -> None:
    """A curve that is shorter than `steps` ends at the last one."""
    with _picture(path, 8, 5) as axes:
        for index, (name, values) in enumerate(curves.items()):
            axes.plot(
                range(len(steps))[-len(values) :], 100 * np.array(values), "os"[index // 10 % 2] + "-", label=name
            )
        axes.set_xticks(range(len(steps)), list(map(str, steps)))
        axes.set(xlabel=x_label, ylabel="%", ylim=(0, 102))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def draw_tsne(features: Floats, labels: Sequence[str], path: PathLike) -> None:
    from sklearn.manifold import TSNE

    points = TSNE(perplexity=min(30, len(features) / 3), init="random", random_state=0).fit_transform(features)
    with _picture(path, 8, 6) as axes:
        names = sorted(set(labels))
        groups = [
            axes.plot(*points[np.array(labels) == name].T, "o^sxD"[index // 10 % 5], markersize=4)[0]
            for index, name in enumerate(names)
        ]
        axes.set(xticks=[], yticks=[])
        axes.legend(groups, names, loc="upper left", bbox_to_anchor=(1, 1), ncols=1 + len(names) // 26, fontsize=8)


def require_room_for_picture(path: PathLike) -> str:
    """Returns its format."""
    if (kind := Path(path).suffix.lower()[1:]) not in FORMATS:
        raise EdgecilError(f"Cannot draw {path}.", f"End its name with one of {', '.join(FORMATS)}.")
    # A PDF names its maker near its end.
    storage.require_replaceable(path, b"Matplotlib", _LARGEST_BYTES)
    return kind


@contextmanager
def _picture(path: PathLike, width: float, height: float) -> Iterator[Axes]:
    with _figure(path, width, height) as figure:
        yield figure.subplots()


@contextmanager
def _figure(path: PathLike, width: float, height: float) -> Iterator[Figure]:
    kind = require_room_for_picture(path)
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure, data = Figure((width, height)), io.BytesIO()
        yield figure
        figure.savefig(data, format=kind, dpi=110, bbox_inches="tight")
    storage.write_file(Path(path), data.getvalue())
