"""What can be seen of real servers' Raft from outside."""

import re
from collections.abc import Sequence

from chaos.live.member import Member
from chaos.live.waiting import until
from fsm.digest import digest
from fsm.raft import frames
from fsm.raft.backup import Backup

_SLOW_S = 300


def state_hashes(servers: Sequence[Member]) -> list[str]:
    """Each server's own, once all stand at the same index."""

    def level() -> list[str] | None:
        peers = [server.api.request("GET", "/v1/operator/raft/configuration?stale") for server in servers]
        if len({reply.index for reply in peers}) > 1:
            return None
        files = [
            server.api.request("GET", "/v1/operator/snapshot?stale", timeout_s=_SLOW_S) for server in servers
        ]
        if len({file.index for file in files}) > 1:
            return None
        return [digest(Backup(frames.reader(file.body)).load()) for file in files]

    return until("the servers to reach one index", level, _SLOW_S)


def terms_led(servers: Sequence[Member]) -> set[int]:
    return {int(term) for server in servers for term in re.findall(r"leads in term (\d+)", server.log())}


def snapshot_index(server: Member) -> int:
    files = (server.data_dir / "server").glob("raft-snapshot-*")
    return max((int(file.name.rpartition("-")[2]) for file in files), default=0)


def wait_serving(server: Member) -> None:
    """Until it answers a read that is not stale."""
    until(f"{server.name} to serve", lambda: server.api.get("/v1/operator/raft/configuration"), _SLOW_S)
