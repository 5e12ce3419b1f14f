"""What is wrong with one channel costs nothing, whichever way the audio comes."""

import numpy as np
import pytest

import edgecil
from edgecil import AudioError
from edgecil.demos import sounds
from edgecil_core.audio.channels import Mixer
from support import cli, clip, json_lines, rng
from support.parts import Served, as_pcm, room

SIREN = sounds.scene(["siren"], rng(), 8) / 2
BUZZ = sounds.synthesize("buzzer", rng(), 8) * 1.9
FAULTS = {
    "dead": np.c_[0 * SIREN, SIREN],
    "dead, with offsets": np.c_[0 * SIREN - 0.4, SIREN + 0.2],
    "offset": np.c_[SIREN + 0.3],
    "inverted": np.c_[SIREN, -SIREN],
    "an array that plays": np.c_[np.tile(SIREN[:, None], 5), BUZZ],
    "eight channels": np.c_[np.tile(SIREN[:, None], 6), BUZZ, BUZZ],
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("frames", [160, 800, 131_072])
def test_the_mix_is_the_good_channel_in_chunks_of_any_size(fault, frames):
    mixer, samples = Mixer("it", 16_000, live=True), FAULTS[fault]
    mixed = np.concatenate([mixer.push(samples[x : x + frames]) for x in range(0, len(samples), frames)])
    np.testing.assert_allclose(mixed[800:], SIREN[800:], atol=3e-3)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_file_an_array_and_a_pipe_give_the_good_channels_event(model, bundle, tmp_path, fault):
    (expected,), samples = model.listen(SIREN), FAULTS[fault]
    found = [
        (x.label, x.score)
        for audio in (samples, sounds.write_wav(tmp_path / "a.wav", samples))
        for x in model.listen(audio)
    ]
    piped = json_lines("listen", "-m", bundle, "-i", "-", "--channels", samples.shape[1], input=as_pcm(samples))
    found += [(x["label"], x["score"]) for x in piped]
    assert found == [("siren", pytest.approx(expected.score, abs=0.02))] * 3


def test_two_good_channels_are_averaged_and_each_is_heard_by_itself():
    samples = np.c_[sounds.scene(["siren"], rng(1), 8, 1), sounds.scene(["alarm"], rng(2), 8, 5)]
    mixer = Mixer("it", 16_000, live=True)
    mixed = np.concatenate([mixer.push(chunk) for chunk in np.split(samples, 160)])
    np.testing.assert_allclose(mixed[:15_000], samples[:15_000].mean(1), atol=1e-6)
    for channel, start in enumerate((16_100, 80_100)):
        np.testing.assert_allclose(mixed[start:][:400], samples[start:, channel][:400], atol=3e-3)


def test_a_muted_array_is_silent_but_a_recording_on_its_last_channel_is_not():
    samples = np.c_[np.zeros((len(BUZZ), 5)), BUZZ]
    assert not Mixer("it", 16_000, live=True).push(samples).any()
    np.testing.assert_allclose(Mixer("it", 16_000).push(samples), BUZZ, atol=3e-3)


def test_every_command_takes_a_channel(bundle, tmp_path):
    samples = np.c_[clip("siren"), clip("buzzer")]
    path, own = sounds.write_wav(tmp_path / "data/siren/a.wav", samples), ("-m", bundle, "--channel")
    for channel, label in ((1, "siren"), (2, "buzzer")):
        found = json_lines("classify", path, *own, channel) + json_lines("listen", "-i", path, *own, channel)
        found += json_lines("listen", "-i", "-", "--channels", 2, *own, channel, input=as_pcm(samples))
        assert [x["label"] for x in found] == [label] * 3 and found[0]["file"] == str(path)
        assert json_lines("evaluate", tmp_path / "data", *own, channel)[0]["accuracy"] == (channel == 1)
    with Served("-i", "-", "--channels", 2, *own, 1) as device:
        device.hear(np.r_[samples, np.c_[room(5), room(5)]])
        assert device.next_json()["label"] == "siren"
    assert "no channel 3" in cli("classify", path, *own, 3, code=1).stderr
    cli("teach", "chime", sounds.write_wav(tmp_path / "b.wav", np.c_[BUZZ[:48_000], clip("chime") / 4]), *own, 2)
    assert edgecil.load(bundle).classify(clip("chime")).label == "chime"
    with pytest.raises(AudioError, match="no channel 3"):
        edgecil.load(bundle).classify(samples, channel=3)
