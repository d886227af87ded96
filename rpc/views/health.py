"""The health of a job or a node."""

from collections.abc import Callable, Iterable

from rpc.views.common import Json
from rpc.views.sites import problem_view
from scheduler.health.jobs import JobHealth, SlotState
from scheduler.health.nodes import NodeHealth
from scheduler.health.problems import Problem

# Whether the caller has a capability on a job.
May = Callable[[str, str], bool]


def job_health_view(health: JobHealth, *, with_notes: bool) -> Json:
    """Notes may quote a task's last words, so they are not for a token that may only list jobs."""
    return {
        "Status": health.status,
        "Summary": health.summary,
        "Notes": health.notes if with_notes else [],
        "Slots": {state.name.title(): health.slots[state] for state in SlotState if health.slots[state]},
        "Versions": [
            {"Version": key, "Copies": n} for key, n in sorted(health.versions.items(), reverse=True)
        ],
    }


def node_health_view(health: NodeHealth, may: May) -> Json:
    return {"Status": health.status, "Problems": problems_view(health.problems, may)}


def problems_view(problems: Iterable[Problem], may: May) -> list[Json]:
    return [problem_view(*each) for each in problems if not each.job_id or may("read-job", each.job_id)]
