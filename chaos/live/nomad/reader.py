"""Reads Nomad's state. Its API has an index for each table, and none of moorage's own fields."""

import asyncio
from typing import Any

import aiohttp

from chaos.history.view import View
from chaos.live.reader import LISTS, GoneError, Reader

# Nomad adds these to a job. They rule out no node of the harness.
_IMPLIED = ("${attr.nomad.", "${attr.os.signals}")


class NomadReader(Reader):
    def __init__(self, http: aiohttp.ClientSession, url: str, *, own: bool = False) -> None:
        super().__init__(http, url)
        # A follower passes each default read on to the leader, and does not catch up itself.
        self._consistency = {"stale": ""} if own else {}

    async def read_own(self) -> View:
        return await NomadReader(self._http, self._url, own=True).read()

    async def read(self) -> View:
        """The lists are of one moment if no table's index moved while they were read."""
        after = await self._indexes()
        while max(before := after) != self._view.index:
            try:
                view = await self._build(max(before))
            except GoneError:
                view = None
            if (after := await self._indexes()) == before and view:
                self._view = view
        return self._view

    async def _indexes(self) -> list[int]:
        params = {"namespace": "*", "per_page": "1", **self._consistency}
        replies = await asyncio.gather(*(self._fetch(name, **params) for name in LISTS))
        return [index for _, index in replies]

    async def _get(self, path: str, **params: str) -> Any:
        found = await super()._get(path, **params)
        if path == "nodes":
            return [node | {"Moorage": {}} for node in found]
        if path == "evaluations":
            return [each | {"Status": "complete"} if each["Status"] == "canceled" else each for each in found]
        if path.startswith("allocation/"):
            return _alloc(found)
        return _job(found) if path.startswith("job/") else found


def _job(job: dict[str, Any]) -> dict[str, Any]:
    for group in job["TaskGroups"]:
        for network in group.get("Networks") or ():
            network.setdefault("ReservedPorts", None)
        for part in (group, *group["Tasks"]):
            rules = part.get("Constraints") or ()
            part["Constraints"] = [rule for rule in rules if not rule["LTarget"].startswith(_IMPLIED)]
    return job


def _alloc(alloc: dict[str, Any]) -> dict[str, Any]:
    status = alloc["ClientStatus"]
    events = [event["Type"] for task in (alloc.get("TaskStates") or {}).values() for event in task["Events"]]
    exited = status == "failed" or (status == "complete" and "Killing" not in events)
    ending = "exited" if exited else "stopped" if status == "complete" else ""
    scores = (alloc.get("Metrics") or {}).get("ScoreMetaData") or ()
    own = [score for score in scores if score["NodeID"] == alloc["NodeID"]] or [{"NormScore": 0.0}]
    facts = {"Ending": ending, "LeaseExpired": status == "lost"}
    return alloc | {"Job": _job(alloc["Job"]), "Metrics": {"ScoreMetaData": own}, "Moorage": facts}
