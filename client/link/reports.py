"""What the servers have recorded of the node's reports, so that the next full one can leave it out."""

from fsm.records.node import NodeInfo
from fsm.records.observation import Observation
from rpc.link import digests
from rpc.link.protocol import Hello, Update


class ReportMemory:
    def __init__(self) -> None:
        self._info: NodeInfo | None = None
        # None under a new agent, which guesses that the last one had told all.
        self._allocs: dict[str, Observation] | None = None
        self._in_flight: Hello | Update | None = None

    def abridge(self, hello: Hello) -> Hello:
        return digests.abridge(hello, self._info, hello.allocs if self._allocs is None else self._allocs)

    def sent(self, report: Hello | Update) -> None:
        self._in_flight = report

    def recorded(self) -> None:
        if report := self._in_flight:
            if isinstance(report, Hello) or self._allocs is None:
                self._allocs = {}
            self._info, self._in_flight = report.info or self._info, None
            for alloc_id, seen in report.allocs.items():
                self._allocs[alloc_id] = seen
                if seen.dead:
                    del self._allocs[alloc_id]
