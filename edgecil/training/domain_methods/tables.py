"""A new domain's prototypes, which start from the base domain's."""

from dataclasses import replace

import numpy as np

from edgecil.training.batches import Batches
from edgecil.training.stage import CALIBRATION_VIEWS
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.domains.domain import Room
from edgecil_core.heads.prototypes import ClassExamples, PrototypeTable
from edgecil_core.network.embedding import Embedder

# What the base domain knows of a class counts as at most this many examples.
BASE_EXAMPLES = 6
# Clips of one session are alike, so their mean is less sure than their spread suggests, by this factor in variance.
SESSION_EFFECT = 2.0
# Of all windows, the quietest this share may be the room itself, if they are this much weaker than the loud ones.
ROOM_TONE_SHARE, ROOM_TONE_LOUDNESS = 0.1, 0.25
TableAndRoom = tuple[PrototypeTable, Room]


def blend_with_base(own: PrototypeTable, base: PrototypeTable) -> TableAndRoom:
    """Pulls each class towards where the base domain has it, shifted as the classes are on average.

    A few clips say more about the room than about any one class. Where the classes differ from that expectation
    by more than chance, their own means are trusted more.
    """
    rows = [row for row, label in enumerate(own.labels) if label is not None]
    owned = np.array([[label == own.labels[row] for label in base.labels] for row in rows]) * base.counts
    expected = owned @ base.means / owned.sum(1, keepdims=True)
    shift = (own.means[rows] - expected).mean(0)
    expected += shift
    counts, differences = own.counts[rows], own.means[rows] - expected
    trust = counts / (counts + np.minimum(owned.sum(1), BASE_EXAMPLES))
    if free := np.sum(counts - 1):
        chance = SESSION_EFFECT * np.trace(base.solve(own.scatter)) / free / counts
        observed = np.vecdot(differences, base.solve(differences)).sum() / max(len(rows) - 1, 1)
        trust = np.maximum(trust, 1 - chance / (observed + 1e-9))
    means, credits = own.means.copy(), own.credits.copy()
    means[rows] = expected + trust[:, None] * differences
    credits[rows] *= trust**2
    misses = means[rows] - expected
    room = Room(shift, np.vecdot(misses, own.solve(misses)).mean(keepdims=True) / 2)
    return replace(own, means=means, credits=credits), room


def recentre(table: PrototypeTable, embedder: Embedder, batches: Batches) -> TableAndRoom:
    """Does for the head what new statistics do for a batch norm."""
    views, _ = batches.mels(CALIBRATION_VIEWS, np.random.default_rng(0))
    shift = np.mean([embedder.embed_crop(view) for view in views], 0) - table.centre
    classes = np.array([label is not None for label in table.labels])[:, None]
    return replace(table, means=table.means + shift * classes, centre=table.centre + shift), Room(shift, np.zeros(1))


def add_beside_base(table: PrototypeTable, known: int) -> TableAndRoom:
    """For a pretrained model, whose first `known` prototypes stay beside the room's own.

    They are shifted as the room's classes are on average. Otherwise those would win every sound that is heard there.
    """
    first_of = table.first_rows(known)
    rows = [row for row in range(known, len(table.labels)) if table.labels[row] in first_of]
    expected = table.means[[first_of[str(table.labels[row])] for row in rows]]
    # One class alone cannot tell the room from its own few clips.
    shift = (table.means[rows] - expected).sum(0) / (len(rows) + 1)
    trust = table.counts[rows] / (table.counts[rows] + BASE_EXAMPLES)
    means = table.means.copy()
    credits = table.credits.copy()
    means[rows] += (1 - trust[:, None]) * (expected + shift - means[rows])
    credits[rows] *= trust**2
    means[[row for row in range(known) if table.labels[row] is not None]] += shift
    return replace(table, means=means, credits=credits), Room(shift, np.zeros(1))


def with_room_tone(table: PrototypeTable, embedder: Embedder, corpus: Corpus) -> TableAndRoom:
    """Learns to ignore what is heard between the sounds.

    A room's audio holds few of a general model's classes, so its mean says nothing about how they have moved.
    """
    windows = [x for clip in corpus.clips for x in embedder.clip_windows([corpus[clip].mel])]
    embeddings, loudness = map(np.concatenate, zip(*windows, strict=True))
    quietest, loudest = np.quantile(loudness, [ROOM_TONE_SHARE, 0.99])
    tone = embeddings[loudness <= min(quietest, ROOM_TONE_LOUDNESS * loudest)]
    lessons = [ClassExamples(None, tone.mean(0, keepdims=True))] if len(tone) else []
    return table.taught(lessons), Room(np.zeros_like(table.centre), np.zeros(1))
