"""The whole agent on the real machine, over a real socket."""

import asyncio
import contextlib
import os
import random
import socket
from pathlib import Path

from aiohttp import web
from msgspec.structs import replace

from client.agent import NodeAgent
from client.host import fingerprint
from client.host.checks import probe
from client.host.local import LocalHost
from client.teardown import tear_down
from fsm.disk import FolderDisk
from fsm.records.alloc import AssignedPort
from fsm.records.job import Check, EphemeralDisk, Group, JobType, Task
from fsm.world import SystemClock, World
from jobspec.config import AgentConfig, ClientConfig
from rpc.link.websocket import WebSocketNetwork
from tests.client.leader import Leader, until


def shell(script: str, **fields) -> Task:
    return Task("t", "raw_exec", config={"command": "/bin/sh", "args": ["-c", script]}, **fields)


@contextlib.asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


class Site:
    def __init__(self, folder: Path) -> None:
        self.folder, self.leader = folder, Leader(heartbeat_s=5)
        self._listener = socket.create_server(("127.0.0.1", 0))
        servers = (f"127.0.0.1:{self._listener.getsockname()[1]}",)
        # The machine's own Docker engine is none of this test's business.
        plugins = {"raw_exec": {"enabled": True}, "docker": {"endpoint": f"unix://{folder}/no-engine"}}
        settings = ClientConfig(servers, meta={"rack": "r7"}, network_interface="lo", plugins=plugins)
        self._config = AgentConfig("n1", str(folder), client=settings)

    def run(self, scenario) -> None:
        async def main() -> None:
            self._network = WebSocketNetwork(self._listener, {})
            async with running(self._network.serve(self.leader.accept)):
                await scenario()
                await self._network.close()

        try:
            asyncio.run(main())
        finally:
            tear_down(self.folder)

    @contextlib.asynccontextmanager
    async def agent(self):
        with contextlib.closing(FolderDisk(self.folder / "client")) as disk:
            world = World(SystemClock(), random.Random(), disk, self._network)
            agent = NodeAgent(self._config, world, LocalHost(self._config))
            async with running(agent.run()):
                await until(lambda: agent.connected)
                yield agent

    def stdout(self, alloc_id: str) -> str:
        path = self.folder / "alloc" / alloc_id / "alloc/logs/t.stdout.0"
        return path.read_text() if path.exists() else ""


def test_a_task_gets_nomads_environment_and_none_of_the_agents_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_PASSWORD", "hunter2")
    site = Site(tmp_path)
    env = {"WHERE": "${meta.rack} ${node.unique.name} ${NOMAD_PORT_my-http}", "MOORAGE_FENCING_TOKEN": "999"}
    task = Task("t", "raw_exec", config={"command": "env", "args": ["ARG=${WHERE} $${HOME}"]}, env=env)

    async def scenario() -> None:
        async with site.agent():
            ports = (AssignedPort("my-http", 2345, to=80, host_ip="::1"),)
            alloc = site.leader.place(Group("g", (task,), meta={"my-key": "v"}), JobType.BATCH, ports=ports)
            assert await site.leader.ended(alloc) == ("complete", "exited")
        seen = dict(line.split("=", 1) for line in site.stdout(alloc).splitlines())
        expected = {
            "ARG": "r7 n1 80 ${HOME}",
            "MOORAGE_FENCING_TOKEN": "41",
            "NOMAD_ADDR_my_http": "[::1]:2345",
            "NOMAD_ALLOC_ID": alloc,
            "NOMAD_ALLOC_NAME": "web.g[0]",
            "NOMAD_HOST_PORT_my_http": "2345",
            "NOMAD_META_MY_KEY": "v",
            "NOMAD_META_my_key": "v",
            "NOMAD_SECRETS_DIR": f"{tmp_path}/alloc/{alloc}/t/secrets",
        }
        assert {name: seen.get(name) for name in expected} == expected
        assert "hunter2" not in seen.values()
        assert os.stat(seen["NOMAD_SECRETS_DIR"]).st_mode & 0o777 == 0o700

    site.run(scenario)


def test_a_task_outlives_its_agent_but_only_returns_from_a_teardown(tmp_path):
    site = Site(tmp_path)

    async def scenario() -> None:
        async with site.agent():
            alloc = site.leader.place(Group("g", (shell("echo $$; exec sleep 600"),)))
            await until(lambda: site.stdout(alloc))
        async with site.agent() as agent:
            assert (await agent.alloc_usage(alloc))["t"].rss_bytes > 0
            assert site.leader.hello.allocs[alloc].phase == "running"
            assert len(site.stdout(alloc).split()) == 1
        tear_down(tmp_path)
        async with site.agent():
            await until(lambda: len(site.stdout(alloc).split()) == 2)
            site.leader.forget(alloc)
            await until(lambda: not os.listdir(tmp_path / "alloc"))

    site.run(scenario)


def test_a_sticky_disk_passes_to_the_successor(tmp_path):
    site = Site(tmp_path)
    script = "echo x >> local/a; echo y >> ../alloc/data/b; cat local/a ../alloc/data/b; exec sleep 600"
    sticky = Group("g", (shell(script),), ephemeral_disk=EphemeralDisk(sticky=True))

    async def scenario() -> None:
        async with site.agent():
            first = site.leader.place(sticky)
            await until(lambda: site.stdout(first) == "x\ny\n")
            site.leader.stop(first)
            second = site.leader.place(sticky, previous_id=first)
            await until(lambda: site.stdout(second) == "x\nx\ny\ny\n")

    site.run(scenario)


def test_raw_exec_is_off_unless_enabled(tmp_path):
    assert "raw_exec" not in LocalHost(AgentConfig("n1", str(tmp_path), client=ClientConfig())).drivers


def test_the_machine_is_measured(tmp_path):
    total = fingerprint.fingerprint(tmp_path).total
    assert min(total.cpu, total.memory_mb, fingerprint.host_stats(tmp_path)["Memory"]["Total"]) > 0


def test_http_and_tcp_probes():
    async def handle(request):
        return web.Response(status=200 if request.headers.get("X-Word") == "ahoy" else 503, text="who?")

    async def main() -> None:
        runner = web.ServerRunner(web.Server(handle))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        host, port = runner.addresses[0]
        http, tcp = Check(type="http", path="/health"), Check(type="tcp")
        refused = await probe(http, host, port)
        assert (refused.passing, refused.status_code, refused.output) == (False, 503, "who?")
        assert (await probe(replace(http, header={"X-Word": ("ahoy",)}), host, port)).passing
        assert (await probe(tcp, host, port)).passing
        await runner.cleanup()
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            assert not (await probe(tcp, *closed.getsockname())).passing

    asyncio.run(main())
