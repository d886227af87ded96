"""Periodic, dispatched, preempting and constrained jobs for a random schedule, and namespaces."""

import random
from dataclasses import replace

from msgspec import structs

from chaos.schedules.draft import Draft
from chaos.schedules.jobs import Shape
from chaos.schedules.placements import PLACEMENTS
from chaos.schedules.schedule import Step


def periodic_job(chance: random.Random, draft: Draft) -> None:
    """It asks for little, so that its children seldom pile up."""
    shape = Shape(type="batch", every_s=chance.choice((20, 30)), run_s=1.0, cpu=10)
    if chance.random() < 0.3:
        shape = structs.replace(shape, prohibit_overlap=True, run_s=25.0)
    draft.run(start_s := chance.uniform(0, draft.duration_s / 2), "tick", shape)
    for at_s in draft.moments(chance, 0, 1, after_s=start_s + 1):
        draft.add(at_s, "launch", "tick")
        draft.add(at_s + chance.choice((0.1, 2)), "launch", "tick")
        draft.add(at_s, "evaluate", "tick")


def dispatched_jobs(chance: random.Random, draft: Draft) -> None:
    """Callers repeat their tokens, as they would after an answer that never came."""
    draft.run(0.4, "task", Shape(type="batch", parameterized=True, run_s=chance.choice((1.0, 8.0)), cpu=10))
    for at_s in draft.moments(chance, 2, 5):
        token = chance.choice(({}, {"token": "a"}, {"token": "b"}))
        for after_s in (0, chance.choice((0, 0.01, 3))) if token else (0,):
            draft.add(at_s + after_s, "dispatch", "task", **token)
        if chance.random() < 0.2:
            draft.add(at_s, chance.choice(("update", "stop")), "task")
            draft.add(at_s + 2, "resubmit", "task")


def urgent_job(chance: random.Random, draft: Draft) -> None:
    """For a while it takes most of each node, with a priority on either side of what preempting needs."""
    cpu = round(draft.setup.node_cpu * chance.uniform(0.6, 0.95))
    start_s, stop_s = draft.moments(chance, 2, 2, after_s=0)
    shape = Shape(type="system", priority=chance.choice((59, 60, 90)), cpu=cpu)
    if chance.random() < 0.4:
        shape = structs.replace(shape, type="service", count=draft.setup.nodes)
        draft.add(0.1, "configure", spread=chance.random() < 0.5, preempt=True)
    draft.run(start_s, "urgent", shape)
    draft.add(stop_s, "stop", "urgent")


def picky_job(chance: random.Random, draft: Draft) -> None:
    """Each of its versions has other constraints, affinities or spreads."""
    draft.setup = structs.replace(draft.setup, labels=True)
    is_system = chance.random() < 0.3
    # A system job has no use for preferences.
    rules = [
        name
        for name, (rule, *_) in PLACEMENTS.items()
        if not (is_system and rule.keys() & {"Spreads", "Affinities"})
    ]
    shape = Shape(
        type="system" if is_system else "service",
        count=chance.randint(1, 3),
        max_parallel=chance.choice((0, 2)),
        progress_deadline_s=15.0,
        cpu=10,
        place=chance.choice(rules),
    )
    draft.run(0.5, "picky", shape)
    for at_s in draft.moments(chance, 2, 5):
        draft.add(at_s, "update", "picky", place=chance.choice(rules), planned=chance.random() < 0.5)


def crowd(chance: random.Random, draft: Draft) -> None:
    """More copies than one plan holds."""
    draft.setup = structs.replace(draft.setup, labels=True)
    place = chance.choice(("", "affinity", "unequal"))
    draft.run(draft.duration_s - 20, "crowd", Shape(count=270, cpu=10, max_parallel=0, place=place))
    draft.add(draft.duration_s - 20 + chance.choice((0.01, 10)), "scale", "crowd", count=3)
    if chance.random() < 0.3:
        draft.add(2, "run", "everywhere", type="system", lost_after=3600.0, cpu=10)
        draft.add(5, "blackhole", ",".join(draft.setup.node_names[:12]), for_=35.0)
        draft.add(35, "stop", "everywhere")


def in_namespaces(chance: random.Random, draft: Draft) -> None:
    """Jobs move to namespaces of their own, where they and their services take the first job's names."""
    first, *others = draft.jobs
    names = {job: f"team{number}::{first}" for number, job in enumerate(others, 1) if chance.random() < 0.6}
    names = names or {first: f"team1::{first}"}
    names |= {f"holder:{old}": f"holder:{new}" for old, new in names.items()}

    def moved(step: Step) -> Step:
        return replace(step, target=names.get(step.target, step.target))

    draft.steps = list(map(moved, draft.steps))
    for at_s in draft.moments(chance, 0, 1):
        draft.add(at_s, "delete", "namespace/team1")
