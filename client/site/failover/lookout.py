"""What one node has heard of one slot, and whether its own turn has come. Pure."""

from typing import NamedTuple

from fsm import words
from fsm.records.voters import Term
from rpc.link.failover import Holding, Presence


class Heard(NamedTuple):
    presence: Presence
    # When, on this node's monotonic clock; and its sender's date then.
    at_ns: int
    sender_time_ns: int


class Turn(NamedTuple):
    """Why a node takes the slot. `{}` in the reason stands for the name of `previous`."""

    reason: str
    previous: str = ""
    is_takeover: bool = True


class Lookout:
    def __init__(self, node_id: str, now_ns: int) -> None:
        self._node_id = node_id
        self.heard: dict[str, Heard] = {}
        # The latest holder that it knows of, and when. A node that has just started counts from then.
        self.last_term: Term | None = None
        self.quiet_since_ns = now_ns

    def hear(self, sender: str, presence: Presence, now_ns: int, sender_time_ns: int) -> None:
        self.heard[sender] = Heard(presence, now_ns, sender_time_ns)
        if presence.holding:
            self.saw_holder(presence.holding.term, now_ns)

    def presume(self, sender: str, at_ns: int) -> None:
        """Its agent is restarting, and a copy that it held ran on until `at_ns`."""
        heard = self.heard[sender]
        holding = heard.presence.holding
        if holding and not holding.leaving and at_ns > heard.at_ns:
            self.heard[sender] = Heard(heard.presence, at_ns, heard.sender_time_ns + at_ns - heard.at_ns)
            self.quiet_since_ns = max(self.quiet_since_ns, at_ns)

    def saw_holder(self, term: Term, now_ns: int) -> None:
        self.last_term, self.quiet_since_ns = term, now_ns

    def start_afresh(self, now_ns: int) -> None:
        """For a new standby. A holder may have been placed with it, so what came before calls for nothing."""
        self.last_term, self.quiet_since_ns = None, now_ns

    def excuse(self, stalled_ns: int, now_ns: int) -> None:
        """The silence of a time in which this agent stood still was its own."""
        self.quiet_since_ns = min(self.quiet_since_ns + stalled_ns, now_ns)
        self.heard = {
            sender: heard._replace(at_ns=min(heard.at_ns + stalled_ns, now_ns))
            for sender, heard in self.heard.items()
        }

    def living(self, now_ns: int, window_ns: int) -> dict[str, Heard]:
        return {sender: heard for sender, heard in self.heard.items() if now_ns - heard.at_ns < window_ns}

    def holders(self, now_ns: int, window_ns: int) -> list[Holding]:
        presences = (heard.presence for heard in self.living(now_ns, window_ns).values())
        return [presence.holding for presence in presences if presence.holding]

    def next_change_ns(self, now_ns: int, window_ns: int) -> int | None:
        """When the mere passing of time next changes its answers."""
        times_ns = (self.quiet_since_ns, *(heard.at_ns for heard in self.heard.values()))
        return min((at_ns + window_ns for at_ns in times_ns if at_ns + window_ns > now_ns), default=None)

    def turn(
        self, own: Presence, members: tuple[str, ...], now_ns: int, window_ns: int, *, fenced: bool
    ) -> Turn | None:
        """None while another copy holds the slot, or a better one is ready to."""
        living = {sender: heard.presence for sender, heard in self.living(now_ns, window_ns).items()}
        holders = [each.holding for each in living.values() if each.holding]
        # As in any update, a tolerant successor does not wait for a copy on another node to stop.
        if not own.ready or any(fenced or not (own.appointed and each.leaving) for each in holders):
            return None
        place = (own.precedence, self._node_id)
        if any(each.ready and (each.precedence, sender) > place for sender, each in living.items()):
            return None
        if own.appointed:
            return Turn("the servers placed it here", is_takeover=False)
        if not members:
            return None
        last, everyone = self.last_term, {**living, self._node_id: own}
        for sender, presence in everyone.items():
            if presence.vacancy and last == Term(presence.vacancy.epoch, sender):
                return Turn(f"the copy on {{}} {presence.vacancy.why}", sender)
        is_overdue = now_ns - self.quiet_since_ns >= window_ns
        if own.resumes and (fenced or is_overdue or all(member in everyone for member in members)):
            return Turn("it was the last to hold the slot, and no other copy was heard of", is_takeover=False)
        if not is_overdue:
            return None
        silence = words.duration((now_ns - self.quiet_since_ns) // 10**8 * 10**8)
        if last and last.node_id != self._node_id:
            return Turn(f"nothing was heard of the copy on {{}} for {silence}", last.node_id)
        return Turn(f"nothing was heard of any copy for {silence}")
