import pytest
import soxr

import edgecil
from edgecil.demos import sounds
from support import cli, clip, labels
from support.encoding import encode
from support.parts import Served, room, wait_until

WARNING = "ends at about 4 kHz"


def test_a_cry_is_heard_through_a_camera(shared):
    for name in ("alaw.wav", "good.flac"):
        assert set(labels(edgecil.load(), shared.parent / "faults" / "narrow-band" / name)) == {"crying_baby"}


def test_doctor_warns_of_a_narrow_band_even_after_it_was_resampled(tmp_path):
    narrow = encode(tmp_path / "camera.wav", clip("knock"), "pcm_alaw", 8_000)
    resampled = sounds.write_wav(tmp_path / "48.wav", soxr.resample(clip("knock")[::2], 8_000, 48_000), 48_000)
    wide = sounds.write_wav(tmp_path / "wide.wav", clip("knock"))
    details = [list(edgecil.doctor(input=str(path)))[-1].found for path in (resampled, wide)]
    assert [WARNING in detail and "glass_breaking" in detail for detail in details] == [True, False]
    assert WARNING in cli("doctor", "-i", narrow).stdout


@pytest.mark.parametrize(("label", "is_warned"), [("glass_breaking", True), ("dog", False)])
def test_serve_warns_only_where_a_chosen_label_needs_more(label, is_warned):
    with Served("-i", "-", "--rate", 8_000, "--only", label) as served:
        served.hear(room(10))
        wait_until(lambda: next(iter(served.get("/health")["sources"].values()))["seconds"] > 10)
        if is_warned:
            assert label in served.wait_for(WARNING)
        (source,) = served.get("/health")["sources"].values()
        assert (WARNING in (source["warning"] or "")) == is_warned
