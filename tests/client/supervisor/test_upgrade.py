"""Taking over from the supervisor of release 0.1.0, whose modules the fixture holds, from `git archive`."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from client.interfaces.supervisor import Logs
from client.supervisor import linux, remote
from tests.client.leader import until
from tests.client.supervisor.rig import DAEMON, KEY, both_ways, rigged

OLD_CODE = Path(__file__).parent / "fixtures/supervisor-0.1.0.zip"


@contextlib.asynccontextmanager
async def old_supervisor(rig):
    """Its code is gone from the disk by the time that the test begins, as after `pip install -U`."""
    rig.supervisor.detach()
    await rig.signal_supervisor()
    code = shutil.copy(OLD_CODE, rig.folder)
    socket = rig.folder / "supervisor/socket"
    socket.unlink()
    argv = [sys.executable, "-SP", "-m", "client.supervisor", rig.state_dir.folder, rig.cgroup_parent]
    with subprocess.Popen(argv, env={"PYTHONPATH": os.pathsep.join([code, *sys.path])}) as old:
        try:
            await until(socket.exists)
            os.unlink(code)
            await rig.attach()
            yield old
        finally:
            old.kill()


async def upgrade(rig, old, matters=lambda key: False):
    upgrading = asyncio.create_task(rig.supervisor.upgrade(matters))
    await until(lambda: old.poll() is not None)
    await rig.supervisor.signal(KEY, 0)
    upgrading.cancel()
    assert linux.is_alive(rig.state_dir.owner())


@both_ways
@rigged
async def test_a_talkative_task_keeps_its_process_and_every_line(rig, containment):
    async with old_supervisor(rig) as old:
        script = "n=0; until [ -e enough ]; do seq $((n + 1)) $((n += 20000)); done; echo $n > lines; exit 3"
        await rig.lease(600)
        leader = await rig.start(script, logs=Logs(str(rig.folder), 1, 1 << 30), fenced=True)
        await upgrade(rig, old)
        assert linux.is_alive(leader)
        (rig.folder / "enough").touch()
        exit = await rig.exit()
    assert exit.code == 3 or (exit.code == -1 and not linux.tells_foreign_exits())
    lines = rig.text("t.stdout.0").splitlines()
    assert (len(lines), lines[-1]) == (int(rig.text("lines")), rig.text("lines").strip())
    assert not [path for path in (rig.folder / "supervisor").iterdir() if path.is_fifo()]


@pytest.mark.parametrize("trouble", ["the agent dies", "the old one is frozen"])
@rigged
async def test_a_fence_holds_through_the_change(rig, trouble):
    async with old_supervisor(rig) as old:
        await rig.lease(600)
        leader = await rig.start(f"{DAEMON}; exec sleep 600", fenced=True)
        daemon = await rig.daemon()
        await rig.lease(1.5)
        if trouble == "the old one is frozen":
            old.send_signal(signal.SIGSTOP)
        upgrading = asyncio.create_task(rig.supervisor.upgrade(lambda key: False))
        await until(lambda: rig.supervisor._successor)
        if trouble == "the agent dies":
            upgrading.cancel()
            rig.supervisor.detach()
        assert linux.is_alive(leader)
        await until(lambda: not linux.is_alive(leader) and not linux.is_alive(daemon), timeout_s=5)
        await until(lambda: old.poll() and rig.state_dir.entry(KEY).run.exit)
        upgrading.cancel()


@rigged
async def test_where_an_exit_code_would_be_lost_the_old_one_sees_the_task_out(rig, monkeypatch):
    monkeypatch.setattr(linux, "tells_foreign_exits", lambda: False)
    monkeypatch.setattr(remote, "_RETRY_S", 0.02)
    async with old_supervisor(rig) as old:
        await rig.start("until [ -e enough ]; do sleep 0.02; done; exit 3")
        upgrading = asyncio.create_task(upgrade(rig, old, lambda key: key == KEY))
        await asyncio.sleep(0.5)
        assert old.poll() is None
        (rig.folder / "enough").touch()
        assert (await rig.exit()).code == 3
        await upgrading
