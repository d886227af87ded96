"""Write load over HTTP, in which every acknowledged write can be shown to have been kept, once.

Each writer owns a job, and numbers its writes in the job's meta. A write is conditional on the one
before it, so the job's version counts the writes applied, and a gap or a repeat cannot hide.
"""

import random
import threading
import time
from collections.abc import Sequence
from typing import Any, Self

from rpc.api_client import ApiClient, ApiError

_RETRY_S = 0.02


class Writers:
    """They write for as long as a `with` block lasts, to any of the servers."""

    def __init__(self, apis: Sequence[ApiClient], count: int) -> None:
        self.violations: list[str] = []
        # For each acknowledged write, when it was sent and when it was answered.
        self.times: list[tuple[float, float]] = []
        self.allowed = threading.Event()
        self._apis, self._stopping = list(apis), False
        self._known = {f"writer-{number}": -1 for number in range(count)}
        self._threads = [threading.Thread(target=self._write_on, args=(job,)) for job in self._known]

    def __enter__(self) -> Self:
        self.allowed.set()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self.allowed.set()
        for thread in self._threads:
            thread.join()

    def verify(self, api: ApiClient) -> None:
        """After the `with` block."""
        for job_id in self._known:
            self._read(api, job_id)

    def _write_on(self, job_id: str) -> None:
        chance = random.Random(job_id)
        modify_index: int | None = 0
        while self.allowed.wait() and not self._stopping:
            api = chance.choice(self._apis)
            try:
                if modify_index is None:
                    modify_index = self._read(api, job_id)
                modify_index = self._write(api, job_id, modify_index)
            except ApiError:
                modify_index = None
                time.sleep(_RETRY_S)

    def _write(self, api: ApiClient, job_id: str, modify_index: int) -> int:
        number, sent_at = self._known[job_id] + 1, time.monotonic()
        body = {"Job": _job(job_id, number), "EnforceIndex": True, "JobModifyIndex": modify_index}
        reply = api.put("/v1/jobs", body)
        self._known[job_id] = number
        self.times.append((sent_at, time.monotonic()))
        return int(reply["JobModifyIndex"])

    def _read(self, api: ApiClient, job_id: str) -> int:
        try:
            job = api.get(f"/v1/job/{job_id}")
        except ApiError as error:
            if error.status != 404:
                raise
            job = {"Meta": {"number": -1}, "Version": -1, "JobModifyIndex": 0}
        known, number = self._known[job_id], int(job["Meta"]["number"])
        # One more than is known is the write whose answer was lost.
        if number not in (known, known + 1):
            self.violations.append(f"R1: {job_id} had reached write {known}, and a read shows {number}")
        if job["Version"] != number:
            self.violations.append(f"{job_id} is at version {job['Version']} after write {number}")
        self._known[job_id] = number
        return int(job["JobModifyIndex"])


def _job(job_id: str, number: int) -> dict[str, Any]:
    task = {"Name": "idle", "Driver": "raw_exec", "Config": {"command": "/bin/true"}}
    group = {"Name": "idle", "Count": 0, "Update": {"MaxParallel": 0}, "Tasks": [task]}
    return {"ID": job_id, "Meta": {"number": str(number)}, "TaskGroups": [group]}
