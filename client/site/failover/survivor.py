"""Which of two tolerant copies stays when they meet. Pure, and no two nodes' clocks are compared.

The later term judges. If it loses it steps down, and otherwise it tells the earlier one to. So two copies
whose news of each other is a little stale never both go.
"""

from typing import NamedTuple

from fsm.records.job import Strategy
from rpc.link.failover import Holding


class Rival(NamedTuple):
    holding: Holding
    # By its own node's clock.
    ran_for_ns: int


def judge(original: Rival, replacement: Rival, strategy: Strategy) -> tuple[bool, str]:
    """Whether the original stays, and why."""
    old, new = original.holding, replacement.holding
    if old.running != new.running:
        return old.running, "a running copy beats one that is not running"
    if old.sound != new.sound:
        return old.sound, "a healthy copy beats a broken one"
    if old.work != new.work and old.version_index != new.version_index:
        return old.version_index > new.version_index, "a copy of a later job version beats an earlier one"
    stays = {
        Strategy.KEEP_ORIGINAL: True,
        Strategy.KEEP_REPLACEMENT: False,
        Strategy.BEST_SCORE: old.score >= new.score,
        Strategy.LONGEST_RUNNING: original.ran_for_ns >= replacement.ran_for_ns,
    }
    return stays[strategy], f'reconcile = "{strategy}"'
