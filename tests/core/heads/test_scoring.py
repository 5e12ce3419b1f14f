"""A table of points on the axes, so that every expected score can be worked out by hand."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from scipy.special import logit

from edgecil_core.heads.prototypes import ClassExamples, general_table
from edgecil_core.heads.scoring import Scorer
from edgecil_core.heads.step_detectors import StepDetectors
from edgecil_core.network.embedding import ROOT_OFFSET, Windows
from edgecil_core.network.tagger import Tagger
from support import rng

CAT, DOG, HUM, STRANGE = 30 * np.eye(16, dtype=np.float32)[:4]
TAGS = ["Bark", "dog", None]


@pytest.fixture(scope="module")
def table():
    empty = general_table(rng().normal(size=(400, 4, 16)).astype(np.float32), 0.1, 16, 0)
    return empty.taught(
        [ClassExamples(None, np.float32([-CAT])), ClassExamples("cat", CAT[None]), ClassExamples("dog", DOG[None])]
    )


def tagger_of(scores):
    """Whatever it hears."""
    return Tagger(("a", "b", "c"), {"weight": np.zeros((3, 3), np.float32), "bias": np.float32(logit(scores))})


def detectors_of(stages, **labels):
    """Each gives its score to silent taps, and more by its own tap."""
    count, biases = len(labels), np.float32(logit(list(labels.values()))) - ROOT_OFFSET**0.5
    floors = np.full(count, -np.inf, np.float32)
    return StepDetectors(
        tuple(labels),
        (1,),
        np.eye(count, 3, dtype="f"),
        biases,
        floors,
        np.full(count, np.inf),
        np.ones(count),
        np.array(stages),
    )


def scores(scorer, embedding, taps=(0, 0, 0)):
    kinds = scorer.scores(Windows(embedding[None], np.ones(1), np.float32([taps, taps]), 1))[:2]
    highest = np.max([kind[0] for kind in kinds if kind is not None], 0)
    return dict(zip(scorer.labels, highest.tolist(), strict=True))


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
    taught = table.taught([ClassExamples(None, HUM[None])])
    scorer = Scorer(taught, tagger=tagger_of([0.8, 0.6, 0.9]), tags=TAGS, stored=3)
    left = (1 - familiarity(1)) ** 2
    assert scores(scorer, CAT) == pytest.approx(
        {"Bark": 0.8 * left, "cat": familiarity(1), "dog": 0.6 * left}, abs=1e-4
    )
    assert scores(scorer, HUM) == pytest.approx({"Bark": 0.8 * left, "cat": 0, "dog": 0.6 * left}, abs=1e-4)
    # The table's own background stands for a quiet room, and silences nothing.
    assert scores(scorer, -CAT) == pytest.approx({"Bark": 0.8, "cat": 0, "dog": 0.6}, abs=1e-3)


def test_overlapping_classes_are_each_scored_by_themselves(table):
    scorer = Scorer(replace(table, multi_label=True))
    assert min(scores(scorer, CAT + DOG).values()) > 0.9 and scores(scorer, DOG)["cat"] < 0.05


def test_a_label_with_a_detector_is_heard_by_that_alone(table):
    scorer = Scorer(table, detectors=detectors_of([0, 0], cat=0.1, dog=0.5))
    assert scores(scorer, CAT) == pytest.approx({"cat": 0.1, "dog": 0.5}, abs=1e-4)
    assert scores(scorer, CAT, taps=(0, np.log(9) ** 2, 0))["dog"] == pytest.approx(0.9, abs=0.01)


def test_a_detector_gives_way_to_a_reported_class_that_it_never_met_and_not_to_background(table):
    left = 0.9 * (1 - familiarity(1)) ** 2
    assert scores(Scorer(table, detectors=detectors_of([0, 1], cat=0.9, dog=0.9)), CAT) == pytest.approx(
        {"cat": 0.9, "dog": left}, abs=1e-3
    )
    settings = {"detectors": detectors_of([0, 0], cat=0.9, dog=0.9), "stored": 3}
    taught = table.taught([ClassExamples("hum", HUM[None])])
    assert scores(Scorer(taught, **settings), HUM)["dog"] == pytest.approx(left, abs=1e-3)
    assert scores(Scorer(taught, only=["dog"], **settings), HUM) == pytest.approx({"dog": 0.9})
    assert scores(Scorer(table.taught([ClassExamples(None, HUM[None])]), **settings), HUM)["dog"] == pytest.approx(0.9)


def test_a_correction_silences_only_its_own_detector_and_only_for_that_sound(table):
    scorer = Scorer(table, detectors=detectors_of([0, 0], cat=0.9, dog=0.9), corrected={"dog": HUM[None]})
    assert scores(scorer, HUM) == pytest.approx({"cat": 0.9, "dog": 0}, abs=0.01)
    assert scores(scorer, DOG) == pytest.approx({"cat": 0.9, "dog": 0.9}, abs=0.01)
