"""What was made with the first starter, on a device that has today's."""

import pytest

import edgecil
from edgecil import EdgecilError
from edgecil_core.formats import starter
from support import cli, clip, clips, labels, scores_of

((FIRST_ID, FIRST_ARCHIVE),) = starter.EARLIER_ARCHIVES.items()


@pytest.fixture(scope="module")
def adapters(work, cellar):
    """By starter and domain."""
    made = {}
    # In the order of their revisions.
    for age, name in (("new", "hall"), ("old", "cellar"), ("new", "porch"), ("new", "cellar")):
        start = starter.starter_run(FIRST_ARCHIVE if age == "old" else starter.ARCHIVE)
        run = edgecil.adapt(start, cellar / ("siren" if name == "cellar" else "knock"), domain=name)
        made[age, name] = edgecil.export(run, work / f"{age}-{name}.update", domain=name, formats=["tflite"])
    return made


def test_lessons_and_their_files_carry_over(state, tmp_path):
    old = edgecil.load(starter.earlier_starter(FIRST_ID), state)
    old.teach("bell", clips("chime"))
    old.rename("dog", "Rex")
    old.save_taught(tmp_path / "bell.taught")
    from_file = edgecil.load(state=tmp_path / "another")
    from_file.load_taught(tmp_path / "bell.taught")
    for new in (edgecil.load(state=state), from_file):
        assert "smoke_alarm" in new.labels
        assert new.classify(clip("chime")).label == "bell" and labels(new, clip("chime")) == ["bell"]
    assert {"Rex", "dog"}.intersection(edgecil.load(state=state).labels) == {"Rex"}


def test_an_adapter_keeps_its_starter_until_it_is_made_again(adapters, state):
    old = edgecil.load(starter.earlier_starter(FIRST_ID), state, domain="base")
    old.install(adapters["old", "cellar"])
    old.set_domain("cellar")
    upgraded = edgecil.load(state=state, domain="cellar")
    assert scores_of(upgraded, clip("siren")) == pytest.approx(scores_of(old, clip("siren")))
    assert "earlier starter" in cli("inspect", "--state", state).stdout
    upgraded.teach("bell", clips("chime"))
    with pytest.raises(EdgecilError, match="keeps an earlier starter, for its adapters for cellar"):
        upgraded.install(adapters["new", "porch"])
    upgraded.install(adapters["new", "cellar"])
    assert "smoke_alarm" in upgraded.labels and upgraded.classify(clip("chime")).label == "bell"
    upgraded.teach("bird", clips("chirp"))
    upgraded.rollback()
    assert "smoke_alarm" not in upgraded.labels and upgraded.domains == ["base", "cellar"]
    assert [upgraded.classify(clip(name)).label for name in ("chime", "chirp")] == ["bell", "bird"]


def test_an_old_adapter_installs_on_a_new_device_unless_that_would_drop_a_new_one(adapters, state):
    model = edgecil.load(state=state)
    model.teach("bell", clips("chime"))
    model.install(adapters["old", "cellar"])
    assert model.domains == ["base", "cellar"] and model.classify(clip("chime")).label == "bell"
    model = edgecil.load(state=state / "another")
    model.install(adapters["new", "hall"])
    with pytest.raises(EdgecilError, match="earlier starter than this device's adapters for hall"):
        model.install(adapters["old", "cellar"])
    assert "smoke_alarm" in model.labels


def test_a_bundle_of_the_first_starter_keeps_what_was_taught_on_todays(cellar, state, tmp_path):
    model = edgecil.load(state=state)
    model.teach("bell", clips("chime"))
    model.install(
        edgecil.export(
            starter.starter_run(FIRST_ARCHIVE), tmp_path / "old.update", data=cellar / "siren", formats=["tflite"]
        )
    )
    assert "smoke_alarm" not in model.labels and model.classify(clip("chime")).label == "bell"
