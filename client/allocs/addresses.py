"""A port belongs to a host network, and so an allocation follows that network's address."""

from collections.abc import Callable

from client.allocs.local_alloc import LocalAlloc
from client.interfaces.machine import LOOPBACK, rank
from fsm.records.job import Group

_ADDRESS_ATTRIBUTE = "attr.unique.network.ip-address"


def networks_used(group: Group) -> set[str]:
    names = set(group.port_networks.values())
    if any(_ADDRESS_ATTRIBUTE in repr((task.config, task.env, task.templates)) for task in group.tasks):
        names.add("default")
    return names


class AddressFollower:
    def __init__(self, local: LocalAlloc, restart: Callable[[str], None]) -> None:
        self._local, self._restart = local, restart
        self._used = sorted(networks_used(local.group))

    async def run(self) -> None:
        local = self._local
        while self._used:
            self._follow()
            await local.changed.until_changed(self._inputs)

    def _inputs(self) -> object:
        return self._local.node.info.networks, self._is_running, self._keeps_its_own

    def _follow(self) -> None:
        """Running tasks keep an address that has only gone, as it may come back. Batch work keeps any."""
        local = self._local
        offered, given = local.node.info.networks, self._given()
        if self._is_running and local.record.version.job.type.finishes:
            return
        kept = given if self._keeps_its_own else {}
        wanted = {
            name: max(offered.get(name) or LOOPBACK, kept.get(name, LOOPBACK), key=rank)
            for name in self._used
        }
        if moved := [wanted[name] for name in given if wanted.get(name, given[name]) != given[name]]:
            self._restart(f"The node's address has changed to {moved[0]}")
        local.durable.change(networks=wanted)

    def _given(self) -> dict[str, str]:
        local = self._local
        placed = {local.group.port_networks.get(port.label, ""): port.host_ip for port in local.alloc.ports}
        return placed | local.record.networks

    @property
    def _is_running(self) -> bool:
        return any(task.alive for task in self._local.view.tasks.values())

    @property
    def _keeps_its_own(self) -> bool:
        """Not while a container has yet to publish a port, which fails on an address that has gone."""
        local = self._local
        is_bridged = any(network.mode != "host" for network in local.group.networks)
        waiting = (task for task in local.view.working if not (task.alive or task.dead))
        return self._is_running and (is_bridged or not any(task.task.config.get("ports") for task in waiting))
