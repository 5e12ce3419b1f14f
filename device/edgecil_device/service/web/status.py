"""How the service is, as JSON."""

import math
from typing import Any

from edgecil_device.service.service import Service


def health(service: Service) -> dict[str, Any]:
    problem = service.problem()
    sources = {
        name: {
            "healthy": not pipeline.reader.problem,
            "problem": pipeline.reader.problem,
            "warning": pipeline.warning(),
            "seconds": round(pipeline.reader.seconds, 3),
            "dropped_seconds": round(pipeline.reader.dropped, 3),
            "failures": pipeline.reader.failures,
            "decisions": pipeline.decisions,
            "level_db": pipeline.level(),
            "sounding": sorted(pipeline.sounding()),
            "domain": latest.domain if (latest := pipeline.latest) else None,
            "chosen_domain": service.controls.domain_of(name),
        }
        for name, pipeline in service.pipelines.items()
    }
    own_problems = {"state": service.watcher.problem, "broker": service.link.problem if service.link else None}
    receivers = {
        outbox.name: {
            "problem": own_problems.get(outbox.name) or outbox.problem,
            "waiting": outbox.waiting,
            "dropped": outbox.dropped,
        }
        for outbox in service.outboxes
    }
    return {"healthy": problem is None, "problem": problem, "sources": sources, "receivers": receivers}


def status(service: Service) -> dict[str, Any]:
    active, threshold = service.watcher.active, service.controls.rules.threshold
    return health(service) | {
        "name": service.name,
        "revision": active.revision,
        "domains": list(active.domains.by_name),
        "labels": active.labels,
        "taught": {label: count for label, count in active.knowledge.counts.items() if label},
        "needs_takes": active.detectors.lacking,
        "thresholds": {label: threshold[label] for label in ("*", *active.labels) if math.isfinite(threshold[label])},
        "lesson": service.teaching.progress,
        "has_chosen": service.controls.has_chosen,
        "keeps_clips": service.config.clips.enabled,
        "state_version": active.token[:16],
    }
