"""What each of the starter's labels can be trusted for, as the table of docs/pretrained.md.

python -m tools.accuracy.trust SHARED WORK

WORK is that of `tools.accuracy.events`. The alerts are heard in its scenes. ESC-50's fold 5 is played in the same way
for the other labels.
"""

import os
import runpy
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import edgecil
from edgecil_core.datasets.finding import find_clips
from edgecil_core.evaluation.events import EventEvaluation
from tools.accuracy.events import CONDITIONS, YAMNETS_NAMES, narrowed, percent_found, prepare

# The least percent found in quiet and under noise.
USES = {"A busy room": (75, 50), "A quiet room": (60, 0), "Naming clips": (0, 0)}
# Their sounds are in the busy scene, so an event there may be right.
IN_THE_BUSY_SCENE = {"clapping", "keyboard_typing", "laughing", "music", "pouring_water", "speech", "water_drops"}
IN_THE_BUSY_SCENE |= {"crickets", "door_wood_creaks", "rain", "sea_waves"}
PIECE_SECONDS, PIECES = 4, 16


def lay_out_others(shared: Path, folder: Path) -> None:
    maker, home = runpy.run_path(str(shared / "scenes.py")), shared / "data" / "home" / "test"
    pools = {name: maker["recordings"](home / name) for name in ("talk", "music", "other")}
    clips = (clip for clip in find_clips(shared / "data" / "esc50", [5]) if clip.label not in YAMNETS_NAMES)
    trials, rng = [(x.label, maker["trimmed"](maker["read"](x.path))) for x in clips], np.random.default_rng(0)
    for label, pool in (("speech", pools["talk"]), ("music", pools["music"])):
        trials += [(label, maker["stretch"](pool, PIECE_SECONDS * maker["RATE"], rng)) for _ in range(PIECES)]
    for condition, name in maker["CONDITIONS"].items():
        maker["write_trials"](folder / f"others-{condition}", trials, pools.get(name), rng)


def heard(judge: Callable[[Path], EventEvaluation], folder: Path, kind: str) -> list[list[EventEvaluation]]:
    """In quiet, under noise, and in quiet at 8 kHz."""
    quiet, *noisy = (folder / f"{kind}-{condition}.wav" for condition in CONDITIONS)
    return [list(map(judge, paths)) for paths in ([quiet], noisy, [narrowed(quiet)])]


def main(shared: Path, work: Path, state: str) -> None:
    prepare(shared, work)
    if not (work / "test" / "others-chores.txt").exists():
        lay_out_others(shared, work / "test")
    judge = partial(edgecil.evaluate_events, None, state=state)
    alerts, others = (heard(judge, work / "test", kind) for kind in ("known", "others"))
    busy, unmet = (judge(background=path) for path in (work / "test" / "busy.wav", work / "unmet"))
    rows = []
    for label in edgecil.load(state=state).labels:
        conditions = alerts if label in YAMNETS_NAMES else others
        quiet, noisy, narrow = (percent_found([result[label] for result in results]) for results in conditions)
        use = next(name for name, least in USES.items() if quiet >= least[0] and noisy >= least[1])
        rates = [f"{x[label].false_alarms_per_hour:.1f}" for x in (busy, unmet)]
        rates[0] += "*" * (label in IN_THE_BUSY_SCENE)
        rates[1] += "*" * (label in ("music", "speech"))
        rows.append((use, f"`{label}`", *(f"{x:.0f}" for x in (quiet, noisy, narrow)), *rates))
    for use, label, *figures in sorted(rows):
        print("|", " | ".join((label, use, *figures)), "|")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2]), scratch)
