import shutil
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecil import EdgecilError
from edgecil_core.datasets.clips import Clip, labels_of, split_clips
from edgecil_core.datasets.finding import find_clips


@pytest.mark.parametrize(
    ("name", "clips", "classes", "folds"),
    [("esc10", 400, 10, 5), ("esc50", 2_000, 50, 5), ("urbansound8k", 2_148, 10, 3)],
)
def test_published_datasets_are_read_with_their_folds(shared, name, clips, classes, folds):
    found = find_clips(shared / name)
    assert (len(found), len(labels_of(found)), len({clip.fold for clip in found})) == (clips, classes, folds)
    assert len({clip.recording for clip in found}) < clips


def test_domain_folders_and_fsdds_official_test_set(shared):
    test = find_clips(shared / "fsdd", [1], domain_by="folder")
    assert Counter(clip.domain for clip in test) == dict.fromkeys(["jackson", "lucas", "nicolas", "theo"], 50)


def test_taus_domain_is_the_city_or_the_device(shared):
    by_city, by_device = (find_clips(shared / "metadata" / "tau2019", domain_by=x) for x in ("city", "device"))
    assert (by_city[0].label, by_city[0].domain, by_device[0].domain) == ("airport", "lisbon", "a")
    # The sizes of the published split.
    assert Counter(clip.fold for clip in by_city) == {1: 4_185, 2: 9_185, 3: 1_030}


def test_fsd50k_has_several_labels_a_clip(shared, tmp_path):
    (tmp_path / "FSD50K.ground_truth").mkdir()
    for part in ("dev", "eval"):
        shutil.copy(
            shared / "metadata" / "fsd50k" / f"{part}.head.csv", tmp_path / "FSD50K.ground_truth" / f"{part}.csv"
        )
    clips = find_clips(tmp_path)
    assert clips[0].path == str(tmp_path / "FSD50K.dev_audio" / "64760.wav")
    assert clips[0].labels[:2] == ("Electric_guitar", "Guitar")
    assert {clip.fold for clip in clips} == {1, 2, 3}


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_table_as_a_spreadsheet_saves_it(tmp_path, separator):
    text = 'File| Label |\r\na.wav|"dog, cafe\u0301"|\r\n||\r\nb.wav |dog\r\n'
    (tmp_path / "t.csv").write_text(text.replace("|", separator), "utf-8-sig")
    found = [(clip.path, clip.labels) for clip in find_clips(tmp_path / "t.csv")]
    assert found == [(str(tmp_path / "a.wav"), ("dog", "café")), (str(tmp_path / "b.wav"), ("dog",))]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("name,label\na,b", "no column 'file'"), ("file,label\na,b\nc,", "line 3"), ("file,label\na,b,c", "more cells")],
)
def test_a_bad_table_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(EdgecilError, match=cause):
        find_clips(tmp_path / "t.csv")


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 15)), min_size=1, max_size=60), st.integers(0, 9))
def test_a_split_keeps_recordings_whole_and_every_class_in_training(pairs, seed):
    clips = [Clip(str(index), (label,), str(recording)) for index, (label, recording) in enumerate(pairs)]
    training, held = split_clips(clips, 0.3, seed)
    assert Counter(training + held) == Counter(clips)
    assert not {clip.recording for clip in training} & {clip.recording for clip in held}
    assert labels_of(training) == labels_of(clips)


def test_a_split_holds_out_about_its_share():
    assert len(split_clips([Clip(str(i), ("ab"[i % 2],), str(i)) for i in range(200)], 0.15, 0)[1]) == 30
