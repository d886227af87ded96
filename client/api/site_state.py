"""A survey of the site, arranged for the routes, and its JSON in the shape that the servers give a site."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from client.site.survey import Member
from fsm import words
from fsm.lease.protection import SlotStatus
from fsm.records.alloc import Alloc, SlotKey
from fsm.records.job import JobVersion
from fsm.records.node import Node, NodeStatus
from fsm.records.site import Site
from rpc.views.briefs import alloc_brief
from rpc.views.common import Json, job_fields
from rpc.views.failover import slot_view
from rpc.views.nodes import node_stub
from rpc.views.sites import copies_view, problem_view, site_stub

# Whether the caller has a capability on a job.
May = Callable[[str, str], bool]


class SiteState:
    def __init__(self, site: Site, members: list[Member], name_of: Callable[[str], str]) -> None:
        """The node that was asked comes first."""
        self.name, self._site, self._name_of = site.name, site, name_of
        self.members = {member.holdings.node.id: member for member in members}
        holdings = [member.holdings for member in reversed(members)]
        self.allocs = {alloc.id: alloc for each in holdings for alloc in each.allocs}
        # By allocation.
        self.versions = {alloc.id: each.versions[alloc.id] for each in holdings for alloc in each.allocs}
        self.by_job: dict[str, list[Alloc]] = {}
        # The newest version that the site has. This node's own copy of it is whole, where a sibling's is not.
        self.jobs: dict[str, JobVersion] = {}
        for alloc in self.allocs.values():
            self.by_job.setdefault(alloc.job_id, []).append(alloc)
            version = self.versions[alloc.id]
            if version.index >= self.jobs.get(alloc.job_id, version).index:
                self.jobs[alloc.job_id] = version

    def job_status(self, job_id: str) -> str:
        return "dead" if all(alloc.dead for alloc in self.by_job[job_id]) else "running"

    def node_stub(self, node_id: str, view: Callable[[Node], Json] = node_stub) -> Json:
        member = self.members[node_id]
        stub = view(member.holdings.node)
        return stub | {"Moorage": stub["Moorage"] | {"InReach": member.in_reach}}

    def stub(self, may: May) -> Json:
        nodes = [member.holdings.node for member in self.members.values()]
        in_reach = sum(member.in_reach for member in self.members.values())
        is_dark = all(node.status is not NodeStatus.READY for node in nodes)
        problems = (each for each in self._problems() if not each[2] or may("read-job", each[2]))
        return site_stub(self._site, nodes) | {
            "Status": "dark" if is_dark else "ready" if in_reach == len(nodes) else "degraded",
            "DarkSince": max(node.last_heard_ns for node in nodes) if is_dark else 0,
            "NodesInReach": in_reach,
            "Problems": [problem_view(*each) for each in problems],
        }

    def view(self, may: May) -> Json:
        jobs = [job_id for job_id in sorted(self.jobs) if may("read-job", job_id)]
        running = [job_id for job_id in jobs if self.job_status(job_id) == "running"]
        allocs = (alloc for job_id in jobs for alloc in self.by_job[job_id] if self._is_current(alloc))
        return self.stub(may) | {
            "Nodes": sorted(map(self.node_stub, self.members), key=lambda node: node["Name"]),
            "Jobs": [self._job(job_id) for job_id in running],
            "Allocs": [alloc_brief(alloc) for alloc in sorted(allocs, key=lambda a: (a.slot, a.node_name))],
            "Failover": [
                slot_view(each, self._name_of) for each in self._slots() if may("read-job", each.slot.job_id)
            ],
        }

    def _job(self, job_id: str) -> Json:
        allocs, version = self.by_job[job_id], self.jobs[job_id]
        # In the dark only failover and timers bring a dead machine's work back.
        stranded = any(
            alloc.wanted and not (alloc.prepare_only or alloc.slot.node_id or alloc.timer_id)
            for alloc in allocs
            if not self.versions[alloc.id].group_of(alloc).fails_over
        )
        return (
            job_fields(job_id)
            | copies_view(allocs)
            | {"LatestVersion": version.version, "LacksFailover": stranded}
        )

    def _slots(self) -> list[SlotStatus]:
        """Each as its holder sees it, where that is in reach."""
        best: dict[SlotKey, SlotStatus] = {}
        for node_id, member in self.members.items():
            for status in member.holdings.slots:
                if status.slot not in best or status.holders[:1] == (node_id,):
                    best[status.slot] = status
        missing = {node_id for node_id, member in self.members.items() if not member.in_reach}
        return [_without(best[key], missing) for key in sorted(best)]

    def _is_current(self, alloc: Alloc) -> bool:
        """It has not ended, or nothing has come of its end yet."""
        unsettled = self.members[alloc.node_id].holdings.unsettled
        return not alloc.dead or (alloc.id in unsettled and bool(words.trouble(alloc)))

    def _problems(self) -> Iterator[tuple[str, str, str, str]]:
        own = next(iter(self.members.values())).holdings.node.info.name
        for node_id, member in self.members.items():
            info = member.holdings.node.info
            if not member.in_reach:
                yield f"{info.name} is out of reach of {own}", node_id, "", "fault"
            elif info.disk_pressure:
                yield f"{info.name} takes no new work: {info.disk_pressure}", node_id, "", "fault"
        for alloc in filter(self._is_current, self.allocs.values()):
            was_rolled_back = alloc.observed.rolled_back and not alloc.rollback
            rollback = f"was rolled back, since {alloc.observed.rolled_back}" if was_rolled_back else ""
            if wrong := words.trouble(alloc) or rollback:
                yield f"{alloc.slot.name} on {alloc.node_name} {wrong}", alloc.node_id, alloc.job_id, "fault"
        for status in self._slots():
            if status.unprotected:
                yield (
                    f"{status.slot.name} is unprotected: {status.unprotected}",
                    "",
                    status.slot.job_id,
                    "unprotected",
                )


def _without(status: SlotStatus, missing: set[str]) -> SlotStatus:
    """Failover counts on a sibling until its window has passed. A person should not."""
    ready = tuple(each for each in status.ready_standbys if each not in missing)
    in_reach = tuple(each for each in status.in_reach if each not in missing)
    why = status.unprotected
    if not why and missing.issuperset(status.holders):
        why = "its holder is out of reach"
    elif not why and not ready:
        why = "no standby is ready and in reach"
    elif (
        not why and status.voters and 2 * (len(set(status.voters) & set(in_reach)) - 1) <= len(status.voters)
    ):
        why = "the loss of one more machine would leave its voters with no majority"
    return replace(status, ready_standbys=ready, in_reach=in_reach, unprotected=why)
