import http.server
import json
import queue
import re
import resource
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import edgecil
from edgecil_device.service.receivers import outbox
from support import TRAINED, beeps, in_room
from support.parts import (
    Mosquitto,
    Served,
    Subscriber,
    configured,
    free_port,
    home_made_authority,
    scene,
    wait_until,
    web_server,
)

STATE_FILES = ["state.sqlite", "state.backup.sqlite", "state.lock", "events.sqlite"]
AWKWARD = ["<b>x</b>", "a/b+#", "../x", '犬 "\\']


def test_events_wait_for_a_broker_that_starts_late_or_again(bundle, tmp_path):
    with (
        Mosquitto() as broker,
        Served(*configured(tmp_path, bundle, "[mqtt]", f"broker = '{broker.address}'")) as device,
    ):
        for name in ("siren", "knock"):
            wait_until(lambda: device.get("/health")["receivers"]["broker"]["problem"])
            device.hear(scene(name))
            assert device.next_json()["label"] == name
            # Held still, so that the subscriber is there first.
            device.process.send_signal(signal.SIGSTOP)
            with Subscriber(broker.start().port) as subscriber:
                device.process.send_signal(signal.SIGCONT)
                assert subscriber.events.get(timeout=30)["label"] == name
                wait_until(lambda: subscriber.last.get("edgecil/devices/hall/availability") == "online")
                wait_until(lambda: any(topic.startswith("homeassistant/") for topic in list(subscriber.last)))
                wait_until(lambda: not device.get("/health")["receivers"]["broker"]["waiting"])
            broker.kill()


def test_any_label_stays_text_in_sensors_topics_metrics_and_files(model, bundle, broker, tmp_path):
    for label, awkward in zip(TRAINED, AWKWARD, strict=True):
        model.rename(label, awkward)
    with (
        Subscriber(broker.port) as subscriber,
        Served(*configured(tmp_path, bundle, "[mqtt]", f"broker = '{broker.address}'")) as device,
    ):

        def sensors():
            described = {x: json.loads(y) for x, y in subscriber.last.copy().items() if x.endswith("/config") and y}
            return {sensor["name"]: sensor | {"topic": topic} for topic, sensor in described.items()}

        controls = {f"{label} {setting}" for label in AWKWARD for setting in ("detection", "sensitivity")}
        wait_until(lambda: set(sensors()) == {*AWKWARD, *controls, "problem", "sound level", "alert"})
        found = sensors()
        for sensor in found.values():
            # Home Assistant's own pattern for a discovery topic.
            assert re.fullmatch(r"homeassistant/\w+/[a-zA-Z0-9_-]+/[a-zA-Z0-9_-]+/config", sensor["topic"])
            place = r"labels/[\w-]+/\w+" if sensor["name"] in controls else r"sources/pipe/(\w+/)?[\w-]+"
            assert re.fullmatch(f"edgecil/devices/hall/{place}", sensor["state_topic"], re.ASCII)
        assert len({sensor["unique_id"] for sensor in found.values()}) == len(found)
        device.keep_hearing().hear(scene(*TRAINED))
        assert [subscriber.events.get(timeout=30)["label"] for _ in AWKWARD] == AWKWARD
        for state in ("ON", "OFF"):
            wait_until(lambda state=state: subscriber.last.get(found[AWKWARD[3]]["state_topic"]) == state)
        assert -90 < float(subscriber.last[found["sound level"]["state_topic"]]) < 0
        assert [subscriber.last[x["topic"]] for x in found["../x"]["availability"]] == ["online", "OFF"]

        samples = [x for family in text_string_to_metric_families(device.get("/metrics")) for x in family.samples]
        assert {x.labels["label"]: x.value for x in samples if x.name == "edgecil_events_total"} == dict.fromkeys(
            AWKWARD, 1
        )
        assert [json.loads(x)["label"] for x in (tmp_path / "state/events.jsonl").read_text().splitlines()] == AWKWARD
        assert {x.name for x in tmp_path.rglob("*") if x.is_file()} == {"device.toml", "events.jsonl", *STATE_FILES}
        model.forget("../x")
        wait_until(lambda: "../x" not in sensors())
        device.process.kill()
        wait_until(lambda: subscriber.last["edgecil/devices/hall/availability"] == "offline")


def test_a_broker_with_a_password_and_tls(bundle, tmp_path):
    certificate, key, users = (tmp_path / name for name in ("ca.pem", "key.pem", "users"))
    names = ["-subj", "/CN=broker", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", "-x509", "-nodes", *names, "-out", certificate, "-keyout", key], check=True)
    with Mosquitto(f"certfile {certificate}", f"keyfile {key}", f"password_file {users}") as broker:
        subprocess.run(["mosquitto_passwd", "-c", "-b", users, "pi", "s3cret"], check=True)
        reach = {
            "broker": f"mqtts://{broker.start().address}",
            "username": "pi",
            "password": "s3cret",
            "ca_file": str(certificate),
        }
        for wrong, cause in (
            ({"password": "guess"}, "Not authorized"),
            ({"ca_file": None}, "certificate verify failed"),
        ):
            with pytest.raises(edgecil.EdgecilError, match=cause):
                edgecil.fleet(**reach | wrong)
        with Served(*configured(tmp_path, bundle, "[mqtt]", *(f"{x} = '{y}'" for x, y in reach.items()))):
            assert wait_until(lambda: edgecil.fleet(**reach))[0].name == "hall"


def test_a_webhook_that_hangs_or_fails_holds_nothing_up_and_gets_every_event_in_order(bundle, tmp_path):
    received, awake, codes = queue.Queue(), threading.Event(), iter([503, 200, 400, 200])

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            awake.wait()
            event = json.loads(self.rfile.read(int(self.headers["content-length"])))
            received.put((event["label"], self.headers["authorization"]))
            self.send_response(next(codes))
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        lines = "[webhook]", f"url = 'http://127.0.0.1:{hook.server_port}/secret'", "token = 't'"
        with Served(*configured(tmp_path, bundle, *lines)) as device:
            device.hear(scene("siren", "knock", "alarm"))
            assert [device.next_json()["label"] for _ in range(3)] == ["siren", "knock", "alarm"]
            awake.set()
            assert [received.get(timeout=30) for _ in range(4)] == [
                (x, "Bearer t") for x in ("siren", "siren", "knock", "alarm")
            ]
            assert device.get("/health")["receivers"]["webhook"]["dropped"] == 1
        hook.shutdown()


def test_a_full_queue_drops_and_counts_the_oldest():
    delivered, stopping = [], threading.Event()
    box = outbox.Outbox("test", delivered.append)
    for number in range(outbox.MOST_WAITING + 5):
        box.put(number)
    threading.Thread(target=box.run, args=(stopping,)).start()
    box.flush(30)
    stopping.set()
    assert (box.dropped, delivered) == (5, list(range(5, outbox.MOST_WAITING + 5)))


def test_the_log_keeps_to_its_cap(bundle, tmp_path):
    with Served(*configured(tmp_path, bundle, "[log]", "file = 'log/e.jsonl'", "megabytes = 0.002")) as device:
        device.hear(scene(*TRAINED * 5))
        last = [device.next_json() for _ in range(20)][-1]
        wait_until(lambda: str(last["id"]) in "".join(x.read_text() for x in Path(tmp_path, "log").glob("*.jsonl")))
        ended = wait_until(lambda: [x for x in device.get("/api/events") if x["id"] == last["id"] and not x["ongoing"]])
    logs = sorted(Path(tmp_path, "log").iterdir())
    assert (
        1_000 < sum(x.stat().st_size for x in logs) <= 2_000
        and json.loads(logs[0].read_text().splitlines()[-1]) == ended[0]
    )


def test_a_full_disk_does_not_stop_detection(bundle, tmp_path):
    with Served(*configured(tmp_path, bundle)) as device:
        resource.prlimit(device.process.pid, resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
        device.hear(scene("siren", "knock"))
        assert [device.next_json()["label"] for _ in range(2)] == ["siren", "knock"]
        wait_until(lambda: device.get("/health")["receivers"]["state"]["problem"])
        assert "full" in wait_until(lambda: device.get("/health")["receivers"]["log"]["problem"])
        resource.prlimit(device.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_until(lambda: not device.get("/health")["receivers"]["log"]["waiting"])
    assert [json.loads(x)["label"] for x in (tmp_path / "state/events.jsonl").read_text().splitlines()] == [
        "siren",
        "knock",
    ]


def test_an_authority_made_as_mosquittos_manual_says_is_trusted_for_its_own_names(bundle, tmp_path):
    (authority, certificate), received = home_made_authority(tmp_path), queue.Queue()

    def take(request):
        received.put(json.loads(request.rfile.read(int(request.headers["content-length"])))["label"])
        request.send_response(200)
        request.end_headers()

    settings = "allow_anonymous true", f"certfile {certificate[0]}", f"keyfile {certificate[1]}"
    with Mosquitto(*settings) as broker, web_server(take, certificate) as hook:
        address = f"mqtts://localhost:{broker.start().port}"
        with pytest.raises(edgecil.EdgecilError, match=r"certificate verify failed.*--ca-file"):
            edgecil.fleet(broker=address)
        with pytest.raises(edgecil.EdgecilError, match="mismatch"):
            edgecil.fleet(broker=broker.address, ca_file=str(authority))
        lines = ["[mqtt]", f"broker = '{address}'", "ca_file = 'ca.crt'"]
        lines += ["[webhook]", f"url = 'https://{hook.replace('127.0.0.1', 'localhost')}/'", "ca_file = 'ca.crt'"]
        with Served(*configured(tmp_path, bundle, *lines)) as device:
            assert wait_until(lambda: edgecil.fleet(broker=address, ca_file=str(authority)))
            device.hear(scene("siren"))
            assert received.get(timeout=30) == "siren"


def test_events_that_the_broker_refuses_wait_until_it_takes_them(bundle, tmp_path):
    (rules := tmp_path / "rules").write_text("topic readwrite #\ntopic deny edgecil/devices/hall/events\n")
    with (
        Mosquitto("allow_anonymous true", f"acl_file {rules}") as broker,
        Subscriber(broker.start().port) as subscriber,
        Served(*configured(tmp_path, bundle, "[mqtt]", f"broker = '{broker.address}'")) as device,
    ):
        device.hear(scene("siren"))
        wait_until(lambda: "Not authorized" in (device.get("/health")["receivers"]["broker"]["problem"] or ""))
        assert device.get("/health")["receivers"]["broker"]["waiting"] == 1
        rules.write_text("topic readwrite #\n")
        broker.send_signal(signal.SIGHUP)
        assert subscriber.events.get(timeout=30)["label"] == "siren"
        wait_until(
            lambda: device.get("/health")["receivers"]["broker"] == {"problem": None, "waiting": 0, "dropped": 0}
        )


def test_queued_events_outlast_a_stop_and_a_kill_and_are_sent_once(bundle, tmp_path):
    posted = []

    def take(request):
        posted.append(json.loads(request.rfile.read(int(request.headers["content-length"])))["label"])
        request.send_response(200)
        request.end_headers()

    def started(hook):
        lines = "[mqtt]", f"broker = '{broker.address}'", "[webhook]", f"url = 'http://{hook}/'"
        return Served(*configured(tmp_path, bundle, *lines))

    def stop(device):
        device.process.terminate()
        assert device.process.wait(30) == 0

    with Mosquitto() as broker, web_server(take) as hook:
        with started(away := f"127.0.0.1:{free_port()}") as device:
            device.hear(scene("siren", "knock"))
            assert [device.next_json()["label"] for _ in range(2)] == ["siren", "knock"]
            stop(device)
        with started(away) as device:
            assert device.get("/health")["receivers"]["broker"]["waiting"] == 2
        with Subscriber(broker.start().port) as subscriber:
            for name, count in (("alarm", 3), ("buzzer", 4)):
                with started(hook) as device:
                    device.hear(scene(name))
                    wait_until(lambda count=count: len(posted) >= count and subscriber.events.qsize() >= count)
                    stop(device)
        assert [event["label"] for event in subscriber.events.queue] == posted == ["siren", "knock", "alarm", "buzzer"]


@pytest.mark.parametrize("changed", [(), ("-i", "other.wav")], ids=["the same settings", "other settings"])
def test_an_old_will_does_not_mark_a_working_device_offline(bundle, broker, tmp_path, changed):
    arguments, topic = (
        configured(tmp_path, bundle, "[mqtt]", f"broker = '{broker.address}'"),
        "edgecil/devices/hall/availability",
    )

    def said():
        return [payload for name, payload in subscriber.all.copy() if name == topic]

    with Subscriber(broker.port) as subscriber, Served(*arguments) as old:
        wait_until(said)
        # As after a power cut, the broker does not notice at once.
        old.process.send_signal(signal.SIGSTOP)
        with Served(*arguments, *changed) as new:
            wait_until(lambda: not new.get("/health")["receivers"]["broker"]["problem"])
            # Under the same id, the will comes before the new connection, and never after.
            if changed:
                old.process.kill()
            wait_until(lambda: "offline" in said() and said()[-1] == "online", 30 if changed else 10)


def test_an_alert_is_sent_with_its_id_while_the_sound_goes_on_and_its_end_follows(model, bundle, broker, tmp_path):
    model.teach("timer", [in_room(beeps(1_000, 0.5, 0.5), seed=seed) for seed in range(3)])
    audio, root = in_room(beeps(1_000, 0.5, 0.5, seconds=12), before=5), "edgecil/devices/hall"
    with (
        Subscriber(broker.port) as subscriber,
        Served(*configured(tmp_path, bundle, "[mqtt]", f"broker = '{broker.address}'")) as device,
    ):
        wait_until(lambda: subscriber.last.get(f"{root}/sources/pipe/sounds/timer") == "OFF")
        device.hear(audio[: 6 * 16_000])
        alert = subscriber.events.get(timeout=30)
        del alert["received"]
        assert (alert["label"], alert["ongoing"], alert["id"]) == ("timer", True, device.next_json()["id"])
        wait_until(lambda: [(x["id"], x["ongoing"]) for x in device.get("/api/events")] == [(alert["id"], True)])
        wait_until(lambda: subscriber.last[f"{root}/sources/pipe/sounds/timer"] == "ON")
        device.hear(audio[6 * 16_000 :])
        ended = json.loads(wait_until(lambda: subscriber.last.get(f"{root}/ended")))
        assert ended == alert | {"ongoing": False, "score": ended["score"], "end": pytest.approx(16.5, abs=0.5)}
        wait_until(lambda: device.get("/api/events") == [ended])
        wait_until(lambda: subscriber.last[f"{root}/sources/pipe/sounds/timer"] == "OFF")
        assert subscriber.events.empty() and [x.end for x in model.events()] == [ended["end"]]
        assert json.loads((tmp_path / "state/events.jsonl").read_text()) == ended


def test_home_assistant_gets_each_alert_and_switches_a_label_and_sets_its_sensitivity(bundle, broker, tmp_path):
    def entity(component, name):
        def described():
            configs = (json.loads(y) for x, y in subscriber.last.copy().items() if f"homeassistant/{component}/" in x)
            return next((config for config in configs if config["name"] == name), None)

        return wait_until(described)

    def command(control, value):
        subscriber.publish(control["command_topic"], value)
        wait_until(lambda: subscriber.last.get(control["state_topic"]) == value)

    lines = "labels = ['siren', 'knock']", "[mqtt]", f"broker = '{broker.address}'"
    with Subscriber(broker.port) as subscriber:
        subscriber.publish("edgecil/devices/hall/labels/knock/detection/set", "OFF", retain=True)
        with Served(*configured(tmp_path, bundle, *lines)) as device:
            alert, switch = entity("event", "alert"), entity("switch", "siren detection")
            sensitivity = entity("select", "knock sensitivity")
            assert alert["event_types"] == ["knock", "siren"] and "high" in sensitivity["options"]
            subscriber.publish(sensitivity["command_topic"], "loud")
            device.wait_for("no sensitivity named 'loud'")
            command(sensitivity, "high")
            command(switch, "OFF")
            assert device.get("/api/status")["thresholds"] == {"*": 0.4, "knock": 0.25}
            (event,) = device.events_in(scene("siren", "knock"))
            fired = json.loads(wait_until(lambda: subscriber.last.get(alert["state_topic"])))
            assert (fired["event_type"], fired["id"]) == ("knock", event["id"])
            assert device.request("/api/undo", {})[1] == {"undid": "switching 'siren' off"}
            wait_until(lambda: subscriber.last[switch["state_topic"]] == "ON")
