"""How the service is, as JSON and for Prometheus."""

import math
from typing import Any

from edgecil_device.service.service import Service


def health(service: Service) -> dict[str, Any]:
    problem = service.problem()
    sources = {
        name: {
            "healthy": not channel.feed.problem,
            "problem": channel.feed.problem,
            "seconds": round(channel.feed.seconds, 3),
            "dropped_seconds": round(channel.feed.dropped, 3),
            "failures": channel.feed.failures,
            "decisions": channel.decisions,
            "level_db": channel.level(),
            "domain": latest.domain if (latest := channel.latest) else None,
            "chosen_domain": service.controls.domain_of(name),
        }
        for name, channel in service.channels.items()
    }
    receivers = {
        outbox.name: {
            "problem": (service.link.problem if service.link and outbox.name == "broker" else None) or outbox.problem,
            "waiting": outbox.waiting,
            "dropped": outbox.dropped,
        }
        for outbox in service.outboxes
    }
    return {"healthy": problem is None, "problem": problem, "sources": sources, "receivers": receivers}


def status(service: Service) -> dict[str, Any]:
    snapshot, threshold = service.model.runtime.recent().memory.recent(), service.controls.rules.threshold
    return health(service) | {
        "name": service.name,
        "revision": service.model.revision,
        "domains": list(snapshot.domains),
        "labels": snapshot.labels,
        "taught": {label: count for label, count in snapshot.knowledge.taught_counts().items() if label},
        "thresholds": {label: threshold[label] for label in ("*", *snapshot.labels) if math.isfinite(threshold[label])},
        "lesson": service.lessons.progress,
    }


def metrics(service: Service) -> str:
    """Prometheus' text format."""
    found = health(service)

    def each(part: str, field: str) -> list[tuple[dict[str, str], Any]]:
        return [({part[:-1]: name}, x[field]) for name, x in found[part].items() if x[field] is not None]

    events = [({"source": source, "label": label}, n) for (source, label), n in service.counts.copy().items()]
    families: dict[str, tuple[str, list[tuple[dict[str, str], Any]]]] = {
        "healthy": ("Whether every source delivers audio.", [({}, found["healthy"])]),
        "source_healthy": ("Whether the source delivers audio.", each("sources", "healthy")),
        "source_failures_total": ("Times that the source broke off.", each("sources", "failures")),
        "audio_seconds_total": ("Audio that the source gave.", each("sources", "seconds")),
        "dropped_seconds_total": ("Audio that was dropped to keep up.", each("sources", "dropped_seconds")),
        "decisions_total": ("Windows that were scored.", each("sources", "decisions")),
        "level_dbfs": ("The latest sound level.", each("sources", "level_db")),
        "events_total": ("Sounds that were reported.", events),
        "waiting_events": ("Events that the receiver has yet to take.", each("receivers", "waiting")),
        "dropped_events_total": ("Events that never reached the receiver.", each("receivers", "dropped")),
    }
    lines = []
    for name, (description, samples) in families.items():
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP edgecil_{name} {description}", f"# TYPE edgecil_{name} {kind}"]
        lines += [f"edgecil_{name}{_labels(labels)} {float(value)}" for labels, value in samples]
    return "\n".join(lines) + "\n"


def _labels(labels: dict[str, str]) -> str:
    escaped = {key: value.replace("\\", "\\\\").replace('"', '\\"') for key, value in labels.items()}
    return "{" + ",".join(f'{key}="{value}"' for key, value in escaped.items()) + "}" if labels else ""
