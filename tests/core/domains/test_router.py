"""Noises of several colours stand for rooms. No network is involved."""

import numpy as np
import pytest

from edgecil_core.audio.augmentation import Augmenter, CropShape
from edgecil_core.domains import router
from edgecil_core.formats.starter import starter_bundle
from edgecil_device.routing import DomainTracker
from support import rng

FRONT_END = starter_bundle().front_end
SLOPES = {"base": 0, "cellar": -2}


def room(slope, count, seed):
    augmenter, chance = Augmenter(FRONT_END, CropShape(300, 300, (0, 300))), rng(seed)
    return [augmenter.noise(chance, slope, 10 ** chance.uniform(-4, -3)) for _ in range(count)]


def pieces(mels):
    return np.array([router.statistics(FRONT_END, mel) for mel in mels])


@pytest.fixture(scope="module")
def rooms():
    return router.Router({name: router.make_profile(FRONT_END, [room(slope, 60, 0)]) for name, slope in SLOPES.items()})


@pytest.mark.parametrize("name", SLOPES)
def test_a_room_is_recognized_and_fits(rooms, name):
    heard = pieces(room(SLOPES[name], 5, 1))
    assert rooms.chances(heard)[rooms.names.index(name)] > 0.95 and rooms.chances(heard).sum() == pytest.approx(1)
    assert rooms.fits(heard, first=0)


def test_another_room_fits_none(rooms):
    assert not rooms.fits(pieces(room(4, 5, 1)), first=0)


def test_digital_silence_says_nothing_of_the_room():
    (noise,) = room(0, 1, 1)
    assert router.statistics(FRONT_END, 0 * noise) is None
    assert router.statistics(FRONT_END, np.vstack((0 * noise, noise))) == pytest.approx(
        router.statistics(FRONT_END, noise)
    )


def test_a_stream_starts_in_its_room_at_once_and_moves_after_four_checks(rooms):
    tracker, seen = DomainTracker(), []
    for piece in pieces([*room(-2, 3, 1), *room(0, 1, 2), *room(-2, 9, 3), *room(0, 5, 4)]):
        tracker.check(rooms, piece)
        seen.append(tracker.domain)
    assert seen == ["cellar"] * 16 + ["base"] * 2
