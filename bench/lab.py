"""Hosts on a private bridge, inside namespaces that nothing can leave and no process can outlive."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import orjson
import psutil

from chaos.live.nomad.quiet import quiet_config
from chaos.live.waiting import LiveError, until
from rpc.api_client import ApiClient
from rpc.auth.certificates import issue
from rpc.auth.founding import Founding
from rpc.auth.secrets import hashed

MOORAGE = (sys.executable, "-m", "moorage")
QUICK_HEARTBEATS = 'min_heartbeat_ttl = "1s"\nheartbeat_grace = "1s"'

_SEALED = "MOORAGE_BENCH_SEALED"
# Process 1 reaps the orphans. Its end kills all the others, so on Ctrl-C it waits for us to tidy up.
_INIT = 'trap "" INT; "$@" & wait $!'
_NET = "10.77.0"
# A socket in the file system would get past the seal.
_NO_DOCKER = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}


def seal() -> None:
    """Start this program again inside its own namespaces, unless it is there already."""
    if _SEALED in os.environ:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _ip(
            "link set lo up",
            "link add br0 type bridge",
            "link set br0 addrgenmode none",
            "link set br0 up",
            f"address add {_NET}.1/24 dev br0",
        )
        return
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        sys.exit(f"the benchmarks need {' and '.join(missing)}: install util-linux and iproute2")
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = ["unshare", *as_root, "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", _INIT, "-"]
    os.execvpe(
        "unshare",
        [*command, *sys.orig_argv],
        {**os.environ, _SEALED: "1", "MOORAGE_INSECURE": "1", **_NO_DOCKER},
    )


def _ip(*commands: str, enter: Sequence[str] = ()) -> None:
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Host:
    _made = 0

    def __init__(self, folder: Path) -> None:
        Host._made += 1
        self.name, self.folder = folder.name, folder
        self.address, self._link = f"{_NET}.{2 + Host._made % 250}", f"veth{Host._made}"
        self.api = ApiClient(f"http://{self.address}:4646")
        self._mac = f"02:00:00:00:{Host._made >> 8:02x}:{Host._made & 255:02x}"
        folder.mkdir()
        self._anchor = subprocess.Popen(["unshare", "--net", "sleep", "infinity"], start_new_session=True)
        until("a new network namespace", lambda: _namespace(self._anchor.pid) != _namespace(os.getpid()))
        self._enter = ["nsenter", f"--target={self._anchor.pid}", "--net"]
        # With no IPv6 addresses, a link carries only what the agents send.
        _ip(
            f"link add {self._link} master br0 type veth peer eth0 netns {self._anchor.pid}",
            f"link set {self._link} addrgenmode none",
            f"link set {self._link} up",
        )
        _ip(
            "link set lo up",
            f"link set eth0 address {self._mac} addrgenmode none",
            "link set eth0 up",
            f"address add {self.address}/24 dev eth0",
            enter=self._enter,
        )
        self._command: Sequence[str] = ()

    def start(self, command: Sequence[str] = ()) -> None:
        self._command = command or self._command
        with open(self.folder / "log", "ab") as log:
            self.process = psutil.Popen(
                [*self._enter, *self._command], stdout=log, stderr=log, start_new_session=True
            )

    def cut(self) -> None:
        _ip(f"link set {self._link} nomaster")

    def heal(self) -> None:
        _ip(f"link set {self._link} master br0")

    def reset_connections(self) -> None:
        subprocess.run(
            [*self._enter, "ss", "--kill", "--tcp", "dport = 4647"], check=True, capture_output=True
        )

    def keep_off_floods(self) -> None:
        """The bridge sends to every port what is meant for a host that is cut off."""
        _ip(f"link set {self._link} type bridge_slave flood off mcast_flood off")

    def know(self, other: "Host") -> None:
        """Then neither sends ARP, which would not leave a LAN, and a cut holds back no packet."""
        for one, peer in ((self, other), (other, self)):
            _ip(
                f"neighbour replace {peer.address} lladdr {peer._mac} dev eth0 nud permanent",
                enter=one._enter,
            )

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def processes(self) -> list[psutil.Process]:
        home = _namespace(self._anchor.pid)
        return [p for p in psutil.process_iter() if p.pid != self._anchor.pid and _namespace(p.pid) == home]

    def bytes_carried(self) -> int:
        counters = psutil.net_io_counters(pernic=True)[self._link]
        return counters.bytes_sent + counters.bytes_recv

    def close(self) -> None:
        # All stand still first, or an agent and its supervisor would replace what dies.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in self.processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, number)
        # Dead processes' sockets keep the namespace alive, and their retries would flood the bridge with ARP.
        _ip(f"link delete {self._link}")
        self._anchor.kill()
        self._anchor.wait()


def _namespace(pid: int) -> str:
    try:
        return os.readlink(f"/proc/{pid}/ns/net")
    except OSError:
        return ""


class Lab:
    """A cluster of moorage or of Nomad, from the same configs."""

    def __init__(
        self,
        program: Sequence[str],
        servers: int,
        nodes: int,
        server_config: str = "",
        size: int = 4000,
        *,
        tls: bool = False,
        client_configs: Mapping[str, str] = {},
    ) -> None:
        """`client_configs` has more settings for the `client` blocks of the nodes that it names."""
        self._program, self._folder = program, Path(tempfile.mkdtemp(prefix="moorage-bench-"))
        self._folder.chmod(0o755)
        self.hosts: list[Host] = []
        self._founding = Founding(self._folder / "founding") if tls else None
        with contextlib.ExitStack() as unless_started:
            unless_started.push(self.__exit__)
            self.servers = [self.host(f"server{number}") for number in range(servers)]
            self.nodes = [self.host(f"node{number}") for number in range(nodes)]
            self._start_agents(server_config, size, client_configs)
            unless_started.pop_all()

    def _start_agents(self, server_config: str, size: int, client_configs: Mapping[str, str]) -> None:
        addresses = orjson.dumps([server.address for server in self.servers]).decode()
        join = f'server_join {{\nretry_join = {addresses}\nretry_interval = "1s"\n}}'
        expect = f"bootstrap_expect = {len(self.servers)}"
        for host in self.servers:
            self._start(host, f"server {{\nenabled = true\n{expect}\n{join}\n{server_config}\n}}")
        self.api = self.leader().api
        room = f'network_interface = "eth0"\ncpu_total_compute = {size}\nmemory_total_mb = {size}'
        raw_exec = 'plugin "raw_exec" {\nconfig { enabled = true }\n}'
        for host in self.nodes:
            own = f"servers = {addresses}\n{room}\n{client_configs.get(host.name, '')}"
            self._start(host, f"client {{\nenabled = true\n{own}\n}}\n{raw_exec}")
        self.wait_ready(len(self.nodes))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        for host in self.hosts:
            host.close()
        if isinstance(failure, Exception):
            print(f"the agents' logs are in {self._folder}", file=sys.stderr)
        else:
            shutil.rmtree(self._folder, ignore_errors=True)

    def host(self, name: str) -> Host:
        self.hosts.append(Host(self._folder / name))
        return self.hosts[-1]

    def leader(self) -> Host:
        def find() -> Host | None:
            for server in self.servers:
                if (status := server.process.poll()) is not None:
                    raise LiveError(f"{server.name} exited with status {status}")
            address = self.servers[0].api.get("/v1/status/leader")
            return next((server for server in self.servers if address == f"{server.address}:4647"), None)

        return until("a leader", find)

    def wait_ready(self, count: int) -> None:
        def ready() -> bool:
            nodes = self.api.get("/v1/nodes")
            return count == sum(
                node["Status"] == "ready" and "raw_exec" in (node["Drivers"] or ()) for node in nodes
            )

        until(f"{count} ready nodes", ready, 120)

    def submit(
        self,
        name: str,
        count: int = 1,
        *,
        at: Host | None = None,
        task: dict[str, Any] | None = None,
        kind: str = "service",
        **group: Any,
    ) -> None:
        job = job_of(name, count, task, **group) | {"Type": kind}
        (at.api if at else self.api).put("/v1/jobs", {"Job": job})

    def slot_counts(self) -> Counter[str]:
        """All jobs' allocations by status, at one instant."""
        counts: Counter[str] = Counter()
        for job in self.api.get("/v1/jobs"):
            counts.update(job["JobSummary"]["Summary"]["g"])
        return counts

    def total(self, *statuses: str) -> int:
        slot_counts = self.slot_counts()
        return sum(slot_counts[status] for status in statuses)

    def _start(self, host: Host, role: str) -> None:
        (config := host.folder / "config").mkdir()
        common = f'name = "{host.name}"\ndata_dir = "{host.folder}/data"\nbind_addr = "{host.address}"\n'
        (config / "agent.hcl").write_text(common + role)
        if self._program != MOORAGE:
            (config / "private.hcl").write_text(quiet_config())
        if self._founding:
            (config / "tls.hcl").write_text(self._tls_config(self._founding, host))
        host.start([*self._program, "agent", f"-config={config}"])

    def _tls_config(self, founding: Founding, host: Host) -> str:
        """For the RPC port. Nomad knows a node by a certificate, and moorage by its join token."""
        role = "server" if host in self.servers else "client"
        pair = issue(founding.authority, f"{role}.global.nomad")
        (certificate := host.folder / "certificate.pem").write_bytes(pair.certificate)
        (key := host.folder / "key.pem").write_bytes(pair.key)
        files = f'ca_file = "{founding.ca_file}"\ncert_file = "{certificate}"\nkey_file = "{key}"'
        joining = {
            "server": f'initial_join_token_sha256 = "{hashed(founding.join_token)}"',
            "client": f'join_token = "{founding.join_token}"',
        }
        own = f"{role} {{\n{joining[role]}\n}}" if self._program == MOORAGE else ""
        return f"tls {{\nrpc = true\nverify_server_hostname = true\n{files}\n}}\n{own}"


def job_of(name: str, count: int = 1, task: dict[str, Any] | None = None, **group: Any) -> dict[str, Any]:
    task = {
        "Name": "t",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sleep", "args": ["86400"]},
        "Resources": {"CPU": 20, "MemoryMB": 16},
        "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1},
        **(task or {}),
    }
    group |= {"Name": "g", "Count": count, "Tasks": [task], "EphemeralDisk": {"SizeMB": 10}}
    return {"ID": name, "Name": name, "TaskGroups": [{"Update": {"MaxParallel": 0}, **group}]}


def tasks_of(job: str) -> list[int]:
    """The pids of a job's tasks, from the process table."""
    found, mark = [], f"NOMAD_JOB_NAME={job}\0".encode()
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "comm").read_text() == "sleep\n" and mark in (process / "environ").read_bytes():
                found.append(int(process.name))
        except OSError:
            pass
    return found
