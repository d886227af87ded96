"""The cluster that a run is made on. Servers are named s1, s2... and nodes n1, n2..."""

import itertools
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

Seconds = Annotated[float, Meta(ge=0)]
PositiveSeconds = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=0)]


def to_ns(seconds: float) -> int:
    return round(seconds * 1e9)


class Setup(Struct, frozen=True):
    servers: Annotated[int, Meta(ge=1, le=7)] = 3
    nodes: Annotated[int, Meta(ge=1, le=100)] = 3
    node_cpu: Annotated[int, Meta(gt=0)] = 1000
    heartbeat_s: PositiveSeconds = 1.0
    grace_s: PositiveSeconds = 2.0
    # The first `policy_nodes` nodes fence every task after `policy_s`.
    policy_nodes: Count = 0
    policy_s: Annotated[float, Meta(ge=1)] = 10.0
    raft_multiplier: Annotated[float, Meta(gt=0)] = 1.0
    snapshot_threshold: Annotated[int, Meta(gt=0)] = 8192
    # How old an ended thing must be for the servers to collect it unasked. 0 leaves their defaults.
    collect_after_s: Seconds = 0.0
    # These three are for the simulator alone. Each clock's rate is within `drift` of true.
    drift: Annotated[float, Meta(ge=0, le=0.024)] = 0.0
    latency_s: Seconds = 0.001
    disk_latency_s: Seconds = 0.002
    # The nodes are dealt out in order among this many sites, named site1, site2...
    sites: Annotated[int, Meta(ge=0, le=100)] | UnsetType = UNSET
    # For the simulator alone. The last so many begin at the older format level, until they are upgraded.
    old_servers: Count | UnsetType = UNSET
    old_nodes: Count | UnsetType = UNSET
    # For the simulator alone: requests carry a token, and nodes join with one.
    acls: bool | UnsetType = UNSET
    # With `acls`: the servers' config has no management token, so the step `bootstrap` must make it.
    bootstrap: bool | UnsetType = UNSET
    # For the simulator alone: the nodes' `gc_max_allocs`.
    node_gc_allocs: Annotated[int, Meta(gt=0)] | UnsetType = UNSET
    # For the simulator alone: Docker works on the first so many nodes, and is down on the rest.
    docker_nodes: Count | UnsetType = UNSET
    # The nodes have the meta and the volumes that a job's `place` goes by.
    labels: bool | UnsetType = UNSET

    @property
    def server_names(self) -> list[str]:
        return [f"s{number + 1}" for number in range(self.servers)]

    @property
    def node_names(self) -> list[str]:
        return [f"n{number + 1}" for number in range(self.nodes)]

    @property
    def old_hosts(self) -> list[str]:
        servers, nodes = self.server_names[::-1], self.node_names[::-1]
        return sorted(servers[: self.old_servers or 0] + nodes[: self.old_nodes or 0])

    @property
    def site_names(self) -> list[str]:
        return [f"site{number + 1}" for number in range(min(self.sites or 0, self.nodes))]

    def site_of(self, node: str) -> str:
        """Blank for none. Five nodes in two sites are n1 to n3, and n4 and n5."""
        sites, nodes = self.site_names, self.node_names
        return sites[nodes.index(node) * len(sites) // len(nodes)] if sites and node in nodes else ""

    def nodes_of(self, site: str) -> list[str]:
        return [node for node in self.node_names if site and self.site_of(node) == site]

    def siblings_of(self, node: str) -> list[str]:
        return [other for other in self.nodes_of(self.site_of(node)) if other != node]

    @property
    def links(self) -> list[tuple[str, str]]:
        """Each pair of hosts that talk, once, in sorted order."""
        hosts = self.node_names + self.server_names
        lans = (itertools.combinations(sorted(self.nodes_of(site)), 2) for site in self.site_names)
        uplinks = [(host, server) for server in self.server_names for host in hosts if host < server]
        return [*uplinks, *itertools.chain.from_iterable(lans)]

    def node_policy_s(self, node: str) -> float:
        return self.policy_s if node in self.node_names[: self.policy_nodes] else 0.0


def node_address(changes: int) -> str:
    """What a simulated node gives its tasks, once it has been readdressed so often."""
    return f"10.0.{changes}.1"
