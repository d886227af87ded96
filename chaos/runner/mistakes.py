"""Requests that the servers must refuse, whatever has happened since the read that they go by."""

from chaos.history.events import Request
from chaos.history.rows import Json
from chaos.history.versions import VersionRow
from chaos.history.view import View
from chaos.runner.calls import job_path

# Method, path and body.
_Call = tuple[str, str, Json | None]

_OF_THE_CLUSTER: tuple[_Call, ...] = (
    ("PUT", "deployment/fail/absent", {}),
    ("PUT", "allocation/absent/stop", {}),
    ("PUT", "node/absent/revoke", {}),
    ("PUT", "node/absent/eligibility", {"Eligibility": "eligible"}),
    ("PUT", "site/absent/release", {}),
    ("PUT", "site/absent", {"Meta": dict.fromkeys(map(str, range(65)), "too many")}),
    ("PUT", "var/a?namespace=absent", {"Items": {"value": "lost"}}),
    ("DELETE", "acl/role/absent", None),
    ("DELETE", "acl/token/absent", None),
    ("DELETE", "acl/join-token/absent", None),
)


def mistakes(view: View, current: VersionRow, json: Json) -> list[Request]:
    calls = [*_of_a_job(current, json), *_of_its_deployment(view, current), *_OF_THE_CLUSTER]
    calls += [("PUT", f"node/{node.uuid}/unclaimed/absent/stop", {}) for node in view.nodes.values()][:1]
    # Nomad's route answers a failed check-and-set with 200, and says so in the body.
    late = "operator/scheduler/configuration?cas=999999999"
    return [
        *(
            Request("mistake", current.job, key=path, method=how, path=path, body=body)
            for how, path, body in calls
        ),
        Request("mistake", current.job, key=late, method="PUT", path=late, body={}, keeps="Updated"),
    ]


def _of_a_job(current: VersionRow, json: Json) -> list[_Call]:
    job, group, version = current.job, next(iter(current.groups)), current.version
    bodies: list[tuple[str, Json]] = [
        ("scale", {"Count": 1, "Target": {"Group": "absent"}}),
        ("scale", {"Count": -1, "Target": {"Group": group}}),
        ("revert", {"JobVersion": 9999}),
        ("revert", {"JobVersion": 0, "EnforcePriorVersion": 9999}),
        ("revert", {"JobVersion": version, "EnforcePriorVersion": version}),
        ("stable", {"JobVersion": 9999, "Stable": True}),
        ("", {"Job": json, "EnforceIndex": True, "JobModifyIndex": 1}),
        ("rebalance", {"Groups": ["absent"]}),
    ]
    if current.per_node:
        bodies.append(("scale", {"Count": 2, "Target": {"Group": group}}))
    if current.launches_children and not current.offline:
        bodies.append(("evaluate", {}))
    elif current.finishes:
        other_kind = {**json, "ParameterizedJob": {"Payload": "optional"}}
        bodies.append(("", {"Job": other_kind, "EnforceIndex": True, "JobModifyIndex": current.index}))
    absent = {"Job": {**json, "ID": "absent"}, "EnforceIndex": True, "JobModifyIndex": 1}
    return [
        *(("PUT", job_path(job, rest), body) for rest, body in bodies),
        ("PUT", job_path("absent"), absent),
    ]


def _of_its_deployment(view: View, current: VersionRow) -> list[_Call]:
    id_ = found.id if (found := view.deployment_of(current)) else "absent"
    return [
        ("PUT", f"deployment/promote/{id_}", {"Groups": ["absent"]}),
        ("PUT", f"deployment/promote/{id_}", {"Wave": "absent"}),
        ("PUT", f"deployment/allocation-health/{id_}", {"HealthyAllocationIDs": ["absent"]}),
    ]
