"""Closed by default: what an agent needs before it goes beyond loopback, and what web pages may not do."""

import ipaddress
from collections.abc import Mapping

from jobspec.config import AgentConfig
from rpc.auth.secrets import presented


def is_loopback(address: str) -> bool:
    """For "host" or "host:port". No name is looked up: its owner could point it elsewhere later."""
    host = address.rpartition(":")[0] if "]:" in address or address.count(":") == 1 else address
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def unguarded(config: AgentConfig) -> str:
    """How this agent would be open to the network, or "" if it is not."""
    peers = (
        *(config.server.join if config.server else ()),
        *(config.client.servers if config.client else ()),
    )
    listening = (config.http_bind, *([config.rpc_bind] if config.server else []))
    outside = [f"listens on {address}" for address in listening if not is_loopback(address)]
    outside += [f"dials {peer}" for peer in peers if not is_loopback(config.dial_via.get(peer, peer))]
    guards = {
        "acl.enabled": config.acl.enabled,
        "tls.rpc": config.tls.rpc,
        "tls.http": config.tls.http or is_loopback(config.http_bind),
    }
    missing = [name for name, present in guards.items() if not present]
    return (
        f"this agent {outside[0]}, beyond loopback, without {', '.join(missing)}"
        if outside and missing
        else ""
    )


def from_a_web_page(config: AgentConfig, path: str, headers: Mapping[str, str]) -> str:
    """Why a request looks like another site's doing, or "". No site can make a browser send a token."""
    if config.acl.enabled and presented(headers):
        return ""
    host, origin = headers.get("Host", "localhost"), headers.get("Origin")
    # A site may point its own name at 127.0.0.1, and the browser then takes this port for part of that site.
    if not (config.acl.enabled or config.insecure or is_loopback(host)):
        return "this agent has no ACLs, so it answers only to the Host localhost or a loopback address"
    if origin is not None and origin.partition("://")[2].lower() != host.lower():
        return "the request's Origin is another site"
    if path.startswith("/v1/") and headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        return "the request comes from another site's page"
    return ""
