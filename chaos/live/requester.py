"""The workload's requests, as calls of the HTTP API."""

from functools import partial

import aiohttp
import orjson
from msgspec.structs import replace

from chaos.history.events import Answer, Request, Result
from chaos.history.rows import Json
from chaos.runner.calls import answer_to, job_path


def _call(request: Request, job: Json | None) -> tuple[str, str, object]:
    """The method, path and body."""
    if request.path:
        return request.method, request.path, request.body
    of_job, of_node = partial(job_path, request.job), f"node/{request.node_uuid}"
    name = request.job.rpartition(" ")[2]
    rollout, deployment = {"DeploymentID": request.deployment}, request.deployment
    drain = {"DrainSpec": {"Deadline": round(request.deadline_s * 1e9), "IgnoreSystemJobs": False}}
    calls: dict[str, tuple[str, str, object]] = {
        "register": ("PUT", "jobs", {"Job": job}),
        "stop": ("DELETE", of_job(), None),
        "purge": ("DELETE", of_job(purge="true"), None),
        "evaluate": ("PUT", of_job("evaluate"), {"JobID": name}),
        "scale": ("PUT", of_job("scale"), {"Count": request.count, "Target": {"Group": request.group}}),
        "revert": ("PUT", of_job("revert"), {"JobID": name, "JobVersion": request.version}),
        "rebalance": ("PUT", of_job("rebalance"), {"Groups": [request.group]}),
        "promote": ("PUT", f"deployment/promote/{deployment}", rollout | {"All": True}),
        "fail": ("PUT", f"deployment/fail/{deployment}", rollout),
        "pause": ("PUT", f"deployment/pause/{deployment}", rollout | {"Pause": True}),
        "resume": ("PUT", f"deployment/pause/{deployment}", rollout | {"Pause": False}),
        "alloc-stop": ("PUT", f"allocation/{request.alloc}/stop", None),
        "local-stop": ("PUT", f"allocation/{request.alloc}/stop", None),
        "local-start": ("PUT", f"client/allocation/{request.alloc}/start", {}),
        "local-rollback": ("PUT", f"client/allocation/{request.alloc}/rollback", {}),
        "restart": ("PUT", f"client/allocation/{request.alloc}/restart", {}),
        "drain": ("PUT", f"{of_node}/drain", drain),
        "local-drain": ("PUT", f"{of_node}/drain", drain),
        "undrain": ("PUT", f"{of_node}/drain", {"DrainSpec": None, "MarkEligible": True}),
        "ineligible": ("PUT", f"{of_node}/eligibility", {"Eligibility": "ineligible"}),
        "node-purge": ("PUT", f"{of_node}/purge", None),
        "gc": ("PUT", "system/gc", None),
        "save": ("GET", "operator/snapshot", None),
        "restore": ("PUT", "operator/snapshot", None),
    }
    return calls[request.verb]


class Requester:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http
        self._snapshot = b""

    async def send(self, url: str, request: Request, job: Json | None) -> Answer:
        method, path, body = _call(request, job)
        data = self._snapshot if request.verb == "restore" else None if body is None else orjson.dumps(body)
        if data == b"":
            return Answer(Result.REFUSED, message="no snapshot has been saved")
        try:
            async with self._http.request(method, f"{url}/v1/{path}", data=data) as response:
                reply = await response.read()
        except aiohttp.ClientConnectorError:
            return Answer(Result.REFUSED, message="connection refused")
        except (aiohttp.ClientError, OSError) as error:
            return Answer(Result.UNKNOWN, message=str(error))
        answer = answer_to(request, response.status, response.headers, reply)
        if (request.verb, answer.result) == ("save", Result.DONE):
            self._snapshot = reply
        # A cut-off node's indexes are not the servers'.
        return replace(answer, index=0) if "X-Moorage-Local-View" in response.headers else answer
