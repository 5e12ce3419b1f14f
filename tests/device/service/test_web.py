import http.server
import os
import re
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import pytest

import edgecil
from edgecil import EdgecilError
from edgecil_device.service.config import read_config
from support import cli, clip, clips, need
from support.parts import Served, wait_until


def test_another_website_can_neither_read_nor_change_it(model, bundle, state, browser):
    page = browser.new_page()
    model.teach("chime", clips("chime", 1))
    attempts = """async (device) => {
        await fetch(`${device}/api/undo`, {method: "POST", mode: "no-cors"}).catch(() => {});
        return await fetch(`${device}/api/events`).then(() => "read", () => "refused");
    }"""
    with (
        Served("-m", bundle, "-i", "-", "--state", state) as device,
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as other,
    ):
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/missing")
        assert page.evaluate(attempts, f"http://{device.host}") == "refused" and "chime" in model.labels
        other.shutdown()
        for header in ({"Host": "rebound.example"}, {"Origin": "null"}, {"Sec_Fetch_Site": "cross-site"}):
            assert device.request("/api/undo", {}, **header)[0] == 403
        assert device.request("/api/undo", {}) == (200, {"undid": "teaching 'chime'"})


def test_a_bad_request_names_its_cause_and_changes_nothing(bundle, state):
    with Served("-m", bundle, "-i", "-", "--state", state) as device:
        for method, path, body, code, cause in [
            ("POST", "/api/lesson", b"{", 400, "truncated"),
            ("POST", "/api/lesson", {"label": "a\nb"}, 400, "cannot be a label"),
            ("POST", "/api/lesson", {"label": "a", "source": "attic"}, 400, "no source named"),
            ("POST", "/api/lesson", b" " * 300_000, 413, "limit"),
            ("POST", "/api/events/7/correction", {}, 400, "not stored"),
            ("PUT", "/api/thresholds", {"siren": 7}, 400, "cannot be 7"),
            ("PUT", "/api/thresholds", {"sirene": 0.5}, 400, "Did you mean 'siren'"),
            ("PUT", "/api/domain", {"domain": "attic"}, 400, "no domain named"),
            ("POST", "/api/update", b"junk", 400, "no signed offer"),
            ("PUT", "/api/switches", {"siren": "off"}, 400, "Expected `bool | null`"),
            ("POST", "/api/redo", {}, 400, "nothing to redo"),
            ("DELETE", "/api/lessons/abc", None, 400, "removed already"),
            ("GET", "/api/history?since=yesterday", None, 400, "since"),
            ("GET", "/api/history?start=1-99999999999999999999", None, 400, "start"),
            ("GET", "/api/clips/7", None, 404, "no clip"),
            ("GET", "/api/nothing", None, 404, "no GET /api/nothing"),
            ("GET", "/api/undo", None, 405, "no GET /api/undo"),
        ]:
            found, answer = device.request(path, body, method)
            assert found == code and cause in answer["error"], answer
        assert device.request("/api/undo", {}) == (400, {"error": "There is nothing to undo."})
        assert device.keep_hearing().request("/api/lesson", {"label": "a"})[0] == 202
        assert "Another lesson" in device.request("/api/lesson", {"label": "b"})[1]["error"]
        device.request("/api/lesson", method="DELETE")
        wait_until(lambda: "Cancelled" in device.get("/api/status")["lesson"]["message"])
        device.hear(clip("alarm"))
        assert not edgecil.load(bundle, state).taught
        device.process.terminate()
        assert device.next_json()["label"] == "alarm" and device.process.wait(30) == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("treshold = 0.5", "Did you mean `threshold`"),
        ("port = 80", "another heading"),
        ("[web]\nhost = '0.0.0.0'", "needs a token"),
        ("name = hall", "not TOML"),
        ("web = 3", r"\[web\]"),
        ("[webhook]\nurl = 'file:///tmp/x'", "not an http"),
        ("[[source]]\nname = 'a'\n[[source]]\nname = 'a'", "same name"),
        ("labels = ['Dog']", "Did you mean 'dog'"),
        ("[source]\ndomain = 'attic'", "no domain named"),
        ("[mqtt]\nbroker = 'http://x'", "address cannot be read"),
        ("trust = ['abc']", "not a public key"),
    ],
)
def test_a_mistake_in_the_configuration_is_named_before_anything_starts(tmp_path, text, cause):
    (tmp_path / "device.toml").write_text(text)
    with pytest.raises(EdgecilError, match=cause):
        edgecil.serve(tmp_path / "device.toml")


def test_a_configuration_from_notepad_reads_the_same(tmp_path):
    text = "model = 'home'\nthreshold = { dog = 0.6 }\n[web]\nport = 81\n"
    (tmp_path / "a.toml").write_text(text)
    (tmp_path / "b.toml").write_text(text.replace("81", '"81"'), "utf-8-sig", newline="\r\n")
    assert read_config(tmp_path / "a.toml") == read_config(tmp_path / "b.toml")
    assert read_config(tmp_path / "a.toml").model == str(tmp_path / "home")


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in cli("serve", "-i", "-", "--port", taken.getsockname()[1], code=1).stderr


def test_systemd_takes_the_unit_and_hears_that_it_is_ready(bundle, tmp_path):
    need(shutil.which("systemd-analyze"), "systemd is not installed")
    (config := tmp_path / '100% "$HOME".toml').write_text("")
    cli("unit", config, "-o", tmp_path / "edgecil.service")
    assert '100%% \\x22$$HOME\\x22.toml"' in (tmp_path / "edgecil.service").read_text()
    checked = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / "edgecil.service"], capture_output=True, text=True
    )
    assert not checked.returncode and "edgecil" not in checked.stderr
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0edgecil-unit-{os.getpid()}")
        systemd.settimeout(30)
        with Served("-m", bundle, "-i", "-", env=os.environ | {"NOTIFY_SOCKET": f"@edgecil-unit-{os.getpid()}"}):
            wait_until(lambda: systemd.recv(99) == b"READY=1")


def test_two_services_on_one_state_keep_each_others_settings(bundle, tmp_path):
    def serve(name):
        (tmp_path / f"{name}.toml").write_text(f"name = '{name}'")
        return Served(tmp_path / f"{name}.toml", "-m", bundle, "-i", "-")

    def thresholds(device):
        return {label: value for label, value in device.get("/api/status")["thresholds"].items() if value != 0.4}

    with serve("hall") as hall, serve("hall") as twin, serve("gate") as gate:
        for device, change in ((hall, {"siren": 0.6}), (gate, {"siren": 0.7}), (twin, {"knock": 0.8})):
            assert device.request("/api/thresholds", change, "PUT")[0] == 200
        wait_until(lambda: thresholds(hall) == {"siren": 0.6, "knock": 0.8})
    with serve("hall") as hall, serve("gate") as gate:
        assert [thresholds(hall), thresholds(gate)] == [{"siren": 0.6, "knock": 0.8}, {"siren": 0.7}]


def test_the_unit_runs_the_model_that_serve_would(bundle, two_domains, tmp_path, monkeypatch):
    monkeypatch.chdir(bundle.parent)
    monkeypatch.setenv("EDGECIL_MODEL", bundle.name)
    assert f'"--model" "{bundle}"' in cli("unit").stdout
    (config := tmp_path / "device.toml").write_text(f"model = '{two_domains}'")
    assert "--model" not in cli("unit", config).stdout
    for arguments, domains in (((), 1), ((config,), 2), ((config, "-m", bundle), 1)):
        with Served(*arguments, "-i", "-") as device:
            status = device.get("/api/status")
            assert (len(status["domains"]), len(status["labels"])) == (domains, 4)
    monkeypatch.setenv("EDGECIL_TOKEN", "hunter2")
    assert "under [web]" in cli("unit", config, code=1).stderr


def test_a_service_loads_no_web_server_until_someone_connects_and_no_client_that_it_does_not_use(bundle):
    def loaded():
        return set(re.findall(r"_asyncio|_ssl|_sodium|bit_generator", Path(f"/proc/{pid}/maps").read_text()))

    with Served("-m", bundle, "-i", "-") as device:
        pid = device.process.pid
        device.hear(clip("siren"))
        assert device.next_json()["label"] == "siren" and not loaded()
        assert device.get("/api/status")["labels"] and "_asyncio" in loaded()
