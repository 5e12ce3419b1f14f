"""How the service is, for Prometheus."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edgecil_device.service.service import Service
from edgecil_device.service.web.status import health

# For each name: the part of the health that it comes from, its field there, and what it means.
_GAUGES = {
    "source_healthy": ("source", "healthy", "Whether the source delivers audio."),
    "level_dbfs": ("source", "level_db", "The latest sound level."),
    "waiting_events": ("receiver", "waiting", "Events that the receiver has yet to take."),
}
_COUNTERS = {
    "source_failures": ("source", "failures", "Times that the source broke off."),
    "audio_seconds": ("source", "seconds", "Audio that the source gave."),
    "dropped_seconds": ("source", "dropped_seconds", "Audio that was dropped to keep up."),
    "decisions": ("source", "decisions", "Windows that were scored."),
    "dropped_events": ("receiver", "dropped", "Events that never reached the receiver."),
}


def metrics(service: Service) -> bytes:
    return generate_latest(_Collector(service))


class _Collector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        found = health(self._service)
        yield GaugeMetricFamily("edgecil_healthy", "Whether every source delivers audio.", found["healthy"])
        is_sound = not self._service.watcher.problem
        yield GaugeMetricFamily("edgecil_state_healthy", "Whether the state has been free of faults.", is_sound)
        for kind, table in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for name, (part, field, meaning) in table.items():
                family = kind(f"edgecil_{name}", meaning, labels=[part])
                for part_name, fields in found[f"{part}s"].items():
                    if fields[field] is not None:
                        family.add_metric([part_name], fields[field])
                yield family
        events = CounterMetricFamily("edgecil_events", "Sounds that were reported.", labels=["source", "label"])
        for source_and_label, count in self._service.counts.copy().items():
            events.add_metric(source_and_label, count)
        yield events
