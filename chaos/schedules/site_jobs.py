"""Per-site jobs for a random schedule whose nodes are in sites."""

import random
from dataclasses import replace

from chaos.schedules.draft import Draft
from chaos.schedules.jobs import Shape
from chaos.schedules.options import format_seconds, with_options
from chaos.schedules.schedule import Run, Step

JOB, MIXED = "till", "mixed"
_MOVES = {
    "good": 6,
    "bad": 3,
    "promote": 4,
    "revert": 1,
    "scale": 1,
    "fail": 1,
    "kill-task": 2,
    "pause-rollout": 1,
}


def counted_per_site(chance: random.Random, draft: Draft) -> None:
    """Half of the service and batch jobs, with all that the schedule does to them, less their canaries."""
    runs = (step for step in draft.steps if step.verb == "run" and step.target != draft.own_job)
    shapes = {step.target: with_options(Run(), step.options) for step in runs}
    chosen = {name for name, shape in shapes.items() if _may_be_per_site(shape) and chance.random() < 0.5}

    def changed(step: Step) -> Step:
        if step.verb not in ("run", "update") or step.target not in chosen:
            return step
        options = {name: value for name, value in step.options.items() if name != "canary"}
        return replace(step, options=options | ({"per_site": "true"} if step.verb == "run" else {}))

    draft.steps = list(map(changed, draft.steps))


def _may_be_per_site(shape: Shape) -> bool:
    return not (shape.per_node or shape.place)


def staged_rollouts(chance: random.Random, draft: Draft) -> None:
    """Good and bad versions in a row, through a pilot wave and perhaps a window."""
    shape = Shape(
        per_site=True,
        count=chance.choice((1, 1, 2)),
        lost_after_s=chance.choice((0.0, 0.0, 8.0)),
        pilot=(draw := chance.random()) < 0.8,
        percent=30 if draw < 0.3 else 0,
        bake_s=chance.choice((0.0, 6.0)),
        manual=chance.random() < 0.3,
        window_s=chance.choice((0.0, 0.0, 8.0)),
        auto_revert=chance.random() < 0.5,
        progress_deadline_s=15.0,
        cpu=20,
        download_s=chance.choice((0.0, 1.0)) if draft.simulated else 0.0,
    )
    draft.run(0.15, JOB, shape)
    steps, at_s = draft.steps, 6.0
    while (at_s := round(at_s + chance.uniform(0.5, draft.duration_s / 4), 2)) < draft.duration_s:
        move = chance.choices(list(_MOVES), list(_MOVES.values()))[0]
        if move in ("bad", "good"):
            # Some bad versions fail only while they bake.
            fail_s = chance.choice((0.2, 4.0)) if move == "bad" else 0.0
            steps.append(Step(at_s, "update", JOB, {"fail": format_seconds(fail_s)}))
        elif move == "scale":
            steps.append(Step(at_s, move, JOB, {"count": str(chance.randint(1, 2))}))
        elif move == "pause-rollout":
            steps += [Step(at_s, move, JOB), Step(round(at_s + 5, 2), "resume-rollout", JOB)]
        else:
            options = {"pick": str(chance.randrange(4))} if move in ("revert", "kill-task") else {}
            steps.append(Step(at_s, move, JOB, options))


def mixed_job(chance: random.Random, draft: Draft) -> None:
    """One group is counted per site and the other is not, and a deployment has to judge both."""
    shape = Shape(
        per_site=True, groups=2, trait="mixed", pilot=chance.random() < 0.7, cpu=10, progress_deadline_s=15.0
    )
    draft.run(0.15, MIXED, shape)
    for at_s in draft.moments(chance, 1, 3, after_s=5):
        draft.add(at_s, "update", MIXED, fail=chance.choice((0.0, 0.0, 0.2)))
