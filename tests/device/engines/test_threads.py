import numpy as np
import pytest

import edgecil
from edgecil.demos import sounds
from edgecil_core.audio.augmentation import Spectrogram
from edgecil_core.heads.examples import ExampleMaker
from edgecil_device.engines import threads
from support import rng


@pytest.mark.parametrize("engine", ["tflite", "onnx"])
def test_a_lesson_on_four_threads_gives_the_examples_that_one_does(state, monkeypatch, engine):
    monkeypatch.setattr(threads, "cores", lambda: 4)
    model, samples = edgecil.load(state=state, engine=engine), sounds.scene(["siren", "buzzer"] * 6, rng(), 3, 0.5)
    active = model.watcher.active
    alone = ExampleMaker(active.backbone.new_embedder(active.domains.by_name["base"]))
    front_end = active.backbone.front_end
    expected = alone.examples(Spectrogram(front_end.spectrogram(samples), front_end))
    model.teach("noises", samples)
    (taught,) = model.watcher.current().knowledge.examples
    assert len(expected) > 1 and set(taught.embeddings) == {row.astype(np.float32).tobytes() for row in expected}
