"""A model's licence follows from what it was made of: a pretrained backbone, and recordings."""

from collections.abc import Iterable

from edgecil_core.datasets.clips import Clip

# Any that are not of a published dataset that edgecil knows.
RECORDINGS = "recordings"
# For an update that does not say what its model was made of.
ITS_MODEL = "the model that it fits"
_NON_COMMERCIAL = "CC BY-NC 3.0, for non-commercial use only"
_BACKBONES = {
    "starter": f"{_NON_COMMERCIAL} (the starter)",
    "yamnet": "Apache-2.0 (YAMNet)",
    "panns-cnn14": "that of the PANNs checkpoint",
}
_LICENCES = _BACKBONES | {
    "ESC-10": "CC BY 3.0 (ESC-10)",
    "ESC-50": f"{_NON_COMMERCIAL} (ESC-50)",
    "UrbanSound8K": f"{_NON_COMMERCIAL} (UrbanSound8K)",
    "FSD50K": "each clip's Creative Commons licence, some for non-commercial use only (FSD50K)",
    "TAU": "for non-commercial use only (TAU Urban Acoustic Scenes)",
    RECORDINGS: "that of the recordings that it learned from",
}


def origins_of(clips: Iterable[Clip]) -> frozenset[str]:
    return frozenset(clip.dataset or RECORDINGS for clip in clips)


def origin_of(backbone: str) -> set[str]:
    return {backbone} & _BACKBONES.keys()


def licence_of(origins: Iterable[str]) -> str:
    """All of its parts apply."""
    origins = set(origins) or {RECORDINGS}
    if "ESC-50" in origins:
        origins.discard("ESC-10")
    parts = [text for origin, text in _LICENCES.items() if origin in origins]
    return "; and ".join(parts + [f"that of {origin}" for origin in sorted(origins - _LICENCES.keys())])
