"""Reading the rules of a policy, in Nomad's language.

Rules about things that moorage lacks, such as quotas, are accepted and have nothing to govern.
"""

from collections.abc import Iterator
from typing import NamedTuple

from fsm.records.acl import Rules
from jobspec.errors import choices, quote, suggestion
from jobspec.hcl.legacy import Item, Items, parse_legacy
from jobspec.source import Source
from rpc.auth.grants import DENY, PATH_MARK, merged

MAX_POLICY_CHARACTERS = 64 * 1024


class _Kind(NamedTuple):
    # What each value of `policy` stands for, and what `capabilities` may hold. Both also take "deny".
    policies: dict[str, str]
    capabilities: str = ""
    labelled: bool = False


_READ = """list-jobs parse-job read-job read-job-scaling list-scaling-policies read-scaling-policy
    csi-list-volume csi-read-volume host-volume-read"""
_WRITE = f"""{_READ} submit-job scale-job dispatch-job read-logs read-fs alloc-exec alloc-lifecycle
    csi-mount-volume csi-write-volume host-volume-create submit-recommendation"""
_SCALE = "read-job read-job-scaling scale-job list-scaling-policies read-scaling-policy submit-recommendation"
_BY_NAME_ONLY = """alloc-node-exec register-job plan-job deregister-job purge-job revert-job stable-job
    evaluate-job tag-job-version force-periodic-job promote-deployment pause-deployment fail-deployment
    unblock-deployment cancel-deployment set-alloc-health-deployment gc-allocation pause-allocation
    delete-service-registration csi-register-plugin host-volume-register host-volume-write
    host-volume-delete sentinel-override"""
_READ_OR_WRITE = {"read": "read", "write": "read write"}

_KINDS = {
    "namespace": _Kind({"read": _READ, "write": _WRITE, "scale": _SCALE}, f"{_WRITE} {_BY_NAME_ONLY}", True),
    "node_pool": _Kind({"read": "read", "write": "read write delete"}, "read write delete", True),
    "host_volume": _Kind(
        {"read": "mount-readonly", "write": "mount-readonly mount-readwrite"},
        "mount-readonly mount-readwrite",
        labelled=True,
    ),
    "operator": _Kind(
        {"read": "read", "write": "read write snapshot-save"},
        "snapshot-save license-read keyring-read keyring-rotate keyring-delete",
    ),
    "node": _Kind(_READ_OR_WRITE),
    "agent": _Kind(_READ_OR_WRITE),
    "quota": _Kind(_READ_OR_WRITE),
    "plugin": _Kind({"list": "list", "read": "list read", "write": "list read write"}),
}
_PATH = _Kind({}, "read write list destroy")


def parse_rules(text: str) -> Rules:
    """Raises SpecError. A key that is not understood is an error, since it may have been meant to forbid."""
    source = Source.decode("rules", text.encode())
    return merged(_Reader(source).rules(parse_legacy(source)))


class _Reader:
    def __init__(self, source: Source) -> None:
        self._error = source.error

    def rules(self, items: Items) -> Iterator[Rules]:
        for item in items:
            if (kind := _KINDS.get(item.key)) is None:
                raise self._error(item.at, f"unknown rule {quote(item.key)}{suggestion(item.key, _KINDS)}")
            for label, body in (
                self._labelled(item) if kind.labelled else [("", b) for b in self._bodies(item)]
            ):
                own = [part for part in body if (item.key, part.key) != ("namespace", "variables")]
                for part in body:
                    if part not in own:
                        yield from self._variables(label, part)
                if own or not body:
                    yield {item.key: {label: self._capabilities(item, kind, own)}}

    def _variables(self, namespace: str, item: Item) -> Iterator[Rules]:
        paths = [part for body in self._bodies(item) for part in body]
        if not paths or any(part.key != "path" for part in paths):
            raise self._error(item.at, "variables must hold path blocks, and nothing else")
        for part in paths:
            for path, body in self._labelled(part):
                if path.startswith("/"):
                    raise self._error(part.at, f"the path {quote(path)} cannot start with a slash")
                held = self._capabilities(part, _PATH, list(body))
                yield {"variables": {namespace + PATH_MARK + path: held + ("list",) * ("read" in held)}}

    def _capabilities(self, block: Item, kind: _Kind, body: list[Item]) -> tuple[str, ...]:
        held: list[str] = []
        for at, key, value in body:
            if key == "policy" and kind.policies:
                if value not in (allowed := (*kind.policies, DENY)):
                    raise self._error(at, f"the policy of {block.key} must be {choices(allowed)}")
                held += kind.policies.get(value, DENY).split()
            elif key == "capabilities" and kind.capabilities:
                if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
                    raise self._error(at, "capabilities must be a list of strings")
                known = [*kind.capabilities.split(), DENY]
                for name in value:
                    if name not in known:
                        problem = f"{block.key} has no capability {quote(name)}{suggestion(name, known)}"
                        raise self._error(at, problem)
                held += value
            else:
                raise self._error(at, f"unknown key {quote(key)} in {block.key}")
        return tuple(held)

    def _labelled(self, item: Item) -> list[tuple[str, Items]]:
        parts = [part for body in self._bodies(item) for part in body]
        if not parts or not all(part.key and part.key.isprintable() and _blocks(part) for part in parts):
            raise self._error(item.at, f'{item.key} needs a label, as in {item.key} "*" {{ ... }}')
        return [(part.key, body) for part in parts for body in _blocks(part)]

    def _bodies(self, item: Item) -> list[Items]:
        if not (bodies := _blocks(item)):
            raise self._error(item.at, f"{item.key} must be a block")
        return bodies


def _blocks(item: Item) -> list[Items]:
    """JSON may give a block as an object or as a list of them. Empty for any other value."""
    bodies = item.value if isinstance(item.value, list) else [item.value]
    return bodies if all(isinstance(body, Items) for body in bodies) else []
