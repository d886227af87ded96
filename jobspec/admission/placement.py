"""Checks of constraints, affinities and spreads."""

import re

from fsm.records.job import Constraint, Group, Job, JobType, Spread, Task
from jobspec.admission.findings import MAX_EFFORT, Place
from jobspec.admission.rules import at_most, between, distinct, one_of
from jobspec.errors import quote
from jobspec.patterns import compile_pattern

MAX_RULES = 100

_COMPARISONS = ("=", "==", "is", "!=", "not", "<", "<=", ">", ">=")
_MATCHES = ("regexp", "version", "semver", "set_contains", "set_contains_all", "set_contains_any")
_PRESENCE = ("is_set", "is_not_set")
_DISTINCT = ("distinct_hosts", "distinct_property")
_VERSION_CLAUSE = re.compile(
    r"\s*+(<=|>=|!=|~>|=|<|>|)\s*+v?[0-9]{1,18}+(?>(\.[0-9]{1,18}+)*)"
    r"(-?[0-9A-Za-z~][0-9A-Za-z~.-]*+)?(\+[0-9A-Za-z~.-]++)?\s*+"
)


def check_placement(block: Job | Group | Task, job_type: JobType, place: Place) -> None:
    spreads = () if isinstance(block, Task) else block.spreads
    at_most(
        place,
        "constraints, affinities and spreads",
        block.constraints + block.affinities + spreads,
        MAX_RULES,
    )
    for constraint in block.constraints[:MAX_RULES]:
        here = place.at("constraint", constraint.l_target)
        allowed = _PRESENCE if isinstance(block, Task) else _PRESENCE + _DISTINCT
        if constraint.operand in _DISTINCT and isinstance(block, Task):
            here.refuse(f"{constraint.operand} belongs in a job or a group")
        else:
            _check_rule(constraint, allowed, here)
    for affinity in block.affinities[:MAX_RULES]:
        here = place.at("affinity", affinity.l_target)
        _check_rule(affinity, (), here)
        if not 0 < abs(affinity.weight) <= 100:
            here.refuse(f"weight must be from -100 to 100, and not 0; it is {affinity.weight}")
    for spread in spreads:
        _check_spread(spread, place.at("spread", spread.attribute))
    if job_type.per_node and (block.affinities or spreads):
        say = place.refuse if job_type is JobType.SYSTEM else place.warn
        say(f"a {job_type} job runs on every node that fits, so it has no use for affinity or spread")


def _check_rule(rule: Constraint, also_allowed: tuple[str, ...], place: Place) -> None:
    operand, value = rule.operand, rule.r_target
    one_of(place, "operator", operand, *_COMPARISONS, *_MATCHES, *also_allowed)
    if not rule.l_target and operand != "distinct_hosts":
        place.refuse("the attribute is missing")
    if operand in _PRESENCE and value:
        place.refuse(f"{operand} takes no value")
    elif not value and (operand in _COMPARISONS or operand.startswith("set_contains")):
        place.refuse("the value is missing")
    elif operand == "distinct_property" and not re.fullmatch(r"(0*[1-9][0-9]{0,8})?", value[:20]):
        place.refuse(f"the value is how many may share the property, 1 or more, not {quote(value)}")
    elif operand == "distinct_hosts":
        one_of(place, "the value", value.lower(), "", "true", "false")
    elif operand == "regexp":
        place.spend(MAX_EFFORT // 200)
        try:
            compile_pattern(value)
        except ValueError as error:
            place.refuse(str(error))
    elif operand in ("version", "semver"):
        clauses = [_VERSION_CLAUSE.fullmatch(clause) for clause in value.split(",", 20)]
        if not all(clause and (operand == "version" or clause[1] != "~>") for clause in clauses):
            place.refuse(f'{quote(value)} is not a {operand} constraint such as ">= 1.2, < 2.0"')


def _check_spread(spread: Spread, place: Place) -> None:
    if not spread.attribute:
        place.refuse("the attribute is missing")
    between(place, "weight", spread.weight, 1, 100)
    distinct(place, "target", (target.value for target in spread.spread_target))
    for target in spread.spread_target:
        between(place.at("target", target.value), "percent", target.percent, 0, 100)
    if (total := sum(target.percent for target in spread.spread_target)) > 100:
        place.refuse(f"the targets add up to {total} percent")
