"""What each key of an agent config means. `make docs` writes the reference from this and `jobspec.config`."""

from typing import NamedTuple


class Meaning(NamedTuple):
    text: str
    # In words, where the default is not a constant of `jobspec.config`.
    default: str = ""


_JOIN = {
    "retry_join": Meaning("Servers to dial. An agent never stops trying them."),
    "start_join": Meaning("The same as `retry_join`."),
}
_RETRY_INTERVAL = Meaning("The time between tries.", "`1s`")
_ENGINE = {
    "allow_privileged": Meaning("Lets a task run a privileged container.", "`false`"),
    "allow_caps": Meaning(
        'The capabilities that a task may have, or `["all"]`.', "Docker's own, less `net_raw`"
    ),
    "auth.config": Meaning("A file of registry logins, as `docker login` writes it."),
}
_ISOLATION = {
    "allow_caps": Meaning('What a task\'s `cap_add` may name, or `["all"]`.', "`net_bind_service`"),
    "allow_host_modes": Meaning("Lets a task share the host's pid or IPC namespace.", "`false`"),
    "default_pid_mode": Meaning("For a task that sets no `pid_mode`.", "`private`"),
    "default_ipc_mode": Meaning("For a task that sets no `ipc_mode`.", "`private`"),
}

# By block, and then by the key's path inside it.
MEANINGS: dict[str, dict[str, Meaning]] = {
    "": {
        "data_dir": Meaning("Where the agent keeps its state.", "required"),
        "name": Meaning("The agent's name.", "the host's name"),
        "region": Meaning("The cluster's one region."),
        "datacenter": Meaning("The datacenter, for jobs to choose nodes by."),
        "bind_addr": Meaning(
            "Where to listen. Unless this is set, a node with a site listens for its siblings on `0.0.0.0`.",
            "`127.0.0.1`",
        ),
        "addresses.http": Meaning("Where the HTTP API listens.", "`bind_addr`"),
        "addresses.rpc": Meaning("Where links and siblings are taken.", "`bind_addr`"),
        "ports.http": Meaning("The port of the HTTP API and the web UI.", "`4646`"),
        "ports.rpc": Meaning("Only a server, or a node with a site, opens this port.", "`4647`"),
        "advertise.http": Meaning("Where others find the HTTP API.", "where it listens"),
        "advertise.rpc": Meaning(
            "Where others dial it. For `0.0.0.0`, that is the address on the default route.",
            "where it listens",
        ),
        "dial_via": Meaning(
            'With `{ "10.0.0.1:4647" = "proxy:9000" }`, it dials the second in place of the first.'
        ),
        "log_level": Meaning("One of `TRACE`, `DEBUG`, `INFO`, `WARN` and `ERROR`."),
        "log_json": Meaning("Writes each log line as a JSON object."),
        "insecure": Meaning(
            "Allows a network beyond loopback with no TLS or ACLs. So does `MOORAGE_INSECURE=1`."
        ),
    },
    "server": {
        "enabled": Meaning("Makes the agent a server.", "`false`"),
        "bootstrap_expect": Meaning("How many servers found the cluster. With 0 it joins one that exists."),
        **{f"server_join.{key}": meaning for key, meaning in _JOIN.items()},
        "server_join.retry_interval": _RETRY_INTERVAL,
        **{key: Meaning(f"The older place of `server_join.{key}`.") for key in (*_JOIN, "retry_interval")},
        "min_heartbeat_ttl": Meaning("The shortest time that a node is given between heartbeats."),
        "max_heartbeats_per_second": Meaning("A larger fleet is given longer, to stay under this rate."),
        "heartbeat_grace": Meaning("How much later than its heartbeat a node is judged silent."),
        "failover_heartbeat_ttl": Meaning(
            "How long a new leader waits before it judges nodes.", "a few heartbeats"
        ),
        "default_lost_after": Meaning(
            "How long a silent node's copy is waited for, if its group does not say."
        ),
        "outage_hold": Meaning(
            "How long the outage brake replaces nothing. With `0s` there is no brake.",
            "ten times the heartbeat and its grace",
        ),
        "outage_release_interval": Meaning(
            "After the hold, the time between two nodes' release.", "`heartbeat_grace`"
        ),
        "raft_multiplier": Meaning("Scales Raft's timeouts, for slow machines."),
        "raft_snapshot_threshold": Meaning("How many log entries pass between snapshots."),
        "raft_trailing_logs": Meaning("How many entries are kept after a snapshot."),
        "job_tracked_versions": Meaning("How many versions of a job are kept. The leader's setting counts."),
        "job_gc_interval": Meaning("How often ended things are collected."),
        "job_gc_threshold": Meaning("How long an ended job is kept."),
        "node_gc_threshold": Meaning("How long a node that is down is kept."),
        "eval_gc_threshold": Meaning("How long ended evaluations and allocations are kept."),
        "batch_eval_gc_threshold": Meaning("The same for batch jobs."),
        "deployment_gc_threshold": Meaning("How long an ended deployment is kept."),
        "variables_key": Meaning(
            "32 bytes in base64 that encrypt variables. In a list, the first encrypts and any decrypts.",
            "the servers make one",
        ),
        "initial_token_sha256": Meaning("The leader makes a management token with this hash, once."),
        "initial_join_token_sha256": Meaning("The leader makes a join token with this hash, once."),
        "initial_join_token_pool": Meaning("The pool that this join token admits nodes to.", "any"),
        "initial_join_token_datacenter": Meaning("The datacenter that it admits nodes to.", "any"),
        "initial_join_token_site": Meaning('The site that it admits nodes to, or `"*"` for any.'),
        "initial_join_token_uses": Meaning("How many nodes it admits.", "no limit"),
    },
    "client": {
        "enabled": Meaning("Makes the agent a node.", "`false`"),
        "servers": Meaning("The servers to dial.", "its own, if it is one"),
        **{f"server_join.{key}": Meaning("The same as `servers`.") for key in _JOIN},
        "join_token": Meaning("What it shows when it first joins. It can be removed afterwards."),
        "site": Meaning("The site that it stands in."),
        "node_class": Meaning("A class, for jobs to choose nodes by."),
        "node_pool": Meaning("Its node pool."),
        "meta": Meaning("Keys and values, for jobs to choose nodes by."),
        "options": Meaning(
            'Only `"driver.raw_exec.enable"` and `"user.denylist"` have an effect. The second names the '
            "users that `exec` and `java` refuse, and is `root` unless you set it."
        ),
        "network_interface": Meaning("Whose address the tasks' ports get.", "the one with the default route"),
        'host_network "NAME".cidr': Meaning(
            "A range that holds another address, for a port's `host_network`."
        ),
        'host_network "NAME".interface': Meaning("Or the interface that has that address."),
        "cpu_total_compute": Meaning("The MHz that it offers.", "measured"),
        "memory_total_mb": Meaning("The MiB of memory that it offers.", "measured"),
        "disk_total_mb": Meaning("The MiB of disk that it offers.", "measured"),
        "reserved.cpu": Meaning("MHz that jobs may not use."),
        "reserved.memory": Meaning("MiB of memory that jobs may not use."),
        "reserved.disk": Meaning("MiB of disk that jobs may not use."),
        "reserved.reserved_ports": Meaning('Ports that jobs may not use, written as `"22,8500-8600"`.'),
        "min_dynamic_port": Meaning("The lowest port that is given out."),
        "max_dynamic_port": Meaning("The highest port that is given out."),
        'host_volume "NAME".path': Meaning("A folder that jobs may mount.", "required"),
        'host_volume "NAME".read_only': Meaning("No job may write to it.", "`false`"),
        "shutdown_orphaned_tasks": Meaning(
            "Fences every task on the node, whatever its job says.", "`false`"
        ),
        "shutdown_orphaned_tasks_timeout": Meaning(
            "How long that fence is. Under 10 s it draws a warning.", "`60s`"
        ),
        "heartbeat_interval": Meaning(
            "A longer interval, of up to an hour, for a metered link.", "the servers'"
        ),
        "link_proxy": Meaning("An `http://` proxy through which to dial the servers."),
        "max_download_kbps": Meaning("The most kbit/s that all artifacts take together.", "no limit"),
        "gc_max_allocs": Meaning("Past this many allocations, the folders of ended ones are removed."),
        "gc_disk_usage_threshold": Meaning("The same, once the disk is this many percent full."),
    },
    "tls": {
        "rpc": Meaning("Puts TLS on the links. All agents must agree on this."),
        "http": Meaning("Puts TLS on the HTTP port."),
        "ca_file": Meaning("One CA or several. A relative path is looked for beside the config file first."),
        "cert_file": Meaning("The certificate of a server, or of a node that has `http` on."),
        "key_file": Meaning("Its key."),
        "verify_https_client": Meaning("HTTP callers need a certificate from the CA too."),
        "tls_min_version": Meaning("The oldest version that the HTTP port accepts."),
    },
    "acl": {
        "enabled": Meaning("Requires tokens. Set it on every agent, since each guards its own port."),
        "token_min_expiration_ttl": Meaning("The shortest `-ttl` that a token may have."),
        "token_max_expiration_ttl": Meaning("The longest."),
    },
    "limits": {
        "http_max_conns_per_client": Meaning(
            "Connections from one IPv4 address or IPv6 /64. With 0 there is no limit."
        ),
        "rpc_max_conns_per_client": Meaning(
            "The same for links, which count only until they are authenticated."
        ),
        "https_handshake_timeout": Meaning("How long a TLS handshake may take on the HTTP port."),
        "rpc_handshake_timeout": Meaning("The same for a link. It allows for a round trip of 10 s."),
    },
    "telemetry": {
        "publish_node_metrics": Meaning("Also measures the host, under Nomad's names."),
        "publish_allocation_metrics": Meaning("Also measures each task, under Nomad's names."),
        "disable_hostname": Meaning("Leaves the `host` label out."),
        "use_node_name": Meaning("Gives that label the agent's name."),
        "disable_dispatched_job_summary_metrics": Meaning("Makes no series for each dispatched job."),
        "prefix_filter": Meaning(
            "Prefixes of Nomad's names, each after `+` or `-`. The longest that fits decides."
        ),
        "filter_default": Meaning("Whether a name that no prefix fits is served."),
    },
    'plugin "raw_exec"': {"enabled": Meaning("Runs jobs' commands with no isolation.", "`false`")},
    'plugin "exec"': _ISOLATION,
    'plugin "java"': _ISOLATION,
    'plugin "docker"': {
        "endpoint": Meaning("The engine's socket.", "`DOCKER_HOST`, or the usual one"),
        **_ENGINE,
        "volumes.enabled": Meaning("Lets a task mount host paths, Docker volumes and devices.", "`false`"),
        "allow_runtimes": Meaning("What a task's `runtime` may name.", "`runc`, `nvidia`"),
        "pids_limit": Meaning("The most processes in a container.", "no limit"),
        "gc.image": Meaning("Removes the images that the node pulled and no longer needs.", "`true`"),
        "gc.image_delay": Meaning("How long such an image must have been unused.", "`3m`"),
    },
    'plugin "nomad-driver-podman"': {
        "socket_path": Meaning("Podman's Docker-compatible socket.", "the usual one"),
        **_ENGINE,
        "volumes.enabled": Meaning("Lets a task mount host paths.", "`true` if the block is there"),
    },
}
