"""A scan's results as files for other programs. They are written at its end, so it can be run again until then."""

import csv
import io
import os
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from pathlib import Path

from edgecil_core.errors import EdgecilError
from edgecil_core.network.architectures import YAMNET_MEL
from edgecil_core.types import PathLike, Seconds
from edgecil_device.results import save_text, saved_as_csv, saved_as_labels
from edgecil_device.scanning.hits import Hit
from edgecil_device.scanning.scan import Scan
from edgecil_device.scanning.summary import HourRow

_HERTZ = YAMNET_MEL.low_hz, YAMNET_MEL.high_hz


def save_scan(
    scan: Scan,
    *,
    csv: PathLike | None = None,
    raven: PathLike | None = None,
    audacity: PathLike | None = None,
    summary: PathLike | None = None,
) -> None:
    """`audacity` is a folder for one label track a recording, or a .txt file. No file is overwritten."""
    tracks = _track_paths(scan, Path(audacity)) if audacity else {}
    require_new(csv, raven, summary)
    if taken := next(filter(os.path.lexists, tracks.values()), None):
        require_new(taken)
    if csv:
        deque(saved_as_csv(scan.hits, csv, Hit.__struct_fields__), maxlen=0)
    if summary:
        deque(saved_as_csv(scan.summary.rows, summary, HourRow._fields), maxlen=0)
    if raven:
        rows = [(hit, {"Score": f"{hit.score:.4f}", "Clock Time": hit.time or ""}) for hit in scan.hits]
        lengths = {file.path: file.seconds for file in scan.files}
        save_text(raven_table(rows, ["Score", "Clock Time"], lengths, scan.archive.channel or 1), raven)
    by_file: dict[str, list[Hit]] = {file: [] for file in tracks}
    for hit in sorted(scan.hits, key=lambda hit: hit.start) if tracks else ():
        by_file[hit.file].append(hit)
    for file, track in tracks.items():
        track.parent.mkdir(parents=True, exist_ok=True)
        deque(saved_as_labels(by_file[file], track), maxlen=0)


def require_new(*paths: PathLike | None) -> None:
    """For before the long work."""
    given = [Path(path).absolute() for path in paths if path]
    for path in given:
        if os.path.lexists(path) or given.count(path) > 1:
            raise EdgecilError(f"Cannot write {path}: the name is taken.", "Name a new file.")
        if not os.access(path.parent, os.W_OK):
            raise EdgecilError(f"Cannot write {path}: its folder is missing or read-only.", "Name another.")


def raven_table(
    rows: Iterable[tuple[Hit, Mapping[str, str]]], more: list[str], lengths: Mapping[str, Seconds], channel: int | None
) -> str:
    """Raven's times run on through all of a table's files. Each row has its own cells for the `more` columns."""
    columns = ["Selection", "View", *(["Channel"] if channel else []), "Begin Time (s)", "End Time (s)"]
    columns += ["Low Freq (Hz)", "High Freq (Hz)", "Begin Path", "File Offset (s)", "Annotation", *more]
    writer = csv.writer(text := io.StringIO(), "excel-tab", lineterminator="\n")
    writer.writerow(columns)
    zeros: dict[str, Seconds] = {}
    total = 0.0
    for number, (hit, cells) in enumerate(sorted(rows, key=lambda row: (row[0].file, row[0].start)), 1):
        if hit.file not in zeros:
            zeros[hit.file], total = total, total + lengths.get(hit.file, 0)
        times = (f"{zeros[hit.file] + moment:.3f}" for moment in (hit.start, hit.end))
        place = os.path.abspath(hit.file), f"{hit.start:.3f}"  # noqa: PTH100
        view = "Spectrogram 1", *([channel] if channel else [])
        writer.writerow([number, *view, *times, *_HERTZ, *place, hit.label, *(cells[name] for name in more)])
    return text.getvalue()


def _track_paths(scan: Scan, place: Path) -> dict[str, Path]:
    """The folder mirrors the recordings' folders. An unreadable one gets no track, which would call it empty."""
    files = {file.path: Path(os.path.abspath(file.path)) for file in scan.files if file.seconds}  # noqa: PTH100
    if place.suffix.lower() == ".txt":
        if len(files) > 1:
            raise EdgecilError("A label track holds one recording.", "Give --audacity a folder, or use --raven.")
        return dict.fromkeys(files, place)
    root = os.path.commonpath([path.parent for path in files.values()] or [Path()])
    stems = Counter(path.with_suffix("") for path in files.values())
    bare = {name: path if stems[path.with_suffix("")] > 1 else path.with_suffix("") for name, path in files.items()}
    return {name: place / f"{path.relative_to(root)}.txt" for name, path in bare.items()}
