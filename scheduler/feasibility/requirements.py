"""What a group needs of a node, apart from room."""

from fnmatch import fnmatchcase

from fsm.records.job import Group, Job, Port
from fsm.records.levels import LEVEL
from fsm.records.node import NodeInfo
from fsm.records.scopes import DEFAULT, namespace_of
from scheduler.feasibility import constraints
from scheduler.feasibility.agents import needs_newer_agent
from scheduler.job_state import JobState

DISTINCT = ("distinct_hosts", "distinct_property")
# Not a reason that operators are shown: such nodes were never candidates.
ELSEWHERE = "datacenter or node pool"
NEEDS_NEWER_AGENT = "needs a newer agent"


class Requirements:
    def __init__(self, job: Job, group: Group) -> None:
        self._job, self._group = job, group
        listed = (
            job.constraints + group.constraints + tuple(c for task in group.tasks for c in task.constraints)
        )
        self._constraints = [constraint for constraint in listed if constraint.operand not in DISTINCT]
        self._too_new: dict[int, bool] = {}
        self._ports, self._anywhere = ports_of(group), "*" in job.datacenters

    def _too_new_for(self, level: int) -> bool:
        if level not in self._too_new:
            of_job = level < 2 and (namespace_of(self._job.id) != DEFAULT or self._job.has_timers)
            self._too_new[level] = of_job or needs_newer_agent(self._group, level)
        return self._too_new[level]

    def misfit(self, node: NodeInfo) -> str | None:
        """Why the group does not belong on the node."""
        job = self._job
        if job.node_pool not in ("all", node.pool) or not (
            self._anywhere
            or any(
                pattern == node.datacenter or fnmatchcase(node.datacenter, pattern)
                for pattern in job.datacenters
            )
        ):
            return ELSEWHERE
        for constraint in self._constraints:
            if not constraints.holds(constraint, node):
                return constraints.describe(constraint)
        return None

    def lack(self, node: NodeInfo) -> str | None:
        """Why the group cannot start there now. Unlike a misfit, this is no reason to stop what runs."""
        group = self._group
        if node.level < LEVEL and self._too_new_for(node.level):
            return NEEDS_NEWER_AGENT
        if node.disk_pressure:
            return "disk pressure"
        for task in group.tasks:
            driver = node.drivers.get(task.driver)
            if driver is None or not driver.healthy:
                return "missing drivers"
        for volume in group.volumes.values():
            offered = node.host_volumes.get(volume.source)
            if offered is None or (offered.read_only and not volume.read_only):
                return "missing compatible host volumes"
        for port in self._ports:
            if node.networks.get(port.host_network) == "":
                return f'no address for port "{port.label}"'
            if port.host_network != "default" and port.host_network not in node.networks:
                return f'missing host network "{port.host_network}" for port "{port.label}"'
        return None


def ports_of(group: Group) -> list[Port]:
    """Static ports first, so that no dynamic one takes their number."""
    networks = group.networks
    return [p for n in networks for p in n.reserved_ports] + [p for n in networks for p in n.dynamic_ports]


def suits_site(state: JobState, job: Job, group: Group) -> bool:
    """Whether the group belongs on any of the site's nodes, be that in reach or not."""
    requirements = Requirements(job, group)
    return any(requirements.misfit(state.nodes[node_id].info) is None for node_id in state.node_ids)
