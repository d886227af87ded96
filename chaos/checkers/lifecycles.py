"""The lives of tasks within an allocation: their order, and I14."""

import itertools
from collections.abc import Iterator

from chaos.checkers.timeline import Life, Process, Timeline, Violation
from chaos.history.events import End, Stage

# So many starts of one slot on one node, in so short a time. No restart delay or person is this quick.
_STORM_STARTS, _STORM_S = 50, 10.0


def is_in_a_storm(processes: list[Process]) -> bool:
    """A run ends there, since it could go on for hours of CPU and show no more."""
    if len(processes) < _STORM_STARTS:
        return False
    latest = processes[-_STORM_STARTS:]
    return (
        latest[-1].start.t - latest[0].start.t < _STORM_S and len(list(_restarts(latest))) > len(latest) / 2
    )


def no_storm_of_restarts(timeline: Timeline) -> Iterator[Violation]:
    for *_, last in filter(is_in_a_storm, timeline.processes_at.values()):
        text = f"{last} is the last of {_STORM_STARTS} starts in {_STORM_S:g} s"
        yield Violation("I14", last.start.t, text, (last.start.node,))


def restarts_end(timeline: Timeline) -> Iterator[Violation]:
    """Once all is healed, a restart needs a recent cause that is not itself a restart."""
    if Stage.HEALED not in timeline.stages:
        return
    causes_t = [timeline.stages[Stage.HEALED][0] + timeline.trouble.recovery_s]
    for life in timeline.lives.values():
        processes = timeline.processes_of.get(life.first.id, [])
        firsts = {process.start.task: process.start.t for process in reversed(processes)}
        causes_t += firsts.values()
        causes_t += [process.end_t for process in processes if process.how is not End.STOPPED]
        causes_t += [
            sight.t
            for (_, before), (sight, row) in itertools.pairwise(life.rows)
            if (before.live, before.version, before.canary) != (row.live, row.version, row.canary)
        ]
    for alloc_id, life in timeline.lives.items():
        spec = life.specs[-1]
        # A cause may come just as a restart begins, and call for one more.
        bound_s = 2 * (
            2 * spec.kill_timeout_s + spec.shutdown_delay_s + spec.restart_delay_s + timeline.prompt_s
        )
        for stopped, again in _restarts(timeline.processes_of.get(alloc_id, [])):
            t = stopped.signalled_t
            if causes_t[0] < t and not any(
                t - bound_s <= cause_t <= t + timeline.prompt_s for cause_t in causes_t
            ):
                yield Violation("I14", t, f"{again} keeps restarting, with no cause", (again.start.node,))


def _restarts(processes: list[Process]) -> Iterator[tuple[Process, Process]]:
    last: dict[str, Process] = {}
    for process in processes:
        if (before := last.get(process.start.task)) and before.how is End.STOPPED:
            yield before, process
        last[process.start.task] = process


def prestart_tasks_come_first(timeline: Timeline) -> Iterator[Violation]:
    """After a reboot too, since what they set up may have gone with it."""
    for alloc_id, life in timeline.lives.items():
        processes = timeline.processes_of.get(alloc_id, [])
        for main in (process for process in processes if life.role(process) == "main"):
            boot_t = _last_boot_t(timeline, main)
            ran = {
                p.start.task
                for p in processes
                if boot_t <= p.start.t and p.end_t <= main.start.t + timeline.slack_s
            }
            for name in _prestart_tasks(life, main):
                if name not in ran:
                    text = f"{main} started with no run of its prestart task {name} since the machine did"
                    yield Violation("Order", main.start.t, text, (main.start.node,))


def _prestart_tasks(life: Life, main: Process) -> list[str]:
    """Of the version that it runs, which a rollback changes."""
    spec = next((spec for spec in life.specs if spec.release == main.start.release), life.specs[0])
    return [name for name, role in spec.tasks.items() if role == "prestart"]


def _last_boot_t(timeline: Timeline, process: Process) -> float:
    """A live run's power cut keeps the boot's id, so a node knows of it only if it ended a task."""
    if timeline.runner != "sim":
        return 0.0
    cuts = (fault.began for fault in timeline.faults.values() if fault.began.kind == "power-cut")
    return max(
        (cut.t for cut in cuts if process.start.node in cut.hosts and cut.t < process.start.t), default=0.0
    )


def sidecars_stop_last(timeline: Timeline) -> Iterator[Violation]:
    """In a restart as in a stop. Only a fence, or a copy that was given up, ends all its tasks at once."""
    # A live run notices a killed process a little late.
    late_s = 0.0 if timeline.runner == "sim" else timeline.slack_s
    for alloc_id, life in timeline.lives.items():
        if "sidecar" not in life.specs[0].tasks.values() or timeline.may_be_fenced(life) or life.fails_over:
            continue
        for sidecar, main in itertools.permutations(timeline.processes_of.get(alloc_id, []), 2):
            t, node = sidecar.signalled_t, main.start.node
            if (life.role(sidecar), life.role(main)) != ("sidecar", "main") or t > timeline.end_t:
                continue
            is_calm = not (timeline.trouble.within(node, t - timeline.prompt_s, t) or timeline.restored(0, t))
            is_known = not any(row.status == "lost" for _, row in life.rows) and all(
                gone.after_t > t for gone in life.gone
            )
            if main.start.t < t < main.end_t - late_s and is_calm and is_known:
                yield Violation("Order", t, f"{sidecar} was told to stop while its main task ran", (node,))
