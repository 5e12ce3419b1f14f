"""What each of the page's sensitivities finds in the scenes of a busy home, and its false alarms.

python -m tools.accuracy.sensitivity SCENES

SCENES is a folder that scenes.py has made.
"""

import os
import sys
import tempfile
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import edgecil
from edgecil.cli.output import table
from edgecil_core.evaluation.events import Counts, EventEvaluation
from edgecil_device.state.settings import SENSITIVITIES
from tools.accuracy.events import CONDITIONS, YAMNETS_NAMES, percent_found


def counts_at(threshold: float, results: list[EventEvaluation], labels: list[str]) -> list[Counts]:
    return [x for result in results for label in labels for x in result[label].sweep if x.threshold == threshold]


def main(scenes: Path, scratch: Path) -> None:
    lessons = sorted((scenes / "lessons").iterdir())
    for folder in lessons:
        edgecil.load(state=scratch / "taught").teach(folder.name, folder)
    lines = [["percent found", "quiet", "under noise", "false alarms a busy hour"]]
    for kind, labels in (("taught", [x.name for x in lessons]), ("known", list(YAMNETS_NAMES))):
        state = scratch / kind
        played = (scenes / f"{kind}-{condition}.wav" for condition in CONDITIONS)
        quiet, *noisy = (edgecil.evaluate_events(None, path, state=state, sweep=True) for path in played)
        busy = edgecil.evaluate_events(None, background=scenes / "busy.wav", state=state, sweep=True)
        for name, threshold in SENSITIVITIES.items():
            found = (f"{percent_found(counts_at(threshold, results, labels)):.0f}" for results in ([quiet], noisy))
            rate = sum(x.false_alarms_per_hour for x in counts_at(threshold, [busy], labels)) / len(labels)
            lines.append([f"{kind}, {name}", *found, f"{rate:.2f}"])
    print(table(lines))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
