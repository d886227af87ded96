"""What follows from a long round trip: the servers are told, and so are tasks with too short a fence."""

import logging
import math
from collections.abc import Iterable

from client.allocs.local_alloc import LocalAlloc
from fsm.records.base import SECOND
from jobspec.durations import format_duration
from rpc.link.protocol import shortest_safe_fence_s

log = logging.getLogger(__name__)

# Below this, the servers' grace period covers a lost packet and a redial.
_SLOW_S = 0.5


def rounded_round_trip_ns(round_trip_s: float, before_ns: int) -> int:
    """0 or a power of two in seconds. It falls reluctantly, since each change is a log entry."""
    if round_trip_s * SECOND <= before_ns <= 4 * round_trip_s * SECOND:
        return before_ns
    return 2 ** math.ceil(math.log2(round_trip_s)) * SECOND if round_trip_s > _SLOW_S else 0


class FenceWarnings:
    def __init__(self) -> None:
        # By allocation: the fence that it was warned of.
        self._warned: dict[str, int] = {}

    def check(self, living: Iterable[LocalAlloc], round_trip_s: float) -> None:
        warned, self._warned, safe_s = self._warned, {}, shortest_safe_fence_s(round_trip_s)
        for local in living:
            if not local.fence_ns:
                continue
            if warned.get(local.id) != local.fence_ns:
                if round_trip_s <= _SLOW_S or local.fence_ns >= safe_s * SECOND:
                    continue
                message = (
                    f"The fence of {format_duration(local.fence_ns)} is too short for this node's link, "
                    f"whose round trip is {round_trip_s:.1f}s. It takes {safe_s}s to outlast one reconnection"
                )
                log.warning("%s (%s): %s", local.id[:8], local.alloc.slot.name, message)
                local.emit_to_living("Fence Too Short", message)
            self._warned[local.id] = local.fence_ns
