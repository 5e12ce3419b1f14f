"""A table of points on the axes, so that every expected score can be worked out by hand."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from edgecil_core.heads.prototypes import ClassExamples, general_table
from edgecil_core.heads.scoring import Scorer
from edgecil_core.network.embedding import Windows
from support import rng

CAT, DOG, HUM, STRANGE = 30 * np.eye(16, dtype=np.float32)[:4]
TAGS = ["Bark", "dog", None]


@pytest.fixture(scope="module")
def table():
    empty = general_table(rng().normal(size=(400, 4, 16)).astype(np.float32), 0.1, 16, 0)
    return empty.taught(
        [ClassExamples(None, np.float32([-CAT])), ClassExamples("cat", CAT[None]), ClassExamples("dog", DOG[None])]
    )


def scores(scorer, embedding, tags=None):
    windows = Windows(embedding[None], np.ones(1), None if tags is None else np.float32([tags]))
    return dict(zip(scorer.labels, scorer.scores(windows)[0].tolist(), strict=True))


def familiarity(cosine):
    """For a lone example, whose agreement counts as 0.8: 0.5 at a cosine of 0.56, and 0.1 at one of 0.297."""
    return 1 / (1 + 9 ** ((0.56 - cosine) / (0.56 - 0.58 * 0.8**3)))


def test_a_prototype_scores_its_familiarity_and_a_strange_sound_next_to_nothing(table):
    assert scores(Scorer(table), DOG) == pytest.approx({"cat": 0, "dog": familiarity(1)}, abs=1e-3)
    assert sum(scores(Scorer(table), STRANGE).values()) < familiarity(0.1)
    assert scores(Scorer(table), -CAT) == pytest.approx({"cat": 0, "dog": 0}, abs=1e-3)


def test_the_settings_that_a_table_carries_decide_its_scores(table):
    strict = replace(table, settings=msgspec.structs.replace(table.settings, lone_agreement=0.8, even_share=1.25))
    assert scores(Scorer(strict), DOG)["dog"] == pytest.approx(0.5, abs=1e-3)


def test_a_class_that_loses_to_an_unwanted_one_scores_nothing(table):
    between = 0.501 * DOG + 0.499 * CAT
    either = scores(Scorer(table), between)
    loser = min(either, key=either.get)
    assert either[loser] > 0 and scores(Scorer(table, only=[loser]), between) == {loser: 0}


def test_an_imported_models_own_scores_give_way_to_a_class_and_to_taught_background(table):
    scorer, tags = Scorer(table.taught([ClassExamples(None, HUM[None])]), TAGS, stored=3), [0.8, 0.6, 0.9]
    left = (1 - familiarity(1)) ** 2
    assert scores(scorer, CAT, tags) == pytest.approx(
        {"Bark": 0.8 * left, "cat": familiarity(1), "dog": 0.6 * left}, abs=1e-4
    )
    assert scores(scorer, HUM, tags) == pytest.approx({"Bark": 0.8 * left, "cat": 0, "dog": 0.6 * left}, abs=1e-4)
    # The table's own background stands for a quiet room, and silences nothing.
    assert scores(scorer, -CAT, tags) == pytest.approx({"Bark": 0.8, "cat": 0, "dog": 0.6}, abs=1e-3)


def test_overlapping_classes_are_each_scored_by_themselves(table):
    scorer = Scorer(replace(table, multi_label=True))
    assert min(scores(scorer, CAT + DOG).values()) > 0.9 and scores(scorer, DOG)["cat"] < 0.05
