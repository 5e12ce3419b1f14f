"""Imported YAMNet beside the stock file, with both held to the same rates of false alarms in the busy scene.

python -m tools.accuracy.same_rate SHARED WORK train|test

WORK is that of `tools.accuracy.events`. The thresholds are set on that very scene, which flatters both alike.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from edgecil.cli.output import table
from tools.accuracy.events import CONDITIONS, YAMNETS_NAMES, Judge, both_yamnets, percent_found, prepare, tuned

RATES = (0, 1, 3, 10)


def found_by(judge: Judge, scene: Path) -> str:
    result = judge(data=scene)
    return f"{percent_found([result[label] for label in YAMNETS_NAMES]):.0f}"


def main(shared: Path, work: Path, half: str, scratch: Path) -> None:
    prepare(shared, work)
    (imported, stock), busy = both_yamnets(shared, work, scratch), work / half / "busy.wav"
    swept, stock_sweeps = imported(background=busy, sweep=True), stock.sweep(busy)
    sweeps = {label: swept[label].sweep for label in YAMNETS_NAMES}
    lines = [["false alarms an hour, at most", *(f"{x}: imported / stock" for x in CONDITIONS)]]
    for rate in RATES:
        judges = partial(imported, threshold=tuned(sweeps, rate)), partial(stock.judge, tuned(stock_sweeps, rate))
        scenes = (work / half / f"known-{condition}.wav" for condition in CONDITIONS)
        lines.append([str(rate), *(" / ".join(found_by(x, scene) for x in judges) for scene in scenes)])
    print(table(lines))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], Path(folder))
