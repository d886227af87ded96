"""What each node is given, so that a user's own job finds what it asks for."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from chaos.history.rows import Json
from chaos.history.setup import Setup
from chaos.schedules.options import ScenarioError
from chaos.schedules.own_job import constraints_of, tasks_of
from chaos.schedules.placements import LABELS, WITH_VOLUME
from fsm.records.job import Constraint
from fsm.records.node import NodeInfo, Room
from scheduler.feasibility.constraints import describe, holds
from scheduler.feasibility.requirements import DISTINCT

_CLASS, _DATACENTER, _META = "${node.class}", "${node.datacenter}", "${meta."
# A live run starts an agent for each.
MOST_NODES_FOR_COPIES = 6

# A property, such as "${meta.rack}", to the constraints on it.
Demands = dict[str, list[Constraint]]


@dataclass(frozen=True)
class Equipment:
    datacenter: str = "dc1"
    node_class: str = ""
    meta: dict[str, str] = field(default_factory=dict)
    host_volumes: tuple[str, ...] = ()
    host_networks: tuple[str, ...] = ()
    drivers: tuple[str, ...] = ("raw_exec",)
    # On top of what the workload's jobs need.
    room: Room = field(default_factory=Room)


def room_for(job: Json, nodes: int) -> Room:
    """Each node's share of the job with one node away, and one more copy of each group for a rollout."""
    cpu = memory_mb = disk_mb = 0
    for group in job["TaskGroups"]:
        hosts = 1 if constraints_of(job, group) else max(1, nodes - 1)
        copies = math.ceil(group["Count"] / hosts) + 1
        cpu += copies * sum(task["Resources"]["CPU"] for task in group["Tasks"])
        memory_mb += copies * sum(task["Resources"]["MemoryMB"] for task in group["Tasks"])
        disk_mb += copies * group["EphemeralDisk"]["SizeMB"]
    return Room(cpu, memory_mb, disk_mb)


def equip(setup: Setup, own_jobs: Mapping[str, Json]) -> dict[str, Equipment]:
    """By node. Raises ScenarioError for constraints that no node can be made to meet."""
    if setup.labels and not own_jobs:
        return {
            node: Equipment(meta=LABELS.get(node, {}), host_volumes=("data",) * (node in WITH_VOLUME))
            for node in setup.node_names
        }
    if not own_jobs:
        return dict.fromkeys(setup.node_names, Equipment())
    (job,) = own_jobs.values()
    groups, kinds = job["TaskGroups"], _kinds_of_node(job)
    volumes = {volume["Source"] for group in groups for volume in (group["Volumes"] or {}).values()}
    networks = [network for group in groups for network in group["Networks"] or ()]
    ports = [
        port for each in networks for key in ("ReservedPorts", "DynamicPorts") for port in each[key] or ()
    ]
    equipment = {}
    for number, node in enumerate(setup.node_names):
        values = _values(kinds[number % len(kinds)], node, is_first=number < len(kinds))
        equipment[node] = Equipment(
            values.pop(_DATACENTER, "") or job["Datacenters"][0].strip("*").replace("*", "-") or "dc1",
            values.pop(_CLASS, ""),
            {target[len(_META) : -1]: value for target, value in values.items()},
            tuple(sorted(volumes)),
            tuple(sorted({port["HostNetwork"] for port in ports} - {"default"})),
            tuple(sorted({"raw_exec", *(task["Driver"] for task in tasks_of(job))})),
            room_for(job, setup.nodes),
        )
    return equipment


def nodes_needed(job: Json) -> int:
    apart = max(copies_kept_apart(job).values(), default=0)
    return max(len(_kinds_of_node(job)), min(apart, MOST_NODES_FOR_COPIES))


def copies_kept_apart(job: Json) -> dict[str, int]:
    """The count of each group whose copies cannot share a node."""
    return {
        group["Name"]: group["Count"]
        for group in job["TaskGroups"]
        if any(network["ReservedPorts"] for network in group["Networks"] or ())
        or any(
            rule["Operand"] == "distinct_hosts" and rule["RTarget"] != "false"
            for rule in constraints_of(job, group)
        )
    }


def _kinds_of_node(job: Json) -> list[Demands]:
    """Groups whose constraints contradict each other get nodes of different kinds."""
    kinds: list[Demands] = []
    for group in job["TaskGroups"]:
        own: Demands = {}
        for rule in msgspec.convert(constraints_of(job, group), list[Constraint]):
            if rule.l_target.startswith((_META, _CLASS, _DATACENTER)):
                own.setdefault(rule.l_target, []).append(rule)
            elif _never_holds(rule):
                raise ScenarioError(
                    f'no node can run group "{group["Name"]}": {describe(rule)} compares two fixed texts. '
                    "A node's property is written like ${meta.rack}"
                )
        if unmet := _unmet(own):
            wanted = " and ".join(map(describe, unmet))
            raise ScenarioError(f'no node of the harness can run group "{group["Name"]}": {wanted}')
        for kind in kinds:
            both = {target: kind.get(target, []) + own.get(target, []) for target in kind | own}
            if not _unmet(both):
                kind.update(both)
                break
        else:
            kinds.append(own)
    return kinds


def _never_holds(rule: Constraint) -> bool:
    is_fixed = rule.operand not in DISTINCT and "${" not in rule.l_target + rule.r_target
    return is_fixed and not holds(rule, NodeInfo("", "", Room()))


def _unmet(demands: Demands) -> list[Constraint]:
    return next((rules for rules in demands.values() if not any(True for _ in _solutions(rules, "n1"))), [])


def _values(demands: Demands, node: str, *, is_first: bool) -> dict[str, str]:
    """A unique property, such as a host name, suits the first node of its kind alone."""
    values = {
        target: next(_solutions(rules, node), node) if is_first or ".unique." not in target else node
        for target, rules in demands.items()
    }
    return {target: value for target, value in values.items() if value is not None}


def _solutions(rules: list[Constraint], node: str) -> Iterator[str | None]:
    """Values that meet all of these, as the scheduler judges. None leaves the property unset."""
    binding = [msgspec.structs.replace(r, l_target="${meta.it}") for r in rules if r.operand not in DISTINCT]
    guesses = [guess for rule in binding for guess in _guesses(rule)]
    # The node's name comes first, since it differs from node to node as `distinct_property` wants.
    for value in (node, *guesses, ",".join(rule.r_target for rule in binding), None):
        info = NodeInfo("", node, Room(), meta={} if value is None else {"it": value})
        if all(holds(rule, info) for rule in binding):
            yield value


def _guesses(rule: Constraint) -> Iterator[str]:
    if rule.operand == "regexp":
        # The first of any alternatives, with the shortest text for the commonest wildcards.
        text = re.sub(r"\((?:\?:)?([^|()]*)[^()]*\)", r"\1", rule.r_target).partition("|")[0]
        text = re.sub(r"\[([^^\\])[^]]*]", r"\1", text).replace(r"\d", "1").replace(r"\w", "a")
        yield re.sub(r"\.\*|[$*+?\\^]", "", text)
    yield rule.r_target
    for stem, last in re.findall(r"((?:\d+\.)*)(\d{1,18})", rule.r_target):
        yield from (f"{stem}{max(0, int(last) + step)}" for step in (0, 1, -1))
    yield from ("0", f"{rule.r_target}z")
