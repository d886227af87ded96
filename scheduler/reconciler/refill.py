"""Whether, when and at which job version a vacant slot gets a new allocation."""

from fsm import words
from fsm.failover import family_keys
from fsm.lease.messages import lease_wait_ns
from fsm.records.alloc import Alloc, Reach, SlotKey, StopCause
from fsm.records.evaluation import Trigger
from fsm.records.job import Group, ReschedulePolicy
from fsm.records.observation import Ending
from scheduler.job_state import JobState, age
from scheduler.nodes.liveness import lease_end_ns
from scheduler.reconciler import reschedule
from scheduler.reconciler.decisions import Decisions, Wait, Want
from scheduler.reconciler.rollout import Rollout

AFTER_RESTORE = "after a restore, fenced placements wait for every node to report or every lease to end"


def refill(
    state: JobState, decisions: Decisions, rollout: Rollout, key: SlotKey, holder: Alloc | None = None
) -> Want | None:
    """Returns the want that it has added, if any."""
    holder = holder or rollout.holder_of(key)
    slot = state.slots.get(key) if holder else None
    version, group = rollout.version_for(key, holder)
    work = state.work(version, group)
    if slot and state.has_finished(slot, version, group):
        return None

    # Attempts belong to the work that failed: new work starts afresh.
    attempts = slot.attempts if slot and holder and state.work_of(holder) == work else ()
    reason = "it is a canary" if key.canary else "its slot is new"
    want = Want(key, version, group, "placed", reason, holder, attempts)
    if holder and holder.stop and holder.stop.cause is StopCause.MIGRATED:
        want.target = holder.move_to
    if version is rollout.current and not key.surge:
        want.deployment_id = rollout.deployment_id
        want.canary = rollout.takes_canary(key, holder)

    wait = _wait_for_site(state, rollout, key, holder) or wait_by_slot_rule(state, key)
    if wait is None and key.site and (wait := _wait_for_failover(state, key, holder, group)):
        decisions.watches_copies = True
    if wait is None and holder is not None:
        wait = _wait_for_brake(state, holder)
    if wait is None and holder is None and rollout.paused and not key.surge:
        wait = Wait(key, "its deployment is paused")
    if wait is None and holder is not None and key.canary and rollout.fell_silent(holder):
        silence = f"{holder.node_name} fell silent before the canary there proved healthy"
        wait = Wait(key, f"{silence}, so no other node gets one until it returns or is marked ineligible")
    if wait is None and holder is not None:
        wait = succession(state, decisions, want, holder, work)
    if wait is None:
        wait = wait_after_restore(state, key, group)
    if wait is not None:
        decisions.waits.append(wait)
        return None
    decisions.wants.append(want)
    return want


def wait_after_restore(state: JobState, key: SlotKey, group: Group) -> Wait | None:
    if (quarantine := state.quarantine) is None:
        return None
    policy_ns = node.info.fence_ns if (node := state.nodes.get(key.node_id)) else 0
    if not quarantine.holds(key, fenced=group.fence_ns(policy_ns) > 0):
        return None
    return Wait(key, AFTER_RESTORE, quarantine.began_ns + lease_wait_ns(quarantine.lease_ns))


def wait_by_slot_rule(state: JobState, key: SlotKey, apart_from: str = "") -> Wait | None:
    if not (copies := state.copies.get(key)):
        return None
    others = (copies[alloc_id] for alloc_id in sorted(copies) if alloc_id != apart_from)
    if (blocker := next(filter(state.blocks_slot, others), None)) is None:
        return None
    copy = f"{words.short(blocker.id)} on {blocker.node_name}"
    if not (blocker.lease_ns or blocker.held):
        return Wait(
            key, f"`replace = false` allows no second copy, so the slot waits for word that {copy} ended"
        )
    if not blocker.lease_ns:
        release = f"that node returns, or `alloc stop {words.short(blocker.id)}` releases it"
        return Wait(key, f"`replace = false` holds the slot for {copy}, until {release}", blocker.lost_at_ns)
    reason = f"{copy} is fenced and may still run: the slot waits for word of its end, or its lease to expire"
    return Wait(key, reason, lease_end_ns(blocker, state.nodes.get(blocker.node_id)))


def _wait_for_site(state: JobState, rollout: Rollout, key: SlotKey, holder: Alloc | None) -> Wait | None:
    """A per-site slot is never filled elsewhere, so a site that takes no work is no shortage of room."""
    if not key.site:
        return None
    if state.is_dark:
        return Wait(key, f"site {key.site} is dark, and keeps its slots until it returns")
    if holder and holder.wanted and not holder.lease_ns and state.nodes[holder.node_id].went_dark:
        return Wait(key, f"{holder.node_name} went silent with its site, and is given time to return with it")
    if not rollout.site_takes_work:
        return Wait(key, f"no node of site {key.site} that suits it is ready and eligible")
    return None


def _wait_for_failover(state: JobState, key: SlotKey, holder: Alloc | None, group: Group) -> Wait | None:
    if holder and holder.wanted and holder.reach is Reach.UNKNOWN and state.group_of(holder).fails_over:
        return Wait(key, f"{holder.node_name} is silent, and its site decides whether a standby takes over")
    if wait := wait_for_other_kinds(state, key, group):
        return wait
    if any(not alloc.terminal for alloc in _of_other_kinds(state, key, group)):
        return Wait(key, "its failover has changed, so it waits for its earlier copy and standbys to end")
    return _wait_for_voters(state, key, group)


def wait_for_forgotten_voters(state: JobState, holder: Alloc, group: Group) -> Wait | None:
    """A copy that was adopted after a restore may have fenced failover, although its version has not."""
    is_known = state.group_of(holder).disconnect.is_site_fenced
    return None if is_known else _wait_for_voters(state, holder.slot, group)


def _wait_for_voters(state: JobState, key: SlotKey, group: Group) -> Wait | None:
    if key.main in state.with_voters and not group.disconnect.is_site_fenced:
        return Wait(
            key, "it had fenced failover, and waits for its voters to give it up, or for `site release`"
        )
    if state.awaits_seats:
        return Wait(key, "after a restore, its site's nodes have yet to say which slots have voters")
    return None


def wait_for_other_kinds(state: JobState, key: SlotKey, group: Group) -> Wait | None:
    """A tolerant standby that is cut off starts by itself, and would meet a fenced successor."""
    for alloc in _of_other_kinds(state, key, group) if group.disconnect.stop_on_client_after_ns else ():
        is_away = (
            alloc.reach is not Reach.REACHABLE and alloc.possibly_running and alloc.node_id in state.nodes
        )
        if is_away and not state.group_of(alloc).disconnect.is_site_fenced:
            copy = f"{words.short(alloc.id)} on {alloc.node_name}"
            return Wait(
                key,
                f"it is to be fenced, and the tolerant {copy} may run until that node returns or is purged",
            )
    return None


def _of_other_kinds(state: JobState, key: SlotKey, group: Group) -> list[Alloc]:
    """The slot's copies and standbys that have failover, but not the group's kind of it."""
    kinds = ("", group.disconnect.failover_kind)
    copies = (copy for each in family_keys(key) for copy in state.copies.get(each, {}).values())
    return sorted((c for c in copies if state.group_of(c).disconnect.failover_kind not in kinds), key=age)


def _wait_for_brake(state: JobState, holder: Alloc) -> Wait | None:
    node = state.nodes.get(holder.node_id)
    if node is None or not node.braked_until_ns or holder.lease_ns or not holder.wanted:
        return None
    reason = (
        f"the outage brake: most nodes fell silent together, so {words.short(holder.id)} on "
        f"{holder.node_name} is taken to run still. `operator brake release` replaces it now"
    )
    return Wait(holder.slot, reason, node.braked_until_ns)


def succession(state: JobState, decisions: Decisions, want: Want, holder: Alloc, work: str) -> Wait | None:
    """Give the reason for replacing the holder, or else the reason to wait."""
    stopping = decisions.stops.get(holder.id)
    if stop := holder.stop or (stopping and stopping.stop):
        want.rule = "update" if stop.cause is StopCause.UPDATED else "refill"
        fate = f"{'has ended' if holder.dead else 'was told to stop'}: {stop.reason}"
    elif holder.reach is Reach.LOST:
        want.rule, fate = "replace-lost", "is lost"
    elif holder.reach is Reach.UNKNOWN:
        if want.group.disconnect.lost_after_ns and not _policy(want.group).enabled:
            reason = f"{words.short(holder.id)} is unknown, and rescheduling is off, so it is not replaced"
            return Wait(want.key, reason, holder.lost_at_ns)
        want.rule, fate = "replace-unknown", "is out of reach"
    elif holder.observed.ending not in (None, Ending.EXITED):
        want.rule, fate = "refill", words.ending(holder.observed)
    elif state.work_of(holder) != work:
        want.rule, fate = "update", "ended, and the job has changed since"
    elif want.key.node_id:
        if wait := _wait_for_another_try(state, want, holder):
            return wait
        want.rule, fate = "refill", "failed before its node returned or its job changed"
    else:
        return _reschedule(state, decisions, want, holder)
    want.reason = f"it replaces {words.short(holder.id)}, which {fate}"
    return None


def _wait_for_another_try(state: JobState, want: Want, failed: Alloc) -> Wait | None:
    """A system job has no reschedule policy. It tries again when something about it or its node is new."""
    news = f"{words.short(failed.id)} on {failed.node_name} {words.ending(failed.observed)}"
    if want.version.job.type.finishes:
        return Wait(want.key, f"{news}; `alloc stop` or a change to its tasks tries again")
    # A failure while away is recorded in the same entry as the return.
    node_returned = state.nodes[want.key.node_id].status_ns >= failed.ended_ns
    if node_returned or failed.version_index != want.version.index:
        return None
    return Wait(want.key, f"{news}; `alloc stop` or a new version tries again")


def _reschedule(state: JobState, decisions: Decisions, want: Want, failed: Alloc) -> Wait | None:
    policy, name = _policy(want.group), words.short(failed.id)
    attempts = want.attempts
    delay_ns = reschedule.next_delay_ns(policy, attempts, failed.ended_ns)
    if delay_ns is None:
        why = "the group's reschedule attempts are spent" if policy.enabled else "rescheduling is off"
        return Wait(want.key, f"{name} failed, and {why}; `job eval -force-reschedule` tries again")
    if state.now_ns < (due_ns := failed.ended_ns + delay_ns):
        decisions.wake_at(due_ns, Trigger.ALLOC_RESCHEDULE)
        return Wait(want.key, f"{name} failed, and is rescheduled after {words.duration(delay_ns)}", due_ns)
    want.rule = "reschedule"
    want.reason = f"it replaces {name}, which failed, after {words.duration(delay_ns)}"
    want.attempts = reschedule.with_attempt(policy, attempts, failed, delay_ns, state.now_ns)
    return None


def _policy(group: Group) -> ReschedulePolicy:
    return group.reschedule_policy or ReschedulePolicy(unlimited=False)
