"""Naming what the other side has already, in place of sending it again.

Each saving here is a guess that a digest then checks. A wrong guess costs bytes, and nothing else.
"""

import hashlib
from collections.abc import Mapping

from msgspec.structs import replace

from fsm.records.alloc import Alloc
from fsm.records.canonical import canonical, nearly_canonical
from fsm.records.node import Node, NodeInfo, Room
from fsm.records.observation import Observation
from rpc.link.catalog import SITE
from rpc.link.protocol import Hello, TemplateData

_NOT_OBSERVED = Observation()


def digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def digest_of(value: object) -> bytes:
    return digest(canonical(value))


def bare_info(info: NodeInfo) -> NodeInfo:
    """Stands in for a description that the receiver has."""
    return NodeInfo(info.id, "", Room(), level=info.level)


def abridge(hello: Hello, recorded_info: NodeInfo | None, recorded: Mapping[str, Observation]) -> Hello:
    """Leaves out what the node believes to be on record."""
    omitted = {id: seen for id, seen in hello.allocs.items() if _may_omit(seen) and recorded.get(id) == seen}
    same_info = hello.info == recorded_info
    if not (omitted or same_info):
        return hello
    return replace(
        hello,
        info=bare_info(hello.info) if same_info else hello.info,
        allocs={id: seen for id, seen in hello.allocs.items() if id not in omitted},
        omitted=_digest_of_omitted(hello.info if same_info else None, omitted),
        info_omitted=same_info,
    )


def expand(hello: Hello, node: Node | None, allocs: Mapping[str, Alloc]) -> Hello | None:
    """The full report, or None if the record is not what the node believed."""
    if not hello.omitted:
        return hello
    info = node.info if node and hello.info_omitted else None
    omitted = {id: a.observed for id, a in allocs.items() if _may_omit(a.observed) and id not in hello.allocs}
    if _digest_of_omitted(info, omitted) != hello.omitted:
        return None
    return replace(hello, info=info or hello.info, allocs=omitted | hello.allocs, omitted=b"")


def _digest_of_omitted(info: NodeInfo | None, allocs: dict[str, Observation]) -> bytes:
    """A new leader does this for every allocation at once. Its record was decoded from the node's own."""
    return digest(canonical(info) + nearly_canonical(allocs))


def _may_omit(seen: Observation) -> bool:
    """Both sides must pick the same ones, and the servers also know ended and unheard-of allocations."""
    return not seen.dead and seen != _NOT_OBSERVED


def value_digests(data: TemplateData) -> dict[str, bytes]:
    return {
        f"{kind}{name}": digest_of(value)[:8]
        for kind, values in (("v", data.variables), ("s", data.services))
        for name, value in values.items()
        if kind == "v" or not name.endswith(SITE)
    }


def without_held(data: TemplateData, held: dict[str, bytes]) -> TemplateData:
    """It takes these values out of `held`: from now on the servers know what the node has."""
    same = {key for key, each in value_digests(data).items() if held.pop(key, None) == each} if held else ()
    return TemplateData(
        {path: items for path, items in data.variables.items() if f"v{path}" not in same},
        {name: found for name, found in data.services.items() if f"s{name}" not in same},
    )
