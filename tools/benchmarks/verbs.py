"""Every verb, through the command line and the API, on small and large inputs. Times are by the clock."""

import cProfile
import os
import pstats
import re
import shutil
import tempfile
import wave
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import soxr

import edgecil
from edgecil.demos import sounds
from edgecil_core.audio.files import find_audio
from edgecil_core.datasets.clips import clips_by_label
from edgecil_core.datasets.finding import find_clips
from edgecil_core.formats.bundle import FORMATS
from edgecil_device.state.history import Examples
from edgecil_device.teaching.taught_file import write_taught
from edgecil_export.export import build_bundle
from tools.accuracy import scenes
from tools.benchmarks import peers
from tools.benchmarks.timing import EDGECIL, PEER, peak_megabytes, report, seconds

_ENGINE_FFT_AND_DECODING = re.compile(r"Invoke|run_with_iobinding|_raw_fft|av\.|_joined|resample_chunk|soxr/__init__")


class VerbBenchmarks:
    def __init__(self, folder: Path, data: Path, models: Mapping[str, Callable[[], str]]) -> None:
        self._folder, self._data, self._models = folder, data, models

    def classifying(self) -> None:
        """Each backbone and engine, beside the stock YAMNet file or python_speech_features with float ONNX."""
        peers.mfcc_and_tc_resnet(self._folder)
        inputs = {
            "one clip": self._street[:1],
            "500 clips": self._street,
            "2,000 short clips": self._digits,
            "30 minutes": [self._long],
        }
        for title, files in inputs.items():
            rivals = {}
            for kind, place in (("yamnet", self._data), ("tc-resnet8", self._folder / "tc-resnet8.onnx")):
                command = [f"{PEER}peers.classify_files(*sys.argv[1:3], sys.argv[3:])", kind, str(place), *files]
                rivals[kind] = self._time(
                    f"{title}: peer of {kind}", command, partial(peers.classify_files, kind, str(place), files)
                )
            for name, engine in ((name, engine) for name in self._models for engine in FORMATS):
                model, rival = self._models[name](), rivals.get(name, rivals["yamnet"])
                options = ["-m", model, "--engine", engine]
                self._time(
                    f"  classify, {name}, {engine}",
                    [EDGECIL, "classify", *options, *files],
                    partial(_classify, model, engine, files),
                    rival,
                )
                if files == [self._long]:
                    self._time(
                        f"  listen, {name}, {engine}",
                        [EDGECIL, "listen", *options, "-i", *files],
                        partial(_listen, model, engine, *files),
                        rival,
                    )
                if engine == "tflite" and title != "one clip":
                    report(
                        "    share of the engine, the FFT and decoding",
                        _kernel_share(partial(_classify, model, engine, files, iter)),
                        "%",
                    )

    def learning(self) -> None:
        """`teach` beside the stock YAMNet file and scikit-learn, and then the verbs that change little."""
        for count in (5, 100):
            files = self._street[:count]
            command = [f"{PEER}peers.teach_files(sys.argv[1], sys.argv[2:])", str(self._data), *files]
            rival = self._time(
                f"teach {count} clips: peer", command, partial(peers.teach_files, str(self._data), files)
            )
            for name, engine in ((name, engine) for name in self._models for engine in FORMATS):
                model = self._models[name]()
                command = [EDGECIL, "teach", "new", *files, "-m", model, "--engine", engine, "--state", "{new}"]
                self._time(f"  teach, {name}, {engine}", command, partial(self._teach, model, engine, files), rival)
        taught, update, chime = (str(self._folder / x) for x in ("a.taught", "a.update", "chime.wav"))
        sounds.write_wav(Path(chime), sounds.scene(["chime"], np.random.default_rng(0)))
        edgecil.export(edgecil.adapt("starter", chime, self._new(), domain="hall"), update, domain="hall")
        (device := edgecil.load(state=(state := self._new()))).teach("chime", chime)
        list(device.listen(chime))
        device.save_taught(taught)
        device.install(update)
        verbs: dict[str, Callable[[Any], object]] = {
            "inspect": lambda x: edgecil.inspect(state=x.watcher.store.folder.path),
            "events": lambda x: x.events(),
            "correct": lambda x: x.correct(),
            "rename chime bell": lambda x: x.rename("chime", "bell"),
            "forget chime": lambda x: x.forget("chime"),
            "undo": lambda x: x.undo(),
            f"save -o {taught}": lambda x: x.save_taught(taught),
            f"load {taught}": lambda x: x.load_taught(taught),
            "domain hall": lambda x: x.set_domain("hall", remember=True),
            "rollback": lambda x: x.rollback(),
            "trust": lambda x: edgecil.trust(),
        }
        for words, job in verbs.items():
            command = [EDGECIL, *words.split(), "--state", f"{{copy}}{state}"]
            self._time(words.split()[0], command, lambda job=job: job(edgecil.load(state=self._copy(state))))  # type: ignore[misc]
        self._time(
            "install",
            [EDGECIL, "install", update, "--state", "{new}"],
            lambda: edgecil.load(state=self._new()).install(update),
        )
        self._time("keygen", [EDGECIL, "keygen", "--key", "{new}/key"], lambda: edgecil.keygen(f"{self._new()}/key"))
        self._time("unit", [EDGECIL, "unit"], edgecil.unit)

    def workstation(self) -> None:
        """These have no peer. The small data is 5 clips of each of UrbanSound8K's classes, and the large is 50."""
        stock = self._data / "yamnet/yamnet.tflite"
        self._time(
            "import yamnet",
            [EDGECIL, "import", "yamnet", str(stock), "-o", "{new}"],
            lambda: edgecil.import_model("yamnet", stock, self._new()),
            runs=1,
        )
        for count in (5, 50):
            data, run = self._table(count), self._new()
            verbs: dict[str, Callable[[], object]] = {
                f"train {data} -o {{new}}": lambda data=data, run=run: edgecil.train(data, run),  # type: ignore[misc]
                f"train {data} --from starter -o {{new}}": partial(
                    edgecil.train, data, self._new(), from_run="starter"
                ),
                f"extend {run} {data} -o {{new}}": partial(edgecil.extend, run, data, self._new()),
                f"adapt {run} {data} --domain hall -o {{new}}": partial(
                    edgecil.adapt, run, data, self._new(), domain="hall"
                ),
                f"export {run} -o {{new}}": partial(edgecil.export, run, self._new()),
                f"evaluate {data} -m {run}": partial(edgecil.evaluate, run, data),
            }
            for words, job in verbs.items():
                self._time(
                    f"{words.split()[0]}{' --from' * ('--from' in words)}, {10 * count} clips",
                    [EDGECIL, *words.split()],
                    job,
                    runs=1,
                )

    def scale(self) -> None:
        """Ten times the audio, and ten times the clips."""
        times = [self._time(f"classify {n} h", [EDGECIL, "classify", self._hours(n)], None, runs=1)[0] for n in (1, 10)]
        report("  ten times the audio", times[1] / times[0], "x", at_most=10)
        for copy in range(10):
            shutil.copytree(self._data / "fsdd", self._folder / "many" / str(copy))
        before, many = os.times(), str(self._folder / "many")
        times = [
            self._time(f"classify {n} clips", [EDGECIL, "classify", x], None, runs=1)[0]
            for n, x in (("2,000", f"{many}/0"), ("20,000", many))
        ]
        used = np.subtract(os.times(), before)
        report("  ten times the clips", times[1] / times[0], "x", at_most=10)
        report(f"  cores in use, of {os.cpu_count()}", (used[2] + used[3]) / used[4], "")

    def sweeping(self) -> None:
        """`evaluate --events` on one long recording, against one `listen` over it."""
        for hours, names in ((1, list(self._models)), (10, ["starter"])):
            rows = (f"{start}\t{start + 2}\tdog\n" for start in range(0, 3_600 * hours, 60))
            Path(path := self._hours(hours)).with_suffix(".txt").write_text("".join(rows))
            for name in names:
                options = ["-m", self._models[name](), "--state", "{new}", "--json"]
                listening, _ = self._time(
                    f"listen {hours} h, {name}", [EDGECIL, "listen", "-i", path, *options], None, runs=1
                )
                for extra, most in ((["--sweep"], 1.3), (["--false-alarms", "1"], None)):
                    taken, _ = self._time(
                        f"  {extra[0]}", [EDGECIL, "evaluate", "--events", path, *extra, *options], None, runs=1
                    )
                    report("    against listen", taken / listening, "x", at_most=most)

    def breadth(self) -> None:
        """Ten times the taught classes, and ten times the domains: loading the starter, and then one job."""
        (model := edgecil.load(state=(state := self._new()))).teach("0", self._street[0])
        (examples,), times = model.watcher.current().knowledge.examples, []
        for count in (50, 500):
            vectors = examples.array + np.random.default_rng(0).normal(0, 0.1, (count, 1, examples.array.shape[1]))
            many = [Examples.of(str(number), False, examples.embedding_id, x) for number, x in enumerate(vectors)]
            write_taught(taught := self._folder / "many.taught", many)
            edgecil.load(state=(state := self._new())).load_taught(taught)
            command = [EDGECIL, "teach", "new", *self._street[:5], "--state", f"{{copy}}{state}"]
            job = partial(lambda state: edgecil.load(state=self._copy(state)).teach("new", self._street[:5]), state)
            times.append(self._time(f"teach beside {count} classes", command, job)[1])
        report("  ten times the classes", times[1] / times[0], "x", at_most=10)
        run, times = edgecil.open_run("starter"), []
        for count in (1, 10):
            while len(run.domains) < count:
                run = edgecil.adapt(run, self._street[len(run.domains)], domain=f"room {len(run.domains)}")
            build_bundle(run).save(bundle := self._new())
            command = [EDGECIL, "classify", "-m", bundle, *self._street[:30]]
            times.append(
                self._time(
                    f"classify among {count} domains", command, partial(_classify, bundle, "tflite", self._street[:30])
                )[1]
            )
        report("  ten times the domains", times[1] / times[0], "x", at_most=10)

    def _time(
        self,
        title: str,
        command: Sequence[str],
        job: Callable[[], object] | None,
        peer: tuple[float, float] | None = None,
        runs: int = 2,
    ) -> tuple[float, float]:
        """The best of `runs`, through the command line and the API. In `command`, {new} and {copy}DIR make folders."""
        api, times, peaks = min((seconds(job) for _ in range(runs) if job), default=np.nan), [], []
        for _ in range(runs):
            words = [
                self._copy(x[6:]) if x.startswith("{copy}") else x.replace("{new}", self._new()) if "{new}" in x else x
                for x in command
            ]
            times.append(seconds(lambda words=words: peaks.append(peak_megabytes(words))))  # type: ignore[misc]
        ratios = f"  {peer[0] / min(times):5.1f}x and {peer[1] / api:5.1f}x the peer's speed" if peer else ""
        print(f"{title:42} command {min(times):6.2f} s {min(peaks):5.0f} MB   API {api:7.3f} s{ratios}", flush=True)
        return min(times), api

    def _teach(self, model: str, engine: str, files: list[str]) -> None:
        edgecil.load(model, self._new(), engine=engine).teach("new", files)

    @cached_property
    def _street(self) -> list[str]:
        return [clip.path for clip in find_clips(self._data / "urbansound8k", [2])[:500]]

    @cached_property
    def _digits(self) -> list[str]:
        return list(map(str, find_audio(self._data / "fsdd")))

    @cached_property
    def _long(self) -> str:
        """As a field recorder saves it: 48 kHz, in stereo."""
        samples = soxr.resample(
            np.resize(np.concatenate([scenes.read(x) for x in self._street]), 1_800 * 16_000), 16_000, 48_000
        )
        return str(sounds.write_wav(self._folder / "long.wav", np.column_stack((samples, samples)), 48_000))

    def _hours(self, hours: int) -> str:
        """Of street sounds. It overwrites the last such file."""
        ten_minutes = (scenes.read(self._long)[: 600 * 16_000].clip(-1, 1) * 32767).astype("<i2").tobytes()
        with wave.open(path := str(self._folder / "hours.wav"), "wb") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            for _ in range(6 * hours):
                file.writeframes(ten_minutes)
        return path

    def _table(self, count: int) -> str:
        groups = clips_by_label(find_clips(self._data / "urbansound8k")).values()
        rows = [
            f"{clip.path},{clip.label}" for group in groups for clip in group[:: max(len(group) // count, 1)][:count]
        ]
        (table := self._folder / f"{count}.csv").write_text("\n".join(["file,label", *rows]))
        return str(table)

    def _new(self) -> str:
        return tempfile.mkdtemp(dir=self._folder)

    def _copy(self, state: str) -> str:
        return shutil.copytree(state, self._new(), dirs_exist_ok=True)


def _classify(model: str, engine: str, files: list[str], given_as: Callable[[list[str]], Any] = list) -> None:
    list(edgecil.load(model, engine=engine).classify_all(given_as(files)))


def _listen(model: str, engine: str, file: str) -> None:
    list(edgecil.load(model, engine=engine).listen(file))


def _kernel_share(job: Callable[[], None]) -> float:
    """On one core. The whole is timed without the profiler, which slows Python's share alone."""
    whole, profile = seconds(job), cProfile.Profile()
    profile.runcall(job)
    entries = pstats.Stats(profile).stats.items()  # type: ignore[attr-defined]
    return 100 * sum(x[2] for place, x in entries if _ENGINE_FFT_AND_DECODING.search(f"{place[0]} {place[2]}")) / whole
