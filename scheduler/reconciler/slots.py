"""Which slots a group asks for.

A service that is scaled down gives up its worst slots, whatever their indexes, so the indexes that it keeps
may have gaps. Scaling up fills those first.
"""

import itertools

from fsm.records.alloc import Reach, SlotKey, StopCause
from scheduler.job_state import JobState
from scheduler.reconciler.budget import Budget
from scheduler.reconciler.condition import Condition
from scheduler.reconciler.rollout import Rollout
from scheduler.steps import Steps

# Beside the conditions of copies within reach: one that was running when last heard, and none at all.
_AWAY, _EMPTY = Condition.DOWN + 0.5, Condition.DOWN - 1


def asked_slots(state: JobState, rollout: Rollout, budget: Budget) -> Steps[list[SlotKey]]:
    """In order, and without canaries' and surge slots."""
    job, group, keys = rollout.current.job, rollout.group, []
    if job.type.per_node:
        for node_id in state.node_ids if group.count else ():
            if rollout.requirements.misfit(state.nodes[node_id].info) is None:
                keys.append(SlotKey(job.id, group.name, node_id=node_id))
            yield
        return keys
    # A batch copy's index says which part of the work is its own.
    indexes = range(group.count) if job.type.finishes else (yield from _indexes(state, rollout, budget))
    for index in indexes:
        keys.append(SlotKey(job.id, group.name, index, site=state.site.name))
        yield
    return keys


def _indexes(state: JobState, rollout: Rollout, budget: Budget) -> Steps[range | list[int]]:
    count = rollout.group.count
    known = [key for key in state.keys_of(rollout.group.name) if not (key.is_extra or key.node_id)]
    if all(key.index < count for key in known):
        return range(count)
    ranks: list[tuple[bool, float, int]] = []
    for key in known:
        held = _is_held(state, rollout, key)
        # A copy that blocks its slot keeps the index in use, or another index would run beside it.
        if held or any(map(state.blocks_slot, state.copies.get(key, {}).values())):
            ranks.append((not held, -_worth(state, budget, key), key.index))
        yield
    kept = {index for _, _, index in sorted(ranks)[:count]}
    unused = (index for index in itertools.count() if index not in kept)
    return sorted([*kept, *itertools.islice(unused, count - len(kept))])


def _is_held(state: JobState, rollout: Rollout, key: SlotKey) -> bool:
    if (holder := rollout.holder_of(key)) is None:
        return False
    if key.index < rollout.group.count or rollout.group.ephemeral_disk.is_kept:
        return True
    # `alloc stop` is how an operator closes a gap.
    released = holder.stop is not None and holder.stop.cause is StopCause.OPERATOR
    return not released or any(copy.wanted for copy in state.copies[key].values())


def _worth(state: JobState, budget: Budget, key: SlotKey) -> float:
    worth: float = _EMPTY
    for copy in state.copies.get(key, {}).values():
        if copy.wanted:
            condition = budget.condition(copy)
            worth = max(worth, min(condition, _AWAY) if copy.reach is Reach.UNKNOWN else condition)
    return worth
