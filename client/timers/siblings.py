"""How siblings agree on who launches a period of a per-site job.

A node that would launch one *bids*, and goes ahead once each sibling in reach has echoed that bid, unless a
better-ranked one bids too. An echo comes with all that its sender has used up, so none of them has launched
the period. A sibling that stays out of reach is taken for dead, which is how a split LAN can repeat one.
"""

import math
from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from client.site.frames import TimerNews, UnfinishedRun
from client.site.mesh import Mesh
from client.state.records import Span
from fsm.records.alloc import SlotKey
from fsm.world import Clock

# How long a sibling that has left reach is waited for. Its agent may only be restarting.
_GRACE_S = 4.0
# After a power cut, the LAN and the other machines may be slower to come up than this one.
_FIRST_GRACE_S = 30.0
# An echo that waited for an agent which stood still says nothing of the present.
_BID_LASTS_S = 2.0
# A sibling whose disk has failed just as it launched may never answer.
_ECHO_WAIT_S = 30.0


class SiblingTimers:
    def __init__(self, node_id: str, mesh: Mesh, clock: Clock, changed: Callable[[], None]) -> None:
        self._node_id, self._mesh, self._clock, self._changed = node_id, mesh, clock, changed
        self._heard: dict[str, TimerNews] = {}
        # By sibling that is out of reach: until when it is waited for.
        self._awaited_s: dict[str, float] = {}
        self._bids: Mapping[SlotKey, int] = {}
        self._bid_s = self._bidding_since_s = -math.inf
        self._bid_number = 0
        self._has_looked = False
        mesh.on(TimerNews, self._take)
        mesh.changed.listen(changed)

    def look(self) -> None:
        """Before each round of decisions."""
        mesh, now_s = self._mesh, self._clock.monotonic()
        until_s = now_s + (_GRACE_S if self._has_looked else _FIRST_GRACE_S)
        missing = (node_id for node_id in mesh.roster if not mesh.in_reach(node_id))
        self._awaited_s = {node_id: self._awaited_s.get(node_id, until_s) for node_id in missing}
        self._heard = {node_id: news for node_id, news in self._heard.items() if node_id in mesh.roster}
        self._has_looked = True

    def used(self, key: SlotKey) -> Iterator[Span]:
        for news in self._heard.values():
            yield from (span for slot, spans in news.used if slot == key for span in spans)

    def unfinished(self) -> Iterator[UnfinishedRun]:
        return (run for _, news in self._present() for run in news.unfinished)

    def may_launch(self, key: SlotKey, rank: int) -> bool:
        now_s, mesh = self._clock.monotonic(), self._mesh
        if any(until_s > now_s for until_s in self._awaited_s.values()):
            return False
        rivals = ((theirs, id_) for id_, news in self._present() for slot, theirs in news.bids if slot == key)
        if any(rival < (rank, self._node_id) for rival in rivals):
            return False
        if key not in self._bids or now_s - self._bid_s > _BID_LASTS_S:
            return False
        echoes = (self._heard.get(id_, TimerNews()).echoes.get(self._node_id) for id_ in mesh.reachable())
        return (
            all(echo == self._bid_number for echo in echoes) or now_s - self._bidding_since_s > _ECHO_WAIT_S
        )

    def tell(self, news: TimerNews, bids: Mapping[SlotKey, int]) -> bool:
        """`bids` has this node's rank in each slot where it would launch now. True if that is a new bid."""
        now_s = self._clock.monotonic()
        is_stale = now_s - self._bid_s > _BID_LASTS_S
        if bids != self._bids or now_s - self._bid_s > 2 * _BID_LASTS_S:
            self._bidding_since_s = now_s
        if is_new := bool(bids) and (bids != self._bids or is_stale):
            # It differs from an earlier agent's too.
            self._bid_s, self._bid_number = now_s, max(self._bid_number + 1, int(now_s * 1000))
        self._bids = bids
        echoes = {node_id: heard.bid_number for node_id, heard in self._present() if heard.bids}
        number = self._bid_number if bids else 0
        self._mesh.publish(replace(news, bids=tuple(bids.items()), bid_number=number, echoes=echoes))
        return is_new

    def launched(self, key: SlotKey) -> None:
        """Its next period needs a bid of its own."""
        self._bids = {slot: rank for slot, rank in self._bids.items() if slot != key}

    def _present(self) -> Iterator[tuple[str, TimerNews]]:
        now_s = self._clock.monotonic()
        return (each for each in self._heard.items() if self._awaited_s.get(each[0], math.inf) > now_s)

    def _take(self, node_id: str, news: TimerNews) -> None:
        self._heard[node_id] = news
        self._changed()
