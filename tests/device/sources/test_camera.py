import json
import signal
import socket
import socketserver
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

import edgecil
from edgecil import AudioError, EdgecilError
from edgecil.demos import sounds
from edgecil_device.sources import camera
from support import Running, cli, rng
from support.encoding import encode
from support.parts import (
    Camera,
    Served,
    Subscriber,
    free_port,
    home_made_authority,
    self_signed,
    wait_until,
    web_server,
)

SCENE = sounds.scene(["siren", "buzzer"], rng())


def sending(data, delay=0, with_length=False):
    def answer(request):
        time.sleep(delay)
        request.send_response(200)
        if with_length:
            request.send_header("Content-Length", len(data))
        request.end_headers()
        request.wfile.write(data)

    return answer


def heard_until_it_breaks_off(model, address, **options):
    labels = []
    with pytest.raises(AudioError, match="no more audio"):
        for event in model.listen(address, **options):
            labels.append(event.label)
    return labels


@pytest.fixture
def mp3(tmp_path):
    return encode(tmp_path / "a.mp3", SCENE, "mp3", 48_000).read_bytes()


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp3", "mp3"), ("a.aac", "aac"), ("a.opus", "libopus"), ("a.wav", "pcm_alaw")]
)
def test_an_http_stream_is_heard(model, tmp_path, name, codec):
    with web_server(sending(encode(tmp_path / name, SCENE, codec, 48_000).read_bytes())) as host:
        assert heard_until_it_breaks_off(model, f" HTTP://{host}/{name}") == ["siren", "buzzer"]


def test_a_file_on_a_web_server_is_heard_once(model, bundle, mp3):
    with web_server(sending(mp3, with_length=True)) as host:
        assert [event.label for event in model.listen(f"http://{host}/")] == ["siren", "buzzer"]
        with Served("-m", bundle, "-i", f"http://{host}/") as device:
            wait_until(lambda: "has ended" in (device.get("/health")["problem"] or ""))


def test_a_stream_outlives_a_bad_packet_and_a_change_of_format_and_has_channels(model, tmp_path):
    first = encode(tmp_path / "a.mp3", np.c_[SCENE[96_000:], SCENE[:96_000]], "mp3", 44_100).read_bytes()
    second = encode(tmp_path / "b.mp3", np.c_[SCENE[:96_000], SCENE[96_000:]], "mp3", 48_000).read_bytes()
    with web_server(sending(first + second)) as host:
        assert heard_until_it_breaks_off(model, f"http://{host}/", channel=2) == ["siren", "buzzer"]


def test_a_camera_may_take_six_seconds_and_one_that_never_answers_is_not_blamed_on_its_password(
    model, mp3, monkeypatch
):
    with web_server(sending(mp3, delay=6)) as host:
        assert heard_until_it_breaks_off(model, f"http://{host}/") == ["siren", "buzzer"]
        monkeypatch.setattr(camera, "OPEN_SECONDS", 0.3)
        with pytest.raises(AudioError, match="does not answer") as caught:
            list(model.listen(f"http://{host}/"))
    assert "password" not in str(caught.value)


def test_ctrl_c_does_not_wait_for_a_camera():
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        Running("listen", "-i", f"rtsp://127.0.0.1:{mute.getsockname()[1]}/") as listen,
        mute.accept()[0],
    ):
        listen.process.send_signal(signal.SIGINT)
        assert listen.process.wait(camera.OPEN_SECONDS / 2) == 0


@contextmanager
def camera_with_codec(codec):
    description = (
        f"v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=x\r\nt=0 0\r\nm=audio 0 RTP/AVP 97\r\na=rtpmap:97 {codec}/8000\r\n"
    )

    class Rtsp(socketserver.StreamRequestHandler):
        def handle(self):
            while lines := [line.decode() for line in iter(lambda: self.rfile.readline().strip(), b"")]:
                body = description if lines[0].startswith("DESCRIBE") else ""
                headers = [line for line in lines if line.startswith(("CSeq", "Transport"))]
                headers += ["Session: 1", f"Content-Length: {len(body)}"]
                self.wfile.write("\r\n".join(["RTSP/1.0 200 OK", *headers, "", body]).encode())
                if lines[0].startswith("PLAY"):
                    return

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Rtsp) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"rtsp://127.0.0.1:{server.server_address[1]}/"
        server.shutdown()


def test_a_camera_with_an_unknown_codec_is_named_and_the_other_sources_go_on(bundle):
    with camera_with_codec("X-VENDOR") as address, Served("-m", bundle, "-i", address, "-i", "-") as device:
        wait_until(lambda: "codec" in device.get("/health")["sources"]["camera1"]["problem"])
        device.hear(SCENE)
        assert device.next_json()["source"] == "pipe2"


@pytest.mark.parametrize("extensions", [(), ("basicConstraints=CA:FALSE", "subjectAltName=DNS:camera.local")])
def test_a_cameras_own_certificate_is_trusted_once_it_is_named(model, tmp_path, extensions):
    own, (other, _) = self_signed(tmp_path / "own.pem", *extensions), self_signed(tmp_path / "other.pem", *extensions)
    with Camera(sounds.scene(["siren"], rng(), 6, 1), own) as door:
        door.start()
        for ca_file in (None, str(other)):
            with pytest.raises(AudioError, match=r"certificate is not trusted.*--ca-file"):
                next(model.listen(door.secure_address, ca_file=ca_file))
        assert next(model.listen(door.secure_address, ca_file=str(own[0]))).label == "siren"


def test_an_authoritys_certificate_must_name_the_host(model, mp3, tmp_path):
    authority, certificate = home_made_authority(tmp_path)
    with web_server(sending(mp3), certificate) as host:
        address = f"https://{host.replace('127.0.0.1', 'localhost')}/"
        assert heard_until_it_breaks_off(model, address, ca_file=str(authority)) == ["siren", "buzzer"]
        with pytest.raises(AudioError, match="mismatch"):
            next(model.listen(f"https://{host}/", ca_file=str(authority)))


def addresses(host):
    starts = ("http://", "https://", "rtmp://", "rstp://", "rtsp:/", "rtsp//", " rtsp://", "RTSP://", "")
    ends = ("/live?password=a@hunter2", "/user=a_password=hunter2", "/hunter2.mp4", "/a.wav?token=hunter2")
    return [
        *(f"{start}admin:hunter2@{host}/a{end}" for start in starts for end in ("", ".mp4")),
        *(f"rtsp://{host}{end}" for end in ends),
        *(f"{host}{end}" for end in ends[:2]),
        f"rtsp://a:hunter2 hunter2@{host}/",
        f"rtsp://{host}/hunter2@{host}/",
    ]


def test_no_address_reaches_the_health_the_log_or_the_broker(broker, tmp_path):
    lines = ["name = 'hall'", "[mqtt]", f"broker = '{broker.address}'"]
    lines += [f"[[source]]\ninput = '{address}'" for address in addresses(f"127.0.0.1:{free_port()}")]
    (tmp_path / "device.toml").write_text("\n".join(lines))
    with Subscriber(broker.port) as subscriber, Served(tmp_path / "device.toml") as device:
        wait_until(lambda: "no audio yet" not in device.get("/health")["problem"])
        report = wait_until(
            lambda: [x for x in edgecil.fleet(broker=broker.address) if "no audio yet" not in x.problem]
        )
        log = [device.wait_for(": ") for _ in lines[3:]]
        shown = json.dumps([device.get("/api/status"), device.get("/metrics"), str(report), log, subscriber.all])
    assert "hunter2" not in shown and "Connection refused" in report[0].problem


def test_no_message_repeats_an_address_wherever_it_was_typed():
    host = f"127.0.0.1:{free_port()}"
    address, model = f"rtsp://admin:hunter2@{host}/a", edgecil.load()
    for typed in (
        *(("listen", address), ("serve", address), ("classify", address), ("teach", "x", address)),
        *(("evaluate", address), ("inspect", address), ("fleet", address), ("listen", "--rate", address)),
        *(("fleet", "--broker", f"mqtt://{host}/hunter2@{host}"), ("doctor", "-i", address)),
    ):
        result = cli(*typed, code=2 if typed[0] == "listen" else 1)
        assert "hunter2" not in result.stdout + result.stderr
    for address in addresses(host):
        with pytest.raises(EdgecilError) as caught:
            next(model.listen(address))
        assert "hunter2" not in repr((caught.value, caught.value.__cause__, caught.value.__context__))
