"""Limits on a real kernel, and the files of cgroup v2 in a made-up tree."""

import os
import sys

import pytest

from client.interfaces.supervisor import Limits
from client.supervisor import cgroups, linux
from tests.client.leader import until
from tests.client.supervisor.rig import KEY, rigged

HOG = f"exec {sys.executable} -S -c 'b\"x\" * (64 << 20)'"
limited = pytest.mark.skipif(
    "memory" not in cgroups.limiting_parents(cgroups.find_cgroup_parent()), reason="no memory cgroup to write"
)


@limited
@pytest.mark.parametrize(
    ("memory_mb", "code", "out_of_memory"), [(32, 137, True), (128, 0, False), (0, 0, False)]
)
@rigged
async def test_a_task_past_its_memory_is_killed_and_says_why(rig, memory_mb, code, out_of_memory):
    await rig.start(HOG, limits=Limits(100, memory_mb << 20))
    exit = await rig.exit()
    assert (exit.code, exit.out_of_memory) == (code, out_of_memory)
    assert not any(map(os.path.exists, rig.state_dir.entry(KEY).tree.cgroups))


@limited
@rigged
async def test_a_plain_kill_is_no_oom_kill(rig):
    await rig.start("kill -9 $$", limits=Limits(100, 32 << 20))
    exit = await rig.exit()
    assert (exit.code, exit.out_of_memory) == (137, False)


@limited
@rigged
async def test_a_command_in_a_task_shares_its_limits_and_environment_under_a_new_supervisor(rig):
    leader = await rig.start("exec sleep 600", limits=Limits(100, 32 << 20), env={"WORD": "secret"})
    assert linux.read(f"/proc/{leader.pid}/oom_score_adj") == b"500\n"
    assert not any(b"secret" in file.read_bytes() for file in (rig.folder / "supervisor").glob("*.run"))
    old = rig.state_dir.owner()
    await rig.signal_supervisor()
    await until(lambda: rig.state_dir.owner() != old)
    await rig.lease(60)
    session = await rig.supervisor.exec(KEY, ["sh", "-c", f"echo $WORD; {HOG}"], False, {"WORD": "secret"})
    assert await session.read() == ("stdout", b"secret\n")
    assert await session.wait() == 137
    session.close()


def cgroup(path, *, controllers="cpu memory pids", handed_down="", members=""):
    path.mkdir(parents=True, exist_ok=True)
    files = {
        "cgroup.controllers": controllers,
        "cgroup.subtree_control": handed_down,
        "cgroup.procs": members,
    }
    for name, text in files.items():
        (path / name).write_text(text)
    return str(path)


def test_a_units_own_cgroup_never_hands_down_controllers(tmp_path):
    top = cgroup(tmp_path, controllers="", handed_down="memory")
    unit = cgroup(tmp_path / "moorage.service", members=str(os.getpid()))
    assert cgroups.delegating_cgroup(top, unit) == top
    assert (tmp_path / "moorage.service/cgroup.subtree_control").read_text() == ""


def test_a_unit_with_a_subgroup_keeps_its_tasks(tmp_path):
    unit = cgroup(tmp_path / "moorage.service", controllers="", handed_down="memory")
    assert cgroups.delegating_cgroup(cgroup(tmp_path), cgroup(tmp_path / "moorage.service/agent")) == unit


def test_limits_in_version_2(tmp_path):
    task = cgroup(tmp_path / "task")
    names = ("cpu.weight", "memory.max", "memory.swap.max")
    for name in names:
        (tmp_path / "task" / name).touch()
    cgroups.limit({"cpu": task, "memory": task}, Limits(500, 1 << 20))
    assert [(tmp_path / "task" / name).read_text() for name in names] == ["50", "1048576", "0"]
    (tmp_path / "task/memory.events").write_text("oom 1\noom_kill 1\n")
    assert cgroups.ran_out_of_memory([task])
