"""Real parts for the tests to run against, all on this machine's loopback."""

import contextlib
import http.server
import itertools
import json
import os
import queue
import re
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import av
import numpy as np
import soxr
from paho.mqtt import client as mqtt

from edgecil.demos import sounds
from support import Running, need, rng


def wait_until(condition, seconds=30):
    """Returns the condition's value. The limit is generous: it ends a hang, and does not time anything."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Server:
    """A program that can be killed, frozen and started again."""

    process = None

    def start(self):
        self.process = subprocess.Popen(
            self.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=self.folder
        )
        wait_until(self.answers)
        return self

    def answers(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def send_signal(self, number):
        self.process.send_signal(number)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)


def children_of(process):
    """The numbers of the processes that any of its threads has started."""
    lists = Path(f"/proc/{process}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


class SoundServer(Server):
    """PulseAudio, whose microphone hears what is played."""

    def __init__(self, channels=1):
        need(shutil.which("pulseaudio") and shutil.which("paplay"), "PulseAudio is not installed")
        # A socket's path must be short.
        self.folder, self._players = tempfile.mkdtemp(), []
        self.environment = {
            "HOME": self.folder,
            "XDG_RUNTIME_DIR": self.folder,
            "PULSE_SERVER": f"unix:{self.folder}/s",
        }
        self.command = [
            *("pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1", "--use-pid-file=no", "--disable-shm"),
            *("-L", f"module-native-protocol-unix socket={self.folder}/s"),
            *("-L", f"module-null-sink sink_name=mic rate=48000 channels={channels} norewinds=1"),
        ]

    def answers(self):
        assert self.process.poll() is None
        return not subprocess.run(["pactl", "info"], capture_output=True).returncode

    def play(self, samples):
        path = sounds.write_wav(
            Path(self.folder, f"{time.monotonic_ns()}.wav"), soxr.resample(samples, 16_000, 48_000), 48_000
        )
        self._players.append(subprocess.Popen(["paplay", "-d", "mic", "--no-remap", path], stderr=subprocess.DEVNULL))
        return self._players[-1]

    def hum(self):
        return self.play(room(120))

    def __exit__(self, *_):
        for player in self._players:
            player.kill()
            player.wait()
        super().__exit__()


class Mosquitto(Server):
    def __init__(self, *settings):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        need(program, "Mosquitto is not installed")
        self.folder, self.port = tempfile.mkdtemp(), free_port()
        self.address, self.command = f"127.0.0.1:{self.port}", [program, "-c", "broker.conf"]
        lines = [
            "user root",
            f"listener {self.port} 127.0.0.1",
            *(settings or ["allow_anonymous true"]),
        ]
        Path(self.folder, "broker.conf").write_text("\n".join(lines) + "\n")


class Subscriber:
    """Keeps the last message of every topic, and queues the events."""

    def __init__(self, port, prepare=lambda client: None):
        self.last, self.all, self.events, subscribed = {}, [], queue.Queue(), threading.Event()
        client = self._client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        prepare(client)
        client.on_connect = lambda *_: client.subscribe([("homeassistant/#", 0), ("edgecil/devices/#", 0)])
        client.on_subscribe, client.on_message = lambda *_: subscribed.set(), self._keep
        client.connect("127.0.0.1", port)
        client.loop_start()
        assert subscribed.wait(30)

    def publish(self, topic, payload, retain=False):
        self._client.publish(topic, payload, 1, retain).wait_for_publish(30)

    def _keep(self, _, __, message):
        self.last[message.topic] = message.payload.decode()
        self.all.append((message.topic, message.payload.decode()))
        if message.topic.endswith("/events"):
            self.events.put(json.loads(message.payload) | {"received": time.perf_counter()})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()


class Camera(Server):
    """MediaMTX, fed `samples` over and over in real time, as AAC. Watching it takes a password."""

    def __init__(self, samples, certificate=None):
        need(platforms := os.environ.get("EDGECIL_PLATFORMS"), "EDGECIL_PLATFORMS does not name a prepared folder")
        self.folder, self.port, self._samples = tempfile.mkdtemp(), free_port(), samples
        self.command = [f"{platforms}/camera/bin/mediamtx", "camera.yml"]
        self.address = f"rtsp://admin:hunter2@127.0.0.1:{self.port}/door"
        settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [
                {"user": "admin", "pass": "hunter2", "permissions": [{"action": "publish"}, {"action": "read"}]}
            ],
            "paths": {"door": {}},
        }
        if certificate:
            port, (file, key) = free_port(), map(str, certificate)
            settings |= {"rtspEncryption": "optional", "rtspsAddress": f"127.0.0.1:{port}"}
            settings |= {"rtspServerCert": file, "rtspServerKey": key}
            self.secure_address = f"rtsps://admin:hunter2@127.0.0.1:{port}/door"
        Path(self.folder, "camera.yml").write_text(json.dumps(settings))

    def start(self):
        super().start()
        output = av.open(self.address, "w", "rtsp", options={"rtsp_transport": "tcp"})
        stream = output.add_stream("aac", 16_000, layout="mono")
        output.start_encoding()
        threading.Thread(target=self._publish, args=(output, stream), daemon=True).start()
        return self

    def _publish(self, output, stream):
        started, sent = time.monotonic(), 0
        try:
            with output:
                while True:
                    frame = av.AudioFrame.from_ndarray(
                        self._samples.take(range(sent, sent + 1_024), mode="wrap")[None], "fltp", "mono"
                    )
                    frame.rate, frame.pts, sent = 16_000, sent, sent + 1_024
                    output.mux(stream.encode(frame))
                    time.sleep(max(started + sent / 16_000 - time.monotonic(), 0))
        except (av.FFmpegError, OSError):
            return


@contextlib.contextmanager
def web_server(answer, certificate=None):
    """Calls `answer` with each request's handler, and gives the host and port."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(OSError):
                answer(self)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def openssl(*arguments):
    subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True)


def self_signed(path, *extensions):
    """As a camera makes its own. Returns the certificate and its key."""
    added = [word for extension in extensions for word in ("-addext", extension)]
    openssl(
        "req", "-x509", "-nodes", "-subj", "/CN=IPCamera", *added, "-out", path, "-keyout", path.with_suffix(".key")
    )
    return path, path.with_suffix(".key")


def home_made_authority(folder):
    """As `man mosquitto-tls` says. Returns its certificate, and a certificate and key that it signed for localhost."""
    authority, certificate, key, request = (folder / x for x in ("ca.crt", "server.crt", "server.key", "server.csr"))
    files = "-keyout", folder / "ca.key", "-out", authority
    openssl("req", "-new", "-x509", "-days", 9, "-extensions", "v3_ca", "-nodes", "-subj", "/CN=home", *files)
    openssl("req", "-new", "-nodes", "-subj", "/CN=localhost", "-keyout", key, "-out", request)
    signer = "-CA", authority, "-CAkey", folder / "ca.key", "-CAcreateserial"
    openssl("x509", "-req", "-in", request, *signer, "-out", certificate, "-days", 9)
    return authority, (certificate, key)


def room(seconds):
    return sounds.ROOM_LEVEL * rng().standard_normal(round(seconds * sounds.RATE), np.float32)


def as_pcm(samples):
    return (samples * 32767).astype("<i2").tobytes()


def write_log(state, times, labels=("knock", "siren"), sources=("hall", "gate", "gate")):
    """A service's log, with an event of 2 s at each of these moments. The labels and the sources take turns."""
    state.mkdir(exist_ok=True)
    with (state / "events.jsonl").open("w") as file:
        for moment, label, source in zip(times, itertools.cycle(labels), itertools.cycle(sources)):
            fields = {"label": label, "score": 0.9, "start": 1, "end": 3, "domain": "base", "source": source}
            stamps = {"id": round(1_000 * moment.timestamp()), "time": moment.isoformat()}
            file.write(json.dumps(fields | stamps) + "\n")


def configured(folder, bundle, *lines):
    """The arguments of a service on a pipe."""
    (folder / "device.toml").write_text("\n".join(["name = 'hall'", "state = 'state'", *lines]))
    return folder / "device.toml", "-m", bundle, "-i", "-"


def scene(*names):
    return sounds.scene(names, rng(), spacing=9)


class Served(Running):
    """`edgecil serve`, on a port of its own."""

    def __init__(self, *arguments, token=None, **options):
        super().__init__("serve", "--port", 0, "--json", *arguments, stdin=subprocess.PIPE, **options)
        self.host = "127.0.0.1:" + re.search(r":(\d+)/", self.wait_for("The page is at"))[1]
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._writing = threading.Lock()

    def request(self, path, body=None, method=None, **headers):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = self._headers | {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            response = urllib.request.urlopen(
                urllib.request.Request(f"http://{self.host}{path}", data, headers, method=method)
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            data, kind = response.read(), response.headers["content-type"]
        return response.status, json.loads(data) if "json" in kind else data if "audio" in kind else data.decode()

    def get(self, path):
        return self.request(path)[1]

    def hear(self, samples):
        with self._writing:
            self.process.stdin.write(as_pcm(samples))
            self.process.stdin.flush()

    def events_in(self, samples, count=1):
        """The latest that many, oldest first, once they are over."""
        self.hear(samples)
        last = [self.next_json() for _ in range(count)][-1]["id"]
        wait_until(lambda: any(x["id"] == last and not x["ongoing"] for x in self.get("/api/events")))
        return self.get("/api/events")[:count][::-1]

    def lesson(self, label, takes):
        """Gives its outcome."""
        assert self.request("/api/lesson", {"label": label, "takes": len(takes)})[0] == 202
        return self.give_takes(takes)

    def give_takes(self, takes):
        def lesson():
            return self.get("/api/status")["lesson"]

        wait_until(lambda: self.hear(room(0.3)) or "(1 of" in lesson()["message"])
        for take in takes:
            self.hear(np.concatenate((take, room(2))))
        wait_until(lambda: lesson()["state"] != "recording")
        return lesson()

    def keep_hearing(self, source=None):
        """Room noise, until `quiet` is set."""
        self.quiet = threading.Event()

        def feed():
            while not self.quiet.wait(0.1) and self.process.poll() is None:
                with contextlib.suppress(OSError):
                    self.hear(room(0.1))

        threading.Thread(target=feed, daemon=True).start()
        wait_until(lambda: (self.get("/health")["sources"][source] if source else self.get("/health"))["healthy"])
        return self
