"""`serve` and a fleet, against the same real parts that the tests use."""

import multiprocessing
import os
import re
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import sync_playwright

import edgecil
import support
from edgecil.demos import sounds
from edgecil_device.updates.installer import Installer
from support import parts
from tools.benchmarks.simulated import simulated_device
from tools.benchmarks.timing import report, seconds

WEEK_MINUTES = 7 * 24 * 60


class ServiceBenchmarks:
    def __init__(self, folder: Path) -> None:
        self._folder, self._rng = folder, np.random.default_rng(0)
        self._scene = sounds.scene(["chime"], self._rng, 6.4)

    def recovery(self) -> None:
        """From each fault until /health shows it, and from the part's return until it is in use again."""
        with parts.SoundServer() as sound, parts.Camera(self._scene) as camera, parts.Mosquitto() as broker:
            os.environ.update(PULSE_SERVER=sound.environment["PULSE_SERVER"])
            sources = [
                f"[[source]]\nname = '{x}'\ninput = '{y}'"
                for x, y in (("microphone", "pulse"), ("camera", camera.address))
            ]
            with self._served(*sources, "[mqtt]", f"broker = '{broker.address}'") as device:

                def until(part: str, working: bool) -> float:
                    def found() -> bool:
                        health = device.get("/health")
                        return working == ((health["sources"] | health["receivers"])[part]["problem"] is None)

                    return seconds(partial(parts.wait_until, found))

                servers = {
                    "microphone": (sound, lambda: sound.start().hum()),
                    "camera": (camera, camera.start),
                    "broker": (broker, broker.start),
                }
                for name, (server, start) in servers.items():
                    faults: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {"killed": (server.kill, start)}
                    if name != "broker":
                        faults["frozen"] = (
                            partial(server.send_signal, signal.SIGSTOP),
                            partial(server.send_signal, signal.SIGCONT),
                        )
                    start()
                    report(f"{name}, started late: in use after", until(name, True), "s", at_most=10)
                    for fault, (fail, mend) in faults.items():
                        fail()
                        report(f"{name}, {fault}: noticed after", until(name, False), "s", at_most=5)
                        time.sleep(6)
                        mend()
                        report("  in use again after", until(name, True), "s", at_most=10)

    def latency(self) -> None:
        """From writing the last sample of the deciding window until a subscriber has the event."""
        with (
            parts.Mosquitto() as broker,
            parts.Subscriber(broker.start().port) as subscriber,
            self._served("[source]", "input = '-'", "[mqtt]", f"broker = '{broker.address}'") as device,
        ):
            parts.wait_until(lambda: not device.get("/health")["receivers"]["broker"]["problem"])
            delays = []
            for step in np.tile(self._scene, 21).reshape(-1, 5_120):
                written = time.perf_counter()
                device.hear(step)
                time.sleep(0.08)
                delays += [subscriber.events.get()["received"] - written for _ in range(subscriber.events.qsize())]
        report(f"from the window's end to MQTT, median of {len(delays)}", 1e3 * float(np.median(delays)), "ms")
        report("  the slowest", 1e3 * max(delays), "ms", at_most=50)

    def history(self) -> None:
        """100,000 events over ten weeks: the requests, and the page in Chromium until it shows them."""
        now, state = datetime.now(UTC), Path(self._new())
        labels = [f"sound {int(x)}" for x in self._rng.exponential(3, 997)]
        parts.write_log(state, [now - timedelta(minutes=x) for x in range(100_000, 0, -1)], labels)
        started = time.perf_counter()
        with parts.Served("-i", "-", "--state", state) as device, sync_playwright() as playwright:
            report("the first start, which reads a log of 100,000 events", time.perf_counter() - started, "s")
            day = f"since={now - timedelta(days=1):%FT%TZ}"
            for path in ("", "?label=none", "?start=1790000000000-0", f"/counts?{day}", "/counts", ".csv"):
                took = np.median([seconds(partial(device.get, f"/api/history{path}")) for _ in range(5)])
                report(f"  /api/history{path}", 1e3 * float(took), "ms", at_most=None if path == ".csv" else 200)
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

            def shown(act: Callable[[], object], total: str) -> None:
                act()
                page.wait_for_function("x => total.textContent.includes(x) && heard.children.length > 50", arg=total)

            opening = partial(page.goto, f"http://{device.host}/#history")
            report("  the page, until it shows a day", seconds(partial(shown, opening, "events")), "s", at_most=1)
            all_days = partial(page.select_option, "#period", "all")
            report("  and then all days", seconds(partial(shown, all_days, "100,000")), "s", at_most=1)

    def endurance(self) -> None:
        """A week of audio with an event a minute, and then eight cameras on one core."""
        minute = np.concatenate((self._scene, parts.room(60 - len(self._scene) / sounds.RATE)))
        with (
            parts.Mosquitto() as broker,
            self._served("[source]", "input = '-'", "[mqtt]", f"broker = '{broker.start().address}'") as device,
        ):
            sizes, pcm = [], parts.as_pcm(minute)
            for number in range(1, WEEK_MINUTES + 1):
                device.process.stdin.write(pcm)
                if not number % (WEEK_MINUTES // 7):
                    device.get("/api/live"), device.get("/metrics")
                    sizes.append(
                        int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{device.process.pid}/status").read_text())[0])
                        / 1024
                    )
            source = device.get("/health")["sources"]["pipe"]
        report(f"memory after a week, {sizes[-1]:.0f} MB, against after a day", sizes[-1] / sizes[0], "x", at_most=1.05)
        report(f"  audio dropped of {source['seconds'] / 86_400:.1f} days", source["dropped_seconds"], "s")
        with parts.Camera(self._scene) as camera:
            one_core = partial(os.sched_setaffinity, 0, [max(os.sched_getaffinity(0))])
            with self._served(*[f"[[source]]\ninput = '{camera.start().address}'"] * 8, preexec_fn=one_core) as device:
                parts.wait_until(lambda: device.get("/health")["healthy"])
                before = _cpu_seconds(device.process.pid)
                time.sleep(20)
                report(
                    "eight cameras, the starter: share of one core",
                    (_cpu_seconds(device.process.pid) - before) / 20 * 100,
                    "%",
                    at_most=100,
                )
                report(
                    "  audio dropped", sum(x["dropped_seconds"] for x in device.get("/health")["sources"].values()), "s"
                )

    def fleet(self) -> None:
        """A TC-ResNet-8 adapter to 20 and to 200 devices, a fifth of them offline at first. All share this machine."""
        data = sounds.write_dataset(self._folder / "fleet-data", support.TRAINED, 10, self._rng)
        cellar, key = support.write_muffled(self._folder / "fleet-cellar", support.TRAINED, 8), edgecil.keygen()
        bundle = os.fspath(edgecil.export(run := edgecil.train(data, self._new()), self._new()))
        update = edgecil.export(
            edgecil.adapt(run, cellar, domain="cellar", batches=20), self._folder / "cellar.update", domain="cellar"
        )
        times = [self._push_to(count, bundle, update.path, key) for count in (20, 200)]
        report("  ten times the devices", times[1] / times[0], "x", at_most=10)

    def _push_to(self, count: int, bundle: str, update: str, key: str) -> float:
        context, groups = multiprocessing.get_context("spawn"), np.array_split(np.arange(count), 4)
        with parts.Mosquitto() as broker:
            address, pipes = broker.start().address, [context.Pipe() for _ in groups]
            for group, (_, theirs) in zip(groups, pipes, strict=True):
                context.Process(
                    target=_devices, args=(group, bundle, self._new(), key, address, theirs), daemon=True
                ).start()

            def fleet_is(online: int, updated: int) -> bool:
                time.sleep(0.2)
                reports = edgecil.fleet(broker=address)
                return (len(reports), sum(x.online for x in reports), sum(x.revision > 0 for x in reports)) == (
                    count,
                    online,
                    updated,
                )

            def tell(word: str) -> None:
                for ours, _ in pipes:
                    ours.send(word)

            parts.wait_until(partial(fleet_is, count, 0), 120)
            tell("leave")
            parts.wait_until(partial(fleet_is, online := count * 4 // 5, 0), 120)
            took = seconds(partial(edgecil.push, update, broker=address))
            if not fleet_is(online, online):
                raise SystemExit("Not every online device took the update.")
            report(f"push to {online} online devices of {count}", took, "s", at_most=5)
            tell("return")
            report(
                "  all on the new revision, from the others' return",
                seconds(partial(parts.wait_until, partial(fleet_is, count, count))),
                "s",
            )
            tell("end")
        return took

    def _served(self, *lines: str, **options: Any) -> Any:
        (config := Path(self._new(), "device.toml")).write_text("\n".join(["state = '.'", *lines]))
        edgecil.load(state=config.parent).teach("chime", support.clips("chime"))
        return parts.Served(config, **options)

    def _new(self) -> str:
        return tempfile.mkdtemp(dir=self._folder)


def _devices(numbers: list[int], bundle: str, folder: str, key: str, broker: str, orders: Connection) -> None:
    models = {number: edgecil.load(bundle, f"{folder}/{number}") for number in numbers}
    turn, receive = threading.Lock(), Installer.receive

    def in_turn(*arguments: Any) -> bool:
        """Many installs at once in one process would spend most of their time in the kernel, on fresh memory."""
        with turn:
            return receive(*arguments)

    Installer.receive = in_turn  # type: ignore[method-assign, assignment]
    with ExitStack() as staying, ExitStack() as leaving:
        for number, model in models.items():
            edgecil.trust(key, f"{folder}/{number}")
            (staying if number % 5 else leaving).enter_context(simulated_device(model, broker, f"pi{number}"))
        orders.recv()
        leaving.close()
        orders.recv()
        for number in (number for number in numbers if not number % 5):
            staying.enter_context(simulated_device(models[number], broker, f"pi{number}"))
        orders.recv()
        os._exit(0)


def _cpu_seconds(process: int) -> float:
    return sum(map(int, Path(f"/proc/{process}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")
