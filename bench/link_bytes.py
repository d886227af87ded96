"""What a node's link carries, with TLS and every header from Ethernet's up, for moorage and for Nomad."""

import base64
import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

from bench.lab import MOORAGE, Host, Lab
from chaos.live.waiting import until
from fsm.records.base import HOUR

# Whole numbers of these and of the usual heartbeats fit in any multiple of four minutes.
_METERED_S = 240
_SETTLE_S = 5
_SHORT_CUT_S = 45
_TEMPLATE = base64.encodebytes(random.Random(1).randbytes(148_000)).decode()


def link_bytes(program: Sequence[str], minutes: int) -> Iterator[tuple[str, float]]:
    """Each figure has a node of its own, so that the long ones are taken together."""
    metered = {"node1": f'heartbeat_interval = "{_METERED_S}s"'} if program == MOORAGE else {}
    with Lab(program, servers=1, nodes=4, tls=True, client_configs=metered) as lab:
        idle, thrifty, dead, busy = lab.nodes
        for node in lab.nodes:
            node.know(lab.servers[0])
            node.keep_off_floods()
            _submit(lab, node.name, node, count=20 if node is busy else 1)
        until("the tasks", lambda: lab.total("Running") == 23, 90)
        # Until they have been reported healthy.
        time.sleep(3 * _SETTLE_S)
        dead.cut()
        began_s, before = time.monotonic(), {node: node.bytes_carried() for node in lab.nodes}
        yield from _changes(lab, busy)
        time.sleep(max(0.0, began_s + 60 * minutes - time.monotonic()))
        hours = (time.monotonic() - began_s) / 3600
        carried = {node: node.bytes_carried() - before[node] for node in lab.nodes}
        yield "KiB an hour, idle", carried[idle] / hours / 1024
        if metered:
            yield f"MB a month, with heartbeat_interval = {_METERED_S}s", carried[thrifty] / hours * 730 / 1e6
        yield f"KB of dialling into a dead link, in its first {hours * 60:.0f} minutes", carried[dead] / 1000


def _changes(lab: Lab, node: Host) -> Iterator[tuple[str, float]]:
    before = node.bytes_carried()
    node.reset_connections()
    time.sleep(_SETTLE_S)
    yield "KB for a reconnect with 20 allocations", (node.bytes_carried() - before) / 1000

    node.cut()
    time.sleep(_SHORT_CUT_S)
    before = node.bytes_carried()
    node.heal()
    node.keep_off_floods()
    until("its return", lambda: lab.total("Running") == 22, 90)
    time.sleep(_SETTLE_S)
    yield "KB for a return with those 20 marked unknown", (node.bytes_carried() - before) / 1000

    yield "KB for a job with a 200 KB template", _cost_of_version(lab, node, "86400")
    yield "KB for changing one argument in it", _cost_of_version(lab, node, "86401")


def _cost_of_version(lab: Lab, node: Host, argument: str) -> float:
    before, earlier = node.bytes_carried(), _running(lab)
    template = {"EmbeddedTmpl": _TEMPLATE, "DestPath": "local/big"}
    _submit(
        lab,
        "big",
        node,
        task={"Templates": [template], "Config": {"command": "/bin/sleep", "args": [argument]}},
    )
    until("the new version", lambda: _running(lab) - earlier)
    time.sleep(_SETTLE_S)
    return (node.bytes_carried() - before) / 1000


def _running(lab: Lab) -> set[str]:
    return {a["ID"] for a in lab.api.get("/v1/allocations") if a["ClientStatus"] == "running"}


def _submit(lab: Lab, job: str, node: Host, count: int = 1, task: dict[str, Any] | None = None) -> None:
    there = {"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": node.name}
    lab.submit(
        job, count, task=task, Constraints=[there], Disconnect={"LostAfter": 24 * HOUR, "Replace": False}
    )
