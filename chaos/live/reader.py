"""Reads one server's whole state over HTTP, as any client could."""

import asyncio
from typing import Any

import aiohttp
import orjson

from chaos.history.view import AllocRow, DeploymentRow, EvalRow, JobRow, NodeRow, ServiceRow, VersionRow, View
from rpc.api_client import segment

_LISTS = ("jobs", "allocations", "nodes", "evaluations", "deployments", "services")


class _GoneError(ConnectionError):
    """It was collected in the middle of the read."""


class Reader:
    """It fetches in full only the allocations and jobs that have changed since its last read."""

    def __init__(self, http: aiohttp.ClientSession, url: str) -> None:
        self._http, self._url = http, url
        self._view = View()

    def forget(self) -> None:
        self._view = View()

    async def raft_stats(self) -> dict[str, str]:
        stats: dict[str, str] = (await self._get("agent/self"))["stats"]["raft"]
        return stats

    async def read(self) -> View:
        """One default read brings the server up to date; its own state is then as good."""
        await self._get("nodes", per_page="1")
        return await self.read_own()

    async def read_own(self) -> View:
        """The lists are of one index if the state had the same index before and after them."""
        after = await self._index()
        while after != self._view.index:
            try:
                view = await self._build(after)
            except _GoneError:
                view = View(-1)
            if (after := await self._index()) == view.index:
                self._view = view
                return view
        return self._view

    async def _index(self) -> int:
        return int((await self.raft_stats())["applied_index"])

    async def _build(self, index: int) -> View:
        options = {"nodes": {"resources": "true"}, "allocations": {"task_states": "false"}}
        lists = await asyncio.gather(*(self._get(name, stale="", **options.get(name, {})) for name in _LISTS))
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
            *(self._add_service(view, s["ServiceName"]) for space in services for s in space["Services"]),
        )
        return view

    async def _add_alloc(self, view: View, stub: dict[str, Any]) -> None:
        row = self._view.allocs.get(stub["ID"])
        if row and row.modify_index == stub["ModifyIndex"]:
            view.allocs[row.id], view.versions[row.version] = row, self._view.versions[row.version]
        else:
            alloc = await self._get(f"allocation/{stub['ID']}", stale="")
            row, version = AllocRow.from_api(alloc), VersionRow.from_api(alloc["Job"])
            view.versions[version.id] = version
            view.add_alloc(row)

    async def _add_job(self, view: View, job: JobRow) -> None:
        version = self._view.versions.get(job.current)
        version = version or VersionRow.from_api(await self._get(f"job/{segment(job.id)}", stale=""))
        view.versions[version.id] = version

    async def _add_service(self, view: View, name: str) -> None:
        entries = await self._get(f"service/{segment(name)}", stale="")
        view.services.update(_by_id(map(ServiceRow.from_api, entries)))

    async def _get(self, path: str, **params: str) -> Any:
        try:
            async with self._http.get(f"{self._url}/v1/{path}", params=params) as response:
                body = await response.read()
        except aiohttp.ClientError as error:
            raise ConnectionError(str(error)) from None
        if response.status != 200:
            raise (_GoneError if response.status == 404 else ConnectionError)(body.decode(errors="replace"))
        return orjson.loads(body)


def _by_id(rows: Any) -> dict[str, Any]:
    return {row.id: row for row in rows}
