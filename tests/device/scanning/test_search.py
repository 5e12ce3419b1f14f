from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil_core.audio import decoding
from edgecil_core.audio.reading import read_chunks
from edgecil_device.scanning import pieces
from edgecil_device.scanning.peaks import peaks_in
from edgecil_device.scanning.review.review import Review
from support import beeps, cli, clip, in_room, json_lines, labels, over, rng


@pytest.fixture
def night(tmp_path):
    """Chimes at 2 and 20 s of each of three files."""
    for number in range(3):
        scene = sounds.scene(["chime", "siren", "knock", "chime", "buzzer"], rng(number))
        sounds.write_wav(tmp_path / "night" / f"{number}.wav", scene)
    return tmp_path / "night"


def starts(hits):
    return sorted(round(hit.start) for hit in hits)


def test_one_take_finds_a_real_doorbell_under_talk_and_music(shared, television, tmp_path, monkeypatch):
    bell = np.concatenate(list(read_chunks(min((shared / "home/train/taught/my-doorbell").iterdir()), 16_000)))
    onsets = [7, 19, 38, 52]
    for name, programme in zip(("talk", "music"), television, strict=True):
        sounds.write_wav(tmp_path / "night" / f"{name}.wav", over(programme, bell / 4, onsets))
    example = sounds.write_wav(tmp_path / "bell.wav", in_room(bell / 8))
    lines = json_lines("scan", tmp_path / "night", "--like", example, "--top", 10)
    assert [x["score"] for x in lines] == sorted((x["score"] for x in lines), reverse=True) and len(lines) == 10
    assert sorted(x["start"] for x in lines[:8]) == pytest.approx(sorted(onsets * 2), abs=1)
    assert {x["label"] for x in lines} == {"bell"}

    monkeypatch.setattr(pieces, "SHORTEST_PIECE", 18)
    in_pieces = edgecil.scan(tmp_path / "night", like=example, top=8).hits
    assert sorted(x.start for x in in_pieces) == sorted(x["start"] for x in lines[:8])
    by_stretch = edgecil.scan(tmp_path / "night", like=f"{tmp_path}/night/talk.wav@0:07-0:08.5", top=8).hits
    assert sorted(x.start for x in by_stretch) == pytest.approx(sorted(onsets * 2), abs=1)


@pytest.fixture
def scan(request):
    """With the starter a row has 704 numbers, and with another model 576."""
    return partial(edgecil.scan, model=None if request.param == "starter" else request.getfixturevalue(request.param))


@pytest.mark.parametrize(("scan", "bytes_a_row"), [("starter", 730), ("bundle", 600)], indirect=["scan"])
def test_a_second_search_reads_no_recording_and_the_cache_holds_no_audio(
    scan, bytes_a_row, night, tmp_path, monkeypatch
):
    cache = tmp_path / "documents"
    (mine := sounds.write_wav(cache / "mine.wav", clip("knock"))).with_suffix(".scan").touch()
    first = scan(night, like=clip("chime"), cache=cache).hits
    assert starts(first) == [2, 2, 2, 20, 20, 20]
    kept = [path for path in cache.iterdir() if path.stem != "mine"]
    # Nothing finer than one row for each 0.32 s.
    assert 0 < sum(path.stat().st_size for path in kept) < 90 / 0.32 * bytes_a_row

    with monkeypatch.context() as patch:
        patch.setattr(decoding, "_opened", None)
        patch.setattr(pieces, "_MANY_PIECES", 2)
        assert starts(scan(night, like=clip("siren"), top=3, cache=cache).hits) == [8, 8, 8]
    for number, path in enumerate(kept):
        path.write_bytes(b"" if number % 2 else path.read_bytes()[:-1] + b"?")
    assert scan(night, like=clip("chime"), cache=cache).hits == first
    assert "Cleared 0.2 MB" in cli("cache", "--clear", "--cache", cache).stdout
    assert sorted(cache.iterdir()) == [mine.with_suffix(".scan"), mine]


@pytest.mark.parametrize(("scan", "cap"), [("starter", 160_000), ("bundle", 140_000)], indirect=["scan"])
def test_the_cache_keeps_to_its_cap_and_the_results_stay_the_same(scan, cap, night, tmp_path, caplog):
    def search(paths, **options):
        return scan(paths, like=clip("chime"), cache=tmp_path / "cache", **options).hits

    expected = search(night, cache_size=0)
    assert not (tmp_path / "cache").exists() and not caplog.text
    assert search(night, cache_size=cap / 1e9) == expected and caplog.text.count("It is full") == 1
    held = set((tmp_path / "cache").iterdir())
    assert search(night, cache_size=cap / 1e9) == expected and set((tmp_path / "cache").iterdir()) == held
    search(sounds.write_wav(tmp_path / "new.wav", sounds.scene(["chime"] * 5, rng())), cache_size=cap / 1e9)
    assert caplog.text.count("It is full") == 2 and 100_000 < edgecil.scan_cache(tmp_path / "cache").bytes <= cap
    assert scan(night, like=clip("chime"), cache=night / "0.wav" / "cache").hits == expected


@given(st.lists(st.floats(-1, 1, width=32) | st.just(np.nan), max_size=300), st.integers(0, 8))
def test_matches_come_best_first_never_overlap_and_never_span_two_files(margins, pause):
    margins = np.array(margins, np.float32)
    peaks = list(peaks_in(margins.copy(), pause))
    assert [x.margin for x in peaks] == sorted((margins[x.first : x.last + 1].max() for x in peaks), reverse=True)
    assert all(one.last < other.first for one, other in pairwise(sorted(peaks)))
    for row in np.flatnonzero(~np.isnan(margins)):
        assert any(x.first - pause <= row <= x.last + pause and x.margin >= margins[row] for x in peaks)


def test_answers_are_a_track_that_a_later_review_and_teach_go_on_from(night, tmp_path, state):
    def review(paths):
        return Review(edgecil.scan(paths, like=clip("chime"), label="chime", top=7), tmp_path / "answers.txt", {})

    hits = (first := review(night)).ranked("chime")[1].hits
    for hit, is_right in [(hits[0], False), (hits[0], True), (hits[1], True), (hits[2], True), (hits[6], False)]:
        first.answer(hit, is_right)
    first.answer(hits[2], None)
    elsewhere = review(sounds.write_wav(tmp_path / "other.wav", clip("chime", 1)))
    elsewhere.answer(elsewhere.ranked("chime")[1].hits[0], True)

    answers, ranking = review(night).ranked("chime")
    assert {(x.hit.file, x.hit.start, x.is_right) for x in answers} == {
        (hits[number].file, hits[number].start, number < 2) for number in (0, 1, 6)
    }
    assert not any(hit.overlaps(x.hit) for hit in (*ranking.hits, *ranking.near_misses) for x in answers)
    assert (model := edgecil.load(state=state)).teach("chime", tmp_path / "answers.txt").examples == 3
    assert labels(model, night / "2.wav", ["chime"]) == ["chime"] * 2

    (tmp_path / "answers.txt").write_text("1\t2\tmy own labels\n")
    with pytest.raises(EdgecilError, match="is not what this command writes"):
        review(night)


def test_a_no_to_one_event_sinks_those_like_it_and_teaching_it_stops_them(tmp_path, state):
    smoke, timer = in_room(beeps(2_900, 0.5, 0.5), before=4), in_room(beeps(3_400, 0.1, 0.1), before=4)
    path = sounds.write_wav(tmp_path / "a.wav", np.concatenate([smoke, timer] * 3))
    scan = edgecil.scan(path, state=state, only="smoke_alarm")
    assert len(scan.hits) == 6
    review = Review(scan, tmp_path / "answers.txt", {"state": state})
    review.answer(scan.hits[1], False)
    before = {hit.start: hit.score for hit in scan.hits}
    _, (hits, near_misses) = review.ranked("smoke_alarm")
    losses = {round(x.start / 11 - 0.4): before[x.start] - x.score for x in (*hits, *near_misses) if x.start in before}
    assert min(losses[3], losses[5]) > 2 * max(losses[0], losses[2], losses[4], 0)
    review.teach("smoke_alarm", "smoke_alarm")
    assert starts(edgecil.scan(path, state=state, only="smoke_alarm").hits) == starts(scan.hits[::2])


def test_one_bark_finds_other_dogs_which_views_alone_do_not(shared, bundle, tmp_path):
    def clips_of(prefix):
        return sorted(next((shared / "esc10").glob(f"{prefix}*")).glob("1-*"))

    example, *dogs = clips_of("001")
    others = [path for prefix in ("002", "004", "005", "006", "009", "010") for path in clips_of(prefix)[:4]]

    def dogs_found(**options):
        hits = edgecil.scan([*others, *dogs], like=example, top=50, **options).hits
        best_files = list(dict.fromkeys(hit.file for hit in hits))[: len(dogs)]
        return len(set(best_files) & set(map(str, dogs)))

    assert dogs_found(model=bundle) < dogs_found() >= len(dogs) - 1
