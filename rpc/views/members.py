"""A server, as `/v1/agent/members` shows it."""

from fsm.raft.api import Build, Member
from jobspec.config import AgentConfig
from rpc.views.common import Json, split_address


def member_view(config: AgentConfig, member: Member, build: Build | None, status: str) -> Json:
    """There is no gossip here: a member's port is its RPC port."""
    host, port = split_address(member.address)
    return {
        "Name": f"{member.name}.{config.region}",
        "Addr": host,
        "Port": port,
        "Status": status,
        "Tags": {
            "id": member.id,
            "role": "nomad",
            "region": config.region,
            "dc": config.datacenter,
            "rpc_addr": host,
            "port": str(port),
            "build": build.version if build else "",
            "format_level": str(build.level) if build else "",
            "raft_vsn": "3",
        },
    }
