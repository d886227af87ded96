"""What failover costs an idle site of three with ten slots, and how soon a standby runs in the dark."""

import time
from typing import Any

import psutil

from bench.lab import MOORAGE, Host, Lab, tasks_of
from bench.scale import Figures, cpu_s
from bench.side_by_side import MIB
from chaos.live.waiting import until
from fsm.records.base import SECOND

_SLOTS, _IDLE_S = 10, 60
_WINDOW_S, _KILL_TIMEOUT_S = 10, 5
# Each has three nodes and a job of its own. The first two are what the others are compared with.
_KINDS: dict[str, dict[str, Any]] = {
    "none": {},
    "plain": {},
    "tolerant": {"Failover": "site", "FailoverAfter": _WINDOW_S * SECOND},
    "fenced": {"Failover": "site", "StopOnClientAfter": _WINDOW_S * SECOND},
}
_WAITS_S = {"tolerant": _WINDOW_S, "fenced": (_WINDOW_S + _KILL_TIMEOUT_S) * 1.05 + 1}


def site_failover() -> Figures:
    kinds = [kind for kind in _KINDS for _ in range(3)]
    configs = {
        f"node{number}": f'node_class = "{kind}"\n' + f'site = "{kind}"' * (kind != "none")
        for number, kind in enumerate(kinds)
    }
    with Lab(MOORAGE, servers=1, nodes=len(kinds), client_configs=configs) as lab:
        sites = {kind: lab.nodes[3 * number : 3 * number + 3] for number, kind in enumerate(_KINDS)}
        for kind, disconnect in _KINDS.items():
            there = {"LTarget": "${node.class}", "Operand": "=", "RTarget": kind}
            count_per = "site" * (kind != "none")
            lab.submit(kind, _SLOTS, Constraints=[there], Disconnect=disconnect, CountPer=count_per)
        until("the tasks", lambda: lab.total("Running") == _SLOTS * len(_KINDS), 60)
        for kind in _WAITS_S:
            until("the standbys", lambda: _protected(lab, kind) == _SLOTS, 60)  # noqa: B023
        # Until they have been reported healthy.
        time.sleep(15)
        yield from _idle(lab, sites)
        lab.servers[0].cut()
        time.sleep(3)
        for kind, wait_s in _WAITS_S.items():
            meaning = (
                f"s from a machine's death until its {kind} copies run again; the target is {wait_s + 1:g}"
            )
            yield meaning, _takeover_s(kind, sites[kind])


def _protected(lab: Lab, site: str) -> int:
    slots = lab.api.get(f"/v1/site/{site}")["Failover"]
    return sum(slot["Protected"] and len(slot["ReadyStandbys"]) == 2 for slot in slots)


def _idle(lab: Lab, sites: dict[str, list[Host]]) -> Figures:
    own = {host: [p for p in host.processes() if p.name() != "sleep"] for host in lab.nodes}
    before_s, before_bytes = {host: sum(map(cpu_s, own[host])) for host in own}, _uplink_bytes(lab)
    time.sleep(_IDLE_S)
    spent_s, after_bytes = (
        {host: sum(map(cpu_s, own[host])) - before_s[host] for host in own},
        _uplink_bytes(lab),
    )
    for kind, hosts in sites.items():
        yield f"% of a core, busiest node, {kind}", max(spent_s[host] for host in hosts) / _IDLE_S * 100
        yield f"MiB (PSS), largest node, {kind}", max(_memory_mib(own[host]) for host in hosts)
        carried = sum(after_bytes[host.name] - before_bytes[host.name] for host in hosts)
        yield f"bytes a minute on the three links to the servers, {kind}", carried * 60 / _IDLE_S


def _memory_mib(processes: list[psutil.Process]) -> float:
    return sum(process.memory_full_info().pss for process in processes) / MIB


def _uplink_bytes(lab: Lab) -> dict[str, int]:
    nodes = (lab.api.get(f"/v1/node/{stub['ID']}") for stub in lab.api.get("/v1/nodes"))
    links = {node["Name"]: node["Moorage"]["Link"] for node in nodes}
    return {name: link["BytesSent"] + link["BytesReceived"] for name, link in links.items()}


def _takeover_s(job: str, hosts: list[Host]) -> float:
    """For the last of the copies of the machine that has most."""
    pids = set(tasks_of(job))
    victim = max(hosts, key=lambda host: sum(process.pid in pids for process in host.processes()))
    doomed = victim.processes()
    survivors = pids - {process.pid for process in doomed}
    victim.cut()
    died_s = time.monotonic()
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in doomed:
            act(process)
    until("the standbys", lambda: len((set(tasks_of(job)) - pids) | survivors) == _SLOTS, 60)
    return time.monotonic() - died_s
