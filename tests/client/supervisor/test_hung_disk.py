"""No fence waits for a disk. Opening a pipe that has nobody at its other end hangs as a dead disk does."""

import asyncio
import os
import signal
import time

import pytest

from client.interfaces.host import NoLeaseError
from client.interfaces.supervisor import TaskKey
from client.supervisor import linux, remote
from tests.client.leader import until
from tests.client.supervisor.rig import DAEMON, KEY, both_ways, rigged

OTHER = TaskKey(KEY.alloc_id, "other")


def hang(rig, name):
    path = rig.folder / "supervisor" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    os.mkfifo(path)
    return path


@both_ways
@rigged
async def test_the_supervisor_renews_and_kills_while_its_disk_hangs(rig, containment, monkeypatch):
    monkeypatch.setattr(remote, "_TIMEOUT_TICKS", 2)
    await rig.lease(600)
    leader = await rig.start(f"{DAEMON}; exec sleep 600", fenced=True)
    daemon, owner = await rig.daemon(), rig.state_dir.owner()
    for key in (KEY, OTHER):
        hang(rig, f"{rig.state_dir.mark(key)}.run.unfinished")
    hang(rig, "leases.unfinished")
    hang(rig, f"containers/{KEY.alloc_id}/0.ticket")
    stuck = asyncio.create_task(rig.start("true", key=OTHER, fenced=True))
    for _ in range(3):
        assert await rig.lease(600) == []
    if containment == "cgroup":
        # Long enough for an agent to give up on a supervisor that says nothing.
        await asyncio.sleep(3.2)
    await rig.lease(0.2)
    rig.supervisor.detach()
    await until(lambda: not linux.is_alive(leader) and not linux.is_alive(daemon), timeout_s=5)
    assert linux.is_alive(owner) and not stuck.done()
    stuck.cancel()
    (rig.folder / f"supervisor/containers/{KEY.alloc_id}/0.ticket").unlink()


@both_ways
@rigged
async def test_the_agent_kills_while_its_loop_and_its_disk_hang(rig, containment):
    await rig.lease(600)
    leader = await rig.start(f"{DAEMON}; exec sleep 600", fenced=True)
    daemon = await rig.daemon()
    pipes = hang(rig, f"{rig.state_dir.mark(KEY)}.run"), hang(rig, f"containers/{KEY.alloc_id}/0.ticket")
    try:
        await rig.lease(0.3)
        await rig.signal_supervisor(signal.SIGSTOP)
        give_up_s = linux.now_s() + 5
        while linux.is_alive(leader) or linux.is_alive(daemon):
            assert linux.now_s() < give_up_s
            time.sleep(0.01)
    finally:
        for pipe in pipes:
            release = os.open(pipe, os.O_RDWR)
            pipe.unlink()
            os.close(release)


@rigged
async def test_a_start_that_the_disk_held_up_past_its_lease_runs_nothing(rig):
    await rig.lease(0.3)
    record = hang(rig, f"{rig.state_dir.mark(KEY)}.run.unfinished")
    start = asyncio.create_task(rig.start("touch ran", fenced=True))
    await until(lambda: rig.expired)
    await asyncio.to_thread(record.read_bytes)
    with pytest.raises(NoLeaseError):
        await start
    assert not (rig.folder / "ran").exists() and not rig.state_dir.entries()


@pytest.mark.parametrize("replaced", ["agent", "supervisor"])
@rigged
async def test_renewals_that_never_reached_the_disk_still_count(rig, replaced):
    await rig.lease(1)
    leader = await rig.start("exec sleep 600", fenced=True)
    await until(rig.state_dir.leases)
    stale_s = rig.state_dir.leases()[KEY.alloc_id].deadline_s
    hang(rig, "leases.unfinished")
    await rig.lease(600)
    await asyncio.sleep(stale_s + 0.3 - linux.now_s())
    if replaced == "agent":
        rig.supervisor.detach()
        await rig.attach()
    else:
        await rig.signal_supervisor()
    await rig.supervisor.signal(KEY, 0)
    await asyncio.sleep(0.3)
    assert linux.is_alive(leader) and not rig.expired
