"""Random commands and reports against the real state machine and scheduler, with stale plans among them."""

import random

import pytest

from fsm import commands
from fsm.rules import blocks_slot
from scheduler.explain import explain_job
from scheduler.planning import planner
from scheduler.steps import finish
from tests.scenarios.script import Script

NODES = ("A", "B", "C", "D")
JOB_TYPES = {"web": "service", "work": "batch", "logs": "system", "once": "sysbatch"}
DISCONNECTS = (
    {},
    {"lost_after": "1m"},
    {"lost_after": "1h", "reconcile": "keep_original"},
    {"lost_after": "1h", "reconcile": "keep_replacement"},
    {"lost_after": "1h", "replace": "false"},
    {"replace": "false"},
    {"fence": "10s"},
    {"fence": "2m"},
)


def job_line(rng, job):
    options = {
        "type": JOB_TYPES[job],
        "args": rng.choice("112"),
        "lost_after": "0s",
        "fence": "0s",
        "replace": "true",
    }
    options |= rng.choice(DISCONNECTS)
    if job in ("web", "work"):
        options |= {"count": rng.randint(0, 4), "attempts": rng.randint(0, 3)}
    if job in ("web", "logs"):
        canary = rng.choice((0, 0, 1, 2 if job == "web" else 50))
        options |= {
            "max_parallel": rng.randint(1, 2),
            "canary": canary,
            "auto_revert": rng.choice(("true", "false")),
        }
        options["auto_promote"] = "true" if canary and rng.random() < 0.5 else "false"
    return f"job {job} " + " ".join(f"{key}={value}" for key, value in options.items())


def next_line(rng, script):
    store, job, node = script.bench.store, rng.choice(list(JOB_TYPES)), rng.choice(NODES)
    ready = node in store.nodes and store.nodes[node].status == "ready"
    lines = [job_line(rng, job), f"wait {rng.choice(('1s', '20s', '3m'))}", "gc"]
    lines += [f"silence {node}" if ready else f"reconnect {node} fence={rng.choice(('0s', '0s', '30s'))}"] * 2
    if node in store.nodes:
        lines.append(
            rng.choice((f"drain {node} deadline=2m", f"node-purge {node}", *[f"eligible {node} to=true"] * 4))
        )
    if job in store.jobs:
        lines.append(rng.choice((f"stop {job}", f"purge {job}", f"eval {job}", f"revert {job} 0")))
    if job == "web" and job in store.jobs:
        lines += [f"scale web {rng.randint(0, 4)}", "rebalance web g"]
    if store.latest_deployment(job):
        lines.append(f"deployment {rng.choice(('promote', 'promote', 'fail', 'pause', 'resume'))} {job}")
    for alloc in rng.choices(running, k=8) if (running := script.unreported()) else ():
        fates = (
            ("healthy",) * 6 + ("unhealthy", "restarting", "restarted", "failed", "finished", "vanished")
            if alloc.wanted
            else ("stopped",)
        )
        lines.append(f"report {script.name(alloc)} {rng.choice(fates)}")
    if running:
        lines.append(f"alloc-stop {script.name(rng.choice(running))}")
    return rng.choice(lines)


def has_just_finished(old, new):
    return new and new.finished and not old.dead and "batch" in JOB_TYPES[new.job_id]


def watch_placements(bench):
    def changed(changes):
        for change in changes:
            if change.table.name == "allocs" and change.old is None:
                others = [
                    a for a in bench.store.allocs_by_slot[change.new.slot].values() if a is not change.new
                ]
                broken.extend(filter(blocks_slot, others))
                if finished.get(change.new.slot) == (change.new.run, change.new.work):
                    broken.append(change.new)
                finished.pop(change.new.slot, None)
                epochs.append(change.new.epoch)
            elif change.table.name == "allocs" and has_just_finished(change.old, change.new):
                finished[change.new.slot] = (change.new.run, change.new.work)

    broken, epochs, finished = [], [], {}
    bench.machine.watch(changed)
    return broken, epochs


def check_that_empty_slots_are_explained(bench):
    if (current := bench.store.current("web")) and not current.stopped:
        filled = {alloc.slot for alloc in bench.store.allocs_by_job["web"].values() if alloc.live}
        explained = {wait.key for wait in finish(explain_job(bench.store, "web", bench.now_ns)).waits}
        assert sum(not key.is_extra for key in filled | explained) >= current.job.task_groups[0].count
        assert sum(not key.is_extra for key in filled) <= current.job.task_groups[0].count


@pytest.mark.parametrize("seed", range(40))
def test_the_invariants_hold_and_everything_is_collected_in_the_end(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(planner, "MAX_CHANGES", 1)
    rng, script = random.Random(seed), Script()
    bench = script.bench
    broken, epochs = watch_placements(bench)
    script.play(f"nodes {' '.join(NODES)} slots=3")
    for _ in range(150):
        script.play("scheduler paused")
        script.play(next_line(rng, script))
        stale_plans = [
            bench.plan_as_leader(job)[1] for job in JOB_TYPES if job in bench.store.open_evals_by_job
        ]
        if rng.random() < 0.5:
            script.play(next_line(rng, script))
        for plan in stale_plans:
            bench.apply(commands.CommitPlan(plan))
        script.play("scheduler running")
        check_that_empty_slots_are_explained(bench)

    script.play(f"reconnect {' '.join(NODES)}")
    for job in JOB_TYPES:
        script.play(f"stop {job}")
    for alloc in script.unreported():
        script.play(f"report {script.name(alloc)} stopped")
    script.play("gc")
    store = bench.store
    assert not (
        store.jobs or store.versions or store.allocs or store.slots or store.evals or store.deployments
    )
    assert not broken
    assert epochs == sorted(set(epochs))
    bench.check_replays()
