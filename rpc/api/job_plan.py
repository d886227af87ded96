"""What registering a job would do."""

from collections import Counter
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from fsm.apply.jobs import kind_change
from fsm.cron import next_launch
from fsm.records.job import Job
from rpc.api.call import Call, Routes
from rpc.api.job_input import JobBody, off_the_loop, read_registration
from rpc.http.errors import ApiError
from rpc.server.turns import in_turns
from rpc.views.allocs import alloc_stub
from rpc.views.common import Json, timestamp
from rpc.views.diff import annotate, diffable, job_diff
from rpc.views.evaluations import shortfalls_view
from scheduler.preview import Preview, preview
from scheduler.work import work_of

routes = Routes()

# The scheduler's word for a change, then Nomad's in a plan's annotations and in its diff.
_CHANGES = (
    ("place", "Place", "create"),
    ("stop", "Stop", "destroy"),
    ("migrate", "Migrate", "migrate"),
    ("in_place", "InPlaceUpdate", "in-place update"),
    ("destructive", "DestructiveUpdate", "create/destroy update"),
    ("canary", "Canary", "canary"),
    ("ignore", "Ignore", "ignore"),
)
_NEVER_PLANNED = dict.fromkeys(("Disconnect", "Reconnect", "RescheduleNow", "RescheduleLater"), 0)


@routes.put("/v1/job/{job+}/plan", needs="plan-job")
async def plan(call: Call) -> object:
    body = await call.body(JobBody)
    command, warnings = await read_registration(call, body)
    store = await call.read()
    if (current := store.current(command.job.id)) and (problem := kind_change(current.job, command.job)):
        raise ApiError(400, problem)
    planned = await in_turns(preview(store, command, call.server.now_ns()))
    index, schedule = planned.current.index if planned.current else 0, planned.proposed.schedule
    preemptions = Counter(group for _, group in planned.preempted)
    updates = {group: _updates(counts, preemptions[group]) for group, counts in planned.changes.items()}
    # The right to plan in one namespace is no right to learn what runs in the others.
    victims = [alloc for alloc, _ in planned.preempted if call.may("read-job", alloc.job_id)]
    warnings += [f"{alloc.slot.name} on {alloc.node_name} would be preempted" for alloc in victims]
    if hidden := len(planned.preempted) - len(victims):
        warnings.append(f"{hidden} of the copies that your token may not see would be preempted")
    stubs = [alloc_stub(alloc, store.versions[alloc.version_index], task_states=False) for alloc in victims]
    return {
        "Annotations": {"DesiredTGUpdates": updates, "PreemptedAllocs": stubs or None},
        "Diff": await off_the_loop(partial(_diff, planned)) if body.diff else None,
        "FailedTGAllocs": shortfalls_view(planned.shortfalls),
        "CreatedEvals": None,
        "NextPeriodicLaunch": timestamp(next_launch(schedule, call.server.now_ns()) or 0)
        if schedule
        else None,
        "JobModifyIndex": index,
        "Index": index,
        "Warnings": "\n".join((*warnings, *planned.warnings, *planned.skipped_nodes)),
        "SkipsNodes": bool(planned.skipped_nodes),
    } | _sites(planned)


def _sites(planned: Preview) -> Json:
    waves = [
        {
            "Name": each.wave.name,
            "Sites": each.sites,
            "DarkSites": each.dark,
            "Bake": each.wave.bake_ns,
            "Promote": each.wave.promote,
        }
        for each in planned.waves
    ]
    replaces = any(counts["destructive"] for counts in planned.changes.values())
    windows = [{"Cron": w.cron, "Duration": w.duration_ns} for w in planned.proposed.job.windows if replaces]
    return {"Waves": waves, "Windows": windows} if waves else {}


def _updates(counts: Mapping[str, int], preemptions: int) -> Json:
    planned = {name: counts.get(change, 0) for change, name, _ in _CHANGES}
    return planned | {"Preemptions": preemptions} | _NEVER_PLANNED


def _diff(planned: Preview) -> Json:
    current, proposed = planned.current, planned.proposed
    diff = job_diff(diffable(current) if current else None, diffable(proposed))
    updates = {
        group: {label: counts[change] for change, _, label in _CHANGES}
        for group, counts in planned.changes.items()
    }
    annotate(diff, updates, _replaced_tasks(current.job, proposed.job) if current else set())
    return diff


def _replaced_tasks(old: Job, new: Job) -> set[tuple[str, str]]:
    """The (group, task) whose own changes a running allocation cannot take on."""
    old_tasks = {(group.name, task.name): task for group in old.task_groups for task in group.tasks}
    return {
        (group.name, task.name)
        for group in new.task_groups
        for task in group.tasks
        if (before := old_tasks.get((group.name, task.name)))
        and work_of(new, replace(group, tasks=(before,))) != work_of(new, replace(group, tasks=(task,)))
    }
