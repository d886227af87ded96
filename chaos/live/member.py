"""One agent of a live cluster, and the task processes that really run beneath it."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from chaos.live.host import LiveHost
from chaos.live.init import tear_down_node
from rpc.api_client import ApiClient

MOORAGE = (sys.executable, "-P", "-m", "moorage")


class TaskProcess(NamedTuple):
    node: str
    job_id: str
    alloc_id: str
    task: str
    pid: int
    environ: dict[str, str]


class Member(LiveHost):
    """Every file named *.hcl in `config_dir` is part of its config, from its next start."""

    def __init__(
        self,
        folder: Path,
        http_address: str,
        rpc_address: str,
        environ: Mapping[str, str],
        program: Sequence[str] = MOORAGE,
    ) -> None:
        self.name, self.folder = folder.name, folder
        self.config_dir, self.data_dir = folder / "config", folder / "data"
        self.http_address, self.rpc_address = http_address, rpc_address
        self.advertised_address, self.site = rpc_address, ""
        self.url = f"http://{http_address}"
        self.api = ApiClient(self.url)
        self.config_dir.mkdir(parents=True, exist_ok=True)
        command = [*program, "agent", f"-config={self.config_dir}"]
        super().__init__(folder / "agent.log", command, {"MOORAGE_TRACEBACK": "1", **environ})

    def __repr__(self) -> str:
        return f"<{self.name} at {self.url}>"

    def tasks(self) -> list[TaskProcess]:
        """The topmost process of each task, known by the environment that it was given."""
        found: dict[tuple[str, str], TaskProcess] = {}
        for pid in self.processes():
            with contextlib.suppress(psutil.Error):
                environ = psutil.Process(pid).environ()
                alloc_id, task = environ.get("NOMAD_ALLOC_ID"), environ.get("NOMAD_TASK_NAME", "")
                if alloc_id:
                    job_id = environ.get("NOMAD_JOB_ID", "")
                    found.setdefault(
                        (alloc_id, task), TaskProcess(self.name, job_id, alloc_id, task, pid, environ)
                    )
        return list(found.values())

    def power_cut(self) -> None:
        super().power_cut()
        # Containers are their engine's children, not this machine's.
        tear_down_node(self.folder)

    def close(self) -> None:
        super().close()
        tear_down_node(self.folder)
