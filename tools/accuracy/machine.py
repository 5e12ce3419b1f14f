"""One particular machine, trained from the starter on the first half of one long UrbanSound8K recording.

python -m tools.accuracy.machine SHARED WORK train|test [RECORDING...]

Its later clips are played in that half's scenes. WORK is that of `tools.accuracy.events`.
"""

import os
import runpy
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import edgecil
from edgecil.cli.output import table
from edgecil_core.datasets.clips import Clip
from edgecil_core.datasets.finding import find_clips
from tools.accuracy.events import CONDITIONS, prepare

# Freesound's ids. The test half's are the longest of fold 3, which the starter has not heard.
RECORDINGS = {
    "train": ("180937", "201652", "134717", "46669"),
    "test": ("144068", "165039", "13230", "146714", "177742", "103199"),
}


def halves(clips: Sequence[Clip]) -> tuple[list[Clip], list[Clip]]:
    """Neighbouring clips overlap, so one between the halves is left out."""
    ordered = sorted(clips, key=lambda clip: [int(number) for number in Path(clip.path).stem.split("-")])
    return ordered[: len(ordered) // 2], ordered[len(ordered) // 2 + 1 :]


def main(shared: Path, work: Path, half: str, wanted: Sequence[str]) -> None:
    prepare(shared, work)
    maker, clips = runpy.run_path(str(shared / "scenes.py")), find_clips(shared / "data" / "urbansound8k")
    pools = {name: maker["recordings"](shared / "data" / "home" / half / name) for name in ("talk", "music", "other")}
    lines = [["percent found", "clips", "seconds to train", *CONDITIONS, "all", "false alarms a busy hour"]]
    for recording in wanted or RECORDINGS[half]:
        first, later = halves([clip for clip in clips if Path(clip.path).name.startswith(f"{recording}-")])
        with tempfile.TemporaryDirectory() as name:
            scratch, started, label = Path(name), time.perf_counter(), first[0].label
            run = edgecil.train(first, scratch / "run", from_run="starter")
            seconds = time.perf_counter() - started
            bundle = edgecil.export(run, scratch / "bundle", formats=["tflite"])
            trials, found = [(label, maker["trimmed"](maker["read"](clip.path))) for clip in later[:20]], []
            for condition, pool in maker["CONDITIONS"].items():
                maker["write_trials"](scratch / condition, trials, pools.get(pool), np.random.default_rng(0))
                counts = edgecil.evaluate_events(bundle, scratch / f"{condition}.wav", state=scratch / "state")[label]
                found.append(100 * counts.found / len(trials))
            busy = edgecil.evaluate_events(bundle, background=work / half / "busy.wav", state=scratch / "state")[label]
        figures = [f"{x:.0f}" for x in (len(first), seconds, *found, np.mean(found))]
        lines.append([f"{label} {recording}", *figures, f"{busy.false_alarms_per_hour:.1f}"])
    print(table(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4:])
