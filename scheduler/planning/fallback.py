"""The version that a new copy's node keeps ready, so that it can go back with no server."""

from msgspec.structs import replace

from fsm.records.alloc import Alloc, AssignedPort, Fallback
from fsm.records.job import Group, JobVersion
from fsm.records.room import room_for
from scheduler.feasibility.requirements import Requirements, ports_of
from scheduler.job_state import JobState
from scheduler.planning.placement import Placer
from scheduler.reconciler.decisions import Want

_LEVEL = 2


def with_fallback(state: JobState, placer: Placer, want: Want, alloc: Alloc) -> Alloc:
    """Only with `auto_revert` or in a site, since it costs a download. A canary displaces nothing."""
    key, update, node = want.key, want.group.update, state.nodes[alloc.node_id].info
    if key.canary or want.version.job.type.finishes or node.level < _LEVEL:
        return alloc
    if not (update and (update.auto_revert or node.site)):
        return alloc
    if (version := _last_stable(state, want)) is None or (
        group := state.group_in(version, key.group)
    ) is None:
        return alloc
    needs = Requirements(version.job, group)
    if (
        state.work(version, group) == state.work(want.version, want.group)
        or needs.misfit(node)
        or needs.lack(node)
    ):
        return alloc
    room, ports = room_for(group, node.core_mhz), _ports(placer, state, want, alloc, group)
    work = state.work_label(version, group)
    return replace(alloc, fallback=Fallback(version.index, version.version, work, room, ports))


def _last_stable(state: JobState, want: Want) -> JobVersion | None:
    """A version that is stable itself has none, but for a site or node that is late in taking it."""
    new = want.version
    if new.stable:
        versions = [state.versions[want.previous.version_index]] if want.previous else []
    else:
        versions = list(state.versions.values())
    earlier = (v for v in versions if v.stable and v.create_index == new.create_index and v.index < new.index)
    return max(earlier, key=lambda version: version.index, default=None)


def _ports(
    placer: Placer, state: JobState, want: Want, alloc: Alloc, group: Group
) -> tuple[AssignedPort, ...]:
    """Those that the two versions share are the copy's own, and so are reserved."""
    own = dict(zip(ports_of(want.group), alloc.ports, strict=True))
    others = [port for port in ports_of(group) if port not in own]
    own.update(zip(others, placer.assign_ports(others, state.nodes[alloc.node_id].info), strict=True))
    return tuple(own[port] for port in ports_of(group))
