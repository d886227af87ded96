"""The availability budget: the one owner of the question "may this copy be stopped now?".

Each of a group's slots that has no working copy spends one share, whatever the cause. Updates, reverts,
drains, rebalancing, preemption and returns all ask here, each with its own `max_parallel`. Only a drain's
deadline, a fence and an operator's explicit stop do not ask.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from fsm import words
from fsm.records.alloc import Alloc, SlotKey
from fsm.records.evaluation import EvalStatus, Trigger
from fsm.records.job import JobType, Migrate
from fsm.rules import blocks_slot
from fsm.store import Store
from scheduler.job_state import JobState
from scheduler.reconciler.condition import Condition, condition_of, steady_at_ns

_SPENDERS_NAMED = 3


@dataclass(slots=True)
class Share:
    """One spent share of the budget."""

    key: SlotKey
    # Completes a sentence about the slot.
    why: str
    # Only a silent node's return, or the end of the wait for it, gives it back.
    waits_for_a_node: bool = False
    # It is spent by this plan, and so not at all if the plan finds no room.
    planned: bool = False


class Budget:
    """Count every slot first, and then ask."""

    def __init__(self, state: JobState) -> None:
        self._state = state
        # By slot or, for a silent copy that is counted beside its slot, by allocation id.
        self._spent: dict[SlotKey | str, Share] = {}
        self._conditions: dict[str, Condition] = {}
        # Slots whose copies run without working, and are due to be stopped. They do not hold each other back.
        self._due: set[SlotKey] = set()
        self.working = 0
        # Slots with a new copy that has had no verdict yet.
        self._arriving: set[SlotKey] = set()
        # When a copy comes to count as working by the mere passing of time; 0 for never.
        self.grows_at_ns = 0

    def condition(self, alloc: Alloc) -> Condition:
        if (condition := self._conditions.get(alloc.id)) is None:
            condition = self._conditions[alloc.id] = condition_of(self._state, alloc)
            # Here, so that it holds for whatever is asked about, and so for a successor in its surge slot.
            has_verdict = condition is not Condition.WORKING and alloc.observed.health is not None
            if has_verdict and (at_ns := steady_at_ns(self._state, alloc)) > self._state.now_ns:
                self.grows_at_ns = min(self.grows_at_ns or at_ns, at_ns)
        return condition

    def count_copy(self, alloc: Alloc) -> None:
        if (condition := self.condition(alloc)) is Condition.WORKING:
            self.working += 1
            return
        if alloc.observed.health is None:
            self._arriving.add(alloc.slot)
        first_start = condition is Condition.DOWN and not alloc.running_since_ns
        why = "is starting" if first_start else f"is {condition.name.lower()}"
        self._spent[alloc.slot] = Share(alloc.slot, f"{why} on {alloc.node_name}")

    def count_gap(self, share: Share) -> None:
        self._spent[share.key] = share

    def count_silent_copy(self, alloc: Alloc, *, is_holder: bool, waits_for_a_node: bool) -> None:
        """One that took a new version and was not heard again, which the version may have caused."""
        why = (
            f"took job version {alloc.job_version} on {alloc.node_name}, which fell silent before proving it "
            "(to go on without that node, mark it ineligible)"
        )
        self._spent[alloc.slot if is_holder else alloc.id] = Share(alloc.slot, why, waits_for_a_node)

    def line_up(self, candidates: Iterable[Alloc]) -> list[Alloc]:
        """The order in which to ask: broken copies go first."""
        ordered = sorted(candidates, key=self.condition)
        for alloc in ordered:
            if (condition := self.condition(alloc)) is Condition.WORKING:
                break
            if condition is not Condition.DOWN:
                self._due.add(alloc.slot)
        return ordered

    def allows(self, alloc: Alloc, max_parallel: int) -> bool:
        if (condition := self.condition(alloc)) is Condition.WORKING:
            return len(self._spent) < max_parallel
        return condition is Condition.DOWN or len(self._spent) - len(self._due) < max_parallel

    def allows_surge(self, max_parallel: int) -> bool:
        """Starting a successor first stops nothing, so it waits only for other copies on their way up."""
        return len(self._arriving - self._due) < max_parallel

    def spend(self, alloc: Alloc) -> None:
        key = alloc.slot
        if key not in self._spent:
            self.working -= 1
            self._spent[key] = Share(key, f"is being replaced on {alloc.node_name}", planned=True)
        self.surge(key)

    def surge(self, key: SlotKey) -> None:
        self._due.discard(key)
        self._arriving.add(key)

    def refund(self, key: SlotKey) -> None:
        if (share := self._spent.get(key)) and share.planned:
            del self._spent[key]

    def is_last(self, alloc: Alloc) -> bool:
        """Whether it runs, and the group would have no working copy without it."""
        condition = self.condition(alloc)
        return condition is not Condition.DOWN and self.working == (condition is Condition.WORKING)

    def waits_only_for_nodes(self, max_parallel: int) -> bool:
        return sum(share.waits_for_a_node for share in self._spent.values()) >= max_parallel

    def explain(self, block: str, max_parallel: int) -> str:
        shares = list(self._spent.values())
        named = [f"{share.key.name} {share.why}" for share in shares[:_SPENDERS_NAMED]]
        more = f", and {len(shares) - len(named)} more" if len(shares) > len(named) else ""
        spenders = f", and {words.some(named)}{more}" if named else ""
        return f"the availability budget: `{block}` has max_parallel = {max_parallel}{spenders}"


def preemptions_allowed(store: Store, alloc: Alloc) -> int:
    """How many working copies of its group may make way now.

    Like a surge, a preemption waits only for copies on their way up. Were it to wait for those that have no
    room, a job of low priority could keep out an urgent one for ever.
    """
    job = store.versions[alloc.version_index].job
    kin = store.allocs_by_job_site[alloc.job_id, alloc.slot.site].values()
    copies = [other for other in kin if other.slot.group == alloc.slot.group]
    if job.type is not JobType.SERVICE:
        return len(copies)
    if any(
        e.trigger is Trigger.PREEMPTION and e.status is EvalStatus.PENDING
        for e in store.open_evals_by_job[alloc.job_id].values()
    ):
        return 0
    arriving = sum(
        other.live and not other.prepare_only and other.observed.health is None for other in copies
    )
    leaving = sum(bool(other.stop and other.stop.preempted_by) and blocks_slot(other) for other in copies)
    return (store.group_of(alloc).migrate or Migrate()).max_parallel - arriving - leaving
