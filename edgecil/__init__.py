"""Sound classifiers that keep learning after they are deployed.

Names are imported on first use, so that a device never loads what only a workstation needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgecil_core.errors import AudioError, EdgecilError

if TYPE_CHECKING:
    from edgecil.comparisons.classes import compare_classes as compare_classes
    from edgecil.comparisons.domains import compare_domains as compare_domains
    from edgecil.demos.demo import demo as demo
    from edgecil.demos.tour import tour as tour
    from edgecil.importing.imports import import_model as import_model
    from edgecil.plots import draw_confusion as draw_confusion
    from edgecil.plots import draw_summary as draw_summary
    from edgecil.plots import draw_sweep as draw_sweep
    from edgecil.training.adapt import adapt as adapt
    from edgecil.training.extend import extend as extend
    from edgecil.training.train import train as train
    from edgecil_core.formats.signing import keygen as keygen
    from edgecil_core.formats.starter import open_run as open_run
    from edgecil_core.types import Excerpt as Excerpt
    from edgecil_device.diagnostics.bench import bench as bench
    from edgecil_device.diagnostics.doctor import doctor as doctor
    from edgecil_device.diagnostics.inspection import inspect as inspect
    from edgecil_device.evaluating.evaluate import evaluate as evaluate
    from edgecil_device.evaluating.evaluate import evaluate_events as evaluate_events
    from edgecil_device.event import Event as Event
    from edgecil_device.model import Model as Model
    from edgecil_device.model import load as load
    from edgecil_device.results import saved_as_csv as saved_as_csv
    from edgecil_device.results import saved_as_labels as saved_as_labels
    from edgecil_device.scanning.cache import scan_cache as scan_cache
    from edgecil_device.scanning.review.serving import review as review
    from edgecil_device.scanning.saving import save_scan as save_scan
    from edgecil_device.scanning.scan import scan as scan
    from edgecil_device.service.serve import serve as serve
    from edgecil_device.service.systemd import unit as unit
    from edgecil_device.updates.trust import trust as trust
    from edgecil_export.export import export as export
    from edgecil_export.fleet.rollout import fleet as fleet
    from edgecil_export.fleet.rollout import push as push
    from edgecil_export.fleet.rollout import rollback as rollback

_MODULES = {
    "open_run": "edgecil_core.formats.starter",
    "import_model": "edgecil.importing.imports",
    "adapt": "edgecil.training.adapt",
    "extend": "edgecil.training.extend",
    "train": "edgecil.training.train",
    "compare_classes": "edgecil.comparisons.classes",
    "demo": "edgecil.demos.demo",
    "tour": "edgecil.demos.tour",
    "compare_domains": "edgecil.comparisons.domains",
    "draw_confusion": "edgecil.plots",
    "draw_sweep": "edgecil.plots",
    "bench": "edgecil_device.diagnostics.bench",
    "doctor": "edgecil_device.diagnostics.doctor",
    "Event": "edgecil_device.event",
    "inspect": "edgecil_device.diagnostics.inspection",
    "Model": "edgecil_device.model",
    "evaluate": "edgecil_device.evaluating.evaluate",
    "evaluate_events": "edgecil_device.evaluating.evaluate",
    "load": "edgecil_device.model",
    "export": "edgecil_export.export",
    "saved_as_csv": "edgecil_device.results",
    "saved_as_labels": "edgecil_device.results",
    "scan": "edgecil_device.scanning.scan",
    "scan_cache": "edgecil_device.scanning.cache",
    "review": "edgecil_device.scanning.review.serving",
    "save_scan": "edgecil_device.scanning.saving",
    "draw_summary": "edgecil.plots",
    "Excerpt": "edgecil_core.types",
    "keygen": "edgecil_core.formats.signing",
    "trust": "edgecil_device.updates.trust",
    "serve": "edgecil_device.service.serve",
    "unit": "edgecil_device.service.systemd",
    "push": "edgecil_export.fleet.rollout",
    "rollback": "edgecil_export.fleet.rollout",
    "fleet": "edgecil_export.fleet.rollout",
}

__all__ = ["AudioError", "EdgecilError"]


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'edgecil' has no attribute {name!r}")
    try:
        return getattr(import_module(_MODULES[name]), name)
    except ModuleNotFoundError as error:
        hint = "Install edgecil with its train extra: `pip install '.[train]'` in its folder."
        if _MODULES[name] == "edgecil.plots":
            hint += " For pictures alone, `pip install matplotlib` is enough."
        raise EdgecilError(f"`{name}` needs {error.name}, which is not installed.", hint) from error
