"""Cuts a failing schedule down to the steps that the failure needs."""

from collections.abc import Callable
from dataclasses import replace

from chaos.schedules.options import ScenarioError
from chaos.schedules.schedule import Schedule, parse


def shrink(schedule: Schedule, still_fails: Callable[[Schedule], bool], max_tries: int) -> Schedule:
    """Leaves out runs of steps, from half of them down to single ones, for as long as that helps."""
    size, tries = len(schedule.steps), 0
    while schedule.steps and tries < max_tries:
        size, before, start = max(1, size // 2), schedule, 0
        while start < len(schedule.steps) and tries < max_tries:
            smaller = _without(schedule, start, start + size)
            tries += 1
            if _is_valid(smaller) and still_fails(smaller):
                schedule = smaller
            else:
                start += size
        if size == 1 and schedule is before:
            break
    return schedule


def _is_valid(schedule: Schedule) -> bool:
    """A step may need an earlier one."""
    try:
        parse(schedule.to_text(), schedule.name)
    except ScenarioError:
        return False
    return True


def _without(schedule: Schedule, start: int, end: int) -> Schedule:
    """The steps about a job go with its `run`."""
    gone = {step.target for step in schedule.steps[start:end] if step.verb == "run"}
    rest = schedule.steps[:start] + schedule.steps[end:]
    gone -= {step.target for step in rest if step.verb == "run"}
    return replace(schedule, steps=tuple(s for s in rest if s.target.removeprefix("holder:") not in gone))
