"""The whole path, on synthesized sounds."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from edgecil.demos import sounds
from edgecil.demos.tour import tell_events
from edgecil.training.train import train
from edgecil_core import defaults
from edgecil_core.errors import EdgecilError
from edgecil_core.types import PathLike
from edgecil_device.model import load
from edgecil_export.export import export

TRAINED, NEW = ["alarm", "buzzer", "knock", "siren"], "chime"
_MARK = ".edgecil-demo"


def demo(out: PathLike = defaults.DEMO_FOLDER, say: Callable[[str], None] = print) -> None:
    folder, rng = Path(out), np.random.default_rng(0)
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _MARK).exists():
        raise EdgecilError(f"{folder} holds other files.", "Choose an empty folder for the demo.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()

    say(f"1. Synthesizing {', '.join(TRAINED)} in {folder / 'sounds'}.")
    data = sounds.write_dataset(folder / "sounds", TRAINED, 20, rng)
    say("2. Training TC-ResNet-8.")
    run = train(data, folder / "run", progress=True)
    say(f"   Validation accuracy {run.info.stages[0].validation_accuracy:.0%}.")
    bundle = export(run, folder / "bundle")
    accuracy = bundle.comparisons[0].int8_accuracy
    say(f"3. Exported {bundle.backbone_bytes // 1000} KB of int8, with accuracy {accuracy:.0%}.")

    played = ["knock", NEW, "siren", "alarm"]
    room = sounds.write_wav(folder / "room.wav", sounds.scene(played, rng))
    with tempfile.TemporaryDirectory() as state, load(bundle, state) as model:
        say(f"4. Listening to {room}, which holds {', '.join(played)}. The model does not know the {NEW}.")
        tell_events(model, room, say)
        model.teach(NEW, sounds.write_dataset(folder / "new", [NEW], 5, rng))
        say(f"5. Taught the {NEW} from five clips, as a device would. Listening again.")
        tell_events(model, room, say)
    say(f"With a microphone: edgecil listen --model {bundle.path}")
