"""Evaluations: durable notes that a job needs another look."""

from enum import StrEnum

from fsm.records.base import Instant, Record
from fsm.records.levels import since


@since(2, "PERIODIC_JOB", "PREEMPTION")
class Trigger(StrEnum):
    JOB_REGISTER = "job-register"
    JOB_DEREGISTER = "job-deregister"
    JOB_SCALING = "job-scaling"
    NODE_UPDATE = "node-update"
    NODE_DRAIN = "node-drain"
    RECONNECT = "reconnect"
    WINDOW_CLOSED = "max-disconnect-timeout"
    ALLOC_STOP = "alloc-stop"
    ALLOC_FAILURE = "alloc-failure"
    ALLOC_RESCHEDULE = "alloc-reschedule"
    DEPLOYMENT = "deployment-watcher"
    QUEUED_ALLOCS = "queued-allocs"
    PERIODIC_JOB = "periodic-job"
    PREEMPTION = "preemption"
    SWEEP = "scheduled"


class EvalStatus(StrEnum):
    PENDING = "pending"
    BLOCKED = "blocked"
    COMPLETE = "complete"


@since(2, "sites", optional=True)
class Shortfall(Record, frozen=True):
    """Why some of a group's allocations could not be placed."""

    missing: int = 1
    nodes_evaluated: int = 0
    # Datacenter to the number of nodes in it that take work.
    nodes_available: dict[str, int] = {}
    # Constraint, or exhausted dimension, to the number of nodes that it ruled out.
    filtered: dict[str, int] = {}
    exhausted: dict[str, int] = {}
    # For a group that is counted per site: how many are missing in each.
    sites: dict[str, int] = {}


class Evaluation(Record, frozen=True):
    id: str
    job_id: str
    trigger: Trigger
    status: EvalStatus = EvalStatus.PENDING
    job_type: str = "service"
    priority: int = 50
    version_index: int = 0
    node_id: str = ""
    deployment_id: str = ""
    # A pending evaluation with a time is its job's one timer.
    wait_until_ns: Instant = 0
    previous_id: str = ""
    blocked_id: str = ""
    shortfalls: dict[str, Shortfall] = {}
    create_ns: Instant = 0
    modify_ns: Instant = 0
    create_index: int = 0
    modify_index: int = 0
