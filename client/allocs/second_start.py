"""Starting an allocation again once all its tasks have stopped: after a rollback, or a stop on the spot."""

from msgspec.structs import replace

from client.allocs import rollback, tenures
from client.allocs.local_alloc import LocalAlloc
from client.allocs.roles import Role, role_of
from client.state.records import TaskProgress
from fsm.records.observation import Phase, TaskState


def reset(local: LocalAlloc) -> None:
    """Its tasks are as before their first start. A fenced one waits for a new lease, as it did then."""
    rolls_back = bool(local.record.rolls_back and local.fallback)
    local.observe(phase=Phase.PENDING, ending=None, services=(), download=None)
    if epoch := local.observed.held_epoch:
        why = (
            f"it was rolled back, since {local.record.rolls_back}" if rolls_back else "an operator stopped it"
        )
        local.durable.change(steps_down=why)
        tenures.stand_by(local)
        local.durable.change(resumes=epoch)
    else:
        _reset_tasks(local)
    if rolls_back:
        rollback.take_fallback(local)
    else:
        local.emit_to_living("Starting Again", "An operator has started it again on the node")
    local.lease = None
    local.durable.change(
        ending=None,
        starts_again=False,
        rolls_back="",
        stopped_by_drain=False,
        skip_delays=False,
        abrupt=False,
        leased=False,
        boot_id=local.node.host.boot_id,
    )
    local.set_delay_over(False)
    local.refence()


def _reset_tasks(local: LocalAlloc) -> None:
    progress, tasks = dict(local.record.progress), dict(local.observed.tasks)
    for task in local.group.tasks:
        before, state = local.progress(task.name), tasks[task.name]
        # Work that has finished never runs again.
        if not (before.finished and role_of(task) is Role.MAIN):
            progress[task.name] = TaskProgress(settled=before.settled, prepared=before.prepared)
            tasks[task.name] = TaskState(restarts=state.restarts, events=state.events)
    local.durable.change(progress=progress, observed=replace(local.observed, tasks=tasks, health=None))
