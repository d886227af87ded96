"""What one token may do: the rules of all its policies, merged."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fsm.records.acl import Rules
from fsm.records.base import Record
from fsm.records.job import Group, Job
from fsm.records.scopes import DEFAULT, EVERY, name_of, namespace_of
from jobspec.errors import quote

DENY = "deny"
# Parts a namespace from a path in the label of a `variables` rule. Neither can hold it.
PATH_MARK = "\n"

# The capabilities that stand in for another.
_ALSO_GRANTED_BY = {
    "parse-job": ("submit-job",),
    "read-job-scaling": ("read-job",),
    "read-logs": ("read-fs",),
    **dict.fromkeys(("list-scaling-policies", "read-scaling-policy"), ("read-job",)),
    "set-alloc-health-deployment": ("submit-job",),
    "force-periodic-job": ("submit-job", "dispatch-job"),
    "deregister-job": ("submit-job", "purge-job"),
    **dict.fromkeys(
        (
            *("register-job", "plan-job", "purge-job", "scale-job", "revert-job", "stable-job"),
            *("evaluate-job", "promote-deployment", "pause-deployment", "fail-deployment", "gc-allocation"),
        ),
        ("submit-job",),
    ),
}
# Their tasks see the node's own files, so a shell in one is a shell on the node.
_UNCONFINED_DRIVERS = ("raw_exec",)


class Grants(Record, frozen=True):
    management: bool = False
    rules: Rules = {}
    # 0 for never.
    expires_ns: int = 0
    # How the history names its holder.
    holder: str = ""

    def allow(self, needs: str, namespace: str = DEFAULT) -> bool:
        """`needs` is a route's capability. One that no rule can grant is for management tokens alone."""
        if self.management or needs in ("none", "filtered"):
            return True
        kind, colon, level = needs.partition(":")
        if colon:
            return level in self._held(kind, "")
        if namespace == EVERY:
            labels = self.rules.get("namespace", {})
            held = frozenset(each for label in labels for each in self._held("namespace", label))
        else:
            held = self._held("namespace", namespace)
        return any(each in held for each in (needs, *_ALSO_GRANTED_BY.get(needs, ())))

    def see_namespace(self, name: str) -> bool:
        return self.management or bool(self._held("namespace", name))

    def on_variable(self, key: str, action: str) -> bool:
        if self.management:
            return True
        namespace = namespace_of(key)
        shut_out = DENY in self._closest("namespace", namespace)
        return not shut_out and action in self._held("variables", namespace + PATH_MARK + name_of(key))

    def see_pool(self, name: str) -> bool:
        return self.allow("node:read") or self.on_pool(name, "read")

    def on_pool(self, name: str, action: str) -> bool:
        return self.management or action in self._held("node_pool", name)

    def mount(self, source: str, read_only: bool) -> bool:
        held = self._held("host_volume", source)
        return self.management or "mount-readwrite" in held or (read_only and "mount-readonly" in held)

    def _held(self, kind: str, name: str) -> frozenset[str]:
        capabilities = self._closest(kind, name)
        return frozenset() if DENY in capabilities else capabilities

    def _closest(self, kind: str, name: str) -> frozenset[str]:
        """The rule with this very label, or else the patterns that spell out most of it."""
        rules = self.rules.get(kind, {})
        if name in rules:
            return frozenset(rules[name])
        fits = {label: len(label) - label.count("*") for label in rules if matches(label, name)}
        best = max(fits.values(), default=0)
        return frozenset(each for label, fit in fits.items() if fit == best for each in rules[label])


EVERYTHING = Grants(management=True)
NOTHING = Grants()


class Need(NamedTuple):
    """One thing that a request asks of its token."""

    # For the refusal, in the words of a policy.
    name: str
    # Gets the namespace that the request is judged in.
    is_met: Callable[[Grants, str], bool]


def capability(needs: str) -> Need:
    kind, colon, level = needs.partition(":")
    names = (needs, *_ALSO_GRANTED_BY.get(needs, ()))
    name = f"{level} in the {kind} rule" if colon else " or ".join(names)
    return Need(
        "a management token" if needs == "management" else name,
        lambda grants, namespace: grants.allow(needs, namespace),
    )


def to_mount_volumes(job: Job) -> list[Need]:
    def to_mount(source: str, read_only: bool) -> Need:
        name = f"{'read' if read_only else 'write'} on the host_volume {quote(source)}"
        return Need(name, lambda grants, _: grants.mount(source, read_only))

    volumes = (volume for group in job.task_groups for volume in group.volumes.values())
    return [to_mount(*each) for each in sorted({(volume.source, volume.read_only) for volume in volumes})]


def to_exec_in(group: Group, task_name: str) -> Need:
    task = group.task(task_name)
    return capability("alloc-exec" if task and task.driver not in _UNCONFINED_DRIVERS else "alloc-node-exec")


def merged(all_rules: Iterable[Rules]) -> Rules:
    union: Rules = {}
    for rules in all_rules:
        for kind, labels in rules.items():
            known = union.setdefault(kind, {})
            for label, capabilities in labels.items():
                known[label] = tuple(sorted({*known.get(label, ()), *capabilities}))
    return union


def matches(pattern: str, name: str) -> bool:
    """`*` stands for any text. Unlike a regular expression, this never backtracks."""
    if "*" not in pattern:
        return pattern == name
    first, *middle, last = pattern.split("*")
    at = len(first)
    for part in middle:
        if (found := name.find(part, at)) < 0:
            return False
        at = found + len(part)
    return name.startswith(first) and name.endswith(last) and at <= len(name) - len(last)
