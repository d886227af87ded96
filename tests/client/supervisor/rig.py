"""A real supervisor in a folder of its own, with a test in the agent's place."""

import asyncio
import functools
import inspect
import os
import signal
from pathlib import Path

import pytest
from msgspec.structs import replace

from client.interfaces.supervisor import Launch, Lease, Logs, Run, TaskKey
from client.supervisor import linux
from client.supervisor.cgroups import find_cgroup_parent
from client.supervisor.remote import RemoteSupervisor
from client.supervisor.state_dir import StateDir
from client.teardown import tear_down
from tests.client.leader import until

KEY = TaskKey("alloc", "t")
# Leaves its session, its parent and its environment, and ignores the polite signals.
DAEMON = """trap '' INT TERM; (setsid env -i /bin/sh -c 'echo $$ > daemon; exec /bin/sleep 600' &)"""


class Rig:
    def __init__(self, folder: Path, cgroup_parent: str) -> None:
        self.folder, self.cgroup_parent = folder, cgroup_parent
        self.state_dir = StateDir(str(folder / "supervisor"))
        self.exits: dict[TaskKey, Run] = {}
        self.expired: list[str] = []

    async def attach(self):
        self.supervisor = RemoteSupervisor(self.folder / "supervisor", self.cgroup_parent)
        return await self.supervisor.attach(
            lambda run: self.exits.update({run.key: run}), self.expired.append
        )

    def launch(self, script: str, **fields) -> Launch:
        logs = Logs(str(self.folder), max_files=10, max_file_bytes=1 << 20)
        launch = Launch(KEY, 1, signal.SIGINT, argv=("sh", "-c", script), folder=str(self.folder), logs=logs)
        return replace(launch, **{"env": {"PATH": os.defpath}, **fields})

    async def start(self, script: str, **fields) -> linux.Process:
        run = await self.supervisor.start(self.launch(script, **fields))
        return self.state_dir.entry(run.key).tree.leader

    async def exit(self, key: TaskKey = KEY):
        await until(lambda: key in self.exits)
        return self.exits[key].exit

    def text(self, name: str) -> str:
        return linux.read(str(self.folder / name)).decode()

    async def daemon(self) -> linux.Process:
        await until(lambda: self.text("daemon").endswith("\n"))
        return linux.stat(int(self.text("daemon"))).process

    async def signal_supervisor(self, number: int = signal.SIGKILL) -> None:
        owner = self.state_dir.owner()
        linux.send_signal(owner, number)
        if number == signal.SIGKILL:
            await until(lambda: not linux.is_alive(owner))

    async def lease(self, seconds: float, kill_timeout_s: float = 0.1):
        lease = Lease(linux.now_s() + seconds, {KEY.task: kill_timeout_s})
        return await self.supervisor.set_leases({KEY.alloc_id: lease})


def rigged(test):
    """Runs an async test whose first argument is a `Rig`, with cgroups if it names `containment` so."""

    @functools.wraps(test)
    def run(tmp_path, **arguments) -> None:
        cgroup_parent = "" if arguments.get("containment") == "subreaper" else find_cgroup_parent()
        if arguments.get("containment") == "cgroup" and not cgroup_parent:
            pytest.skip("this user cannot make cgroups")
        rig = Rig(tmp_path, cgroup_parent)

        async def main() -> None:
            await rig.attach()
            try:
                await test(rig, **arguments)
            finally:
                rig.supervisor.detach()

        try:
            asyncio.run(main())
        finally:
            tear_down(tmp_path)

    signature = inspect.signature(test)
    first, *others = signature.parameters.values()
    run.__signature__ = signature.replace(parameters=[first.replace(name="tmp_path"), *others])
    return run


both_ways = pytest.mark.parametrize("containment", ["cgroup", "subreaper"])
