"""`scan`, as whole commands by the clock. Memory is that of all its processes, with shared pages counted once."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import soxr

import edgecil
from edgecil.demos.sounds import RATE, write_wav
from edgecil_core.audio.files import find_audio
from edgecil_core.types import Floats
from edgecil_device.scanning.review.review import Review
from support import parts
from tools.accuracy.scenes import read
from tools.benchmarks.timing import PEER, report, seconds

_SCAN = ("-m", "edgecil", "scan")


class ScanBenchmarks:
    def __init__(self, folder: Path, data: Path) -> None:
        self._folder, self._data = folder, data

    def scanning(self) -> None:
        """Two hours of street sounds, beside a script on the stock YAMNet file."""
        forms = {
            "one file at 16 kHz": [write_wav(self._folder / "one.wav", np.tile(self._hour, 2))],
            "120 files at 48 kHz": [
                write_wav(self._folder / "minutes" / f"{number}.wav", soxr.resample(minute, RATE, 48_000), 48_000)
                for number, minute in enumerate(np.split(np.tile(self._hour, 2), 120))
            ],
        }
        for title, files in forms.items():
            code = f"{PEER}peers.scan_files(sys.argv[1], sys.argv[3:], int(sys.argv[2]))"
            peer, _ = _run("-c", code, self._data, 1, *files)
            took, memory = _run(*_SCAN, *files, "--cache", cache := self._new())
            report(f"scan, {title}: {took:.1f} s against {peer:.1f}", peer / took, "x", at_least=4)
            report("  memory", memory, "MB", at_most=300)
            if len(files) > 1:
                report("  against the script on two processes", _run("-c", code, self._data, 2, *files)[0] / took, "x")
            report("  through the API", peer / seconds(partial(edgecil.scan, files, cache=self._new())), "x")
            report(
                "  again, with another threshold", _run(*_SCAN, *files, "--cache", cache, "--threshold", 0.6)[0], "s"
            )
            report(
                "  a first search", peer / _run(*_SCAN, *files, "--cache", cache, "--like", self._examples[0])[0], "x"
            )

    def searching(self) -> None:
        """100 hours, as links to one hour. The second search has another example, and its cache is in memory."""
        for count in (100, 6_000):
            parts = np.split(self._hour, count // 100)
            originals = [write_wav(self._folder / f"part-{count}-{i}.wav", part) for i, part in enumerate(parts)]
            folder, cache = Path(self._new()), self._new()
            for number in range(count):
                (folder / f"{number}.wav").hardlink_to(originals[number % len(originals)])
            took, memory = _run(*_SCAN, folder, "--cache", cache, "--like", self._examples[0], "--top", 100)
            report(f"searching 100 hours in {count:,} files", took, "s")
            report("  memory", memory, "MB", at_most=300)
            report("  the cache", edgecil.scan_cache(cache).bytes / 1e6, "MB")
            took, memory = _run(*_SCAN, folder, "--cache", cache, "--like", self._examples[1], "--top", 100)
            report("  a second search", took, "s", at_most=3)
            report("  memory", memory, "MB", at_most=300)
            scan = edgecil.scan(folder, like=self._examples[1], label="x", top=100, cache=cache)
            review = Review(scan, folder / "answers.txt", {})
            for number, hit in enumerate(scan.hits[:20]):
                review.answer(hit, number % 2 == 0)
            report("  ranking again, after 20 answers", seconds(partial(review.ranked, "x")), "s")

    @cached_property
    def _hour(self) -> Floats:
        clips = find_audio(self._data / "urbansound8k")
        return np.resize(np.concatenate(list(map(read, clips[::2]))), 3_600 * RATE)

    @cached_property
    def _examples(self) -> list[Path]:
        return find_audio(self._data / "esc10")[::200]

    def _new(self) -> str:
        return tempfile.mkdtemp(dir=self._folder)


def _run(*arguments: object) -> tuple[float, float]:
    """A new Python's seconds, and its peak in MB."""
    started, peak = time.perf_counter(), 0.0
    command, nowhere = [sys.executable, *map(str, arguments)], subprocess.DEVNULL
    with subprocess.Popen(command, stdout=nowhere, stderr=nowhere) as process:
        while process.returncode is None:
            peak = max(peak, _megabytes_of(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
    if process.returncode:
        raise SystemExit(f"This failed: {' '.join(command[:8])}")
    return time.perf_counter() - started, peak


def _megabytes_of(process: int) -> float:
    try:
        children = parts.children_of(process)
        own = re.findall(r"^Pss: +(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text(), re.MULTILINE)
    except OSError:  # It has just ended.
        return 0
    return sum(map(int, own)) * 1_024 / 1e6 + sum(map(_megabytes_of, children))
