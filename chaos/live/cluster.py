"""A cluster of real agent processes on loopback, for `moorage dev`, chaos runs and tests."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import orjson

from chaos.live import toxiproxy_binary
from chaos.live.host import LiveHost
from chaos.live.init import DISPOSABLE_MARK, PLAIN_LINKS_FOLDER
from chaos.live.link import Link
from chaos.live.links import Links
from chaos.live.member import MOORAGE, Member, TaskProcess
from chaos.live.plain_links import PlainLinks
from chaos.live.ports import HOST, Ports
from chaos.live.waiting import LiveError, until
from rpc.api_client import ApiClient, ApiError, Tls, segment

if TYPE_CHECKING:
    from rpc.auth.founding import Founding

QUICK_HEARTBEATS = 'min_heartbeat_ttl = "1s"\nheartbeat_grace = "2s"'


class LiveCluster:
    """Servers named server1, server2... and nodes named node1, node2..., running inside a `with` block.

    `config` is added to every agent's config, `server_config` to the `server` blocks and `client_config`
    to the `client` blocks; all override what is set here. With `proxied`, every link goes through a
    proxy of its own, which `links` drives. With `resets` too, its connections end with TCP resets.
    With `cuttable` alone, they go through `PlainLinks`.
    With `sites`, there are that many `nodes` in each.
    Without a `folder`, a temporary one is made and removed.
    Nodes use a Docker engine that DOCKER_HOST names, and the machine's usual one only with `host_docker`.
    With `secure`, the agents have what `moorage init` writes, and `api` and `cli` use the management token.
    """

    def __init__(
        self,
        servers: int = 1,
        nodes: int = 1,
        *,
        proxied: bool = False,
        cuttable: bool = False,
        resets: bool = False,
        secure: bool = False,
        sites: Sequence[str] = (),
        host_docker: bool = False,
        config: str = "",
        server_config: str | Mapping[str, object] = "",
        client_config: str = "",
        environ: Mapping[str, str] | None = None,
        folder: Path | None = None,
        first_http_port: int = 0,
        name_prefixes: tuple[str, str] = ("server", "node"),
        program_for: Callable[[Path], Sequence[str]] = lambda folder: MOORAGE,
    ) -> None:
        self._program_for, self._sites = program_for, sites
        self._server_prefix, self._node_prefix = name_prefixes
        self._sizes, self._proxied, self._environ = (servers, nodes), proxied, environ
        self._config, self._server_config, self._client_config = config, server_config, client_config
        self._given_folder, self._first_http_port = folder, first_http_port
        self._cleanup, self._ports = contextlib.ExitStack(), Ports()
        self._links: Links | PlainLinks | None = None
        self._cuttable = cuttable
        self._secure, self._host_docker, self._resets = secure, host_docker, resets
        self.founding: Founding | None = None
        self.servers: list[Member] = []
        self.nodes: list[Member] = []

    def __enter__(self) -> Self:
        try:
            self.launch()
            self.wait_ready()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getitem__(self, name: str) -> Member:
        return {member.name: member for member in self.members}[name]

    @property
    def members(self) -> list[Member]:
        return self.servers + self.nodes

    @property
    def links(self) -> Links:
        if not isinstance(self._links, Links):
            raise LiveError("this cluster's links do not go through Toxiproxy: pass proxied=True")
        return self._links

    @property
    def api(self) -> ApiClient:
        """The client of the first server that is running."""
        return next((server for server in self.servers if server.running), self.servers[0]).api

    def launch(self) -> None:
        """Start every process and wait for nothing. The caller must `close`."""
        self._cleanup.callback(self._ports.close)
        self.folder = self._make_folder()
        if self._secure:
            from rpc.auth.founding import Founding

            self.founding = Founding(self.folder / "secrets")
        if self._proxied:
            self._links = self._start_toxiproxy()
        elif self._cuttable:
            self._links = PlainLinks(self.folder / PLAIN_LINKS_FOLDER)
            self._cleanup.enter_context(self._links.carrying())
        server_count, node_count = self._sizes
        for number in range(1, server_count + 1):
            self.servers.append(
                self._new_member(f"{self._server_prefix}{number}", self._first_http_port * (number == 1))
            )
        for server in self.servers:
            self._start_server(server)
        for site in self._sites or [""]:
            for _ in range(node_count):
                self.add_node(site=site, wait=False)

    def wait_ready(self) -> None:
        self.leader()
        for server in self.servers:
            self._until_started(
                server, f"{server.name} to join", lambda s=server: s.api.get("/v1/nodes") or 1
            )
        for node in self.nodes:
            self.wait_node(node, "ready")

    def close(self) -> None:
        self._cleanup.close()

    def add_node(
        self, client_config: str = "", *, site: str = "", config: str = "", wait: bool = True
    ) -> Member:
        node = self._new_member(f"{self._node_prefix}{len(self.nodes) + 1}")
        node.site = site
        self.nodes.append(node)
        if self.founding:
            self.founding.equip_node(node.config_dir)
            self._trust(node, self.founding, node.url)
        task_ports = self._ports.reserve_task_range()
        role = f"""
            client {{
              enabled = true
              servers = {hcl([server.advertised_address for server in self.servers])}
              {f"site = {hcl(site)}" if site else ""}
              network_interface = "lo"
              cpu_total_compute = 4000
              memory_total_mb = 4096
              min_dynamic_port = {task_ports[0]}
              max_dynamic_port = {task_ports[-1]}
            }}
            plugin "raw_exec" {{
              config {{ enabled = true }}
            }}"""
        extras = [block("client", self._client_config), block("client", client_config), config]
        self._configure_and_start(node, role, extras)
        if wait:
            self.wait_node(node, "ready")
        return node

    def add_server(self, config: str = "") -> Member:
        """Start one more server. In a proxied cluster, only it reaches the others through proxies."""
        server = self._new_member(f"{self._server_prefix}{len(self.servers) + 1}")
        self.servers.append(server)
        self._start_server(server, config)
        return server

    def leader(self, among: Sequence[Member] | None = None, timeout_s: float = 60) -> Member:
        """Wait until one of these servers (by default, of all) says that it leads."""

        def find() -> Member | None:
            if not any(server.running for server in self.servers):
                raise _ended(self.servers[0])
            return next((server for server in among or self.servers if leads(server)), None)

        return until("a leader", find, timeout_s)

    def node_row(self, node: Member) -> dict[str, Any] | None:
        """The node's entry in the servers' list of nodes."""
        return next((row for row in self.api.get("/v1/nodes") if row["Name"] == node.name), None)

    def wait_node(self, node: Member, status: str) -> dict[str, Any]:
        def reached() -> dict[str, Any] | None:
            if status == "ready" and not node.running:
                raise _ended(node)
            return row if (row := self.node_row(node)) and row["Status"] == status else None

        return until(f"{node.name} to be {status}", reached)

    def tasks(self, job_id: str | None = None) -> list[TaskProcess]:
        """What really runs, from the process table."""
        return [task for node in self.nodes for task in node.tasks() if job_id in (None, task.job_id)]

    def run_job(self, source: str) -> dict[str, Any]:
        """Submit the text of a job file."""
        from jobspec.parse import parse_job

        reply: dict[str, Any] = self.api.put("/v1/jobs", {"Job": parse_job(source.encode(), "job.hcl")})
        return reply

    def allocs(self, job_id: str, **wanted: object) -> list[dict[str, Any]]:
        """A job's allocations, such as `allocs("web", ClientStatus="running")`."""
        rows = self.api.get(f"/v1/job/{segment(job_id)}/allocations")
        return [row for row in rows if all(row[key] == value for key, value in wanted.items())]

    def wait_running(self, job_id: str, count: int = 1) -> list[dict[str, Any]]:
        """Wait until exactly so many allocations run, in the API and in the process table alike."""

        def settled() -> list[list[dict[str, Any]]] | None:
            rows = self.allocs(job_id, ClientStatus="running")
            wanted = {row["ID"] for row in rows if row["DesiredStatus"] == "run"}
            agreed = wanted == {task.alloc_id for task in self.tasks(job_id)}
            return [rows] if agreed and len(rows) == len(wanted) == count else None

        return until(f"{count} of {job_id} to run", settled)[0]

    def cli(
        self, *args: object, at: Member | None = None, stdin: str = "", program: str | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run `moorage ARGS`, or another program that reads NOMAD_ADDR, against one agent."""
        address = (at.api if at else self.api).address
        environ = {**os.environ, "MOORAGE_ADDR": address, "NOMAD_ADDR": address, "MOORAGE_TRACEBACK": "1"}
        if self.founding:
            environ |= {"NOMAD_CACERT": str(self.founding.ca_file), "NOMAD_TOKEN": self.founding.token}
        command = [*([program] if program else MOORAGE), *map(str, args)]
        return subprocess.run(command, env=environ, input=stdin, capture_output=True, text=True, timeout=120)

    def _make_folder(self) -> Path:
        if self._given_folder is not None:
            self._given_folder.mkdir(parents=True, exist_ok=True)
            return self._given_folder.absolute()
        folder = Path(tempfile.mkdtemp(prefix="moorage-"))
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        # Tasks that run as another user must reach their own folders.
        folder.chmod(0o711)
        (folder / DISPOSABLE_MARK).touch()
        return folder

    def _start_toxiproxy(self) -> Links:
        links, folder = Links(self._ports.reserve()), self.folder / "toxiproxy"
        folder.mkdir(exist_ok=True)
        command = [toxiproxy_binary.find_or_build(), "-host", HOST, "-port", str(links.port)]
        machine = LiveHost(folder / "toxiproxy.log", command, {"LOG_LEVEL": "error"})
        self._cleanup.callback(machine.close)
        machine.start()
        self._until_started(machine, "Toxiproxy to answer", links.answers)
        return links

    def _new_member(self, name: str, http_port: int = 0) -> Member:
        http, rpc = self._ports.reserve(http_port), self._ports.reserve()
        environ = {**os.environ, **(self._environ or {})}
        if not (self._host_docker or environ.get("DOCKER_HOST")):
            environ["DOCKER_HOST"] = f"unix://{self.folder}/no-docker.sock"
        folder = self.folder / name
        member = Member(folder, f"{HOST}:{http}", f"{HOST}:{rpc}", environ, self._program_for(folder))
        self._cleanup.callback(member.close)
        return member

    def _trust(self, member: Member, founding: "Founding", url: str) -> None:
        # Config files are read in order of name, and the caller's must come last.
        (member.config_dir / "security.hcl").rename(member.config_dir / "0-security.hcl")
        member.url, member.api = url, ApiClient(url, token=founding.token, tls=Tls(str(founding.ca_file)))

    def _start_server(self, server: Member, config: str = "") -> None:
        if self.founding:
            self.founding.equip_server(server.config_dir, HOST)
            self._trust(server, self.founding, f"https://{server.http_address}")
        role = f"""
            server {{
              enabled = true
              bootstrap_expect = {self._sizes[0]}
              {QUICK_HEARTBEATS}
              {'initial_join_token_site = "*"' if self.founding and self._sites else ""}
              server_join {{
                retry_join = {hcl([other.rpc_address for other in self.servers])}
                retry_interval = "250ms"
              }}
            }}"""
        self._configure_and_start(server, role, [block("server", self._server_config), config])

    def _configure_and_start(self, member: Member, role: str, extras: list[str]) -> None:
        base = f"""
            name = "{member.name}"
            data_dir = {hcl(str(member.data_dir))}
            bind_addr = "{HOST}"
            ports {{
              http = {member.http_address.rpartition(":")[2]}
              rpc = {member.rpc_address.rpartition(":")[2]}
            }}
            {self._through_proxies(member) if self._links else ""}
            {role}"""
        for number, text in enumerate([base.replace("\n" + " " * 12, "\n"), self._config, *extras]):
            if text.strip():
                (member.config_dir / f"{number}.hcl").write_text(text.strip() + "\n")
        member.start()

    def _through_proxies(self, dialer: Member) -> str:
        """Of two siblings the later one dials, since the earlier one's config cannot know of it."""
        dial_via = {}
        siblings = [node for node in self.nodes if dialer.site and node.site == dialer.site]
        for other in self.servers + siblings:
            if other is not dialer:
                proxy = dial_via[other.advertised_address] = f"{HOST}:{self._ports.reserve()}"
                self._add_link(Link(dialer.name, other.name), proxy, other)
        if not dialer.site:
            return f"dial_via = {hcl(dial_via)}"
        # Nothing listens there, so no dial gets round the proxies.
        dialer.advertised_address = f"{HOST}:{self._ports.reserve()}"
        return f'dial_via = {hcl(dial_via)}\nadvertise {{ rpc = "{dialer.advertised_address}" }}'

    def _add_link(self, link: Link, proxy: str, target: Member) -> None:
        assert self._links
        self._links.add(link, proxy, target.rpc_address)
        if self._resets:
            self.links.close_with_resets(link)

    def _until_started(self, machine: LiveHost, what: str, probe: Any) -> None:
        def started() -> object:
            if not machine.running:
                raise _ended(machine)
            return probe()

        until(what, started)


def leads(server: Member) -> bool:
    """Whether this server believes that it leads. A paused or dead one does not."""
    try:
        reply = server.api.request("GET", "/v1/status/leader", params={"stale": ""}, timeout_s=1)
    except ApiError:
        return False
    return bool(reply.json() == server.advertised_address)


def _ended(machine: LiveHost) -> LiveError:
    last_lines = "\n".join(machine.log().splitlines()[-15:])
    return LiveError(f"{machine.log_path.parent.name} ended with code {machine.exit_code}:\n{last_lines}")


def block(name: str, body: str | Mapping[str, object], label: str = "") -> str:
    if not isinstance(body, str):
        body = "\n".join(f"{hcl(key)} = {hcl(value)}" for key, value in body.items())
    return f"{name} {label and hcl(label)} {{\n{body}\n}}" if body else ""


def hcl(value: object) -> str:
    return orjson.dumps(value).decode().replace("${", "$${").replace("%{", "%%{")
