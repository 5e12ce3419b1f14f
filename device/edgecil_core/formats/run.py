"""A run: what training leaves behind. It can be read, and run in float, without torch."""

from dataclasses import dataclass

import msgspec

from edgecil_core import defaults
from edgecil_core.arrays import digest, pack, unpack
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.datasets.clips import Clip
from edgecil_core.domains.domain import BASE, Domain
from edgecil_core.errors import require_choice, require_range
from edgecil_core.formats import storage
from edgecil_core.formats.stored_model import Manifest, StoredModel, stored_fields
from edgecil_core.network.architectures import ARCHITECTURES
from edgecil_core.network.backbone import FloatStream
from edgecil_core.network.embedding import Embedder
from edgecil_core.network.graph import Graph
from edgecil_core.types import Arrays, PathLike, Seconds

FINE_TUNING_RATE = 1e-4


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """How to train."""

    backbone: str = defaults.BACKBONE
    width: float = defaults.WIDTH
    window: Seconds = defaults.WINDOW
    # Data in which a clip has several labels turns this on by itself.
    multi_label: bool = False
    epochs: int | None = None
    batch_size: int = defaults.BATCH_SIZE
    # By default the backbone's own.
    learning_rate: float | None = None
    augment: bool = True
    # Without them it trains faster, but hears only the loudest sound, and later.
    detectors: bool = True
    validation: float = defaults.VALIDATION_SHARE
    seed: int = defaults.SEED
    # Whether the backbone has heard far more than its user's clips, which must not be allowed to undo that.
    pretrained: bool = False

    def __post_init__(self) -> None:
        if not self.pretrained:
            require_choice("backbone", self.backbone, ARCHITECTURES)
        require_range("width", self.width, 0.03, 8)
        require_range("window", self.window, 0.4, 10)
        require_range("epochs", 1 if self.epochs is None else self.epochs, 1, 100_000)
        require_range("batch size", self.batch_size, 2, 4096)
        require_range("learning rate", self.rate, 1e-8, 1)
        require_range("validation share", self.validation, 0, 0.5)
        require_range("seed", self.seed, 0, 2**32 - 1)

    @property
    def rate(self) -> float:
        own = FINE_TUNING_RATE if self.pretrained else ARCHITECTURES[self.backbone].learning_rate
        return own if self.learning_rate is None else self.learning_rate


class DetectorRecord(msgspec.Struct, frozen=True):
    """What a detector did on mixtures of held-out audio."""

    label: str
    # The shares that it found: alone, alone at 8,000 samples a second, and under other sounds.
    quiet: float
    narrow: float
    noisy: float
    # Whether it is one particular sound, which is heard by its views alone.
    is_particular: bool = False


class Stage(msgspec.Struct, frozen=True):
    """The first training, an extension, or an adaptation. With several labels a clip, accuracy stands for lwlrap."""

    method: str
    labels: tuple[str, ...]
    settings: dict[str, int | float | bool | None]
    training_clips: tuple[Clip, ...]
    validation_clips: tuple[Clip, ...]
    # Measured before the validation clips joined the table. None where there were none.
    validation_accuracy: float | None
    skipped: tuple[str, ...]
    domain: str = BASE
    # Of an adaptation: the base domain's accuracy on the same clips.
    accuracy_before: float | None = None
    detectors: tuple[DetectorRecord, ...] = ()

    @property
    def clips(self) -> tuple[Clip, ...]:
        return self.training_clips + self.validation_clips


class RunInfo(msgspec.Struct, frozen=True):
    recipe: Recipe
    stages: tuple[Stage, ...]
    graph: Graph
    # For each domain, each tensor's range on real audio, kept since that audio may be gone by the time of an export.
    peaks: dict[str, dict[str, float]]


@dataclass(frozen=True)
class Run(StoredModel):
    info: RunInfo
    weights: Arrays
    # For each backbone weight, how much the classes so far depend on it, by EWC's and by SI's measure.
    importance: Arrays

    @property
    def backbone(self) -> str:
        return self.info.recipe.backbone

    @property
    def labels(self) -> list[str]:
        """`outputs`, and then an imported network's own labels."""
        return list(dict.fromkeys([*self.outputs, *self.tags]))

    @property
    def outputs(self) -> list[str]:
        """The labels of the classifier that the network trains through, in order."""
        return list(dict.fromkeys(label for stage in self.stages_in(BASE) for label in stage.labels))

    def stages_in(self, domain: str) -> tuple[Stage, ...]:
        return tuple(stage for stage in self.info.stages if stage.domain == domain)

    def weights_in(self, domain: str) -> Arrays:
        return self.weights | self.domains[domain].adapter

    def stream(self, domain: Domain) -> FloatStream:
        return FloatStream(self.info.graph, self.weights | domain.adapter)

    def embedder(self, domain: str = BASE) -> Embedder:
        return Embedder(self.front_end, self.stream(self.domains[domain]))

    def save(self, folder: PathLike) -> None:
        files = {"weights.safetensors": self.weights, "importance.safetensors": self.importance}
        storage.write_folder(folder, "run", *self._stored(self.info, {name: pack(x) for name, x in files.items()}))


def read_run(run: PathLike) -> Run:
    manifest, files = storage.read_folder(run, "run", Manifest[RunInfo])
    weights, importance = (unpack(files[f"{name}.safetensors"]()) for name in ("weights", "importance"))
    return Run(**stored_fields(manifest, files), info=manifest.info, weights=weights, importance=importance)


def embedding_id_of(weights: Arrays, front_end: FrontEnd) -> str:
    backbone = {name: array for name, array in weights.items() if not name.startswith("classifier.")}
    return digest(pack(backbone | front_end.arrays()))[:16]
