"""Epochs, which tasks see as fencing tokens, across a restore: they never fall, and they fit in a double."""

from msgspec.structs import replace

from fsm.records.cluster import GENERATION_SHIFT, Cluster

# A double orders integers exactly up to here.
DOUBLE_SAFE = 2**53
# Room for what a lost history may have handed out, where the clock is no guide.
_MARGIN = 2**20
_KEPT_GAPS = 16


def floor_at(now_ns: int) -> int:
    """Above every epoch that a lost history can hold, since no cluster places a copy each microsecond."""
    return min(max(now_ns // 1000, 1), DOUBLE_SAFE * 7 // 8)


def skip_past(cluster: Cluster, known: int, floor: int = 0) -> Cluster:
    """Goes on above `known` and `floor`, and remembers the epochs between as lost."""
    base = max(known + _MARGIN, floor)
    gaps = (*cluster.lost_epochs, (cluster.epoch, base))[-_KEPT_GAPS:]
    return replace(cluster, epoch_base=base, last_epoch=0, lost_epochs=gaps)


def after_restore(restored: Cluster, replaced: Cluster, generation: int, floor: int) -> Cluster:
    known = max(restored.epoch, replaced.epoch)
    if known >= DOUBLE_SAFE:
        # Level 1 counted from the generation, and so may have a restore that neither state knows of.
        floor = generation << GENERATION_SHIFT
    return replace(skip_past(restored, known, floor), generation=generation)


def is_lost(cluster: Cluster, epoch: int) -> bool:
    """Whether it was handed out in history that a restore undid."""
    return any(low < epoch <= high for low, high in cluster.lost_epochs)
