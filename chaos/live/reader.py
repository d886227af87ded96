"""Reads one server's whole state over HTTP, as any client could."""

import asyncio
from typing import Any

import aiohttp
import orjson

from chaos.history.versions import VersionRow
from chaos.history.view import AllocRow, DeploymentRow, EvalRow, JobRow, NodeRow, ServiceRow, View
from rpc.api_client import segment

LISTS = ("jobs", "allocations", "nodes", "evaluations", "deployments", "services")
_OBSTACLES = ("Driver Failure", "Setup Failure", "Failed Validation", "Failed Artifact Download")


class GoneError(ConnectionError):
    """It was collected in the middle of the read."""


class Reader:
    """It fetches in full only the allocations and jobs that have changed since its last read."""

    def __init__(self, http: aiohttp.ClientSession, url: str) -> None:
        self._http, self._url = http, url
        self._view = View()
        self._consistency = {"stale": ""}
        # By job, the last reason that a task of it gave for not starting.
        self.obstacles: dict[str, str] = {}

    def forget(self) -> None:
        self._view = View()

    async def raft_stats(self) -> dict[str, str]:
        stats: dict[str, str] = (await self._fetch("agent/self"))[0]["stats"]["raft"]
        return stats

    async def read(self) -> View:
        """One default read brings the server up to date; its own state is then as good."""
        await self._fetch("nodes", per_page="1")
        return await self.read_own()

    async def read_own(self) -> View:
        """The lists are of one index if the state had the same index before and after them."""
        after = await self._index()
        while after != self._view.index:
            try:
                view = await self._build(after)
            except GoneError:
                view = View(-1)
            if (after := await self._index()) == view.index:
                self._view = view
                return view
        return self._view

    async def _index(self) -> int:
        return int((await self.raft_stats())["applied_index"])

    async def _build(self, index: int) -> View:
        options = {"nodes": {"resources": "true"}, "allocations": {"task_states": "false"}}
        lists = await asyncio.gather(
            *(self._get(name, namespace="*", **options.get(name, {})) for name in LISTS)
        )
        jobs, allocs, nodes, evals, deployments, services = lists
        view = View(
            index,
            jobs=_by_id(map(JobRow.from_api, jobs)),
            nodes=_by_id(map(NodeRow.from_api, nodes)),
            evals=_by_id(map(EvalRow.from_api, evals)),
            deployments=_by_id(map(DeploymentRow.from_api, deployments)),
        )
        await asyncio.gather(
            *(self._add_alloc(view, stub) for stub in allocs),
            *(self._add_job(view, job) for job in view.jobs.values()),
            *(
                self._add_service(view, s["ServiceName"], of["Namespace"])
                for of in services
                for s in of["Services"]
            ),
        )
        return view

    async def _add_alloc(self, view: View, stub: dict[str, Any]) -> None:
        row = self._view.allocs.get(stub["ID"])
        if row and row.modify_index == stub["ModifyIndex"]:
            view.allocs[row.id], view.versions[row.version] = row, self._view.versions[row.version]
        else:
            alloc = await self._get(f"allocation/{stub['ID']}", namespace=stub["Namespace"])
            row, version = AllocRow.from_api(alloc), VersionRow.from_api(alloc["Job"])
            view.versions[version.id] = version
            view.add_alloc(row)
            if obstacle := _obstacle(alloc):
                self.obstacles[row.job] = obstacle

    async def _add_job(self, view: View, job: JobRow) -> None:
        version = self._view.versions.get(job.current)
        namespace, _, name = job.id.rpartition(" ")
        path = f"job/{segment(name)}"
        version = version or VersionRow.from_api(await self._get(path, namespace=namespace or "default"))
        view.versions[version.id] = version

    async def _add_service(self, view: View, name: str, namespace: str) -> None:
        entries = await self._get(f"service/{segment(name)}", namespace=namespace)
        view.services.update(_by_id(map(ServiceRow.from_api, entries)))

    async def _get(self, path: str, **params: str) -> Any:
        return (await self._fetch(path, **params, **self._consistency))[0]

    async def _fetch(self, path: str, **params: str) -> tuple[Any, int]:
        """The reply and its index."""
        try:
            async with self._http.get(f"{self._url}/v1/{path}", params=params) as response:
                body = await response.read()
        except aiohttp.ClientError as error:
            raise ConnectionError(str(error)) from None
        if response.status != 200:
            raise (GoneError if response.status == 404 else ConnectionError)(body.decode(errors="replace"))
        return orjson.loads(body), int(response.headers.get("X-Nomad-Index", 0))


def _obstacle(alloc: dict[str, Any]) -> str | None:
    said = (
        f'task "{name}": {event["Type"]}: {event["DisplayMessage"]}'
        for name, task in (alloc.get("TaskStates") or {}).items()
        for event in task["Events"] or ()
        if event["Type"] in _OBSTACLES or event["DisplayMessage"].startswith("Template failed")
    )
    return next(said, None)


def _by_id(rows: Any) -> dict[str, Any]:
    return {row.id: row for row in rows}
