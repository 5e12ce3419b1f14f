"""Lists as PortAudio gives them, beside Linux's own account of its sound cards."""

import pytest

from edgecil import EdgecilError
from edgecil_device.sources import choosing
from edgecil_device.sources.choosing import Microphone, choose, names_of, note_twins, with_sound_cards

KIND = "USB PnP Sound Device: Audio"
RUNNING = "state: RUNNING\nowner_pid   : 812\ntrigger_time: 148015.48\n"


@pytest.fixture
def plug(tmp_path, monkeypatch):
    """Takes the cards as (number, port), and the numbers of those that are busy. Each call is a new process."""
    proc = tmp_path / "proc"
    monkeypatch.setattr(choosing, "SOUND_CARDS", proc / "asound")
    (proc / "812").mkdir(parents=True)
    (proc / "812/comm").write_text("arecord\n")

    def plug(*cards, busy=()):
        monkeypatch.setattr(choosing, "_seen_twice", set())
        text = " 0 [vc4hdmi0       ]: vc4-hdmi - vc4-hdmi-0\n                      vc4-hdmi-0\n"
        for number, port in cards:
            text += f" {number} [Device         ]: USB-Audio - USB PnP Sound Device\n"
            text += f"                      C-Media USB PnP Sound Device at usb-3f980000.usb-{port}, full speed\n"
            (part := proc / f"asound/card{number}/pcm0c/sub0").mkdir(parents=True, exist_ok=True)
            (part / "status").write_text(RUNNING if number in busy else "closed\n")
            part.with_name("info").write_text("id: USB Audio\nname: USB Audio\nsubname: subdevice #0\n")
        (proc / "asound/cards").write_text(text)
        free = [number for number, _ in cards if number not in busy]
        return with_sound_cards([Microphone(f"{KIND} (hw:{x},0)", x, is_default=x == free[0]) for x in free])

    return plug


@pytest.mark.parametrize("wanted", [None, "usb", f"{KIND} (hw:1,0)"])
def test_a_busy_microphone_is_reported_as_busy(plug, wanted):
    with pytest.raises(EdgecilError, match=r"Device: Audio \(hw:1,0\)' is busy: arecord \(process 812\)"):
        choose(plug((1, 1.2), busy=[1]), wanted)


def test_a_lone_microphone_may_change_its_number(plug):
    chosen = choose(plug((2, 1.2)), f"{KIND} (hw:1,0)")
    assert (chosen.index, chosen.alsa_name) == (2, "hw:2,0")


@pytest.mark.parametrize("wanted", [None, f"{KIND} (hw:1,0)"])
def test_a_busy_one_is_not_replaced_by_its_twin(plug, wanted):
    with pytest.raises(EdgecilError, match="busy"):
        choose(plug((1, 1.2), (2, 1.3), busy=[1]), wanted)


@pytest.mark.parametrize("known_from", ["an earlier look", "the configuration"])
def test_a_missing_one_is_not_replaced_by_its_twin(plug, known_from):
    both = [f"{KIND} (hw:{number},0)" for number in (1, 2)]
    if known_from == "the configuration":
        note_twins(both)
    else:
        assert [choose(plug((1, 1.2), (2, 1.3)), name).index for name in both] == [1, 2]
    left = plug((1, 1.2))
    assert choose(left, both[0]).index == 1
    with pytest.raises(EdgecilError, match="no microphone of that name"):
        choose(left, both[1])


def test_twins_are_named_by_their_ports_which_outlast_their_numbers(plug):
    first, second = names_of(plug((1, 1.2), (2, 1.3)))
    assert second == f"{KIND} at usb-3f980000.usb-1.3"
    swapped = plug((1, 1.3), (2, 1.2))
    assert choose(swapped, first).index == 2
    with pytest.raises(EdgecilError, match="Several microphones"):
        choose(swapped, "USB")
    with pytest.raises(EdgecilError, match="no microphone of that name"):
        choose(plug((1, 1.2)), second)


def test_on_windows_one_microphone_under_four_systems_is_one():
    full, systems = (
        "Microphone (USB PnP Sound Device)",
        ["MME", "Windows DirectSound", "Windows WASAPI", "Windows WDM-KS"],
    )
    names = [
        (name[:31] if system == "MME" else name, system)
        for system in systems
        for name in (full, "Microphone (Realtek)")
    ]
    listed = [Microphone(name, index, system) for index, (name, system) in enumerate(names)]
    assert [choose(listed, name).index for name in (full, "Microphone (Realtek)", "usb", "usb wasapi")] == [2, 1, 0, 4]
    with pytest.raises(EdgecilError, match="Several microphones"):
        choose(listed, "Microphone")
