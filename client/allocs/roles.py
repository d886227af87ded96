"""A task's place in its group's lifecycle."""

from enum import Enum

from fsm.records.job import Task


class Role(Enum):
    PRESTART = "prestart"
    MAIN = "main"
    POSTSTART = "poststart"
    POSTSTOP = "poststop"


def role_of(task: Task) -> Role:
    return Role(task.lifecycle.hook) if task.lifecycle else Role.MAIN


def is_sidecar(task: Task) -> bool:
    return bool(task.lifecycle and task.lifecycle.sidecar and role_of(task) is not Role.POSTSTOP)


def runs_once(task: Task, job_finishes: bool) -> bool:
    """A successful exit is its end, rather than a reason to restart it."""
    return not is_sidecar(task) if task.lifecycle else job_finishes
