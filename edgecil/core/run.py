"""A run: what training leaves behind. It can be read, and run in float, without torch."""

from dataclasses import dataclass

import msgspec

from edgecil.core import storage
from edgecil.core.backbone import FloatStream
from edgecil.core.datasets import Clip
from edgecil.core.embedding import Embedder
from edgecil.core.errors import require_choice, require_range
from edgecil.core.frontend import FrontEnd, FrontEndSettings
from edgecil.core.graph import BACKBONES, Graph
from edgecil.core.table import PrototypeTable
from edgecil.core.units import Arrays, PathLike


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """How to train. With no `epochs`, it is 50, kept between 200 and 2,000 batches."""

    backbone: str = "tc-resnet8"
    width: float = 1.0
    epochs: int | None = None
    batch_size: int = 32
    learning_rate: float = 5e-3
    augment: bool = True
    validation: float = 0.15
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("backbone", self.backbone, BACKBONES)
        require_range("width", self.width, 0.1, 8)
        require_range("epochs", 1 if self.epochs is None else self.epochs, 1, 100_000)
        require_range("batch size", self.batch_size, 2, 4096)
        require_range("learning rate", self.learning_rate, 1e-8, 1)
        require_range("validation share", self.validation, 0, 0.5)
        require_range("seed", self.seed, 0, 2**32 - 1)


class Stage(msgspec.Struct, frozen=True):
    """The first training, or one extension of it."""

    method: str
    labels: tuple[str, ...]
    settings: dict[str, float | bool | None]
    training_clips: tuple[Clip, ...]
    validation_clips: tuple[Clip, ...]
    # Measured before the validation clips joined the table. None where there were none.
    validation_accuracy: float | None
    skipped: tuple[str, ...]


class RunInfo(msgspec.Struct, frozen=True):
    recipe: Recipe
    stages: tuple[Stage, ...]
    graph: Graph
    # Each tensor's range on real audio, kept since that audio may be gone by the time of an export.
    peaks: dict[str, float]


class _Manifest(msgspec.Struct):
    info: RunInfo
    front_end: FrontEndSettings
    prototypes: tuple[str | None, ...]


@dataclass(frozen=True)
class Run:
    info: RunInfo
    front_end: FrontEnd
    weights: Arrays
    table: PrototypeTable
    # For each backbone weight, how much the classes so far depend on it, by EWC's and by SI's measure.
    importance: Arrays

    @property
    def labels(self) -> list[str]:
        """In the order of the network's outputs."""
        return list(dict.fromkeys(label for stage in self.info.stages for label in stage.labels))

    @property
    def space(self) -> str:
        """Names the embedding space. What a device was taught fits every model that shares it."""
        backbone = {name: array for name, array in self.weights.items() if not name.startswith("classifier.")}
        return storage.digest(storage.pack(backbone | self.front_end.arrays()))[:16]

    def stream(self) -> FloatStream:
        return FloatStream(self.info.graph, self.weights)

    def embedder(self) -> Embedder:
        return Embedder(self.front_end, self.stream())

    def save(self, folder: PathLike) -> None:
        parts = {"weights": self.weights, "front_end": self.front_end.arrays(), "table": self.table.arrays()}
        files = {
            f"{name}.safetensors": storage.pack(x) for name, x in (parts | {"importance": self.importance}).items()
        }
        storage.write_folder(folder, "run", _Manifest(self.info, self.front_end.settings, self.table.labels), files)


def open_run(run: "Run | PathLike") -> Run:
    if isinstance(run, Run):
        return run
    manifest, files = storage.read_folder(run, "run", _Manifest)
    parts = {name.removesuffix(".safetensors"): storage.unpack(data) for name, data in files.items()}
    front_end = FrontEnd(manifest.front_end, **parts["front_end"])
    table = PrototypeTable.from_arrays(manifest.prototypes, parts["table"])
    return Run(manifest.info, front_end, parts["weights"], table, parts["importance"])
