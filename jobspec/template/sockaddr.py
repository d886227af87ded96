"""The language of `sockaddr`, such as `GetAllInterfaces | include "name" "^eth" | attr "address"`."""

import shlex
from collections.abc import Callable, Sequence
from ipaddress import IPv4Interface, IPv6Interface, ip_network
from itertools import groupby
from typing import Any, NamedTuple

from jobspec.errors import quote
from jobspec.patterns import compile_pattern


class Interface(NamedTuple):
    """One address of a network interface."""

    name: str
    address: IPv4Interface | IPv6Interface
    flags: Sequence[str] = ("up",)
    has_default_route: bool = False


def _flags(each: Interface) -> set[str]:
    ip = each.address.ip
    routed = not (ip.is_loopback or ip.is_link_local or ip.is_multicast)
    more = {"forwardable": routed, "global unicast": routed, "link-local unicast": ip.is_link_local}
    return {*each.flags, *(flag for flag, holds in more.items() if holds)}


_RFCS = {"1918": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16", "6598": "100.64.0.0/10", "4193": "fc00::/7"}
_ATTRIBUTES: dict[str, Callable[[Interface], object]] = {
    "name": lambda each: each.name,
    "address": lambda each: each.address.ip,
    "string": lambda each: each.address,
    "network": lambda each: each.address.network.network_address,
    "netmask": lambda each: each.address.netmask,
    "broadcast": lambda each: each.address.network.broadcast_address,
    "mask_bits": lambda each: each.address.network.prefixlen,
    "type": lambda each: f"IPv{each.address.version}",
    "flags": lambda each: "|".join(each.flags),
}
_SELECTORS: dict[str, Callable[[Interface, str], object]] = {
    "name": lambda each, pattern: compile_pattern(pattern).search(each.name),
    "address": lambda each, pattern: compile_pattern(pattern).search(str(each.address)),
    "network": lambda each, nets: any(each.address.ip in ip_network(n, False) for n in nets.split("|")),
    "type": lambda each, types: {"ip", f"ipv{each.address.version}"} & set(types.lower().split("|")),
    "flag": lambda each, flags: set(flags.split("|")) <= _flags(each),
    "flags": lambda each, flags: set(flags.split("|")) <= _flags(each),
    "size": lambda each, sizes: str(each.address.network.prefixlen) in sizes.split("|"),
    "rfc": lambda each, numbers: any(_in_rfc(each, number) for number in numbers.split("|")),
}
_ORDERS: dict[str, Callable[[Interface], Any]] = {
    "default": lambda each: not each.has_default_route,
    "type": lambda each: each.address.version,
    "size": lambda each: each.address.network.prefixlen,
    "name": lambda each: each.name,
    "address": lambda each: (each.address.version, int(each.address.ip)),
    "private": lambda each: each.address.ip.is_global,
}


def _in_rfc(each: Interface, number: str) -> bool:
    if number == "6890":
        return not each.address.ip.is_global
    return any(each.address.ip in ip_network(network) for network in _pick(_RFCS, number).split())


def _pick(table: dict[str, Any], name: str) -> Any:
    if name.lower() not in table:
        raise ValueError(f"{quote(name)} is not one of {', '.join(table)}")
    return table[name.lower()]


def evaluate(text: str, interfaces: Sequence[Interface]) -> str:
    words = shlex.shlex(text, posix=True, punctuation_chars="|")
    words.quotes, words.whitespace_split = '"`', True
    steps = [list(step) for is_pipe, step in groupby(words, lambda word: word == "|") if not is_pipe]
    value = _start(steps[0] if steps else [""], interfaces)
    for step in steps[1:]:
        if isinstance(value, str):
            raise ValueError(f"{quote(step[0])} needs interfaces, and is given text")
        value = _apply(step, value)
    if not isinstance(value, str):
        raise ValueError("it must end in attr or join")
    return value


def _start(step: list[str], interfaces: Sequence[Interface]) -> list[Interface] | str:
    best_first = _sorted("default,type,size", list(interfaces))
    usable = [each for each in best_first if {"up", "forwardable"} <= _flags(each)]
    match step:
        case ["GetAllInterfaces"]:
            return list(interfaces)
        case ["GetDefaultInterfaces"]:
            return [each for each in interfaces if each.has_default_route]
        case ["GetInterfaceIP" | "GetInterfaceIPs" as name, pattern]:
            chosen = [each for each in usable if _SELECTORS["name"](each, pattern)]
        case [name] if name.startswith(("GetPrivate", "GetPublic")) and name.endswith(
            ("IP", "IPs", "Interfaces")
        ):
            chosen = [each for each in usable if each.address.ip.is_global == ("Public" in name)]
        case _:
            raise ValueError(f"it cannot begin with {quote(' '.join(step))}")
    if name.endswith("Interfaces"):
        return chosen
    return _apply(["attr", "address"] if name.endswith("IP") else ["join", "address", " "], chosen)


def _sorted(orders: str, interfaces: list[Interface]) -> list[Interface]:
    for order in reversed(orders.replace(" ", "").split(",")):
        interfaces = sorted(interfaces, key=_pick(_ORDERS, order.lstrip("+-")), reverse=order[:1] == "-")
    return interfaces


def _apply(step: list[str], interfaces: list[Interface]) -> list[Interface] | str:
    match step:
        case ["include" | "exclude" as verb, selector, wanted]:
            selects = _pick(_SELECTORS, selector)
            return [each for each in interfaces if bool(selects(each, wanted)) == (verb == "include")]
        case ["sort", orders]:
            return _sorted(orders, interfaces)
        case ["unique", name]:
            return [next(same) for _, same in groupby(interfaces, _pick(_ATTRIBUTES, name))]
        case ["limit", count]:
            return interfaces[: int(count)]
        case ["offset", count]:
            return interfaces[int(count) :]
        case ["attr", name]:
            return "".join(map(str, map(_pick(_ATTRIBUTES, name), interfaces[:1])))
        case ["join", name, separator]:
            return separator.join(map(str, map(_pick(_ATTRIBUTES, name), interfaces)))
    raise ValueError(f"the step {quote(' '.join(step))} is not supported")
