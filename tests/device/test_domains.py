import subprocess
import time
from collections import Counter
from itertools import groupby

import numpy as np
import pytest

import edgecil
from edgecil import EdgecilError
from edgecil.demos import sounds
from edgecil_core.datasets.clips import clips_by_label, labels_of
from edgecil_core.datasets.finding import find_clips
from edgecil_device.watcher import POLL_SECONDS
from support import TRAINED, Running, cli, clip, clips, json_lines, muffled, rng, scores_of, without_detectors
from tools.accuracy import scenes


@pytest.mark.parametrize("which", ["two_domains", "cnn14"])
def test_auto_picks_each_files_domain(request, which):
    model = edgecil.load(request.getfixturevalue(which))
    for name in TRAINED:
        results = [model.classify(samples, 16_000) for samples in (clip(name), muffled(clip(name)))]
        assert [(x.label, x.domain) for x in results] == [(name, "base"), (name, "cellar")]


def test_the_entropy_rule_takes_the_surest_domain(two_domains):
    def entropy(domain):
        shares = scores_of(edgecil.load(two_domains, domain=domain), clip("siren")) + 1e-12
        return -np.sum(shares / shares.sum() * np.log(shares / shares.sum()))

    assert edgecil.load(two_domains, domain="entropy").classify(clip("siren")).domain == min(
        ["base", "cellar"], key=entropy
    )


def test_a_stream_follows_a_move_but_not_a_moment(two_domains):
    open_air = sounds.scene(TRAINED, rng())
    samples = np.concatenate((open_air, muffled(open_air[:32_000]), open_air, muffled(open_air)))
    decisions = edgecil.load(two_domains).stream().push(samples)
    stays = [(domain, next(group).time) for domain, group in groupby(decisions, lambda x: x.domain)]
    assert [domain for domain, _ in stays] == ["base", "cellar"] and 50 < stays[1][1] < 62


def test_it_says_when_audio_fits_no_domain(two_domains, caplog):
    model, hiss = edgecil.load(two_domains), np.diff(rng().normal(0, 0.1, 400_000), 3)
    assert model.classify(clip("alarm")).fits_domain and not model.classify(hiss).fits_domain
    model.stream().push(sounds.scene(TRAINED, rng()))
    assert "fits no domain" not in caplog.text
    model.stream().push(hiss)
    assert caplog.text.count("fits no domain") == 1


@pytest.mark.parametrize("which", ["two_domains", "cnn14"])
def test_after_a_switch_a_stream_is_as_if_it_had_always_been_there(request, which):
    samples, path = muffled(sounds.scene(TRAINED * 2, rng())), request.getfixturevalue(which)
    expected = edgecil.load(path, domain="cellar").stream().push(samples)
    model = edgecil.load(path, domain="base")
    stream = model.stream()
    before = [decision for chunk in np.split(samples[:432_000], 270) for decision in stream.push(chunk)]
    model.set_domain("cellar")
    after = stream.push(samples[432_000:])
    assert [x.time for x in before + after] == [x.time for x in expected]
    np.testing.assert_allclose([x.scores for x in after], [x.scores for x in expected[len(before) :]], atol=5e-3)


def test_an_installed_update_equals_the_bundle_that_holds_it(model, update, two_domains):
    model.teach("chime", clips("chime"))
    assert model.install(update) == "cellar" and model.domains == ["base", "cellar"]
    model.set_domain("cellar")
    assert model.classify(clip("chime")).label == "chime"
    model.forget("chime")
    assert model.classify(muffled(clip("knock"))) == edgecil.load(two_domains).classify(muffled(clip("knock")))


def test_a_class_taught_elsewhere_gets_a_second_prototype_shifted_to_the_room(two_domains):
    model = edgecil.load(two_domains, domain="base")
    model.teach("chime", clips("chime"))
    active = model.watcher.current()
    table = active.table("cellar")
    assert active.table("base").labels.count("chime") == 1 and table.labels[-2:] == ("chime", "chime")
    np.testing.assert_allclose(
        table.means[-1] - table.means[-2], active.domains.by_name["cellar"].room.shift, atol=1e-4
    )


@pytest.mark.training
def test_a_class_taught_in_one_room_is_heard_in_a_new_one(shared, state, tmp_path):
    """Four particular machines, through a measured room and microphone. The adapter has heard none of them."""
    from edgecil_export.export import build_bundle

    (place,) = scenes.places(shared, 1, 3)
    everyday = find_clips(shared / "esc50", [1])
    there = scenes.heard_in(place, "hall", [x for x in everyday if x.label in labels_of(everyday)[1::10]], tmp_path)
    model = edgecil.load(
        build_bundle(
            edgecil.adapt(without_detectors(edgecil.open_run("starter")), there, tmp_path / "run", domain="hall")
        ),
        state,
        domain="base",
    )
    street, later = clips_by_label(find_clips(shared / "urbansound8k", [1])), []
    for label in ("jackhammer", "drilling", "air_conditioner", "engine_idling"):
        ((recording, _),) = Counter(x.recording for x in street[label]).most_common(1)
        machine = [x for x in street[label] if x.recording == recording]
        model.teach(label, [x.path for x in machine[:5]])
        later += scenes.heard_in(place, "hall", machine[5:15], tmp_path)
    heard = {}
    for domain in ("base", "hall"):
        model.set_domain(domain)
        heard[domain] = np.mean([model.classify(x.path).label == x.label for x in later])
    assert heard["hall"] > heard["base"] and heard["hall"] >= 0.7


def test_a_class_taught_in_two_domains_is_heard_in_both_and_takes_nothing(two_domains):
    model = edgecil.load(two_domains)
    model.teach("chime", clips("chime"))
    model.teach("chime", [muffled(samples) for samples in clips("chime")])
    for name in ("chime", "siren"):
        assert [model.classify(samples).label for samples in (clip(name), muffled(clip(name)))] == [name] * 2


@pytest.mark.training
def test_a_class_taught_in_a_domain_survives_its_adapter_being_replaced(model, update, adapted, cellar, tmp_path):
    model.install(update)
    model.teach("chime", [muffled(samples) for samples in clips("chime")])
    again = edgecil.adapt(without_detectors(adapted), cellar, tmp_path / "run", domain="cellar", batches=40)
    model.install(edgecil.export(again, tmp_path / "2.update", domain="cellar"))
    result = model.classify(muffled(clip("chime")))
    assert (result.label, result.domain) == ("chime", "cellar")
    with pytest.raises(EdgecilError, match="newer adapter"):
        edgecil.load(edgecil.export(again, tmp_path / "bundle")).install(update)


@pytest.mark.training
def test_a_running_listen_takes_up_an_adapter_and_outlives_bad_ones(bundle, update, cnn14, tmp_path):
    def hear(samples):
        listen.process.stdin.write((samples * 32767).astype("<i2").tobytes())
        listen.process.stdin.flush()
        event = listen.next_json()
        return event["label"], event["domain"], round(event["start"])

    foreign = edgecil.export(cnn14.with_name("cnn14-run"), tmp_path / "foreign.update", domain="cellar")
    (tmp_path / "cut.update").write_bytes(update.read_bytes()[:-1])
    scene = sounds.scene(["siren"], rng(), spacing=10)
    with Running("listen", "-m", bundle, "-i", "-", "--json", stdin=subprocess.PIPE) as listen:
        assert hear(scene) == ("siren", "base", 2)
        assert "another backbone" in cli("install", foreign.path, "-m", bundle, code=1).stderr
        assert "damaged" in cli("install", tmp_path / "cut.update", "-m", bundle, code=1).stderr
        assert "no domain named 'cellar'" in cli("domain", "cellar", "-m", bundle, code=1).stderr
        cli("install", update, "-m", bundle)
        assert json_lines("domain", "cellar", "-m", bundle) == [{"domain": "cellar", "domains": ["base", "cellar"]}]
        time.sleep(2 * POLL_SECONDS)
        assert hear(muffled(scene)) == ("siren", "cellar", 12)
