"""Functions of IP networks."""

from ipaddress import IPv4Network, IPv6Network, ip_network

from jobspec.errors import quote
from jobspec.hcl.functions.registry import function


def _network(prefix: str) -> IPv4Network | IPv6Network:
    if "/" not in prefix:
        raise ValueError(f'{quote(prefix)} is not a network such as "10.0.0.0/16"')
    return ip_network(prefix, strict=False)


def _subnet_size(network: IPv4Network | IPv6Network, bits: int) -> int:
    if not 0 <= bits <= network.max_prefixlen - network.prefixlen:
        raise ValueError(f"the prefix of {network} cannot be extended by {bits} bits")
    return network.num_addresses >> bits


@function()
def cidrhost(prefix: str, number: int) -> str:
    network = _network(prefix)
    if not -network.num_addresses <= number < network.num_addresses:
        raise ValueError(f"{network} has no host {number}")
    return str(network[number])


@function()
def cidrnetmask(prefix: str) -> str:
    return str(_network(prefix).netmask)


@function()
def cidrsubnet(prefix: str, bits: int, number: int) -> str:
    network = _network(prefix)
    size = _subnet_size(network, bits)
    if not 0 <= number < 2**bits:
        raise ValueError(f"{bits} bits cannot hold the number {number}")
    return f"{network[number * size]}/{network.prefixlen + bits}"


@function()
def cidrsubnets(prefix: str, *extensions: int) -> list[str]:
    network, subnets, offset = _network(prefix), [], 0
    for bits in extensions:
        size = _subnet_size(network, bits)
        offset += -offset % size
        if not bits or offset >= network.num_addresses:
            raise ValueError(f"{network} has no room for a subnet of /{network.prefixlen + bits}")
        subnets.append(f"{network[offset]}/{network.prefixlen + bits}")
        offset += size
    return subnets
