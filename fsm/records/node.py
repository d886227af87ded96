"""Nodes: what a node says of itself, and what the servers have decided about it."""

from enum import StrEnum

from fsm.records.base import Instant, Record
from fsm.records.levels import since


class Room(Record, frozen=True):
    cpu: int = 0
    memory_mb: int = 0
    disk_mb: int = 0


class DriverInfo(Record, frozen=True):
    healthy: bool
    description: str = ""
    attributes: dict[str, str] = {}


class HostVolume(Record, frozen=True):
    path: str
    read_only: bool = False


@since(2, "level", "heartbeat_ns", "round_trip_ns", "disk_pressure", optional=True)
@since(2, "clock_offset_ns", "machine", "site", optional=True)
@since(2, "sibling_certificate", "sibling_address", "relayed_by", optional=True)
class NodeInfo(Record, frozen=True):
    """Written by the node alone."""

    id: str
    name: str
    total: Room
    reserved: Room = Room()
    datacenter: str = "dc1"
    node_class: str = ""
    pool: str = "default"
    http_address: str = ""
    # Host network name to IP address. "default" is always there, and blank while it has no address.
    networks: dict[str, str] = {}
    reserved_ports: tuple[int, ...] = ()
    min_dynamic_port: int = 20000
    max_dynamic_port: int = 32000
    attributes: dict[str, str] = {}
    meta: dict[str, str] = {}
    drivers: dict[str, DriverInfo] = {}
    host_volumes: dict[str, HostVolume] = {}
    # The operator's `shutdown_orphaned_tasks_timeout`, or 0 where that policy is off.
    fence_ns: int = 0
    # The highest format level that its agent supports. The log has no place for it before level 2.
    level: int = 1
    # The interval that it asks for, where that is longer than the servers' own.
    heartbeat_ns: int = 0
    # Its link's, rounded up; 0 for a quick link.
    round_trip_ns: int = 0
    # What is wrong with its disk, for which it takes no new work.
    disk_pressure: str = ""
    # How far its date is ahead of cluster time; 0 if that is under half a minute.
    clock_offset_ns: int = 0
    # Changes when the data folder finds itself on another machine.
    machine: str = ""
    site: str = ""
    # How the other nodes of its site know it, and where they find it.
    sibling_certificate: bytes = b""
    sibling_address: str = ""
    # The name of the sibling that carries its link, or "" for a direct one.
    relayed_by: str = ""

    @property
    def core_mhz(self) -> int:
        cores = self.attributes.get("cpu.numcores", "")
        return self.total.cpu // max(1, int(cores) if cores.isdecimal() and len(cores) < 9 else 1)

    @property
    def capacity(self) -> Room:
        total, reserved = self.total, self.reserved
        if not (reserved.cpu or reserved.memory_mb or reserved.disk_mb):
            return total
        return Room(
            total.cpu - reserved.cpu, total.memory_mb - reserved.memory_mb, total.disk_mb - reserved.disk_mb
        )


class NodeStatus(StrEnum):
    READY = "ready"
    DISCONNECTED = "disconnected"
    DOWN = "down"


# Python is slow to look up an enum's member, and a placement asks this of many nodes.
_READY = NodeStatus.READY


class DrainSpec(Record, frozen=True):
    # As in Nomad's API: negative is at once, 0 is no deadline.
    deadline_ns: int = 0
    ignore_system_jobs: bool = False

    def force_at_ns(self, from_ns: int) -> int:
        """0 for never."""
        return self.deadline_ns and from_ns + max(self.deadline_ns, 0)


class Drain(Record, frozen=True):
    spec: DrainSpec
    started_ns: Instant
    force_at_ns: Instant = 0
    # System jobs leave last, so that collectors outlive what they collect from.
    system_jobs_leave: bool = False


class LastDrain(Record, frozen=True):
    status: str
    started_ns: Instant
    updated_ns: Instant
    meta: dict[str, str] = {}


class LocalDrain(Record, frozen=True):
    """A drain begun or cancelled on a cut-off node. The number makes the servers act on it once."""

    number: int
    spec: DrainSpec | None = None


class NodeEvent(Record, frozen=True):
    time_ns: Instant
    subsystem: str
    message: str


@since(2, "braked_until_ns", "last_event", "went_dark")
class Node(Record, frozen=True):
    info: NodeInfo
    # The number of the last full report, and the cluster generation that it was made in.
    session: int
    generation: int = 0
    status: NodeStatus = NodeStatus.READY
    status_ns: Instant = 0
    # Exact while the node is silent. Heartbeats stay out of the log, so ask the leader about a ready one.
    last_heard_ns: Instant = 0
    # Set while the outage brake holds back the replacement of its work. After this time it waits its turn.
    braked_until_ns: Instant = 0
    # It fell silent with its whole site. Its per-site copies are held until it, or a sibling, is back.
    went_dark: bool = False
    eligible: bool = True
    drain: Drain | None = None
    last_drain: LastDrain | None = None
    local_drain_number: int = 0
    # The number of the last of its own events that is in the history.
    last_event: int = 0
    # Copies that still run there and that the servers have no record of, which it is told to stop.
    # After a restore, also those whose version the servers have no record of.
    strays: tuple[str, ...] = ()
    events: tuple[NodeEvent, ...] = ()
    create_index: int = 0
    modify_index: int = 0

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def takes_work(self) -> bool:
        return self.status is _READY and self.eligible
