"""Whether a node meets one constraint."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import re2

from fsm.records.job import Constraint
from fsm.records.node import NodeInfo
from fsm.records.site import Site
from scheduler.feasibility import semver
from scheduler.job_state import NodeInSite

_NODE_FIELDS = {
    "node.unique.id": "id",
    "node.unique.name": "name",
    "node.datacenter": "datacenter",
    "node.class": "node_class",
    "node.pool": "pool",
}
_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def resolve(target: str, node: NodeInfo) -> str | None:
    """A literal is itself. None is a property that the node lacks."""
    if not (target.startswith("${") and target.endswith("}")):
        return target
    name = target[2:-1]
    if name.startswith("attr."):
        return node.attributes.get(name.removeprefix("attr."))
    if name.startswith("meta."):
        return node.meta.get(name.removeprefix("meta."))
    if name.startswith("site.") and node.site:
        site = node.site_record if isinstance(node, NodeInSite) else Site(node.site)
        if name.startswith("site.meta."):
            return site.meta.get(name.removeprefix("site.meta."))
        return site.time_zone if name == "site.time_zone" else None
    if name == "node.site":
        return node.site or None
    return getattr(node, _NODE_FIELDS[name]) if name in _NODE_FIELDS else None


def describe(constraint: Constraint) -> str:
    return f"{constraint.l_target} {constraint.operand} {constraint.r_target}".strip()


def holds(constraint: Constraint, node: NodeInfo) -> bool:
    left, right = resolve(constraint.l_target, node), resolve(constraint.r_target, node)
    match constraint.operand:
        case "is_set":
            return left is not None
        case "is_not_set":
            return left is None
        case "!=" | "not":
            return left != right
    return left is not None and right is not None and _compare(constraint.operand, left, right)


def _compare(operand: str, left: str, right: str) -> bool:
    match operand:
        case "=" | "==" | "is":
            return left == right
        case "<" | "<=" | ">" | ">=":
            return _ORDERS[operand](*_comparable(left, right))
        case "regexp":
            return (pattern := _pattern(right)) is not None and pattern.search(left) is not None
        case "set_contains" | "set_contains_all":
            return _items(right) <= _items(left)
        case "set_contains_any":
            return bool(_items(right) & _items(left))
        case "version" | "semver":
            return semver.satisfies(left, right, semver=operand == "semver")
    return False


def _comparable(left: str, right: str) -> tuple[Any, Any]:
    for number in (int, float):
        try:
            return number(left), number(right)
        except ValueError:
            pass
    return left, right


def _items(text: str) -> set[str]:
    return {item.strip() for item in text.split(",")}


@functools.lru_cache(maxsize=256)
def _pattern(text: str) -> Any:
    """RE2 has the syntax that job files expect, and no pattern can make it stall the leader."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(text, options)
    except re2.error:
        return None
