"""The machine's network interfaces, for a template's `sockaddr`."""

import socket
from ipaddress import ip_address, ip_interface
from pathlib import Path

from jobspec.template.sockaddr import Interface


def read_interfaces() -> list[Interface]:
    import psutil

    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    defaults = {route[0] for route in routes if route[1] == route[7] == "00000000"}
    stats = psutil.net_if_stats()
    return [
        Interface(
            name,
            ip_interface(f"{each.address.partition('%')[0]}/{int(ip_address(each.netmask)).bit_count()}"),
            stats[name].flags.split(",") if name in stats else (),
            name in defaults,
        )
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family in (socket.AF_INET, socket.AF_INET6) and each.netmask
    ]
