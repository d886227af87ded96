"""Every Raft timeout."""

from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Timing:
    heartbeat_s: float = 0.3
    # A follower gives a silent leader between one and one and a half of these.
    silence_s: float = 1.5
    # The first wait for an election once the leader is known to be gone. It grows up to `silence_s`.
    haste_s: float = 0.1
    # After this long a leader that hears from no quorum steps down, and a mute link is redialled.
    peer_timeout_s: float = 2.5
    # A leader that commits nothing for this long steps down, though all answer: some disk may have hung.
    stuck_s: float = 10.0
    # A timer this late means that the process was stalled, and has sockets to read before it judges others.
    stall_s: float = 0.1
    redial_s: float = 0.2
    # A blank server listens this long before it founds a cluster: time for a living leader to redial it.
    listen_s: float = 0.4

    def scaled(self, multiplier: float) -> "Timing":
        return Timing(*(seconds * multiplier for seconds in astuple(self)))
