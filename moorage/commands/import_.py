"""`moorage import`: copying what a Nomad cluster holds. Nomad is only read, and nothing here is replaced."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import click

from moorage.cli.connection import with_api
from moorage.cli.lookup import Json
from moorage.cli.output import say
from rpc.api_client import ApiClient, ApiError, Tls, segment

# Nomad adds these to a job by itself, for parts of Nomad that moorage's nodes do without.
_IMPLIED_CONSTRAINTS = (
    *("${attr.consul.", "${attr.plugins.cni.", "${attr.os.signals}"),
    *("${attr.nomad.service_discovery}", "${attr.nomad.bridge."),
)
_REFUSALS = (400, 403, 409, 413, 422, 501)


class _RefusedError(Exception):
    pass


@click.command("import")
@click.option("-from", "source", required=True, metavar="URL", help="The address of a Nomad agent.")
@click.option("-from-token", envvar="MOORAGE_FROM_TOKEN", default="", help="Its token [MOORAGE_FROM_TOKEN].")
@click.option("-from-ca-cert", default="", metavar="FILE", help="The CA that signed it.")
@click.option("-from-client-cert", default="", metavar="FILE", help="A client certificate for it.")
@click.option("-from-client-key", default="", metavar="FILE", help="That certificate's key.")
@click.option("-from-tls-server-name", default="", metavar="NAME", help="The name to verify.")
@click.option("-dry-run", is_flag=True, help="Change nothing, and list what would be refused and why.")
@click.option("-stopped", is_flag=True, help="Start no job; `job start` does that later.")
@with_api
def import_(api: ApiClient, source: str, from_token: str, dry_run: bool, stopped: bool, **tls: str) -> int:
    """Copy a Nomad cluster's namespaces, node pools, ACL policies, variables and jobs.

    What exists here already is kept. Batch, periodic and fenced jobs arrive stopped, since their work
    must not be done twice. The exit code is 2 if anything is refused.

    \b
    Example:
      moorage import -from=https://nomad.example.com:4646 -dry-run
    """
    files = Tls(
        tls["from_ca_cert"], tls["from_client_cert"], tls["from_client_key"], tls["from_tls_server_name"]
    )
    nomad = ApiClient(source, token=from_token.strip(), tls=files)
    if nomad.address == api.address:
        raise click.UsageError("-from is also the address to copy to; name moorage's with -address.")
    importer = _Importer(nomad, api, dry_run, stopped)
    importer.copy_all(only=None if api.namespace in (None, "*") else str(api.namespace))
    say(", ".join(f"{count} {outcome}" for outcome, count in importer.counts.items()) or "Nothing to copy")
    return 2 if importer.counts[importer.refused] else 0


class _Importer:
    """Each `_copy_...` method raises if its object is refused, and gives notes on it otherwise."""

    def __init__(self, nomad: ApiClient, api: ApiClient, dry_run: bool, stops_all: bool) -> None:
        self._nomad, self._api, self._dry_run, self._stops_all = nomad, api, dry_run, stops_all
        self._copied, self.refused = ("to copy", "would be refused") if dry_run else ("copied", "refused")
        self.counts: Counter[str] = Counter()

    def copy_all(self, only: str | None) -> None:
        """In this order, a job finds all that it needs."""
        self._each("namespace", "/v1/namespaces", "Name", self._copy_namespace, only=only)
        if not only:
            self._each("node pool", "/v1/node/pools", "Name", self._copy_pool)
            self._each("policy", "/v1/acl/policies", "Name", self._copy_policy)
        self._each("variable", "/v1/vars", "Path", self._copy_variable, namespace=only or "*")
        self._each("job", "/v1/jobs", "ID", self._copy_job, namespace=only or "*")

    def _each(
        self,
        kind: str,
        path: str,
        key: str,
        copy: Callable[[Json], list[str]],
        only: str | None = None,
        namespace: str | None = None,
    ) -> None:
        def label(row: Json) -> str:
            return f'{kind} "{row[key]}"' + (f" in {row['Namespace']}" if namespace else "")

        present = set(map(label, _list(self._api, path, namespace and "*")))
        for row in _list(self._nomad, path, namespace):
            # A periodic or parameterized job's children are its history.
            if row.get("ParentID") or only not in (None, row[key]):
                continue
            if label(row) in present:
                self._tell("already here", label(row), [])
            else:
                self._attempt(label(row), partial(copy, row))

    def _attempt(self, label: str, copy: Callable[[], list[str]]) -> None:
        try:
            self._tell(self._copied, label, copy())
        except _RefusedError as error:
            self._tell(self.refused, label, list(error.args))
        except ApiError as error:
            if error.status not in (*_REFUSALS, 404):
                raise
            self._tell(self.refused, label, [error.message])

    def _tell(self, outcome: str, label: str, notes: list[str]) -> None:
        self.counts[outcome] += 1
        say(f"{label}: {outcome}")
        for line in "\n".join(notes).splitlines():
            say(f"  {line}")

    def _write(self, path: str, body: Json, **params: object) -> None:
        if not self._dry_run:
            self._api.put(path, body, **params)

    def _copy_namespace(self, row: Json) -> list[str]:
        self._write(f"/v1/namespace/{segment(row['Name'])}", _only(row, "Name", "Description", "Meta"))
        return _left_behind(row, "Quota", "Capabilities", "NodePoolConfiguration")

    def _copy_pool(self, row: Json) -> list[str]:
        self._write(f"/v1/node/pool/{segment(row['Name'])}", _only(row, "Name", "Description", "Meta"))
        return _left_behind(row, "SchedulerConfiguration")

    def _copy_policy(self, row: Json) -> list[str]:
        from jobspec.errors import SpecError
        from rpc.auth.policy import parse_rules

        policy = self._nomad.get(path := f"/v1/acl/policy/{segment(row['Name'])}")
        try:
            parse_rules(policy["Rules"])
        except SpecError as error:
            raise _RefusedError(*error.problems) from None
        # This fails where ACLs are off, so a dry run learns of that too.
        self._api.get("/v1/acl/policies", prefix=row["Name"])
        self._write(path, _only(policy, "Name", "Description", "Rules", "JobACL"))
        return []

    def _copy_variable(self, row: Json) -> list[str]:
        path = "/v1/var/" + "/".join(map(segment, row["Path"].split("/")))
        variable = self._nomad.get(path, namespace=row["Namespace"])
        if variable.get("Lock") or not variable.get("Items"):
            raise _RefusedError("it is a lock, which moorage does not support")
        self._write(path, _only(variable, "Items"), namespace=row["Namespace"], cas=0)
        return []

    def _copy_job(self, row: Json) -> list[str]:
        job = self._nomad.get(f"/v1/job/{segment(row['ID'])}", namespace=row["Namespace"])
        _drop_what_nomad_added(job)
        verdict = self._api.put("/v1/validate/job", {"Job": job}, namespace=row["Namespace"])
        if verdict["Error"]:
            raise _RefusedError(*verdict["ValidationErrors"] or [verdict["Error"]])
        notes = [verdict["Warnings"]]
        why = "-stopped was given" if self._stops_all else _why_not_twice(job)
        if why and not job["Stop"]:
            job["Stop"] = True
            notes.append(f"It arrives stopped, since {why}; `moorage job start` starts it.")
        body = {"Job": job, "EnforceIndex": True, "JobModifyIndex": 0}
        self._write("/v1/jobs", body, namespace=row["Namespace"])
        return list(filter(None, notes))


def _list(api: ApiClient, path: str, namespace: str | None) -> Iterator[Json]:
    params: dict[str, object] = {"namespace": namespace}
    while True:
        try:
            reply = api.request("GET", path, params=params)
        except ApiError as error:
            if "ACL support disabled" in error.message:
                return
            raise ApiError(f"cannot list {api.address}{path}: {error.message}", error.status) from None
        yield from reply.json() or ()
        params["next_token"] = reply.headers.get("X-Nomad-NextToken")
        if not params["next_token"]:
            return


def _only(row: Json, *names: str) -> Json:
    return {name: row.get(name) for name in names}


def _left_behind(row: Json, *names: str) -> list[str]:
    return [f"Its {name} is left behind: moorage has no such setting." for name in names if row.get(name)]


def _drop_what_nomad_added(job: Json) -> None:
    job["Region"] = None
    for group in job["TaskGroups"]:
        for task in group["Tasks"]:
            task["Identities"] = [
                each for each in task.get("Identities") or () if not each["Name"].startswith("consul")
            ]
        for block in (group, *group["Tasks"]):
            block["Constraints"] = [
                rule
                for rule in block["Constraints"] or ()
                if not rule["LTarget"].startswith(_IMPLIED_CONSTRAINTS)
            ]


def _why_not_twice(job: Json) -> str:
    if job.get("Periodic"):
        return "both clusters would launch it"
    if job["Type"] in ("batch", "sysbatch") and not job.get("ParameterizedJob"):
        return "its work would be done again"
    if any((group.get("Disconnect") or {}).get("StopOnClientAfter") for group in job["TaskGroups"]):
        return "it is fenced, and Nomad may still run it"
    return ""
