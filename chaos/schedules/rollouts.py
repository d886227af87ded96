"""A job whose rollouts go wrong: bad versions in a row, crossed with scaling, reverts, drains and moves.

A random mix of operations seldom lines these up on one job, and they are what the availability budget is for.
"""

import random

from msgspec.structs import replace

from chaos.schedules.draft import Draft
from chaos.schedules.jobs import Shape
from chaos.schedules.options import format_seconds
from chaos.schedules.schedule import Step

JOB, DOWNLOADING, CHECKED, STICKY = "rolling", "downloading", "checked", "sticky"
FETCHING, FORGOTTEN, MOVING = "fetching", "forgotten", "moving"
_MOVES = {"bad": 6, "good": 3, "scale": 4, "revert": 2, "drain": 3, "fail": 1, "kill-task": 2, "rebalance": 2}


def troubled_rollouts(chance: random.Random, draft: Draft) -> None:
    shape = Shape(
        type=chance.choice(("service", "service", "service", "system")),
        count=chance.randint(1, 4),
        lost_after_s=chance.choice((0.0, 3600.0)),
        max_parallel=chance.choice((1, 1, 2)),
        auto_revert=chance.random() < 0.4,
        progress_deadline_s=15.0,
        cpu=20,
        restarts=chance.choice((0, 3)),
    )
    draft.run(0.1, JOB, shape)
    steps, at_s = draft.steps, 6.0
    while (at_s := round(at_s + chance.uniform(0.5, draft.duration_s / 4), 2)) < draft.duration_s:
        move = chance.choices(list(_MOVES), list(_MOVES.values()))[0]
        if move in ("bad", "good"):
            # Some bad versions fail only after they have passed for healthy.
            fail_s = chance.choice((0.2, 0.2, 4.0)) if move == "bad" else 0.0
            steps.append(Step(at_s, "update", JOB, {"fail": format_seconds(fail_s)}))
        elif move == "scale":
            steps.append(Step(at_s, move, JOB, {"count": str(1 if shape.per_node else chance.randint(1, 4))}))
        elif move == "drain":
            node = chance.choice(draft.setup.node_names)
            steps.append(Step(at_s, move, node, {"deadline": chance.choice(("0s", "30s"))}))
            steps.append(Step(round(at_s + chance.uniform(1, draft.duration_s / 4), 2), "undrain", node))
            steps.append(Step(round(steps[-1].at_s + 1, 2), "rebalance", JOB))
        else:
            options = {"pick": str(chance.randrange(4))} if move in ("revert", "kill-task") else {}
            steps.append(Step(at_s, move, JOB, options))


def slow_downloads(chance: random.Random, draft: Draft) -> None:
    """Updates whose artifacts are slow or missing, some of them slower than the deadlines."""
    away = chance.choice(({}, {"lost_after_s": 3600.0}, {"fence_s": 20.0}, {"replace": False}))
    shape = Shape(
        type=chance.choice(("service", "service", "system")),
        count=chance.randint(1, 3),
        max_parallel=chance.choice((1, 1, 2)),
        canary=chance.choice((0, 0, 0, 1)),
        auto_promote=True,
        auto_revert=chance.random() < 0.4,
        progress_deadline_s=15.0,
        cpu=20,
        port=chance.choice((0, 7700)),
        restarts=2,
        download_s=1.0,
        **away,
    )
    draft.run(0.2, DOWNLOADING, shape)
    steps, at_s = draft.steps, 8.0
    while (at_s := round(at_s + chance.uniform(0.5, draft.duration_s / 3), 2)) < draft.duration_s:
        if shape.per_node or chance.random() < 0.8:
            download = format_seconds(chance.choice((0.5, 4.0, 20.0)))
            missing = "true" if chance.random() < 0.25 else "false"
            steps.append(Step(at_s, "update", DOWNLOADING, {"download": download, "missing": missing}))
        else:
            steps.append(Step(at_s, "scale", DOWNLOADING, {"count": str(chance.randint(1, 3))}))


def failing_checks(chance: random.Random, draft: Draft) -> None:
    """Versions that run, but of which some never pass their health check."""
    shape = Shape(
        count=chance.randint(1, 2),
        auto_revert=chance.random() < 0.5,
        progress_deadline_s=15.0,
        cpu=20,
        service=True,
        dynamic_port=True,
        restarts=chance.choice((0, 1)),
        check="passing",
    )
    draft.run(0.3, CHECKED, shape)
    for at_s in draft.moments(chance, 1, 3, after_s=5):
        draft.add(at_s, "update", CHECKED, check=chance.choice(("passing", "failing", "restarting")))


def sticky_disks(chance: random.Random, draft: Draft) -> None:
    """Quick updates, stops, collections and drains of a job whose data must follow its slots."""
    shape = Shape(
        type=chance.choice(("service", "service", "service", "system")),
        count=chance.randint(1, 2),
        fence_s=chance.choice((0.0, 0.0, 20.0)),
        canary=chance.choice((0, 0, 0, 1)),
        auto_promote=True,
        disk="migrate" if chance.random() < 0.6 else "sticky",
        waits_for_disk=chance.random() < 0.3,
        cpu=20,
        linger_s=chance.choice((0.0, 1.5)),
        download_s=chance.choice((0.0, 0.0, 1.0)) if draft.simulated else 0.0,
    )
    draft.run(0.25, STICKY, shape)
    steps, at_s = draft.steps, 6.0
    while (at_s := round(at_s + chance.uniform(2, draft.duration_s / 3), 2)) < draft.duration_s:
        move, then_s = (
            chance.choice(("update", "update", "stop", "drain", "drain", "kill-task")),
            round(at_s + 0.6, 2),
        )
        if move == "update":
            steps += [Step(at_s, move, STICKY), Step(then_s, move, STICKY)]
        elif move == "stop":
            steps += [
                Step(at_s, move, STICKY),
                Step(round(at_s + 4, 2), "gc"),
                Step(at_s := round(at_s + 5, 2), "resubmit", STICKY),
            ]
        elif move == "drain":
            node = chance.choice(draft.setup.node_names)
            steps += [Step(at_s, move, node, {"deadline": "30s"}), Step(round(at_s + 10, 2), "undrain", node)]
        else:
            steps.append(Step(at_s, move, STICKY, {"pick": "0"}))


def troubled_sources(chance: random.Random, draft: Draft) -> None:
    """Several nodes want each artifact at once, which in a site they get from each other."""
    shape = Shape(type="system", max_parallel=4, cpu=10, restarts=1, download_s=1.0, progress_deadline_s=45.0)
    if chance.random() < 0.5:
        shape = replace(shape, type="service", count=2, per_site=bool(draft.setup.sites))
    shared = ("patchy", "patchy", "unpinned") if draft.setup.sites else ()
    draft.run(0.2, FETCHING, replace(shape, source=chance.choice((*shared, "steady"))))
    for at_s in draft.moments(chance, 1, 3, after_s=5):
        draft.add(at_s, "update", FETCHING, source=chance.choice((*shared, "forbidden", "unwritable")))
        then = chance.choice(("kill-task", "kill-task", "inspect", "stop"))
        draft.add(at_s + chance.uniform(1, 8), then, FETCHING)


def lost_disks(chance: random.Random, draft: Draft) -> None:
    """A node loses the record of a sticky copy, just before a successor asks for its disk."""
    shape = Shape(disk="migrate", waits_for_disk=chance.random() < 0.3, cpu=10)
    draft.run(0.25, FORGOTTEN, shape)
    for at_s in draft.moments(chance, 1, 2, after_s=5):
        draft.add(at_s, "damage", f"holder:{FORGOTTEN}", pick=chance.randrange(4))
        draft.add(at_s + chance.choice((0.5, 3)), chance.choice(("update", "alloc-stop")), FORGOTTEN)
        draft.add(at_s + 8, "local-collect", FORGOTTEN)


def troubled_moves(chance: random.Random, draft: Draft) -> None:
    """Copies begin on one node, and something comes between a rebalance and its moves."""
    others = ",".join(draft.setup.node_names[1:] or ["n1"])
    shape = Shape(count=3, disk=chance.choice(("plain", "plain", "sticky")), cpu=10, progress_deadline_s=15.0)
    draft.add(0.01, "ineligible", others)
    draft.run(0.2, MOVING, shape)
    draft.add(2, "eligible", others)
    draft.add(at_s := chance.uniform(5, 10), "rebalance", MOVING, all_groups=chance.random() < 0.5)
    at_s += chance.choice((0, 0.01, 0.3, 0.8))
    if (
        verb := chance.choice(("update", "rebalance", "kill-task", "drain", "ineligible", "blackhole"))
    ) == "blackhole":
        draft.add(at_s, verb, others, for_=10.0)
    elif verb in ("drain", "ineligible"):
        draft.add(at_s, verb, others)
        draft.add(at_s + 5, "undrain", others)
    else:
        draft.add(at_s, verb, MOVING, **({"pick": 3} if verb == "kill-task" else {}))
