"""What a run or a bundle holds."""

import msgspec

from edgecil_core.formats.bundle import Bundle
from edgecil_core.types import PathLike, Seconds
from edgecil_device.model import ModelLike, load


class StageSummary(msgspec.Struct, frozen=True):
    method: str
    domain: str
    labels: tuple[str, ...]
    clips: int
    validation_accuracy: float | None


class Summary(msgspec.Struct, frozen=True):
    kind: str
    formats: list[str]
    backbone: str
    width: float
    weights: int
    space: str
    sample_rate: int
    window: Seconds
    multi_label: bool
    domains: list[str]
    labels: list[str]
    # Examples that this device was taught.
    taught: dict[str, int]
    background_examples: int
    stages: list[StageSummary]  # empty for a bundle
    revision: int  # of the latest update installed here


def inspect(model: ModelLike = None, state: PathLike | None = None) -> Summary:
    loaded = load(model, state)
    source, taught = loaded.source, loaded.taught
    shape = source.info if isinstance(source, Bundle) else source.info.recipe
    stages = () if isinstance(source, Bundle) else source.info.stages
    graph, settings = source.info.graph, source.front_end.settings
    return Summary(
        "bundle" if isinstance(source, Bundle) else "run",
        list(source.backbones) if isinstance(source, Bundle) else [],
        shape.backbone,
        shape.width,
        graph.weight_count,
        source.model_id,
        settings.sample_rate,
        graph.window * graph.stride * settings.frame_hop / settings.sample_rate,
        loaded.multi_label,
        loaded.domains,
        loaded.labels,
        {label: count for label, count in taught.items() if label is not None},
        taught.get(None, 0),
        [StageSummary(x.method, x.domain, x.labels, len(x.clips), x.validation_accuracy) for x in stages],
        loaded.revision,
    )
