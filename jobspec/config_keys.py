"""Every key of an agent config: what it holds, or that it is Nomad's and does nothing here.

A new setting is one `Setting` below and a field in `jobspec.config`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from fsm.records.site import NAME_RULE, is_site_name
from jobspec.durations import parse_duration
from jobspec.errors import choices
from jobspec.hcl.legacy import Items, to_plain


class Setting(NamedTuple):
    """`read` raises ValueError with what it wanted. A later file replaces the value, or adds to a map."""

    read: Callable[[Any], Any]
    # Whether a later file adds to the list.
    accumulates: bool = False


class Section(NamedTuple):
    keys: "dict[str, Key]"
    # Whether it has a label, as in `host_volume "certs" { ... }`.
    labelled: bool = False


class Plugins(NamedTuple):
    """`plugin "name" { ... }`, whose keys depend on the name."""

    known: dict[str, Section]


class Inert(NamedTuple):
    """Warned of, unless its value is among those that ask for what moorage does anyway."""

    why: str = ""
    harmless: tuple[object, ...] = ()


class Refused(NamedTuple):
    """A block that would leave its author feeling safe if it were ignored. It may say `enabled = false`."""

    why: str
    switches: tuple[str, ...] = ("enabled",)


Key = Setting | Section | Plugins | Inert | Refused


def text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, str | int | float) or "\0" in str(value):
        raise ValueError("a string")
    return str(value)


def _site_name(value: Any) -> str:
    if (name := text(value)) and not is_site_name(name):
        raise ValueError(NAME_RULE)
    return name


def flag(value: Any) -> bool:
    if isinstance(value, list | Items) or str(value).lower() not in ("true", "false", "1", "0"):
        raise ValueError("true or false")
    return str(value).lower() in ("true", "1")


def _whole(low: int, high: int = 2**31 - 1) -> Setting:
    def read(value: Any) -> int:
        digits = str(value)
        if not (digits.isascii() and digits.isdigit() and len(digits) < 19 and low <= int(digits) <= high):
            raise ValueError(f"a whole number from {low} to {high}")
        return int(digits)

    return Setting(read)


def _number(low: float, high: float) -> Setting:
    def read(value: Any) -> float:
        try:
            number = float(text(value))
        except ValueError:
            number = low - 1
        if not low <= number <= high:
            raise ValueError(f"a number from {low:g} to {high:g}")
        return number

    return Setting(read)


def _duration(least: str, most: str = "") -> Setting:
    def read(value: Any) -> int:
        duration_ns = parse_duration(value if isinstance(value, str) else "")
        if not parse_duration(least) <= duration_ns <= parse_duration(most or "876000h"):
            raise ValueError(f"a duration from {least} to {most or '100 years'}")
        return duration_ns

    return Setting(read)


def _one_of(*words: str) -> Setting:
    def read(value: Any) -> str:
        if text(value).upper() not in words:
            raise ValueError(choices(words))
        return text(value).upper()

    return Setting(read)


def split_address(value: Any) -> tuple[str, int | None]:
    """The host, without brackets, and the port if there is one."""
    address = text(value).strip()
    if address.startswith("provider="):
        raise ValueError("an address; finding servers through a cloud provider is not supported")
    if "{{" in address:
        raise ValueError("an address; address templates are not supported")
    host, port = address, ""
    if address.count(":") == 1 or "]:" in address:
        host, _, port = address.rpartition(":")
    host = host.removeprefix("[").removesuffix("]")
    is_port = port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) <= 65535
    if not host or not all(char.isalnum() or char in "-._:%" for char in host) or (port and not is_port):
        raise ValueError('an address such as "10.0.0.1" or "server.example:4647"')
    return host, int(port) if port else None


def _host(value: Any) -> str:
    host, port = split_address(value)
    if port:
        raise ValueError("an address with no port; set that in the ports block")
    return host


def _addresses(value: Any) -> list[tuple[str, int | None]]:
    if not isinstance(value, list):
        raise ValueError("a list of addresses")
    return [split_address(item) for item in value]


def _texts(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError("a list of strings")
    return value


def _map(value: Any) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for part in value if isinstance(value, list) else [value]:
        if not isinstance(part, Items):
            raise ValueError("a map")
        merged |= to_plain(part)
    return merged


def _text_map(value: Any) -> dict[str, str]:
    try:
        return {key: text(item) for key, item in _map(value).items()}
    except ValueError:
        raise ValueError("a map of strings") from None


def _routes(value: Any) -> dict[tuple[str, int | None], tuple[str, int | None]]:
    return {split_address(source): split_address(target) for source, target in _text_map(value).items()}


def _port_ranges(value: Any) -> tuple[int, ...]:
    ports: set[int] = set()
    for part in filter(None, text(value).replace(" ", "").split(",", 1000)):
        first, dash, last = part.partition("-")
        try:
            low, high = PORT.read(first), PORT.read(last if dash else first)
        except ValueError:
            low, high = 1, 0
        if low > high:
            raise ValueError('ports and ranges such as "22,80,8500-8600"')
        ports.update(range(low, high + 1))
    return tuple(sorted(ports))


def _cidr(value: Any) -> str:
    from ipaddress import ip_network

    try:
        ip_network(text(value), strict=False)
    except ValueError:
        raise ValueError('a network such as "10.0.0.0/24"') from None
    return text(value)


def _proxy_url(value: Any) -> str:
    from urllib.parse import urlsplit

    try:
        url = urlsplit(text(value))
        is_proxy = url.scheme == "http" and url.hostname and url.port != 0 and url.path in ("", "/")
    except ValueError:
        is_proxy = False
    if value != "" and not is_proxy:
        raise ValueError('a URL such as "http://proxy.example:3128" or "http://user:password@10.0.0.1:3128"')
    return text(value)


def _aes_keys(value: Any) -> tuple[bytes, ...]:
    from base64 import b64decode

    try:
        keys = tuple(
            b64decode(text(key), validate=True) for key in (value if isinstance(value, list) else [value])
        )
    except ValueError:
        keys = ()
    if not keys or any(len(key) != 32 for key in keys):
        raise ValueError("32 bytes in base64, as from `openssl rand -base64 32`, or a list of such keys")
    return keys


def _sha256(value: Any) -> str:
    if len(digest := text(value).lower()) != 64 or digest.strip("0123456789abcdef"):
        raise ValueError("a SHA-256 in 64 hexadecimal digits")
    return digest


def _prefix_filter(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(text(rule).startswith(("+", "-")) for rule in value):
        raise ValueError('a list of prefixes that each begin with + or -, such as ["-nomad.client.allocs"]')
    return tuple(value)


def _inert(names: str, why: str = "") -> dict[str, Key]:
    return dict.fromkeys(names.split(), Inert(why))


TEXT, FLAG, TEXT_MAP = Setting(text), Setting(flag), Setting(_text_map)
COUNT, PORT = _whole(0), _whole(1, 65535)
HOST, ADDRESS, ADDRESSES = Setting(_host), Setting(split_address), Setting(_addresses, accumulates=True)
INTERVAL, AGE = _duration("10ms"), _duration("0s")
_NO_GOSSIP = Inert("servers do not gossip; they use the rpc port alone")

_JOIN: dict[str, Key] = {
    "retry_join": ADDRESSES,
    "start_join": ADDRESSES,
    "retry_interval": INTERVAL,
    "retry_max": Inert("an agent never stops trying to join", harmless=(0,)),
}

SERVER: dict[str, Key] = {
    "enabled": FLAG,
    "bootstrap_expect": _whole(0, 99),
    "server_join": Section(_JOIN),
    **_JOIN,
    "min_heartbeat_ttl": INTERVAL,
    "heartbeat_grace": AGE,
    "max_heartbeats_per_second": _number(0.01, 1e6),
    "failover_heartbeat_ttl": AGE,
    "default_lost_after": INTERVAL,
    "outage_hold": AGE,
    "outage_release_interval": AGE,
    "raft_multiplier": _number(0.1, 10),
    "raft_snapshot_threshold": _whole(1),
    "raft_trailing_logs": COUNT,
    "job_tracked_versions": _whole(1, 1000),
    "job_gc_interval": INTERVAL,
    "job_gc_threshold": AGE,
    "eval_gc_threshold": AGE,
    "batch_eval_gc_threshold": AGE,
    "deployment_gc_threshold": AGE,
    "node_gc_threshold": AGE,
    "variables_key": Setting(_aes_keys),
    "initial_token_sha256": Setting(_sha256),
    "initial_join_token_sha256": Setting(_sha256),
    "initial_join_token_pool": TEXT,
    "initial_join_token_site": Setting(lambda value: value if value == "*" else _site_name(value)),
    "initial_join_token_datacenter": TEXT,
    "initial_join_token_uses": COUNT,
    "encrypt": _NO_GOSSIP,
    **_inert("""
        acl_token_gc_threshold authoritative_region client_introduction csi_plugin_gc_threshold
        csi_volume_claim_gc_interval csi_volume_claim_gc_threshold data_dir default_scheduler_config
        deploy_query_rate_limit enable_event_broker enabled_schedulers event_buffer_size job_default_priority
        job_max_count job_max_priority job_max_source_size license_path
        non_voting_server num_schedulers oidc_issuer plan_rejection_tracker protocol_version raft_boltdb
        raft_logstore raft_protocol raft_snapshot_interval redundancy_zone rejoin_after_leave
        root_key_gc_interval root_key_gc_threshold root_key_rotation_threshold search start_timeout
        upgrade_version
    """),
}

CLIENT: dict[str, Key] = {
    "enabled": FLAG,
    "servers": ADDRESSES,
    "server_join": Section(_JOIN | {"retry_interval": Inert("a node tries again within a heartbeat")}),
    "join_token": TEXT,
    "node_class": TEXT,
    "node_pool": TEXT,
    "site": Setting(_site_name),
    "meta": TEXT_MAP,
    "options": TEXT_MAP,
    "network_interface": TEXT,
    "host_network": Section(
        {"cidr": Setting(_cidr), "interface": TEXT, "reserved_ports": Inert()}, labelled=True
    ),
    "cpu_total_compute": COUNT,
    "memory_total_mb": COUNT,
    "disk_total_mb": COUNT,
    "reserved": Section(
        {
            "cpu": COUNT,
            "memory": COUNT,
            "disk": COUNT,
            "reserved_ports": Setting(_port_ranges),
            "cores": Inert(),
        }
    ),
    "min_dynamic_port": PORT,
    "max_dynamic_port": PORT,
    "host_volume": Section({"path": TEXT, "read_only": FLAG}, labelled=True),
    "shutdown_orphaned_tasks": FLAG,
    "shutdown_orphaned_tasks_timeout": _duration("1s"),
    "heartbeat_interval": _duration("1s", "1h"),
    "link_proxy": Setting(_proxy_url),
    "max_download_kbps": COUNT,
    "gc_max_allocs": COUNT,
    "gc_disk_usage_threshold": _number(0, 100),
    **_inert("""
        alloc_dir alloc_mounts_dir artifact bind_wildcard_default_host_network bridge_network_hairpin_mode
        bridge_network_name bridge_network_subnet bridge_network_subnet_ipv6 cgroup_parent chroot_env
        client_max_port client_min_port cni_config_dir cni_path common_plugin_dir cpu_disable_dmidecode
        disk_free_mb drain_on_shutdown fingerprint gc_inode_usage_threshold gc_interval
        gc_parallel_destroys gc_volumes_on_node_gc host_volume_plugin_dir host_volumes_dir max_kill_timeout
        network_speed no_host_uuid node_max_allocs nomad_service_discovery preferred_address_family
        reservable_cores state_dir template users
    """),
    "disable_remote_exec": Refused("exec cannot be switched off"),
}

_ISOLATION: dict[str, Key] = {
    "allow_caps": Setting(_texts),
    "allow_host_modes": FLAG,
    **dict.fromkeys(("default_pid_mode", "default_ipc_mode"), _one_of("PRIVATE", "HOST")),
    "no_pivot_root": Inert(),
    **dict.fromkeys(("denied_host_uids", "denied_host_gids"), Refused("this guard is not supported")),
}

PLUGINS: dict[str, dict[str, Key]] = {
    "exec": _ISOLATION,
    "java": _ISOLATION,
    "raw_exec": {
        "enabled": FLAG,
        "no_cgroups": Inert(),
        **dict.fromkeys(
            ("denied_host_uids", "denied_host_gids", "denied_envvars"), Refused("this guard is not supported")
        ),
    },
    "nomad-driver-podman": {
        "socket_path": TEXT,
        "allow_privileged": FLAG,
        "allow_caps": Setting(_texts),
        "volumes": Section({"enabled": FLAG, "selinuxlabel": Inert()}),
        "auth": Section({"config": TEXT, "helper": Inert()}),
        **_inert("client_http_timeout disable_log_collection extra_labels gc logging recover_stopped socket"),
    },
    "docker": {
        "endpoint": TEXT,
        "allow_privileged": FLAG,
        "allow_caps": Setting(_texts),
        "volumes": Section({"enabled": FLAG, "selinuxlabel": Inert()}),
        "auth": Section({"config": TEXT, "helper": Inert()}),
        "allow_runtimes": Setting(_texts),
        "pids_limit": COUNT,
        "gc": Section(
            {"image": FLAG, "image_delay": _duration("0s"), **_inert("container dangling_containers")}
        ),
        **_inert("""
            container_exists_attempts disable_log_collection extra_labels image_pull_timeout
            infra_image infra_image_pull_timeout logging nvidia_runtime oom_score_adj pull_activity_timeout
            tls windows_allow_insecure_container_admin
        """),
    },
}

TLS: dict[str, Key] = {
    **dict.fromkeys(("http", "rpc", "verify_https_client"), FLAG),
    **dict.fromkeys(("ca_file", "cert_file", "key_file"), TEXT),
    "tls_min_version": _one_of("TLS12", "TLS13"),
    "verify_server_hostname": Inert("a server's name is always verified", harmless=(True,)),
    "rpc_upgrade_mode": Inert("an RPC port takes either TLS or plain links, never both", harmless=(False,)),
    **_inert("tls_cipher_suites tls_prefer_server_cipher_suites", "Python's own choice of ciphers is used"),
}

ACL: dict[str, Key] = {
    "enabled": FLAG,
    "token_min_expiration_ttl": INTERVAL,
    "token_max_expiration_ttl": INTERVAL,
    **_inert("token_ttl policy_ttl role_ttl", "nodes hear of a change to a token or a policy at once"),
    "replication_token": Inert("there is one region"),
}

LIMITS: dict[str, Key] = {
    **dict.fromkeys(("http_max_conns_per_client", "rpc_max_conns_per_client"), COUNT),
    **dict.fromkeys(("https_handshake_timeout", "rpc_handshake_timeout"), INTERVAL),
}

TELEMETRY: dict[str, Key] = {
    **dict.fromkeys(("publish_allocation_metrics", "publish_node_metrics", "filter_default"), FLAG),
    **dict.fromkeys(("disable_hostname", "use_node_name", "disable_dispatched_job_summary_metrics"), FLAG),
    "prefix_filter": Setting(_prefix_filter),
    "prometheus_metrics": Inert("Prometheus's format is always served", harmless=(True,)),
    **_inert(
        "collection_interval in_memory_collection_interval in_memory_retention_period",
        "metrics are measured when they are asked for",
    ),
    **_inert(
        """statsite_address statsd_address datadog_address datadog_tags circonus_api_token circonus_api_app
        circonus_api_url circonus_submission_interval circonus_submission_url circonus_check_id
        circonus_check_force_metric_activation circonus_check_instance_id circonus_check_search_tag
        circonus_check_tags circonus_check_display_name circonus_broker_id circonus_broker_select_tag""",
        "metrics are not pushed; scrape /v1/metrics",
    ),
    **_inert("""
        include_alloc_metadata_in_metrics allowed_metadata_keys_in_metrics disable_allocation_hook_metrics
        disable_quota_utilization_metrics disable_rpc_rate_metrics_labels
    """),
}

AGENT: dict[str, Key] = {
    "name": TEXT,
    "region": TEXT,
    "datacenter": TEXT,
    "data_dir": TEXT,
    "bind_addr": HOST,
    "ports": Section({"http": PORT, "rpc": PORT, "serf": _NO_GOSSIP}),
    "addresses": Section({"http": HOST, "rpc": HOST, "serf": _NO_GOSSIP}),
    "advertise": Section({"http": ADDRESS, "rpc": ADDRESS, "serf": _NO_GOSSIP}),
    "dial_via": Setting(_routes),
    "log_level": _one_of("TRACE", "DEBUG", "INFO", "WARN", "WARNING", "ERROR"),
    "log_json": FLAG,
    "insecure": FLAG,
    "server": Section(SERVER),
    "client": Section(CLIENT),
    "plugin": Plugins(
        {name: Section({"config": Section(keys), "args": Inert()}) for name, keys in PLUGINS.items()}
    ),
    "tls": Section(TLS),
    "acl": Section(ACL),
    "limits": Section(LIMITS),
    "telemetry": Section(TELEMETRY),
    "consul": Inert("Consul is not supported; services go in the built-in catalog"),
    "vault": Inert("Vault is not supported"),
    "disable_update_check": Inert("moorage never checks for updates", harmless=(True,)),
    "disable_anonymous_signature": Inert("moorage never checks for updates", harmless=(True,)),
    **_inert(
        "enable_syslog syslog_facility log_file log_include_location log_rotate_bytes log_rotate_duration "
        "log_rotate_max_files",
        "the log goes to standard error",
    ),
    **_inert("""
        audit autopilot enable_debug eventlog http_api_response_headers keyring leave_on_interrupt
        leave_on_terminate plugin_dir reporting rpc sentinel ui
    """),
}
