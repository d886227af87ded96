"""An agent's settings, with every default filled in and every address resolved."""

from dataclasses import dataclass, field
from typing import Any

from fsm.records.base import HOUR, MINUTE, SECOND
from fsm.records.node import HostVolume, Room


@dataclass(frozen=True)
class ServerConfig:
    bootstrap_expect: int = 0
    # "host:port" of other servers.
    join: tuple[str, ...] = ()
    join_interval_ns: int = SECOND
    # The shortest at which an idle node's link, with TLS, costs under 60 KiB an hour.
    min_heartbeat_ttl_ns: int = 16 * SECOND
    heartbeat_grace_ns: int = 10 * SECOND
    max_heartbeats_per_second: float = 600.0
    # 0 means a few heartbeats.
    failover_heartbeat_ttl_ns: int = 0
    default_lost_after_ns: int = 30 * 24 * HOUR
    # Unset, both follow the heartbeat. A hold of 0 turns the outage brake off.
    outage_hold_ns: int | None = None
    outage_release_interval_ns: int | None = None
    raft_multiplier: float = 1.0
    raft_snapshot_threshold: int = 8192
    raft_trailing_logs: int = 2048
    job_tracked_versions: int = 6
    job_gc_interval_ns: int = 5 * MINUTE
    job_gc_threshold_ns: int = 4 * HOUR
    eval_gc_threshold_ns: int = HOUR
    batch_eval_gc_threshold_ns: int = 24 * HOUR
    deployment_gc_threshold_ns: int = HOUR
    node_gc_threshold_ns: int = 24 * HOUR
    # The hashes of the first management token and the first join token.
    initial_token_sha256: str = ""
    initial_join_token_sha256: str = ""
    # What that join token fixes, and how many nodes it is for. Blank and 0 leave these open.
    initial_join_token_pool: str = ""
    initial_join_token_datacenter: str = ""
    # Blank allows no site, and "*" any.
    initial_join_token_site: str = ""
    initial_join_token_uses: int = 0
    # The first wraps the variables' data keys, and any unwraps them.
    variables_key: tuple[bytes, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class ClientConfig:
    # "host:port" of servers.
    servers: tuple[str, ...] = ()
    join_token: str = field(default="", repr=False)
    node_class: str = ""
    node_pool: str = "default"
    site: str = ""
    meta: dict[str, str] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    network_interface: str = ""
    # Name to the settings of a `host_network` block: "cidr" or "interface".
    host_networks: dict[str, dict[str, str]] = field(default_factory=dict)
    # 0 means measure it.
    cpu_total_compute: int = 0
    memory_total_mb: int = 0
    disk_total_mb: int = 0
    reserved: Room = field(default_factory=Room)
    reserved_ports: tuple[int, ...] = ()
    min_dynamic_port: int = 20000
    max_dynamic_port: int = 32000
    host_volumes: dict[str, HostVolume] = field(default_factory=dict)
    # `shutdown_orphaned_tasks_timeout`, or 0 where `shutdown_orphaned_tasks` is off.
    fence_ns: int = 0
    # 0 leaves it to the servers.
    heartbeat_interval_ns: int = 0
    # The URL of an HTTP proxy for the link to the servers. It may hold a password.
    link_proxy: str = field(default="", repr=False)
    # For all artifacts together. 0 means no limit.
    max_download_kbps: int = 0
    gc_max_allocs: int = 50
    gc_disk_usage_threshold: float = 80.0
    # Driver name to the body of its `plugin` block's `config`.
    plugins: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class TlsConfig:
    http: bool = False
    rpc: bool = False
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    verify_https_client: bool = False
    tls_min_version: str = "TLS12"


@dataclass(frozen=True)
class AclConfig:
    enabled: bool = False
    token_min_expiration_ttl_ns: int = MINUTE
    token_max_expiration_ttl_ns: int = 24 * HOUR


@dataclass(frozen=True)
class LimitsConfig:
    # 0 means no limit but that of the whole port. An RPC connection counts until it is authenticated.
    http_max_conns_per_client: int = 512
    rpc_max_conns_per_client: int = 512
    https_handshake_timeout_ns: int = 10 * SECOND
    # Long enough for a round trip of 10 s and some lost packets.
    rpc_handshake_timeout_ns: int = 90 * SECOND


@dataclass(frozen=True)
class TelemetryConfig:
    publish_allocation_metrics: bool = False
    publish_node_metrics: bool = False
    disable_hostname: bool = False
    use_node_name: bool = False
    disable_dispatched_job_summary_metrics: bool = False
    # Each begins with + or -. The longest that fits a name decides, and else `filter_default`.
    prefix_filter: tuple[str, ...] = ()
    filter_default: bool = True

    def publishes(self, name: str) -> bool:
        rule = max((each for each in self.prefix_filter if name.startswith(each[1:])), key=len, default="")
        return rule.startswith("+") if rule else self.filter_default


@dataclass(frozen=True)
class AgentConfig:
    name: str
    data_dir: str
    region: str = "global"
    datacenter: str = "dc1"
    # Each is "host:port".
    http_bind: str = "127.0.0.1:4646"
    rpc_bind: str = "127.0.0.1:4647"
    http_advertise: str = "127.0.0.1:4646"
    rpc_advertise: str = "127.0.0.1:4647"
    # False where it is only the machine's address at the agent's start.
    rpc_advertise_is_fixed: bool = True
    # An agent's advertised address to the address that this agent dials in its place: a tunnel or a proxy.
    dial_via: dict[str, str] = field(default_factory=dict)
    log_level: str = "INFO"
    log_json: bool = False
    insecure: bool = False
    tls: TlsConfig = field(default_factory=TlsConfig)
    acl: AclConfig = field(default_factory=AclConfig)
    limits: LimitsConfig = field(default_factory=LimitsConfig)
    telemetry: TelemetryConfig = field(default_factory=TelemetryConfig)
    server: ServerConfig | None = None
    client: ClientConfig | None = None

    @property
    def site(self) -> str:
        return self.client.site if self.client else ""
