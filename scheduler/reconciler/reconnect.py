"""Which of two copies of a slot stays, when a node returns to find its allocation replaced."""

from dataclasses import dataclass

from fsm import words
from fsm.records.alloc import Alloc, StopCause
from fsm.records.job import Disconnect, Strategy
from fsm.records.observation import Phase
from scheduler.feasibility.copy_counts import JobCopies, distinct_constraints
from scheduler.job_state import JobState
from scheduler.reconciler.budget import Budget
from scheduler.reconciler.condition import Condition
from scheduler.reconciler.decisions import Decisions
from scheduler.reconciler.rollout import Rollout


@dataclass(frozen=True)
class Verdict:
    winner: Alloc
    loser: Alloc
    reason: str


class SurvivorPicker:
    def __init__(
        self, state: JobState, rollout: Rollout, budget: Budget, job_copies: JobCopies, max_parallel: int
    ) -> None:
        self._state, self._nodes, self._group = state, state.nodes, rollout.group
        self._work, self._requirements = rollout.work, rollout.requirements
        self._budget, self._max_parallel, self._job_copies = budget, max_parallel, job_copies
        self._distinct = distinct_constraints(rollout.current.job, rollout.group)

    def decide(self, rivals: list[Alloc], decisions: Decisions) -> tuple[Alloc, str]:
        """Given oldest first. Stops all but one, and says why that one stays."""
        self._count_copies([rival for rival in rivals if rival.live], -1)
        winner, reason = rivals[0], ""
        for rival in rivals[1:]:
            verdict = self._judge(winner, rival)
            winner, loser = verdict.winner, verdict.loser
            reason = f"it won over {words.short(loser.id)} on {loser.node_name}: {verdict.reason}"
            lost = f"{words.short(winner.id)} on {winner.node_name} was kept instead: {verdict.reason}"
            decisions.stop(loser, StopCause.DUPLICATE, lost)
        self._count_copies([winner], 1)
        best = max(rivals, key=self._budget.condition)
        if not best.slot.is_extra and self._works(best) and not self._works(winner):
            self._budget.spend(best)
        return winner, reason

    def _judge(self, original: Alloc, replacement: Alloc) -> Verdict:
        """The first test that tells the two apart decides. To keep one that must soon go would leave none."""
        tests = (
            ("a running copy beats one that is not running", _runs),
            ("a healthy copy beats a broken one", self._is_sound),
            ("a copy of the job as it is now beats an outdated one", self._is_up_to_date),
            ("a copy that meets the job's constraints beats one that does not", self._is_well_placed),
            ("a copy that can stay beats one on a draining node", self._can_stay),
        )
        for reason, passes in tests:
            if passes(original) != passes(replacement):
                return self._within_budget(_verdict(original, replacement, passes(original), reason))
        policy = self._group.disconnect
        if policy == Disconnect():
            keep_original = not _runs(replacement) and original.observed.was_received
            return _verdict(original, replacement, keep_original, "its group has no `disconnect` block")
        return _by_strategy(original, replacement, policy.reconcile)

    def _within_budget(self, verdict: Verdict) -> Verdict:
        """Giving up a working copy for one that is still starting is an update or a move like any other."""
        winner, loser = verdict.winner, verdict.loser
        costs = self._works(loser) and not self._works(winner) and not loser.slot.is_extra
        if costs and not self._budget.allows(loser, self._max_parallel):
            return Verdict(loser, winner, "the availability budget has no room to stop a working copy")
        return verdict

    def _works(self, alloc: Alloc) -> bool:
        return self._budget.condition(alloc) is Condition.WORKING

    def _is_sound(self, alloc: Alloc) -> bool:
        return self._budget.condition(alloc) >= Condition.STARTING

    def _is_up_to_date(self, alloc: Alloc) -> bool:
        return self._state.work_of(alloc) == self._work

    def _is_well_placed(self, alloc: Alloc) -> bool:
        node = self._nodes[alloc.node_id].info
        clashes = self._distinct and self._job_copies.live.clash(self._distinct, node)
        return not (clashes or self._requirements.misfit(node))

    def _can_stay(self, alloc: Alloc) -> bool:
        return self._nodes[alloc.node_id].drain is None

    def _count_copies(self, copies: list[Alloc], sign: int) -> None:
        for copy in copies if self._distinct else ():
            self._job_copies.live.add(self._group.name, self._nodes[copy.node_id].info, sign)


def _runs(alloc: Alloc) -> bool:
    return alloc.observed.phase is Phase.RUNNING


def _by_strategy(original: Alloc, replacement: Alloc, strategy: Strategy) -> Verdict:
    rule = f'reconcile = "{strategy}"'
    if strategy in (Strategy.KEEP_ORIGINAL, Strategy.KEEP_REPLACEMENT):
        return _verdict(original, replacement, strategy is Strategy.KEEP_ORIGINAL, rule)
    if strategy is Strategy.LONGEST_RUNNING and _runs(original):
        since = [words.moment(alloc.running_since_ns) for alloc in (original, replacement)]
        facts = f"{rule} (the original has run since {since[0]}, the replacement since {since[1]})"
        return _verdict(
            original, replacement, original.running_since_ns < replacement.running_since_ns, facts
        )
    facts = f"{rule} (the original scored {original.score:.3f}, the replacement {replacement.score:.3f})"
    return _verdict(original, replacement, original.score >= replacement.score, facts)


def _verdict(original: Alloc, replacement: Alloc, original_wins: bool, reason: str) -> Verdict:
    return Verdict(original, replacement, reason) if original_wins else Verdict(replacement, original, reason)
