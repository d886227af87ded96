"""The requests that a step comes to, given what the last read showed. It may have nothing to act on."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from chaos.history.events import Request
from chaos.history.setup import Setup
from chaos.history.versions import VersionRow
from chaos.history.view import DeploymentRow, NodeRow, View
from chaos.runner import calls
from chaos.schedules.schedule import (
    Configure,
    Dispatch,
    Drain,
    Pick,
    Promote,
    PurgeNode,
    Rebalance,
    Restart,
    Scale,
    SetHealth,
    Signal,
    Stop,
)

ASKED_OF_A_NODE = (
    *("local-stop", "local-start", "local-rollback", "local-drain", "local-gc", "local-inspect"),
    *("restart", "signal", "local-collect", "takeover"),
)
_OF_A_DEPLOYMENT = {
    "promote": "promote",
    "fail": "fail",
    "pause-rollout": "pause",
    "resume-rollout": "resume",
}
_HURRY = {"no_shutdown_delay": "true"}


def of_the_cluster(verb: str, settings: Struct) -> Request:
    if isinstance(settings, Configure):
        return calls.configure(spread=settings.spread, preempt=settings.preempt)
    return (
        Request(verb, method="PUT", path="operator/brake/release")
        if verb == "release-brake"
        else Request(verb)
    )


def of_nodes(verb: str, settings: Struct, nodes: list[NodeRow], setup: Setup) -> Iterator[Request]:
    if verb == "inspect-fleet":
        # One that is in trouble has the most to show.
        for node in sorted(nodes, key=lambda node: node.takes_work)[:1]:
            yield from calls.looks_at_fleet(node.id, setup.site_of(node.id))
            yield Request("local-inspect", node=node.id)
        return
    for node in nodes:
        request = Request(verb, node=node.id, node_uuid=node.uuid)
        if isinstance(settings, Drain):
            request = replace(request, deadline_s=settings.deadline_s)
        elif verb == "eligible":
            path = f"node/{node.uuid}/eligibility"
            request = replace(request, method="PUT", path=path, body={"Eligibility": "eligible"})
        elif isinstance(settings, PurgeNode) and settings.dead and not setup.acls:
            # With ACLs it would revoke the node too, which could then never return.
            request = replace(request, method="PUT", path=f"node/{node.uuid}/replace")
        yield request


def of_a_job(verb: str, settings: Struct, job: str, view: View) -> Iterator[Request]:
    if verb == "stop" and isinstance(settings, Stop) and settings.hurry:
        yield Request(verb, job, method="DELETE", path=calls.job_path(job, **_HURRY))
    elif verb in ("stop", "purge", "evaluate"):
        yield Request(verb, job)
    elif isinstance(settings, Dispatch):
        yield calls.dispatch(job, settings.token)
    elif verb == "launch":
        yield calls.on_job(verb, job, "periodic/force", {})
    elif verb == "reschedule":
        yield calls.on_job(verb, job, "evaluate", {"EvalOptions": {"ForceReschedule": True}})
    elif verb == "inspect" and isinstance(settings, Pick):
        yield from calls.looks_at_job(view, job, settings.pick)
    elif verb == "local-collect" and isinstance(settings, Pick):
        if allocs := sorted((a for a in view.allocs.values() if a.job == job), key=lambda a: a.create_index):
            alloc = allocs[settings.pick % len(allocs)]
            yield Request(verb, job, alloc=alloc.id, node=alloc.node)
    elif verb == "stop-unclaimed":
        for node in view.nodes.values():
            for id_ in (id_ for id_, owner in node.unclaimed.items() if owner == job):
                yield Request(
                    verb, job, alloc=id_, method="PUT", path=f"node/{node.uuid}/unclaimed/{id_}/stop"
                )
    elif current := view.current(job):
        yield from _of_a_version(verb, settings, current, view)


def _of_a_version(verb: str, settings: Struct, current: VersionRow, view: View) -> Iterator[Request]:
    job, group = current.job, next(iter(current.groups))
    if isinstance(settings, Scale):
        yield Request(verb, job, group=group, count=settings.count)
    elif isinstance(settings, Rebalance):
        yield calls.on_job(verb, job, verb, {}) if settings.all_groups else Request(verb, job, group=group)
    elif verb in _OF_A_DEPLOYMENT or verb == "set-health":
        if (deployment := view.deployment_of(current)) and deployment.active:
            yield from _of_a_deployment(verb, settings, deployment, view)
    elif isinstance(settings, Pick) and verb == "mark-stable":
        version = settings.pick % (current.version + 1)
        yield calls.on_job(verb, job, "stable", {"JobVersion": version, "Stable": settings.pick < 3})
    elif isinstance(settings, Pick) and verb == "revert":
        if current.version:
            yield Request(verb, job, version=current.version - 1 - settings.pick % current.version)
    elif isinstance(settings, Pick) and (
        allocs := [a for a in view.allocs.values() if a.job == job and a.wanted]
    ):
        alloc = sorted(allocs, key=str)[settings.pick % len(allocs)]
        request = Request(verb, job, alloc=alloc.id, node=alloc.node)
        if isinstance(settings, Stop) and settings.hurry:
            request = replace(
                request, method="PUT", path=f"allocation/{alloc.id}/stop?no_shutdown_delay=true"
            )
        if isinstance(settings, Restart | Signal):
            request = replace(request, key=settings.task)
        yield replace(request, all_tasks=isinstance(settings, Restart) and settings.all_tasks)


def _of_a_deployment(verb: str, settings: Struct, deployment: DeploymentRow, view: View) -> Iterator[Request]:
    request = Request(_OF_A_DEPLOYMENT.get(verb, verb), deployment.job, deployment=deployment.id)
    if isinstance(settings, SetHealth):
        if allocs := sorted((a for a in view.allocs.values() if a.deployment == deployment.id), key=str):
            alloc = allocs[settings.pick % len(allocs)].id
            body = {f"{'Unhealthy' if settings.unhealthy else 'Healthy'}AllocationIDs": [alloc]}
            path = f"deployment/allocation-health/{deployment.id}"
            yield replace(request, alloc=alloc, method="PUT", path=path, body=body)
    elif isinstance(settings, Promote) and settings.first_group:
        groups = {"Groups": list(deployment.groups)[:1]}
        yield replace(request, method="PUT", path=f"deployment/promote/{deployment.id}", body=groups)
    else:
        yield request
