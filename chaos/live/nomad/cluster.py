"""Nomad's agents in the place of moorage's, behind the same proxies."""

from chaos.history.setup import Setup
from chaos.live.apart import is_sealed
from chaos.live.cluster import LiveCluster, block, hcl
from chaos.live.link import Link
from chaos.live.member import Member
from chaos.live.nomad.quiet import quiet_config
from chaos.live.nomad.switchboard import Switchboard
from chaos.live.ports import HOST
from chaos.live.settings import server_settings
from chaos.live.waiting import LiveError
from chaos.schedules.options import format_seconds

# With its other drivers off, it looks for no Docker engine either.
_QUIET = quiet_config({"driver.allowlist": "raw_exec"})
# Every connection comes from the one loopback address.
_NO_LIMITS = "limits {\n http_max_conns_per_client = 0\n rpc_max_conns_per_client = 0\n}"
# By default a new leader waits 5 minutes for nodes, which are otherwise given 20 s. This keeps the ratio.
_FAILOVER_SILENCES = 15


class NomadCluster(LiveCluster):
    """Its servers gossip directly, since Toxiproxy carries no UDP."""

    def __init__(self, program: str, setup: Setup, *, resets: bool) -> None:
        failover = format_seconds(_FAILOVER_SILENCES * (setup.heartbeat_s + setup.grace_s))
        settings = server_settings(setup) | {
            "failover_heartbeat_ttl": failover,
            "raft_multiplier": max(1, round(setup.raft_multiplier)),
        }
        super().__init__(
            setup.servers,
            0,
            proxied=True,
            resets=resets,
            config=_QUIET + _NO_LIMITS,
            server_config=settings,
            name_prefixes=("s", "n"),
            program_for=lambda folder: (program,),
        )
        self._switchboard = Switchboard()
        self._gossip_ports: dict[str, int] = {}

    def launch(self) -> None:
        if not is_sealed():
            raise LiveError("Nomad is started only in a network that leads nowhere")
        self._cleanup.enter_context(self._switchboard.running())
        super().launch()

    def release(self) -> str:
        return f"Nomad {self.api.get('/v1/agent/self')['member']['Tags']['build']}"

    def _new_member(self, name: str, http_port: int = 0) -> Member:
        member = super()._new_member(name, http_port)
        # Not "data", which is cleared up as moorage's own.
        member.data_dir = member.folder / "nomad"
        if name.startswith(self._server_prefix):
            port, self._gossip_ports[name] = self._ports.reserve(), self._ports.reserve()
            member.advertised_address = f"{HOST}:{port}"
            self._switchboard.listen(name, port)
        return member

    def _start_server(self, server: Member, config: str = "") -> None:
        gossip = {name: f"{HOST}:{port}" for name, port in self._gossip_ports.items()}
        role = f"""
            server {{
              enabled = true
              bootstrap_expect = {len(self.servers)}
              server_join {{
                retry_join = {hcl(list(gossip.values()))}
                retry_interval = "1s"
              }}
            }}"""
        ports = f"ports {{\n serf = {self._gossip_ports[server.name]}\n}}"
        self._configure_and_start(server, role, [ports, block("server", self._server_config), config])

    def _through_proxies(self, dialer: Member) -> str:
        ports = {}
        for server in self.servers:
            if server is dialer:
                ports[server.name] = int(server.rpc_address.rpartition(":")[2])
                continue
            link, ports[server.name] = Link(dialer.name, server.name), self._ports.reserve()
            self._add_link(link, f"{HOST}:{ports[server.name]}", server)
        self._switchboard.route(dialer, ports)
        gossip = f"{HOST}:{self._gossip_ports[dialer.name]}" if dialer in self.servers else HOST
        addresses = {"http": dialer.http_address, "rpc": dialer.advertised_address, "serf": gossip}
        return block("advertise", addresses)
