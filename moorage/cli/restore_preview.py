"""What restoring a snapshot would change, as far as the live cluster's lists show it."""

from collections.abc import Mapping

from fsm.records.scopes import EVERY, key_for
from fsm.store import Store
from fsm.words import some
from moorage.cli.output import fields, say, timestamp, warn
from rpc.api_client import ApiClient

_NAMES_SHOWN = 10


def print_preview(api: ApiClient, saved: Store, saved_ns: int) -> None:
    say(f"The snapshot is of cluster {saved.cluster.id}, saved at {timestamp(saved_ns)}.")
    jobs = {head.id: head.current for head in saved.jobs.values()}
    rows = [
        *_changes("Jobs", _everywhere(api, "/v1/jobs", "ID", "JobModifyIndex"), jobs),
        *_changes(
            "Variables",
            _everywhere(api, "/v1/vars", "Path", "ModifyIndex"),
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
        live = {role["Name"]: role["ModifyIndex"] for role in api.get("/v1/acl/roles")}
        rows += _changes("Roles", live, {role.name: role.modify_index for role in saved.roles.values()})
        # A revoked node's join token is not brought back.
        barred = {row["JoinToken"] for row in api.get("/v1/acl/nodes") if row["RevokeTime"]}
        live = {token["AccessorID"][:8]: 0 for token in api.get("/v1/acl/join-tokens")}
        rows += _changes("Join Tokens", live, {key[:8]: 0 for key in saved.join_tokens if key not in barred})
    fields(rows) if rows else say("It changes no job, variable, token, policy or role.")
    if any(label == "Jobs Removed" for label, _ in rows):
        warn("The unfenced copies of a removed job run on, unclaimed. Its fenced ones stop.")


def _everywhere(api: ApiClient, path: str, name: str, index: str) -> dict[str, int]:
    """In all namespaces, under the keys that the state uses."""
    return {key_for(row["Namespace"], row[name]): row[index] for row in api.get(path, namespace=EVERY)}


def _changes(kind: str, live: Mapping[str, int], saved: Mapping[str, int]) -> list[tuple[str, str]]:
    """Each maps a name to the index of its last change."""
    names = {
        "Removed": live.keys() - saved.keys(),
        "Brought Back": saved.keys() - live.keys(),
        "Rolled Back": {name for name in live.keys() & saved.keys() if live[name] != saved[name]},
    }
    return [(f"{kind} {how}", some(sorted(each), _NAMES_SHOWN)) for how, each in names.items() if each]
