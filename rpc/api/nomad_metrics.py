"""Jobs and evaluations under Nomad's names and labels, for the dashboards that people already have."""

from collections import Counter

from fsm.records.evaluation import EvalStatus
from fsm.records.node import NodeStatus
from fsm.records.scopes import name_of, namespace_of
from rpc.http.metrics import Metric, Series
from rpc.server.server import Server

# Nomad's word for each of a summary's counts, and the store's.
_COUNTS = {name: name for name in ("queued", "running", "unknown", "complete", "failed", "lost")}
_COUNTS["starting"] = "pending"


def collect(server: Server) -> list[Metric]:
    """From the leader alone, so that a sum over all servers counts each job once."""
    if not server.raft.leading:
        return []
    store, telemetry = server.store, server.config.telemetry
    summaries: dict[str, Series] = {name: [] for name in _COUNTS}
    for job_id, head in store.jobs.items():
        job = store.versions[head.current].job
        if job.dispatched and telemetry.disable_dispatched_job_summary_metrics:
            continue
        labels = {"job": name_of(job_id), "namespace": namespace_of(job_id)}
        if job.parent_id:
            kind, _, launch = job_id.removeprefix(f"{job.parent_id}/").partition("-")
            labels |= {"parent_id": name_of(job.parent_id), f"{kind}_id": launch}
        for group, counts in store.summary(job_id).items():
            for name, status in _COUNTS.items():
                summaries[name].append((labels | {"task_group": group}, counts[status]))
    statuses = Counter(map(store.job_status, store.jobs))
    waiting = Counter(
        e.status for id in store.open_evals_by_job for e in store.open_evals_by_job[id].values()
    )
    figures = {f"job_status.{name}": statuses[name] for name in ("pending", "running", "dead")} | {
        "blocked_evals.total_blocked": waiting[EvalStatus.BLOCKED],
        "broker.total_ready": waiting[EvalStatus.PENDING],
        "heartbeat.active": sum(node.status is NodeStatus.READY for node in store.nodes.values()),
    }
    return [
        *(Metric(f"nomad.nomad.job_summary.{name}", "", samples) for name, samples in summaries.items()),
        *(Metric(f"nomad.nomad.{name}", "", value) for name, value in figures.items()),
    ]
