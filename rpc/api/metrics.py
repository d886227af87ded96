"""A server's metrics."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from fsm.records.alloc import Alloc, Reach
from fsm.records.base import SECOND
from fsm.records.deployment import DeploymentStatus
from fsm.records.evaluation import EvalStatus, Evaluation
from fsm.records.node import NodeStatus
from fsm.records.observation import Ending
from fsm.records.scopes import name_of, namespace_of
from fsm.store import Change, Store
from rpc.api import nomad_metrics
from rpc.api.call import Call, Routes
from rpc.http.metrics import Metric, Series, send_metrics
from rpc.server.server import Server
from scheduler.health.jobs import JobHealth, JobStatus, SlotState, job_health
from scheduler.health.nodes import NodeCondition, missing_nodes, node_health
from scheduler.health.sites import SiteStatus, site_names, site_problems, site_reach
from scheduler.steps import finish

routes = Routes()

_ALLOC_STATUSES = ("pending", "standby", "timer", "running", "unknown", "complete", "failed", "lost")
_WINNERS = ("original", "replacement", "uncontested", "ended")
# By their keys in `Server.counters`.
_COUNTERS = {
    "disconnects": ("node_disconnects", "Nodes that went silent."),
    "returns": ("node_returns", "Silent nodes that came back."),
    "leases_expired": ("leases_expired", "Leases that the servers waited out."),
    "fenced_stops": ("fenced_stops", "Allocations that a node reported stopped by its fence."),
    "evaluations": ("evaluations_completed", "Evaluations that were completed."),
    "sweep_found": ("sweep_found", "Work that no event had asked for. Any is a bug."),
    "scheduler_errors": ("scheduler_errors", "Evaluations that crashed. Any is a bug."),
    "duty_errors": ("leader_errors", "Crashes in any other duty of the leader. Any is a bug."),
    "writes_refused": ("leader_writes_refused", "The leader's own writes that were refused, and put off."),
    "apply_errors": ("apply_errors", "Log entries that crashed. Any is a bug."),
    "stalls": ("leader_stalls", "Times that the leader stood still and forgave every node's silence."),
}


@routes.get("/v1/metrics", needs="agent:read")
async def read_metrics(call: Call) -> object:
    return send_metrics(call, collect(call.server), call.server.config)


def collect(server: Server) -> list[Metric]:
    """From this server's own state, so that it answers when the cluster does not."""
    counters = server.counters
    plans = {outcome: counters[f"plans_{outcome}"] for outcome in ("committed", "rejected")}
    winners = {winner: counters[f"winner_{winner}"] for winner in _WINNERS}
    return [
        *_of_raft(server),
        *_of_state(server.store),
        *_of_sites(server.store),
        *_of_health(server.store, server.now_ns()),
        *_of_links(server),
        *nomad_metrics.collect(server),
        *(Metric(f"moorage_{name}_total", text, counters[key]) for key, (name, text) in _COUNTERS.items()),
        Metric("moorage_plans_total", "Plans that the scheduler submitted.", plans, "outcome"),
        Metric("moorage_allocation_returns_total", "Unknown allocations heard of again.", winners, "winner"),
    ]


def count_outcomes(server: Server) -> None:
    """Only a leader counts. It leads only once it has replayed its log, so nothing is counted twice."""

    def note(changes: list[Change] | None) -> None:
        if changes and server.raft.leading:
            server.counters.update(outcomes(server.store, changes))

    server.watch(note)


def outcomes(store: Store, changes: list[Change]) -> Iterator[str]:
    # One entry may change an allocation in several steps.
    before: dict[str, Alloc] = {}
    for table, key, old, new in changes:
        if table is store.allocs:
            if old and new and (old.reach is not new.reach or new.observed.ending):
                before.setdefault(key, old)
        elif table is store.evals and _is_complete(new) and not _is_complete(old):
            yield "evaluations"
    for key, old in before.items():
        if new := store.allocs.get(key):
            if new.observed.ending is Ending.FENCED and new.dead and not old.dead:
                yield "fenced_stops"
            if old.reach in (Reach.UNKNOWN, Reach.RECONNECTING) and new.reach is Reach.REACHABLE:
                yield f"winner_{_winner(old, new)}"


def _is_complete(evaluation: Evaluation | None) -> bool:
    return evaluation is not None and evaluation.status is EvalStatus.COMPLETE


def _winner(old: Alloc, new: Alloc) -> str:
    if old.reach is Reach.RECONNECTING and not new.dead:
        return "original" if new.wanted else "replacement"
    return "uncontested" if new.wanted else "ended"


def _of_raft(server: Server) -> list[Metric]:
    raft = server.raft
    return [
        Metric("moorage_raft_leader", "1 if this server leads.", raft.leading),
        Metric("moorage_raft_has_leader", "1 if this server knows of a leader.", raft.leader is not None),
        Metric("moorage_raft_term", "The Raft term, which rises with each election.", raft.term),
        Metric("moorage_format_level", "The cluster's format level.", server.store.cluster.level),
        Metric(
            "moorage_state_mismatches",
            "Servers whose state differs from the others'.",
            len(server.state_checker.mismatch.servers),
        ),
        Metric(
            "moorage_clock_offset_seconds",
            "How far this server's clock is ahead of cluster time.",
            (server.world.clock.wall_ns() - server.now_ns()) / SECOND,
        ),
        Metric("moorage_raft_voters", "Servers with a vote.", sum(member.voter for member in raft.members)),
        Metric("moorage_raft_commit_index", "The last Raft entry known to be committed.", raft.commit_index),
        Metric("moorage_raft_applied_index", "The last Raft entry applied here.", raft.applied_index),
    ]


def _of_links(server: Server) -> list[Metric]:
    links = server.link_stats().items()
    figures = (
        ("sent_bytes_total", "What each node has sent.", {id: link.sent_bytes for id, link in links}),
        ("received_bytes_total", "What it has received.", {id: link.received_bytes for id, link in links}),
        ("reconnects_total", "Its sessions after the first.", {id: link.reconnects for id, link in links}),
        ("round_trip_seconds", "Of its heartbeats.", {id: link.round_trip_ms / 1000 for id, link in links}),
    )
    return [Metric(f"moorage_node_link_{name}", text, values, "node_id") for name, text, values in figures]


def _of_state(store: Store) -> list[Metric]:
    nodes = _count(NodeStatus, (node.status for node in store.nodes.values()))
    allocs = _count(_ALLOC_STATUSES, (alloc.shown_status for alloc in store.allocs.values()))
    evals = _count(EvalStatus, (evaluation.status for evaluation in store.evals.values()))
    deployments = _count(DeploymentStatus, (each.status for each in store.deployments.values()))
    failing = Counter(alloc.job_id for alloc in store.allocs.values() if alloc.failing_services)
    submitted = (key for key, head in store.jobs.items() if not store.versions[head.current].job.parent_id)
    queued = sum(group["queued"] for job in store.open_evals_by_job for group in store.summary(job).values())
    return [
        Metric("moorage_nodes", "Nodes by status.", nodes, "status"),
        Metric("moorage_nodes_braked", "Silent nodes under the outage brake.", len(store.braked_nodes)),
        Metric("moorage_jobs", "Jobs, stopped ones included.", len(store.jobs)),
        Metric("moorage_allocations", "Allocations by client status.", allocs, "status"),
        Metric(
            "moorage_allocations_unclaimed",
            "Copies that run on since a restore, in no job.",
            len(store.unclaimed),
        ),
        Metric(
            "moorage_allocations_failing_checks",
            "Running allocations with a failing check, by job.",
            [({"job_id": name_of(key), "namespace": namespace_of(key)}, failing[key]) for key in submitted],
        ),
        Metric("moorage_allocations_queued", "Allocations for which no node has room.", queued),
        Metric("moorage_evaluations", "Evaluations by status.", evals, "status"),
        Metric("moorage_deployments", "Deployments by status.", deployments, "status"),
    ]


def _of_health(store: Store, now_ns: int) -> list[Metric]:
    currents = (store.versions[head.current] for head in store.jobs.values())
    jobs = {each.job.id: finish(job_health(store, each)) for each in currents if not each.job.parent_id}
    nodes = [node_health(store, node).status for node in store.nodes.values()]
    nodes += [NodeCondition.MISSING] * len(missing_nodes(store, now_ns))

    def by_job(value: Callable[[JobHealth], int]) -> Series:
        return [({"job_id": name_of(key), "namespace": namespace_of(key)}, value(jobs[key])) for key in jobs]

    statuses = _count(JobStatus, (health.status for health in jobs.values()))
    return [
        Metric("moorage_job_health", "Submitted jobs by health.", statuses, "status"),
        Metric(
            "moorage_job_needs_attention",
            "1 if a job is failed, degraded or unknown.",
            by_job(lambda job: job.needs_attention),
        ),
        Metric(
            "moorage_job_copies_desired",
            "The copies that a job asks for.",
            by_job(lambda job: job.slots.total()),
        ),
        Metric(
            "moorage_job_copies_running",
            "Those that run well.",
            by_job(lambda job: job.slots[SlotState.RUNNING]),
        ),
        Metric("moorage_node_health", "Nodes by health.", _count(NodeCondition, nodes), "status"),
    ]


def _of_sites(store: Store) -> list[Metric]:
    reach = {name: site_reach(store, name) for name in site_names(store)}
    dark_since_s = {name: each.dark_since_ns / SECOND for name, each in reach.items()}
    problems = {name: sum(1 for _ in site_problems(store, name)) for name in reach}
    return [
        Metric(
            "moorage_sites",
            "Sites by status.",
            _count(SiteStatus, (each.status for each in reach.values())),
            "status",
        ),
        Metric(
            "moorage_site_dark_since_seconds",
            "When a site was last heard, if it is dark; else 0.",
            dark_since_s,
            "site",
        ),
        Metric("moorage_site_problems", "What needs a person, in each site.", problems, "site"),
    ]


def _count(statuses: Iterable[str], seen: Iterable[str]) -> dict[str, int]:
    """Every status has a series, since an alert cannot compare one that is absent."""
    counts = Counter(seen)
    return {status: counts[status] for status in statuses}
