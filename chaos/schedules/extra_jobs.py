"""A periodic job, and one that preempts, to add to a random schedule."""

import random

from chaos.history.setup import Setup
from chaos.schedules.jobs import Shape
from chaos.schedules.options import to_options
from chaos.schedules.schedule import Step


def periodic_job(chance: random.Random, duration_s: float) -> list[Step]:
    """It asks for little, so that its children seldom pile up."""
    shape = Shape(type="batch", every_s=chance.choice((20, 30)), run_s=1.0, cpu=10)
    return [Step(round(chance.uniform(0, duration_s / 2), 2), "run", "tick", to_options(shape, Shape()))]


def urgent_job(chance: random.Random, setup: Setup, duration_s: float) -> list[Step]:
    """For a while it takes most of each node, with a priority on either side of what preempting needs."""
    cpu = round(setup.node_cpu * chance.uniform(0.6, 0.95))
    shape = Shape(type="system", priority=chance.choice((59, 60, 90)), cpu=cpu)
    start_s, stop_s = sorted(round(chance.uniform(0, duration_s), 2) for _ in range(2))
    return [Step(start_s, "run", "urgent", to_options(shape, Shape())), Step(stop_s, "stop", "urgent")]
