"""From what a user typed, often the start of an id, to the one thing that it names."""

from collections.abc import Callable
from typing import Any

import click

from moorage.cli.output import warn
from rpc.api_client import ApiClient, ApiError, segment

Json = dict[str, Any]
_MATCHES_SHOWN = 5
_NODE_DETAIL_S = 2
# A request to a node may wait behind a round trip's worth of other traffic each way, and lose a packet.
_NODE_DETAIL_ROUND_TRIPS = 5


def find_job(api: ApiClient, prefix: str) -> Json:
    """An exact id wins over longer ones, and needs no right to list jobs."""
    if prefix and api.namespace != "*":
        try:
            job: Json = api.get(f"/v1/job/{segment(prefix)}")
            return job
        except ApiError as error:
            if error.status != 404:
                raise
    rows = api.get("/v1/jobs", prefix=prefix) if prefix else []
    exact = [row for row in rows if row["ID"] == prefix]
    only = _only("job", prefix, exact or rows, lambda row: row["ID"] + f" ({row['Namespace']})" * bool(exact))
    api.enter(only["Namespace"])
    found: Json = api.get(job_path(only))
    return found


def job_path(job: Json, tail: str = "") -> str:
    return f"/v1/job/{segment(job['ID'])}{tail}"


def children_of(api: ApiClient, job: Json, **place: str | None) -> list[Json]:
    listed = api.get("/v1/jobs", prefix=f"{job['ID']}/", **place)
    return [each for each in listed if each["ParentID"] == job["ID"]]


def find_alloc(api: ApiClient, prefix: str) -> Json:
    return _find(api, "allocation", prefix, lambda row: f"{row['ID'][:8]} ({row['Name']})")


def find_deployment(api: ApiClient, prefix: str) -> Json:
    return _find(api, "deployment", prefix, lambda row: f"{row['ID'][:8]} ({row['JobID']})")


def find_evaluation(api: ApiClient, prefix: str) -> Json:
    return _find(api, "evaluation", prefix, lambda row: f"{row['ID'][:8]} ({row['JobID']})")


def find_node(api: ApiClient, prefix: str | None, own: bool = False) -> Json:
    """By the start of its id, by its name, or as the agent's own node."""
    if own == (prefix is not None):
        raise click.UsageError("Name a node, or give -self, but not both.")
    if prefix is None:
        node_id = own_node_id(api)
    else:
        rows = _nodes_like(api, prefix)
        named = [row for row in rows if row["Name"] == prefix]
        matches = named or [row for row in rows if row["ID"].startswith(prefix.lower())]
        node_id = _only("node", prefix, matches, lambda row: f"{row['ID'][:8]} ({row['Name']})")["ID"]
    node: Json = api.get(f"/v1/node/{node_id}")
    return node


def _nodes_like(api: ApiClient, prefix: str) -> list[Json]:
    """The servers narrow the list. An older one, or a cut-off node, may not."""
    try:
        return list(api.get("/v1/nodes", node=prefix)) if prefix else []
    except ApiError as error:
        if error.status != 404:
            raise
        return []


def find_join_token(api: ApiClient, prefix: str) -> Json:
    rows = api.get("/v1/acl/join-tokens", prefix=prefix) if prefix else []
    return _only("join token", prefix, rows, lambda row: f"{row['AccessorID'][:8]} ({row['Name']})")


def own_node_id(api: ApiClient) -> str:
    node_id: str | None = api.get("/v1/agent/self").get("stats", {}).get("client", {}).get("node_id")
    if not node_id:
        raise click.ClickException(f"the agent at {api.address} is not a node")
    return node_id


def find_alloc_of_job(
    api: ApiClient, prefix: str, group: str | None, site: str | None, node: str | None
) -> Json:
    """The newest of a job's allocations, preferring those that run. A periodic job has its last launch's."""
    job = find_job(api, prefix)
    if job.get("Periodic") and (children := children_of(api, job, site=site, node=node)):
        job = max(children, key=lambda child: (len(child["ID"]), child["ID"]))
    listed = api.get(job_path(job, "/allocations"), site=site, node=node)
    if not (rows := [row for row in listed if group in (None, row["TaskGroup"])]):
        where = "".join(
            f' {word} "{name}"' for word, name in (("of", group), ("in", site), ("on", node)) if name
        )
        raise click.ClickException(f'job "{job["ID"]}" has no allocations{where}')

    def worth(row: Json) -> tuple[bool, bool, int, int]:
        has_run = any(task.get("StartedAt") for task in (row["TaskStates"] or {}).values())
        return row["ClientStatus"] == "running", has_run, row["CreateIndex"], row["CreateTime"]

    best = max(rows, key=worth)
    alloc: Json = api.get(f"/v1/allocation/{best['ID']}")
    return alloc


def find_alloc_or_job(
    api: ApiClient, prefix: str, by_job: bool, group: str | None, site: str | None, node: str | None
) -> Json:
    if (group or site or node) and not by_job:
        raise click.UsageError("-group, -site and -node need -job.")
    return find_alloc_of_job(api, prefix, group, site, node) if by_job else find_alloc(api, prefix)


def group_of(alloc: Json) -> Json:
    groups: list[Json] = alloc["Job"]["TaskGroups"]
    return next(group for group in groups if group["Name"] == alloc["TaskGroup"])


def pick_task(alloc: Json, name: str | None) -> str:
    """The named task, or else the only one."""
    names: list[str] = [task["Name"] for task in group_of(alloc)["Tasks"]]
    if name in names or (not name and len(names) == 1):
        return name or names[0]
    problem = f'has no task "{name}"' if name else "has several tasks; choose one with -task"
    raise click.ClickException(f"allocation {alloc['ID'][:8]} {problem}: {', '.join(names)}")


def is_id_prefix(text: str) -> bool:
    return bool(text) and not text.lower().strip("0123456789abcdef-")


def _find(api: ApiClient, kind: str, prefix: str, describe: Callable[[Json], str]) -> Json:
    """Ids are unique across namespaces, so it looks in all unless one was named."""
    asked = {"prefix": prefix.lower(), "namespace": api.namespace or "*"}
    rows = api.get(f"/v1/{kind}s", **asked) if is_id_prefix(prefix) else []
    found: Json = api.get(f"/v1/{kind}/{_only(kind, prefix, rows, describe)['ID']}")
    api.enter(found.get("Namespace"))
    return found


def _only(kind: str, prefix: str, rows: list[Json], describe: Callable[[Json], str]) -> Json:
    if not rows:
        raise click.ClickException(f'No {kind}(s) with prefix or ID "{prefix}" found')
    if len(rows) > 1:
        names = [describe(row) for row in rows[:_MATCHES_SHOWN]] + ["..."] * (len(rows) > _MATCHES_SHOWN)
        raise click.ClickException(f'"{prefix}" matches {len(rows)} {kind}s: {", ".join(names)}')
    return rows[0]


def get_from_node(api: ApiClient, node: Json, path: str, **params: object) -> Json | None:
    """A detail that only a node knows. A silent node must not hold up the rest of a status."""
    link = (node.get("Moorage") or {}).get("Link") or {}
    timeout_s = _NODE_DETAIL_S + _NODE_DETAIL_ROUND_TRIPS * link.get("RoundTrip", 0) / 1e9
    try:
        detail: Json | None = api.request("GET", path, params=params, timeout_s=timeout_s).json()
    except ApiError as error:
        warn(f"Some details are missing, which only the node knows: {error}")
        return None
    return detail
