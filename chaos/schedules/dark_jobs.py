"""Jobs for a random schedule that nodes see to alone: one with offline timers, and one that rolls back."""

import random

from chaos.schedules.draft import Draft
from chaos.schedules.jobs import Shape
from chaos.schedules.options import format_seconds
from chaos.schedules.schedule import Step

TIMED_JOB, REVERTING_JOB = "close", "sign"


def timed_job(chance: random.Random, draft: Draft) -> None:
    per_site = bool(draft.setup.sites) and chance.random() < 0.7
    shape = Shape(
        type="batch" if per_site else "sysbatch",
        per_site=per_site,
        offline=True,
        every_s=chance.choice((15, 20, 30)),
        prohibit_overlap=(is_slow := chance.random() < 0.2),
        attempts=0,
        trait="site-time" if per_site and chance.random() < 0.3 else "none",
        run_s=25.0 if is_slow else chance.choice((1.0, 4.0)),
        cpu=10,
        download_s=chance.choice((0.0, 1.0)) if draft.simulated else 0.0,
    )
    draft.run(0.35, TIMED_JOB, shape)
    nodes = draft.setup.node_names
    for at_s in draft.moments(chance, 0, 2):
        draft.add(at_s, verb := chance.choice(("update", "update", "stop")), TIMED_JOB)
        if verb == "stop":
            draft.add(at_s + chance.choice((0.01, 3)), "resubmit", TIMED_JOB)
    for at_s in draft.moments(chance, 0, 2):
        draft.add(
            at_s,
            chance.choice(("power-cut", "kill")),
            chance.choice(nodes),
            for_=float(chance.randint(1, 40)),
        )
    for at_s in draft.moments(chance, 1, 1) if draft.simulated and chance.random() < 0.3 else ():
        draft.add(at_s, "step-clock", chance.choice(nodes), by=chance.choice((-45.0, -10.0, 10.0, 45.0)))


def reverting_job(chance: random.Random, draft: Draft) -> None:
    """Most of its bad versions are followed at once by a cut, as if they had caused it."""
    per_site = bool(draft.setup.sites) and chance.random() < 0.7
    shape = Shape(
        type="service" if per_site else chance.choice(("service", "system")),
        per_site=per_site,
        auto_revert=True,
        lost_after_s=chance.choice((0.0, 3600.0)),
        restarts=chance.choice((0, 8)),
        progress_deadline_s=15.0,
        cpu=10,
        helper=chance.choice(("none", "none", "prestart", "sidecar", "poststop")),
        download_s=chance.choice((0.0, 0.0, 1.0)) if draft.simulated else 0.0,
    )
    holder = f"holder:{REVERTING_JOB}"
    draft.run(0.45, REVERTING_JOB, shape)
    steps, at_s = draft.steps, 6.0
    while (at_s := round(at_s + chance.uniform(5, max(6, draft.duration_s / 2)), 2)) < draft.duration_s:
        is_bad = chance.random() < 0.7
        steps.append(Step(at_s, "update", REVERTING_JOB, {"fail": "0.5s" if is_bad else "0s"}))
        if chance.random() < 0.8:
            cut_s = round(at_s + chance.uniform(0.05, 0.5 if is_bad else 3) + shape.download_s, 2)
            verb = "dark" if draft.setup.sites else "blackhole"
            steps.append(Step(cut_s, verb, holder, {"for": format_seconds(chance.randint(5, 30))}))
        if not is_bad and chance.random() < 0.5:
            verbs = chance.choice((("local-rollback",) * 2, ("local-stop", "local-start")))
            steps += [Step(round(at_s + 5 + 2 * n, 2), verb, REVERTING_JOB) for n, verb in enumerate(verbs)]


def leaping_timers(chance: random.Random, draft: Draft) -> None:
    """A node's date leaps over more periods than it makes up."""
    draft.run(0.35, "leap", Shape(type="sysbatch", offline=True, every_s=20, attempts=0, run_s=1.0, cpu=10))
    draft.add(chance.uniform(5, 30), "step-clock", chance.choice(draft.setup.node_names), by=3600.0)


def ending_timers(chance: random.Random, draft: Draft) -> None:
    """Their schedule has no period after the run's first minute."""
    shape = Shape(
        type="sysbatch", offline=True, every_s=20, trait="one-minute", attempts=0, run_s=1.0, cpu=10
    )
    draft.run(0.35, "brief", shape)
    draft.add(chance.uniform(10, 30), "kill", chance.choice(draft.setup.node_names), for_=20.0)
