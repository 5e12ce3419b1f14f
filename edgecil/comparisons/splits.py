"""How a protocol sets test clips aside."""

from collections.abc import Sequence

import msgspec

from edgecil_core.datasets.clips import Clip, labels_of, split_clips
from edgecil_core.errors import EdgecilError, require_choice

TEST_SHARE = 0.2


def choose_split(clips: Sequence[Clip], split: str | None) -> str:
    has_folds = None not in (folds := {clip.fold for clip in clips}) and len(folds) > 1
    if split == "fold" and not has_folds:
        raise EdgecilError("The data has no folds.", "Split it by recording.")
    split = split or ("fold" if has_folds else "recording")
    require_choice("split", split, ("fold", "recording", "random"))
    return split


def split_for_test(clips: Sequence[Clip], split: str, turn: int) -> tuple[list[Clip], list[Clip]]:
    """Training and test clips. Folds take turns; the other splits are the same every time."""
    if split == "fold":
        folds = sorted({clip.fold or 0 for clip in clips})
        held = {clip.audio for clip in clips if clip.fold == folds[turn % len(folds)]}
    else:
        # A random split ignores which recording a clip was cut from. That is how it leaks.
        units = (
            [msgspec.structs.replace(clip, recording=str(clip.audio)) for clip in clips] if split == "random" else clips
        )
        held = {clip.audio for clip in split_clips(units, TEST_SHARE, seed=0)[1]}
    training = [x for x in clips if x.audio not in held]
    test = [x for x in clips if x.audio in held]
    if missing := sorted(set(labels_of(clips)) - set(labels_of(training)) if test else labels_of(clips)):
        raise EdgecilError(f"{missing[0]!r} has too few recordings to both train and test on.", "Add some.")
    return training, test
