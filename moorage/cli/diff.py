"""The difference between two versions of a job, as `job plan` and `job history` print it."""

import orjson

from moorage.cli.lookup import Json
from moorage.cli.output import say

_MARKS = {"Added": "+ ", "Deleted": "- ", "Edited": "+/- ", "None": ""}
_COLORS = {"Added": "green", "Deleted": "red", "Edited": "yellow"}


def print_job_diff(job: Json, verbose: bool) -> None:
    _line(job, 0, 0, f"Job: {_quoted(job['ID'])}")
    if job["Type"] == "Edited" or verbose:
        _members(job, 0)
    groups = job.get("TaskGroups") or []
    for group in groups:
        updates = ", ".join(f"{count} {kind}" for kind, count in sorted((group.get("Updates") or {}).items()))
        width = _mark_width(groups)
        _line(group, 0, width, f"Task Group: {_quoted(group['Name'])}" + (f" ({updates})" if updates else ""))
        if group["Type"] == "Edited" or verbose:
            _members(group, 2)
        _tasks(group.get("Tasks") or [], verbose)
        say()


def _tasks(tasks: list[Json], verbose: bool) -> None:
    for task in tasks:
        _line(task, 2, _mark_width(tasks), f"Task: {_quoted(task['Name'])}{_annotations(task)}")
        if task["Type"] == "Edited" or verbose:
            _members(task, 4)


def _members(owner: Json, indent: int) -> None:
    fields, objects = owner.get("Fields") or [], owner.get("Objects") or []
    width = _mark_width(fields + objects)
    longest = max((len(field["Name"]) for field in fields), default=0)
    for field in fields:
        old, new = _quoted(field["Old"]), _quoted(field["New"])
        value = {"Edited": f"{old} => {new}", "Deleted": old}.get(field["Type"], new)
        _line(field, indent, width, f"{field['Name'] + ':':<{longest + 1}} {value}{_annotations(field)}")
    for inner in objects:
        _line(inner, indent, width, f"{inner['Name']} {{")
        _members(inner, indent + 2)
        say(" " * (indent + width) + "}")


def _line(item: Json, indent: int, mark_width: int, text: str) -> None:
    say(" " * indent + _MARKS[item["Type"]].ljust(mark_width) + text, color=_COLORS.get(item["Type"]))


def _mark_width(items: list[Json]) -> int:
    return max((len(_MARKS[item["Type"]]) for item in items), default=0)


def _annotations(item: Json) -> str:
    return f" ({', '.join(item['Annotations'])})" if item.get("Annotations") else ""


def _quoted(text: str) -> str:
    return orjson.dumps(text).decode()
