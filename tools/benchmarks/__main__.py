"""Measures the speed figures in docs/results.md, each beside its peer and its target. Linux only.

python -m tools.benchmarks [NAME]...

    headline  live
    streams   decision  pretrained  startup  teach  domains  cnn14
    verbs     classifying  learning  workstation  scale  breadth
    service   recovery  latency  history  endurance  fleet

With no names it runs them all. It needs the public data, and what the tests need.
"""

import compileall
import ctypes
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import msgspec
import numpy as np

import edgecil
from edgecil.demos import sounds
from edgecil.training.network import Network
from edgecil_core.domains.domain import BASE
from edgecil_core.domains.feature_map import FeatureMap
from edgecil_core.formats.bundle import FORMATS
from edgecil_core.formats.run import Run
from edgecil_core.network.architectures import ARCHITECTURES
from edgecil_core.network.backbone import FloatStream
from edgecil_core.types import Floats
from edgecil_export.export import build_bundle
from tools.accuracy import scenes
from tools.benchmarks import peers
from tools.benchmarks.live import LiveBenchmarks
from tools.benchmarks.scanning import ScanBenchmarks
from tools.benchmarks.service import ServiceBenchmarks
from tools.benchmarks.taught import TaughtBenchmarks
from tools.benchmarks.timing import EDGECIL, Decide, peak_megabytes, race, report, seconds
from tools.benchmarks.verbs import VerbBenchmarks

DATA = Path(__file__).parents[3] / "shared" / "data"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Benchmarks:
    def __init__(self, folder: Path) -> None:
        self._folder, self._rng = folder, np.random.default_rng(0)

    def decision(self) -> None:
        """TC-ResNet-8, a 3 s window every 0.1 s, from samples to scores."""
        deciders: dict[str, Decide] = {x: self._load(self._bundle, engine=x).stream().push for x in FORMATS}
        deciders["peer"] = peers.mfcc_and_tc_resnet(self._folder)
        for mode, count, pause in (("back to back", 500, 0), ("paced", 10, 0.1)):
            chunks = dict.fromkeys(FORMATS, self._chunks(1_600, count)) | {
                "peer": self._chunks(48_000, count // 10 + 9)
            }
            times = race(deciders, chunks, 5 if pause else 15, pause)
            report(f"decision, {mode}: peer", times["peer"], "µs")
            for engine, target in (("onnx", 15), ("tflite", 20)):
                report(f"decision, {mode}: {engine}", times[engine], "µs")
                report("  times less CPU", times["peer"] / times[engine], "x", None if pause else target)

    def pretrained(self) -> None:
        """YAMNet every 0.48 s beside the stock file, and the starter. All are for the same length of audio."""
        deciders: dict[str, Decide] = {x: self._load(self.yamnet, engine=x).stream(0.48).push for x in FORMATS}
        deciders |= {f"starter, {x}": self._load(None, engine=x).stream().push for x in FORMATS}
        deciders["stock"] = peers.stock_yamnet(DATA)
        audio = scenes.read(next((DATA / "urbansound8k/audio/fold3").iterdir()))
        for mode, count, pause in (("back to back", 100, 0), ("paced", 4, 0.48)):
            chunks = {x: list(np.resize(audio, (count, 15_600 if x == "stock" else 7_680))) for x in deciders}
            times = race(deciders, chunks, 3 if pause else 25, pause)
            for name, microseconds in times.items():
                report(f"0.48 s of audio, {mode}: {name}", microseconds, "µs")
                if name != "stock":
                    report("  times less CPU", times["stock"] / microseconds, "x", None if pause else 2)

    def startup(self) -> None:
        """`edgecil listen` on standard input: until it is ready, and its peak memory."""
        minute = self._folder / "minute.pcm"
        minute.write_bytes((sounds.scene(["alarm", "knock"] * 5, self._rng) * 32767).astype("<i2").tobytes())
        for engine in FORMATS:
            listen = ["listen", "-i", "-", "-m", str(self._bundle), "--state", self._new(), "--engine", engine]
            report(f"listen is ready, {engine}", np.median([_until_ready(listen) for _ in range(5)]), "s", at_most=1)
            for name, minutes in (("10 minutes", 10), ("10 hours", 600)):
                started = time.perf_counter()
                with subprocess.Popen(["cat", *[minute] * minutes], stdout=subprocess.PIPE) as audio:
                    peak = peak_megabytes([EDGECIL, *listen], audio.stdout)
                report(f"  {name} in {time.perf_counter() - started:.1f} s, peak memory", peak, "MB", at_most=120)

    def teach(self) -> None:
        """Five clips of 3 s, and then the cost of a decision as classes are added."""
        clips, times = sounds.write_dataset(Path(self._new()), ["chime"], 5, self._rng), []
        for _ in range(7):
            model = self._load(self._bundle)
            model.stream()
            times.append(seconds(partial(model.teach, "chime", clips)))
        run = self._run
        aft = min(seconds(lambda: edgecil.extend(run, clips, self._new(), method="aft")) for _ in range(2))
        report("teach five clips", taught := float(np.median(times)), "s", at_most=0.2)
        report(f"  times faster than an AFT step on them, of {aft:.1f} s", aft / taught, "x", at_least=100)
        models = {count: self._load(self._bundle) for count in (10, 500)}
        for count, model in models.items():
            for number in range(count - len(model.labels)):
                last = seconds(partial(model.teach, f"class {number}", self._chunks(16_000, 1)))
        report("  the 500th class, from one clip", last, "s")
        self._compare("a decision with 500 classes against 10", {x: m.stream().push for x, m in models.items()}, 2)

    def domains(self) -> None:
        """`auto` among eight domains, each with its own noise."""
        run = self._run
        for number in range(1, 8):
            data = sounds.write_dataset(Path(self._new()), run.labels, 8, self._rng)
            run = edgecil.adapt(run, data, domain=f"room {number}", batches=5)
        streams = {1: self._load(self._bundle).stream().push, 8: self._load(build_bundle(run)).stream().push}
        self._compare("a decision with 8 domains against 1", streams, 1.2)

    def cnn14(self) -> None:
        """Full size, with random weights, beside panns-inference's model."""
        one, eight, module = self._full_cnn14(1), self._full_cnn14(8), peers.panns_cnn14()
        float_file = peers.write_float_onnx(module, (320_000,), self._folder / "cnn14.onnx")
        rivals = {"torch": peers.in_torch(module), "float ONNX": peers.in_onnx_runtime(float_file)}
        models = {x: self._load(one, engine=x, threads=1) for x in FORMATS}
        cases = (
            ("10 s window every 0.96 s", {x: m.stream(0.96).push for x, m in models.items()}, 30_720, 20, 1, 25),
            ("a file of 60 s", {x: m.classify for x, m in models.items()}, 1_920_000, 1, 6, 4),
        )
        for title, ours, samples, count, windows, target in cases:
            chunks = dict.fromkeys(rivals, self._chunks(320_000, 1)) | dict.fromkeys(ours, self._chunks(samples, count))
            times = race({**rivals, **ours}, chunks, 5)
            for name in rivals:
                report(f"CNN14, {title}: {name}", windows * times[name] / 1e3, "ms")
            for name in ours:
                report(f"CNN14, {title}: {name}", times[name] / 1e3, "ms")
                report("  times less CPU", windows * min(map(times.__getitem__, rivals)) / times[name], "x", target)
        self._cnn14_memory(one, eight, float_file)

    def _cnn14_memory(self, one: str, eight: str, float_file: Path) -> None:
        start = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import numpy, edgecil, peers; "
        window = "numpy.ones(320_000, 'f')"
        rivals = ("peers.in_torch(peers.panns_cnn14())", "peers.in_onnx_runtime(sys.argv[1])")
        report(
            "CNN14 peak memory: the smaller peer",
            peer := min(peak_megabytes([f"{start}{x}({window})", str(float_file)]) for x in rivals),
            "MB",
        )
        every_domain = (
            f"{start}m = edgecil.load(*sys.argv[1:3], engine=sys.argv[3], threads=1); s = m.stream(0.96); "
            f"[(m.set_domain(x), s.push({window}[:30_720])) and None for x in m.domains for _ in range(12)]"
        )
        for engine in FORMATS:
            peaks = [peak_megabytes([every_domain, bundle, self._new(), engine]) for bundle in (one, eight)]
            report(
                f"CNN14 peak memory: {engine}, {peaks[0]:.0f} MB, against the peer", peaks[0] / peer, "x", at_most=0.5
            )
            report("  with 8 domains, each used in turn, against 1", peaks[1] / peaks[0], "x", at_most=1.2)
        bundle = edgecil.load(eight, self._new()).source
        domain = bundle.domains["room 1"]
        report(
            "CNN14 adapter: scales, biases and self-test",
            sum(x.nbytes for x in domain.adapter.values()) / 1e3,
            "KB",
            at_most=150,
        )
        report(
            "  the whole domain, of the backbone",
            100 * len(domain.pack()) / bundle.info.graph.weight_count,
            "%",
            at_most=5,
        )

    @cached_property
    def yamnet(self) -> Path:
        run = edgecil.import_model("yamnet", DATA / "yamnet/yamnet.tflite", self._new())
        build_bundle(run).save(folder := Path(self._new()))
        return folder

    @cached_property
    def _data(self) -> Path:
        return sounds.write_dataset(self._folder / "data", ["alarm", "buzzer", "knock", "siren"], 10, self._rng)

    @cached_property
    def _run(self) -> Run:
        return edgecil.train(self._data, self._new())

    @cached_property
    def _bundle(self) -> Path:
        return Path(edgecil.export(self._run, self._new()))

    @cached_property
    def _narrow_cnn14(self) -> Run:
        return edgecil.train(
            self._data, self._new(), backbone="cnn14", width=0.125, window=10, epochs=1, batch_size=4, detectors=False
        )

    def _full_cnn14(self, domains: int) -> str:
        """The narrow run's table has the right size, and speed does not depend on what the weights are."""
        run, graph = self._narrow_cnn14, ARCHITECTURES["cnn14"].graph(1, 10)
        weights = Network(graph, run.front_end, len(run.labels)).arrays()
        crop = run.front_end.spectrogram(self._chunks(30_720, 1)[0])
        base, same = run.domains[BASE], FeatureMap.identity(run.weights["classifier.weight"].shape[1])
        infos = [msgspec.structs.replace(base.info, name=f"room {x}", embedding_id=str(x)) for x in range(1, domains)]
        every = run.domains | {x.name: replace(base, info=x, from_base=same, to_base=same) for x in infos}
        peaks = dict.fromkeys(every, FloatStream(graph, weights).peaks(run.front_end, [crop]))
        info = msgspec.structs.replace(run.info, graph=graph, peaks=peaks)
        build_bundle(replace(run, info=info, weights=weights, domains=every)).save(folder := self._new())
        return folder

    def _compare(self, title: str, streams: Mapping[int, Decide], at_most: float) -> None:
        audio = np.split(sounds.scene(["alarm", "knock"] * 4, self._rng), 480)
        named = {str(count): push for count, push in streams.items()}
        few, many = race(named, dict.fromkeys(named, audio), 15).values()
        report(f"{title}, {many:.0f} and {few:.0f} µs", many / few, "x", at_most=at_most)

    def _chunks(self, samples: int, count: int) -> list[Floats]:
        return list(0.05 * self._rng.standard_normal((count, samples), np.float32))

    def _load(self, model: object, **options: object) -> "edgecil.Model":
        return edgecil.load(model, self._new(), **options)  # type: ignore[arg-type]

    def _new(self) -> str:
        return tempfile.mkdtemp(dir=self._folder)


def _until_ready(arguments: list[str]) -> float:
    started, pipe = time.perf_counter(), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-m", "edgecil", *arguments], stdin=pipe, stderr=pipe) as process:
        if not process.stderr or b"Listening" not in process.stderr.readline():
            raise SystemExit("edgecil listen did not start.")
        return time.perf_counter() - started


if __name__ == "__main__":
    # By default glibc hands large arrays back to the kernel at once, which would make the peers three times slower.
    for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
        ctypes.CDLL(None).mallopt(setting, 2**25)
    # As pip does at an install, so that no command's time includes compiling.
    compileall.compile_dir(Path(__file__).parents[2], quiet=1, rx=re.compile(r"/(\.|tests/)"))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_DATA_HOME"] = scratch
        first = Benchmarks(Path(scratch))
        models = {
            "starter": lambda: "starter",
            "yamnet": lambda: str(first.yamnet),
            "tc-resnet8": lambda: str(first._bundle),
        }
        groups = (
            LiveBenchmarks(Path(scratch), DATA),
            first,
            VerbBenchmarks(Path(scratch), DATA, models),
            ScanBenchmarks(Path(scratch), DATA),
            ServiceBenchmarks(Path(scratch)),
            TaughtBenchmarks(Path(scratch), DATA, models),
        )
        every = {
            x: getattr(group, x)
            for group in groups
            for x, job in vars(type(group)).items()
            if callable(job) and x[0] != "_"
        }
        for name in sys.argv[1:] or every:
            every[name]()
