"""Kinds of link, by name."""

from typing import NamedTuple


class Profile(NamedTuple):
    round_trip_s: float
    # Each way.
    kbps: float
    jitter_s: float = 0.0
    # The share of packets that TCP must send again. Toxiproxy cannot lose any, so only the simulator does.
    loss: float = 0.0


PROFILES = {
    "satellite": Profile(0.6, 2000, jitter_s=0.05, loss=0.005),
    "2g": Profile(2.0, 20, jitter_s=0.2, loss=0.02),
    "congested": Profile(0.6, 64, jitter_s=0.5, loss=0.1),
}
