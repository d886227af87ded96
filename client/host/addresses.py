"""Which of a machine's addresses each host network has."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable

import psutil

from client.interfaces.machine import Addresses, is_self_assigned
from client.supervisor import linux
from jobspec.config import ClientConfig

# Interface name to its addresses, IPv4 first.
Interfaces = dict[str, list[str]]

_LOOK_EVERY_S = 2.0
_IFA_F_TEMPORARY = 0x01
# These lead only to the machine's own containers and guests.
_INTERNAL_PREFIXES = ("lo", "docker", "br-", "veth", "virbr", "cni", "podman", "flannel", "lxcbr", "lxdbr")


class LocalAddresses:
    def __init__(self, config: ClientConfig) -> None:
        self._config = config

    def current(self, usual_interface: str) -> Addresses:
        return choose(self._config, _interfaces(), _default_route_interface(), usual_interface)

    async def watch(self, look: Callable[[], None]) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            look()


def choose(config: ClientConfig, interfaces: Interfaces, routed: str, usual: str) -> Addresses:
    """A default route that fails over to a modem must not take the shop's services off their LAN."""
    if config.network_interface:
        chosen, fallback = config.network_interface, ""
    else:
        # A pulled cable is no reason to move to a VPN or to another LAN.
        candidates = () if usual in interfaces else interfaces
        others = sorted(name for name in candidates if not name.startswith(_INTERNAL_PREFIXES))
        chosen = next((name for name in (usual, routed, *others) if interfaces.get(name)), "")
        fallback = "127.0.0.1"
    networks = {"default": min(interfaces.get(chosen, ()), key=is_self_assigned, default=fallback)}
    for name, settings in config.host_networks.items():
        if address := _match(interfaces, settings.get("interface", ""), settings.get("cidr", "")):
            networks[name] = address
    return Addresses(networks, routed if chosen == routed else "")


def _match(interfaces: Interfaces, interface: str, cidr: str) -> str:
    for name, addresses in interfaces.items():
        for address in addresses if interface in ("", name) else ():
            if not cidr or ipaddress.ip_address(address) in ipaddress.ip_network(cidr, strict=False):
                return address
    return ""


def _interfaces() -> Interfaces:
    """Without IPv6 addresses that are link-local, and so there before DHCP has answered, or change daily."""
    temporary = temporary_addresses(linux.read("/proc/net/if_inet6").decode())
    return {
        name: [
            address.address
            for family in (socket.AF_INET, socket.AF_INET6)
            for address in addresses
            if address.family == family and "%" not in address.address and address.address not in temporary
        ]
        for name, addresses in psutil.net_if_addrs().items()
    }


def temporary_addresses(if_inet6: str) -> set[str]:
    rows = map(str.split, if_inet6.splitlines())
    return {str(ipaddress.IPv6Address(int(row[0], 16))) for row in rows if int(row[4], 16) & _IFA_F_TEMPORARY}


def _default_route_interface() -> str:
    routes = [line.split() for line in linux.read("/proc/net/route").decode().splitlines()[1:]]
    defaults = [(int(route[6]), route[0]) for route in routes if route[1] == route[7] == "00000000"]
    return min(defaults)[1] if defaults else ""
