"""Whether, when and at which job version a vacant slot gets a new allocation."""

from fsm import words
from fsm.records.alloc import Alloc, Reach, SlotKey, StopCause
from fsm.records.evaluation import Trigger
from fsm.records.job import Group, ReschedulePolicy
from fsm.records.observation import Ending
from fsm.rules import slot_blocker
from scheduler import reschedule
from scheduler.decisions import Decisions, Wait, Want
from scheduler.facts import Facts
from scheduler.liveness import lease_wait_ns
from scheduler.rollout import Rollout

_ENDINGS = {
    Ending.STOPPED: "was stopped",
    Ending.STOPPED_LOCALLY: "was stopped on its node",
    Ending.FENCED: "was stopped by its fence",
    Ending.VANISHED: "went with its node's power or state",
}


def refill(
    facts: Facts, decisions: Decisions, rollout: Rollout, key: SlotKey, holder: Alloc | None = None
) -> None:
    holder = holder or rollout.holder_of(key)
    slot = facts.slots.get(key) if holder else None
    version, group = rollout.version_for(key, holder)
    work = facts.work(version, group)
    if slot and slot.finished_work == work:
        return

    # Attempts belong to the work that failed: new work starts afresh.
    attempts = slot.attempts if slot and holder and holder.work == work else ()
    want = Want(key, version, group, "placed", "its slot is new", holder, attempts)
    if version is rollout.current:
        want.deployment_id = rollout.deployment_id
        want.canary = rollout.takes_canary(key, holder)

    wait = wait_by_slot_rule(facts, key)
    if wait is None and holder is None and rollout.paused:
        wait = Wait(key, "its deployment is paused")
    if wait is None and holder is not None:
        wait = _succession(facts, decisions, want, holder, work)
    if wait is None:
        wait = wait_after_restore(facts, key, group)
    if wait is None:
        decisions.wants.append(want)
    else:
        decisions.waits.append(wait)


def wait_after_restore(facts: Facts, key: SlotKey, group: Group) -> Wait | None:
    if not (facts.quarantined and group.disconnect.stop_on_client_after_ns):
        return None
    return Wait(key, "after a restore, fenced placements wait for every node to report or every lease to end")


def wait_by_slot_rule(facts: Facts, key: SlotKey, apart_from: str = "") -> Wait | None:
    copies = facts.copies.get(key)
    if (
        not copies
        or (
            blocker := slot_blocker(copies[alloc_id] for alloc_id in sorted(copies) if alloc_id != apart_from)
        )
        is None
    ):
        return None
    copy = f"{words.short(blocker.id)} on {blocker.node_name}"
    if not blocker.lease_ns:
        reason = (
            f"`replace = false` holds the slot for {copy}, until that node returns or an operator releases it"
        )
        return Wait(key, reason, blocker.lost_at_ns)
    node = facts.nodes.get(blocker.node_id)
    silent_since_ns = node.last_heard_ns if node and node.status != "ready" else 0
    reason = f"{copy} is fenced and may still run: the slot waits for word of its end, or its lease to expire"
    return Wait(key, reason, silent_since_ns and silent_since_ns + lease_wait_ns(blocker.lease_ns))


def _succession(facts: Facts, decisions: Decisions, want: Want, holder: Alloc, work: str) -> Wait | None:
    """Give the reason for replacing the holder, or else the reason to wait."""
    ending = holder.observed.ending or Ending.EXITED
    stopping = decisions.stops.get(holder.id)
    if stop := holder.stop or (stopping and stopping.stop):
        want.rule, fate = (
            "update" if stop.cause is StopCause.UPDATED else "refill",
            f"was stopped: {stop.reason}",
        )
    elif holder.reach is Reach.LOST:
        want.rule, fate = "replace-lost", "is lost"
    elif holder.reach is Reach.UNKNOWN:
        if not _policy(want.group).enabled:
            reason = f"{words.short(holder.id)} is unknown, and rescheduling is off, so it is not replaced"
            return Wait(want.key, reason, holder.lost_at_ns)
        want.rule, fate = "replace-unknown", "is out of reach"
    elif ending is not Ending.EXITED:
        want.rule, fate = "refill", _ENDINGS[ending]
    elif holder.work != work:
        want.rule, fate = "update", "ended, and the job has changed since"
    elif want.key.node_id:
        # A system job has no reschedule policy. It tries again when something about it or its node is new.
        # A failure while away is recorded in the same entry as the return.
        node_returned = facts.nodes[want.key.node_id].status_ns >= holder.ended_ns
        if want.version.job.type.finishes or not (
            node_returned or holder.version_index != want.version.index
        ):
            return Wait(
                want.key, f"{words.short(holder.id)} failed; `alloc stop` or a new version tries again"
            )
        want.rule, fate = "refill", "failed before its node returned or its job changed"
    else:
        return _reschedule(facts, decisions, want, holder)
    want.reason = f"it replaces {words.short(holder.id)}, which {fate}"
    return None


def _reschedule(facts: Facts, decisions: Decisions, want: Want, failed: Alloc) -> Wait | None:
    policy, name = _policy(want.group), words.short(failed.id)
    attempts = want.attempts
    delay_ns = reschedule.next_delay_ns(policy, attempts, failed.ended_ns)
    if delay_ns is None:
        return Wait(want.key, f"{name} failed, and the group's reschedule attempts are spent")
    if facts.now_ns < (due_ns := failed.ended_ns + delay_ns):
        decisions.wake_at(due_ns, Trigger.ALLOC_RESCHEDULE)
        return Wait(want.key, f"{name} failed, and is rescheduled after {words.duration(delay_ns)}", due_ns)
    want.rule, want.reason = (
        "reschedule",
        f"it replaces {name}, which failed, after {words.duration(delay_ns)}",
    )
    want.attempts = reschedule.with_attempt(policy, attempts, failed, delay_ns, facts.now_ns)
    return None


def _policy(group: Group) -> ReschedulePolicy:
    return group.reschedule_policy or ReschedulePolicy(unlimited=False)
