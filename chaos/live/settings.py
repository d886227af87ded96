"""The config that a run's setup, and a user's own job, call for in live agents."""

from pathlib import Path

from chaos.history.setup import Setup
from chaos.live.cluster import block
from chaos.schedules.equipment import Equipment
from chaos.schedules.options import format_seconds

_NODE_MEMORY_MB = 4096


def server_settings(setup: Setup) -> dict[str, object]:
    settings: dict[str, object] = {
        "min_heartbeat_ttl": format_seconds(setup.heartbeat_s),
        "heartbeat_grace": format_seconds(setup.grace_s),
        "raft_multiplier": setup.raft_multiplier,
        "raft_snapshot_threshold": setup.snapshot_threshold,
        "raft_trailing_logs": max(1, setup.snapshot_threshold // 4),
    }
    if setup.collect_after_s:
        ages = (f"{kind}_gc_threshold" for kind in ("job", "eval", "batch_eval", "deployment"))
        settings |= dict.fromkeys(("job_gc_interval", *ages), format_seconds(setup.collect_after_s))
    return settings


def node_config(setup: Setup, node: str, given: Equipment, volumes: Path) -> str:
    """Each host volume is an empty folder below `volumes`."""
    settings: dict[str, object] = {
        "cpu_total_compute": setup.node_cpu,
        "memory_total_mb": _NODE_MEMORY_MB + given.room.memory_mb,
        "node_class": given.node_class,
    }
    if policy_s := setup.node_policy_s(node):
        settings |= {"shutdown_orphaned_tasks": True, "shutdown_orphaned_tasks_timeout": f"{policy_s}s"}
    parts = [block("meta", given.meta)]
    parts += [block("host_network", {"interface": "lo"}, label=name) for name in given.host_networks]
    for number, name in enumerate(given.host_volumes):
        (folder := volumes / str(number)).mkdir(parents=True)
        # A task may run as any user.
        folder.chmod(0o777)
        parts.append(block("host_volume", {"path": str(folder)}, label=name))
    client = [block("client", settings), block("client", "\n".join(parts).strip())]
    return "\n".join([f'datacenter = "{given.datacenter}"', *client])
