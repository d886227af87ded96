"""One node's connection, as the leader holds it."""

from msgspec.structs import replace

from fsm.records.levels import downgrade
from fsm.store import Store
from rpc.link import protocol
from rpc.link.digests import without_held
from rpc.link.failover import AnyBody
from rpc.link.framing import Framer, lane_of
from rpc.link.protocol import FailoverFrame, FetchJob, Frame, Hello, LinkStats, TemplateData
from rpc.link.service_edits import ServiceLists
from rpc.link.streams import Streams
from rpc.server.nodes.desired import DesiredFeed
from rpc.server.nodes.jobs import JobSource


class Session:
    def __init__(self, framer: Framer, hello: Hello, level: int, jobs: JobSource) -> None:
        self.framer, self.channel, self.level, self._jobs = framer, framer.channel, level, jobs
        self.node_id, self.number = hello.info.id, hello.session
        framer.chunking |= level >= 2
        self.desired = DesiredFeed(self.node_id, jobs if level >= 2 else None, hello.desired_digest)
        self.heartbeat_s = 0.0
        self.streams: Streams | None = None
        self.unacked = 0
        self.updating = False
        self.endorsement_digest, self.authorities = hello.endorsement_digest, ""
        self.site, self.roster_digest = hello.info.site, hello.roster_digest
        # All before this session.
        self.earlier = hello.link or LinkStats()
        self.round_trip_ms = self.earlier.round_trip_ms
        # Digests of the template data that the node had when the session began, until it is superseded.
        self.held_values: dict[str, bytes] = {}
        self.service_lists = ServiceLists()

    @property
    def stats(self) -> LinkStats:
        return replace(
            self.earlier,
            sent_bytes=self.earlier.sent_bytes + self.framer.received_bytes,
            received_bytes=self.earlier.received_bytes + self.framer.sent_bytes,
            round_trip_ms=self.round_trip_ms,
        )

    def send(self, frame: Frame) -> None:
        self.framer.send(protocol.encode(downgrade(frame, self.level)), lane_of(frame))

    def send_failover(self, body: AnyBody) -> None:
        self.send(FailoverFrame(body))

    def send_template_data(self, data: TemplateData) -> None:
        """A frame for each value, so that a cut loses one at most."""
        data = without_held(data, self.held_values)
        for path, items in data.variables.items():
            self.send(TemplateData(variables={path: items}))
        for name, instances in data.services.items():
            self.send(
                self.service_lists.pack(name, instances)
                if self.level > 1
                else TemplateData(services={name: instances})
            )

    def send_job(self, store: Store, request: FetchJob) -> None:
        """A node gets only the jobs of its own allocations, and only for as long as it has them."""
        index, lists = request.index, self.desired.lists_version
        if self.desired.take_fetch(index) and index in store.versions:
            lane, pieces = ("job", index), self._jobs.pieces(request)
            self.framer.drop(lane)
            self.framer.send_all((protocol.encode(piece) for piece in pieces if lists(index)), lane)
