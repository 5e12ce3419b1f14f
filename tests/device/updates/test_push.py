"""Updates by HTTP and through a real broker, to devices that are running."""

import json
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

import edgecil
from edgecil.demos import sounds
from edgecil_core.formats import signing
from edgecil_core.formats.update import Terms, make_update, open_update
from edgecil_device.updates.superseding import superseded
from support import TRAINED, cli, clips, json_lines, muffled, rng
from support.parts import Mosquitto, Served, free_port, wait_until
from tools.benchmarks.simulated import simulated_device


@pytest.fixture
def signed(update, tmp_path):
    def sign(revision, name="cellar"):
        edgecil.keygen()
        original = open_update(update)
        made = make_update(
            "adapter", name, original.offer.terms.backbone, original.body, signing.require_key(None), revision
        )
        made.save(tmp_path / f"{revision}.update")
        return tmp_path / f"{revision}.update"

    return sign


@pytest.fixture
def device(bundle, tmp_path):
    """Makes a simulated device, which runs the real update code and has no microphone."""

    @contextmanager
    def make(broker, name, problem=lambda model: None, paired=True):
        if paired:
            edgecil.trust(edgecil.keygen(), tmp_path / name)
        model = edgecil.load(bundle, tmp_path / name)
        with simulated_device(model, broker.address, name, lambda: problem(model)):
            wait_until(lambda: any(x.name == name and x.online for x in edgecil.fleet(broker=broker.address)))
            yield model

    return make


def results(outcomes):
    return {outcome.device: outcome.result for outcome in outcomes}


@pytest.mark.training
def test_the_whole_story(run, bundle, cellar, tmp_path):
    """A device does badly in a new room, is sent an adapter, and does well, with no restart."""

    def named_rightly(names, seed):
        start = pi.get("/health")["sources"]["pipe"]["seconds"]
        pi.hear(muffled(sounds.scene(names, rng(seed), 9)))
        wait_until(lambda: pi.get("/health")["sources"]["pipe"]["decisions"] == round(10 * start) + 90 * len(names))
        wait_until(lambda: not pi.get("/health")["receivers"]["state"]["waiting"])
        heard = {(x["label"], (x["start"] - start) // 9) for x in pi.get("/api/events")}
        return [(name, place) in heard for place, name in enumerate(names)]

    on_the_pi = "-m", bundle, "--state", tmp_path / "pi"
    cli("trust", cli("keygen").stdout, *on_the_pi)
    with Served(*on_the_pi, "-i", "-", "--token", "for the page", token="for the page") as pi:
        edgecil.load(bundle, tmp_path / "pi").teach("chime", [muffled(samples) for samples in clips("chime")])
        assert sum(named_rightly(TRAINED, 1)) <= 2
        cli("adapt", run, cellar, "--domain", "cellar", "-o", tmp_path / "run", "--batches", 60)
        cli("export", tmp_path / "run", "--domain", "cellar", "-o", tmp_path / "cellar.update")
        assert "Done on 1 of 1" in cli("push", tmp_path / "cellar.update", pi.host).stderr
        assert all(named_rightly([*TRAINED, "chime"], 2))
        assert pi.get("/health")["sources"]["pipe"]["dropped_seconds"] == 0
        (report,) = json_lines("fleet", pi.host)
        assert (
            report["adapters"] == ["cellar"]
            and json_lines("push", tmp_path / "cellar.update", pi.host)[0]["revision"] == report["revision"]
        )
        cli("rollback", pi.host)
        assert pi.get("/api/status")["domains"] == ["base"]
        assert "rolled back" in cli("push", tmp_path / "cellar.update", pi.host, code=1).stderr


def test_push_says_which_hosts_failed_and_why(bundle, signed, update, tmp_path):
    edgecil.trust(edgecil.keygen(), tmp_path / "paired")
    with (
        Served("-m", bundle, "-i", "-", "--state", tmp_path / "paired") as paired,
        Served("-m", bundle, "-i", "-") as stranger,
    ):
        hosts = paired.host, stranger.host, f"127.0.0.1:{free_port()}"
        printed = cli("push", signed(5), *hosts, "--json", code=1).stdout
        causes = {row["device"]: row["cause"] for row in map(json.loads, printed.splitlines())}
        assert (
            causes[hosts[0]] is None
            and "does not trust" in causes[hosts[1]]
            and "cannot be reached" in causes[hosts[2]]
        )
        assert "not signed" in cli("push", update, paired.host, code=1).stderr
        unsigned = open_update(update)
        assert "not signed" in paired.request("/api/update", b"", Edgecil_Offer=unsigned.offer.to_text())[1]["error"]
        assert [x.get("/api/status")["revision"] for x in (paired, stranger)] == [5, 0]


def test_an_offline_device_catches_up_in_order_past_a_small_packet_limit(device, signed, two_domains, tmp_path):
    with Mosquitto("allow_anonymous true", "max_packet_size 20000") as broker, device(broker.start(), "here") as here:
        with device(broker, "away"):
            pass
        here.teach("chime", clips("chime"))
        here.save_taught(tmp_path / "chime.taught")
        assert "away: waiting" in cli("push", signed(9), "--broker", broker.address, code=3).stdout
        for path in (two_domains, tmp_path / "chime.taught"):
            assert results(edgecil.push(path, broker=broker.address)) == {"here": "done", "away": "waiting"}
        assert "offline" in cli("fleet", "--broker", broker.address).stdout
        with device(broker, "away") as away:
            wait_until(lambda: away.revision == here.revision)
            assert [x.kind for x in away.watcher.current().installs] == ["adapter", "bundle", "classes"]
            assert away.classify(clips("chime", 1, 900)[0]).label == "chime"


def test_a_rollback_reaches_every_device_and_none_takes_the_update_again(device, broker, signed):
    with device(broker, "a") as first:
        with device(broker, "b"):
            edgecil.push(signed(5), broker=broker.address)
            edgecil.push(signed(6), broker=broker.address)
        assert results(edgecil.rollback(broker=broker.address)) == {"a": "done", "b": "waiting"}
        assert first.rollback() == 0
    with device(broker, "a") as first, device(broker, "b") as second, device(broker, "new") as new:
        wait_until(lambda: (second.revision, new.revision) == (5, 5))
        outcomes = edgecil.push(signed(5), broker=broker.address)
        assert results(outcomes) == {"a": "failed", "b": "done", "new": "done"} and first.revision == 0


def test_a_device_takes_what_it_refused_once_it_is_paired(device, broker, signed, tmp_path):
    with device(broker, "new", paired=False) as model:
        assert "does not trust" in cli("push", signed(5), "--broker", broker.address, code=1).stderr
        edgecil.trust(edgecil.keygen(), tmp_path / "new")
        wait_until(lambda: model.revision == 5)


def test_later_updates_wait_for_one_that_has_lost_a_piece_and_say_so(device, broker, signed):
    edgecil.push(signed(5), broker=broker.address)
    lose = [
        "mosquitto_pub",
        "-h",
        "127.0.0.1",
        "-p",
        str(broker.port),
        "-t",
        "edgecil/groups/default/pieces/5/1",
        "-r",
        "-n",
    ]
    subprocess.run(lose, check=True)
    with device(broker, "a") as model:
        (outcome,) = edgecil.push(signed(6), broker=broker.address)
        assert "waits for revision 5" in outcome.cause and "lacks a piece" in outcome.cause and model.revision == 0
        edgecil.push(signed(5), broker=broker.address)
        wait_until(lambda: model.revision == 6)


def test_a_staged_rollout_goes_on_only_if_the_first_devices_stay_healthy(device, broker, signed):
    def deaf_on_6(model):
        return "It is deaf." if model.revision == 6 else None

    with ExitStack() as stack:
        models = [stack.enter_context(device(broker, name, deaf_on_6)) for name in "abc"]
        assert results(edgecil.push(signed(5), broker=broker.address, first=1, soak=0.2)) == dict.fromkeys(
            "abc", "done"
        )
        outcomes = edgecil.push(signed(6), broker=broker.address, first=1, soak=2)
        assert results(outcomes) == {"a": "failed", "b": "held", "c": "held"} and "deaf" in outcomes[0].cause
        assert [[x.revision for x in model.watcher.current().installs if x.kind] for model in models] == [
            [5, 6],
            [5],
            [5],
        ]
        assert [model.revision for model in models] == [5, 5, 5]


def test_a_served_device_takes_updates_from_its_group_alone(bundle, broker, signed, tmp_path):
    lines = [f"trust = ['{edgecil.keygen()}']", "[mqtt]", f"broker = '{broker.address}'", "group = 'farm/#1'"]
    (tmp_path / "device.toml").write_text("\n".join(lines))
    with Served(tmp_path / "device.toml", "-m", bundle, "-i", "-").keep_hearing() as pi:
        wait_until(lambda: any(x.healthy for x in edgecil.fleet(broker=broker.address, group="farm/#1")))
        assert "No device" in cli("push", signed(9), "--broker", broker.address, code=3).stderr
        cli("push", signed(5), "--broker", broker.address, "--group", "farm/#1")
        (report,) = json_lines("fleet", "--broker", broker.address, "--group", "farm/#1")
        assert (report["backbone"], report["adapters"], report["revision"]) == ("tc-resnet8", ["cellar"], 5)
        assert pi.get("/api/status")["revision"] == 5


@pytest.fixture
def taught(bundle, tmp_path):
    model = edgecil.load(bundle, tmp_path / "teacher")
    model.teach("chime", clips("chime", 2))
    model.save_taught(tmp_path / "chime.taught")
    return tmp_path / "chime.taught"


@pytest.mark.parametrize("by_broker", [False, True])
def test_a_folder_or_a_taught_file_that_is_pushed_four_times_is_rolled_back_by_one(
    bundle, two_domains, taught, broker, tmp_path, by_broker
):
    (tmp_path / "pi.toml").write_text(f"trust = ['{edgecil.keygen()}']\n[mqtt]\nbroker = '{broker.address}'")
    with Served(tmp_path / "pi.toml", "-m", bundle, "-i", "-") as pi:
        reach, model = {"broker": broker.address} if by_broker else {"hosts": [pi.host]}, edgecil.load(bundle)
        wait_until(lambda: edgecil.fleet(**reach))
        # The second time round, each has been rolled back before.
        for path in (two_domains, taught) * 2:
            outcomes = [outcome for _ in range(4) for outcome in edgecil.push(path, **reach)]
            assert {(x.result, x.revision) for x in outcomes} == {("done", model.revision)} and model.revision
            edgecil.rollback(**reach)
            assert (model.revision, model.domains, model.labels) == (0, ["base"], TRAINED)


def test_a_repeat_reaches_only_those_that_lack_it(device, broker, two_domains, bundle, taught):
    reach = {"broker": broker.address}
    with device(broker, "a") as first, device(broker, "b") as second:
        for path in (two_domains, bundle, two_domains, taught):
            edgecil.push(path, **reach)
        assert first.domains == ["base", "cellar"]
        second.forget("chime")
        wait_until(lambda: "were forgotten there" in cli("fleet", "--broker", broker.address).stdout)
        assert results(edgecil.push(taught, **reach)) == {"a": "done", "b": "done"}
        assert [(len(x.watcher.current().installs), x.taught) for x in (first, second)] == [
            (4, {"chime": 2}),
            (5, {"chime": 2}),
        ]


def test_a_revision_that_does_not_exist_cannot_be_rolled_back(device, broker, signed, bundle, tmp_path):
    with device(broker, "a") as model, Served("-m", bundle, "-i", "-", "--state", tmp_path / "a") as pi:
        edgecil.push(signed(5), broker=broker.address)
        for reach in (["--broker", broker.address], [pi.host]):
            assert "No device reports revision 7" in cli("rollback", *reach, "--revision", 7, code=1).stderr
        assert results(edgecil.push(signed(7), broker=broker.address)) == {"a": "done"}
        model.rollback(7)
        with pytest.raises(edgecil.EdgecilError, match="not installed"):
            model.rollback(7)


def test_a_new_device_takes_only_the_versions_that_it_would_keep(device, broker, signed):
    for revision in range(1, 11):
        edgecil.push(signed(revision, "attic" if revision == 2 else "cellar"), broker=broker.address)
    with device(broker, "new") as model:
        # A rollback goes by the report, which follows the install.
        wait_until(lambda: [x.revision for x in edgecil.fleet(broker=broker.address)] == [10])
        assert [x.revision for x in model.watcher.current().installs] == [2, 8, 9, 10]
        assert results(edgecil.rollback(broker=broker.address)) == {"new": "done"} and model.revision == 9


@pytest.mark.parametrize(
    ("kinds", "needless"), [("bbbbb", {0, 1}), ("bcbbbb", {2}), ("babbbb", {2}), ("aacaaa", {0}), ("babaaabb", {0, 1})]
)
def test_a_version_that_a_later_update_may_build_on_is_not_superseded(kinds, needless):
    names = {"a": "adapter", "b": "bundle", "c": "classes"}
    assert superseded(Terms(names[x], number, "", "", 0, "", 2) for number, x in enumerate(kinds)) == needless


def test_undo_leaves_pushed_classes_to_rollback(model, taught):
    model.teach("bird", clips("chirp", 1))
    model.install(taught)
    model.install(taught)
    assert model.undo() == "teaching 'bird'"
    with pytest.raises(edgecil.EdgecilError, match=r"nothing to undo.*rollback"):
        model.undo()
    assert (model.revision, model.taught) == (1, {"chime": 2})
    assert (model.rollback(), model.taught) == (0, {})


def test_forgetting_pushed_examples_spares_the_built_in_class_after_their_rollback(model, bundle, tmp_path):
    teacher = edgecil.load(bundle, tmp_path / "teacher")
    teacher.teach("siren", clips("siren", 1))
    teacher.save_taught(tmp_path / "siren.taught")
    model.install(tmp_path / "siren.taught")
    model.forget("siren")
    model.rollback()
    assert model.labels == TRAINED


def test_a_key_that_only_the_configuration_trusts_binds_install_too(bundle, update, signed, tmp_path):
    (config := tmp_path / "pi.toml").write_text(f"trust = ['{edgecil.keygen()}']")
    with Served(config, "-m", bundle, "-i", "-"):
        pass
    assert "not signed" in cli("install", update, "-m", bundle, code=1).stderr
    cli("install", signed(5), "-m", bundle)
    assert edgecil.trust() == [edgecil.keygen()]
    config.write_text("")
    with Served(config, "-m", bundle, "-i", "-") as pi:
        assert "does not trust" in cli("push", signed(6), pi.host, code=1).stderr and not edgecil.trust()
