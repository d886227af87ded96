"""The differences between two jobs, as `job plan` and `job history` print them."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from fsm.records.job import JobVersion
from jobspec.admit import to_json
from rpc.views.common import Json

# Maps whose entries show as fields of their owner, such as `Meta[key]`.
_INLINE_MAPS = frozenset({"Meta", "Env", "CanaryMeta", "GetterOptions", "GetterHeaders"})
# For a list of blocks: what one is called, and the field that pairs an old one with a new one.
# Blocks without such a field are only ever added or deleted.
_BLOCK_LISTS = {
    "Affinities": ("Affinity", None),
    "Artifacts": ("Artifact", "RelativeDest"),
    "Checks": ("Check", "Name"),
    "Constraints": ("Constraint", None),
    "DynamicPorts": ("Dynamic Port", "Label"),
    "Networks": ("Network", "Mode"),
    "ReservedPorts": ("Static Port", "Label"),
    "Services": ("Service", "Name"),
    "SpreadTarget": ("SpreadTarget", "Value"),
    "Spreads": ("Spread", "Attribute"),
    "Templates": ("Template", "DestPath"),
    "VolumeMounts": ("VolumeMount", "Destination"),
    "Volumes": ("Volume", "Name"),
}
# A job's own `Update` only repeats what its groups have inherited.
_NOT_OF_THE_JOB = frozenset({"ID", "TaskGroups", "Update"})


def diffable(version: JobVersion) -> Json:
    return to_json(version.job) | {"Stop": version.stopped}


def job_diff(old: Json | None, new: Json) -> Json:
    """Both are in the form that `diffable` gives."""
    groups = [_group_diff(name, *pair) for name, pair in _by_name(old, new, "TaskGroups")]
    diff = _diff(_without(old, _NOT_OF_THE_JOB), _without(new, _NOT_OF_THE_JOB), groups)
    return diff | {"ID": new["ID"], "TaskGroups": groups or None}


def annotate(diff: Json, updates: Mapping[str, Mapping[str, int]], destructive: set[tuple[str, str]]) -> None:
    """Add what the scheduler would do. `destructive` holds the (group, task) that cannot change in place."""
    for group in diff["TaskGroups"] or ():
        group["Updates"] = {name: n for name, n in updates.get(group["Name"], {}).items() if n} or None
        for field in group["Fields"] or ():
            if field["Name"] == "Count":
                grows = int(field["New"] or 0) > int(field["Old"] or 0)
                field["Annotations"] = ["forces create" if grows else "forces destroy"]
        for task in group["Tasks"] or ():
            kind = "create/destroy" if (group["Name"], task["Name"]) in destructive else "in-place"
            effect = {"Added": "create", "Deleted": "destroy", "Edited": f"{kind} update"}.get(task["Type"])
            task["Annotations"] = [f"forces {effect}"] if effect else None


def _group_diff(name: str, old: Json | None, new: Json | None) -> Json:
    tasks = [
        _diff(_without(was, {"Name"}), _without(now, {"Name"})) | {"Name": task, "Annotations": None}
        for task, (was, now) in _by_name(old, new, "Tasks")
    ]
    diff = _diff(_without(old, {"Name", "Tasks"}), _without(new, {"Name", "Tasks"}), tasks)
    return diff | {"Name": name, "Tasks": tasks or None, "Updates": None}


def _by_name(old: Json | None, new: Json | None, key: str) -> list[tuple[str, tuple[Any, Any]]]:
    was, now = ({part["Name"]: part for part in (side or {}).get(key) or ()} for side in (old, new))
    return [(name, (was.get(name), now.get(name))) for name in sorted(was | now)]


def _without(block: Json | None, keys: frozenset[str] | set[str]) -> Json | None:
    return None if block is None else {key: value for key, value in block.items() if key not in keys}


def _diff(
    old: Json | None, new: Json | None, parts: list[Json] | None = None, *, context: bool = False
) -> Json:
    """With `context`, fields that did not change are listed too."""
    was, now = _fields(old or {}), _fields(new or {})
    fields = [_field(name, was.get(name, ""), now.get(name, "")) for name in sorted(was | now)]
    objects = [diff for diff in _objects(old or {}, new or {}) if diff["Type"] != "None"]
    edited = objects or any(part["Type"] != "None" for part in (*fields, *(parts or ())))
    return {
        "Type": _kind(old is not None, new is not None, bool(edited)),
        "Fields": [field for field in fields if context or field["Type"] != "None"] or None,
        "Objects": objects or None,
    }


def _kind(was: bool, is_now: bool, edited: bool) -> str:
    if was != is_now:
        return "Deleted" if was else "Added"
    return "Edited" if edited else "None"


def _field(name: str, old: str, new: str) -> Json:
    kind = _kind(bool(old), bool(new), old != new)
    return {"Type": kind, "Name": name, "Old": old, "New": new, "Annotations": None}


def _text(value: object) -> str:
    return str(value) if isinstance(value, str) else orjson.dumps(value).decode()


def _fields(block: Json) -> dict[str, str]:
    fields: dict[str, str] = {}
    for key, value in block.items():
        if key in _INLINE_MAPS and isinstance(value, dict):
            fields.update(_flatten(key, value))
        elif isinstance(value, str | int | float):
            fields[key] = _text(value)
    return fields


def _flatten(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(f"{name}[{key}]" if name else str(key), item)
    else:
        yield name, _text(value)


def _objects(old: Json, new: Json) -> Iterator[Json]:
    for key in old | new:
        was, now = old.get(key) or None, new.get(key) or None
        if was == now or key in _INLINE_MAPS:
            continue
        if key in _BLOCK_LISTS:
            yield from _block_diffs(*_BLOCK_LISTS[key], was, now)
        elif key in ("Config", "Header"):
            flat = (side and dict(_flatten("", side)) for side in (was, now))
            yield _block_diff(key, *flat)
        elif isinstance(was or now, dict):
            yield _block_diff(key, was, now)
        elif isinstance(was or now, list | tuple):
            yield _set_diff(key, [_text(item) for item in was or ()], [_text(item) for item in now or ()])


def _block_diff(name: str, old: Json | None, new: Json | None) -> Json:
    return _diff(old, new, context=True) | {"Name": name}


def _block_diffs(name: str, identity: str | None, old: Any, new: Any) -> Iterator[Json]:
    was, now = (list(side.values() if isinstance(side, dict) else side or ()) for side in (old, new))
    kept = {orjson.dumps(block) for block in was} & {orjson.dumps(block) for block in now}
    gone: dict[object, list[Json]] = {}
    for block in was:
        if orjson.dumps(block) not in kept:
            gone.setdefault(block.get(identity), []).append(block)
    for block in now:
        if orjson.dumps(block) not in kept:
            earlier = gone.get(block.get(identity)) if identity else None
            yield _block_diff(name, earlier.pop(0) if earlier else None, block)
    for blocks in gone.values():
        for block in blocks:
            yield _block_diff(name, block, None)


def _set_diff(name: str, old: list[str], new: list[str]) -> Json:
    was, now = set(old), set(new)
    fields = [
        _field(name, item if item in was else "", item if item in now else "") for item in sorted(was | now)
    ]
    return {"Type": _kind(bool(was), bool(now), was != now), "Name": name, "Fields": fields, "Objects": None}
