"""What restoring a snapshot would change, as far as the live cluster's lists show it."""

from collections.abc import Mapping

from fsm.store import Store
from fsm.words import some
from moorage.cli.output import fields, say, timestamp, warn
from rpc.api_client import ApiClient

_NAMES_SHOWN = 10


def print_preview(api: ApiClient, saved: Store, saved_ns: int) -> None:
    say(f"The snapshot is of cluster {saved.cluster.id}, saved at {timestamp(saved_ns)}.")
    jobs = {head.id: head.current for head in saved.jobs.values()}
    rows = [
        *_changes("Jobs", {job["ID"]: job["JobModifyIndex"] for job in api.get("/v1/jobs")}, jobs),
        *_changes(
            "Variables",
            {row["Path"]: row["ModifyIndex"] for row in api.get("/v1/vars")},
            {row.path: row.modify_index for row in saved.variables.values()},
        ),
    ]
    if api.get("/v1/agent/self")["config"].get("ACL", {}).get("Enabled"):
        live = {f"{t['Name']} {t['AccessorID'][:8]}": t["ModifyIndex"] for t in api.get("/v1/acl/tokens")}
        rows += _changes(
            "Tokens", live, {f"{t.name} {t.accessor_id[:8]}": t.modify_index for t in saved.tokens.values()}
        )
        live = {policy["Name"]: policy["ModifyIndex"] for policy in api.get("/v1/acl/policies")}
        rows += _changes("Policies", live, {p.name: p.modify_index for p in saved.policies.values()})
    fields(rows) if rows else say("It changes no job, variable, token or policy.")
    if any(label == "Jobs Removed" for label, _ in rows):
        warn("The unfenced copies of a removed job run on, unclaimed. Its fenced ones stop.")


def _changes(kind: str, live: Mapping[str, int], saved: Mapping[str, int]) -> list[tuple[str, str]]:
    """Each maps a name to the index of its last change."""
    names = {
        "Removed": live.keys() - saved.keys(),
        "Brought Back": saved.keys() - live.keys(),
        "Rolled Back": {name for name in live.keys() & saved.keys() if live[name] != saved[name]},
    }
    return [(f"{kind} {how}", some(sorted(each), _NAMES_SHOWN)) for how, each in names.items() if each]
