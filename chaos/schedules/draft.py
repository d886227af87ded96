"""A random schedule while it is being drawn."""

import random
from dataclasses import dataclass, field

from chaos.history.setup import Setup
from chaos.schedules.jobs import Shape
from chaos.schedules.options import format_seconds, to_options
from chaos.schedules.schedule import JOB_OPERATIONS, Step


@dataclass
class Draft:
    setup: Setup
    duration_s: float
    simulated: bool
    # The id of the user's own job, if there is one.
    own_job: str = ""
    steps: list[Step] = field(default_factory=list)

    def add(self, at_s: float, verb: str, target: str = "", **options: object) -> None:
        """A float is a duration, and `for_` is written `for`."""
        words = {
            name.removesuffix("_"): format_seconds(value) if isinstance(value, float) else str(value).lower()
            for name, value in options.items()
        }
        self.steps.append(Step(round(at_s, 2), verb, target, words))

    def run(self, at_s: float, job: str, shape: Shape) -> None:
        self.steps.append(Step(round(at_s, 2), "run", job, to_options(shape, Shape())))

    def moments(self, chance: random.Random, fewest: int, most: int, after_s: float = 2.0) -> list[float]:
        count, end_s = chance.randint(fewest, most), max(after_s, self.duration_s)
        return sorted(round(chance.uniform(after_s, end_s), 2) for _ in range(count))

    def in_order(self) -> tuple[Step, ...]:
        """Less those that come after the heal, or before their job."""
        steps, jobs = [], set()
        for step in sorted(self.steps, key=lambda step: step.at_s):
            if step.verb == "run":
                jobs.add(step.target)
            if step.at_s < self.duration_s and (
                step.verb not in (*JOB_OPERATIONS, "kill-task") or step.target in jobs
            ):
                steps.append(step)
        return tuple(steps)

    @property
    def jobs(self) -> list[str]:
        return list(dict.fromkeys(step.target for step in self.steps if step.verb == "run"))
