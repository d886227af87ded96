"""The real supervisor, with real processes."""

import asyncio
import os
import pwd
import shutil
import signal
import subprocess

import psutil
import pytest
from msgspec.structs import replace

from client.errors import NodeError
from client.interfaces.host import NoLeaseError, TaskError
from client.interfaces.supervisor import TaskKey
from client.supervisor import linux, remote
from client.teardown import tear_down
from tests.client.leader import until
from tests.client.supervisor.rig import DAEMON, KEY, both_ways, rigged


@rigged
async def test_output_and_exit_code_are_kept_and_a_repeated_start_starts_nothing(rig):
    script = "echo out; echo err > /dev/stderr; ls /proc/$$/fd > fds; exit 3"
    await rig.start(script)
    assert (await rig.exit()).code == 3
    assert (await rig.supervisor.start(rig.launch(script))).exit.code == 3
    assert (rig.text("t.stdout.0"), rig.text("t.stderr.0")) == ("out\n", "err\n")
    # The shell keeps its own copy of standard output above 9.
    assert [fd for fd in rig.text("fds").split() if int(fd) < 10] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"argv": ("no-such-program",)}, 'the program "no-such-program" was not found'),
        ({"argv": ("/etc/passwd",)}, "Permission denied"),
        ({"folder": "/no/such/folder"}, "No such file or directory"),
        ({"user": "no-such-user"}, 'there is no user "no-such-user"'),
        ({"env": {"A": "\0"}}, "null byte"),
    ],
)
@rigged
async def test_a_start_that_cannot_work_says_why(rig, fields, message):
    with pytest.raises(TaskError, match=message):
        await rig.start("true", **fields)
    assert not rig.state_dir.entries()


@rigged
async def test_a_task_runs_as_its_user_where_the_agent_is_root(rig):
    if os.geteuid() != 0:
        with pytest.raises(TaskError, match="only an agent that runs as root"):
            await rig.start("id -u", user="root")
        return
    await rig.start("echo $(id -u) $(id -G) $USER > /dev/stdout", user="nobody")
    await rig.exit()
    nobody = pwd.getpwnam("nobody")
    assert rig.text("t.stdout.0") == f"{nobody.pw_uid} {nobody.pw_gid} nobody\n"


@rigged
async def test_a_program_in_the_tasks_folder_is_found_and_made_executable(rig):
    (rig.folder / "local").mkdir()
    (rig.folder / "local/tool").write_text("#!/bin/sh\npwd\n")
    await rig.start("", argv=("tool",), work_dir="/usr")
    await rig.exit()
    assert rig.text("t.stdout.0") == "/usr\n"


@rigged
async def test_a_stop_sends_the_tasks_own_signal(rig):
    await rig.start("trap 'exit 7' TERM; echo up; while :; do sleep 0.02; done", kill_signal=signal.SIGTERM)
    await until(lambda: rig.text("t.stdout.0"))
    await rig.supervisor.stop(KEY, 600)
    exit = await rig.exit()
    assert (exit.code, exit.stopped) == (7, True)


@both_ways
@rigged
async def test_a_tasks_end_ends_its_daemons_and_no_one_elses(rig, containment):
    await rig.start(f"{DAEMON}; exec sleep 600", key=TaskKey("other", "o"))
    bystander = await rig.daemon()
    (rig.folder / "daemon").unlink()
    leader = await rig.start(f"{DAEMON}; exec sleep 600")
    daemon = await rig.daemon()
    linux.send_signal(leader, signal.SIGKILL)
    assert (await rig.exit()).signal == signal.SIGKILL
    assert not linux.is_alive(daemon)
    assert linux.is_alive(bystander)


@both_ways
@pytest.mark.parametrize("trouble", ["none", "no agent", "supervisor killed", "supervisor frozen"])
@rigged
async def test_a_lease_kills_the_whole_tree(rig, containment, trouble):
    await rig.lease(600)
    leader = await rig.start(f"{DAEMON}; while :; do sleep 600 & sleep 0.05; done", fenced=True)
    daemon = await rig.daemon()
    await rig.lease(0.4)
    if trouble == "no agent":
        rig.supervisor.detach()
    elif trouble != "none":
        await rig.signal_supervisor(signal.SIGKILL if trouble == "supervisor killed" else signal.SIGSTOP)
    await until(lambda: not linux.is_alive(leader) and not linux.is_alive(daemon))
    await rig.signal_supervisor(signal.SIGCONT)
    if trouble == "no agent":
        rig.exits |= {run.key: run for run in (await rig.attach()).runs if run.exit}
    exit = await rig.exit()
    assert exit.fenced
    assert await rig.lease(600) == [KEY.alloc_id]
    with pytest.raises(NoLeaseError):
        await rig.start("true", number=2, fenced=True)


@rigged
async def test_a_fenced_task_does_not_start_without_a_lease(rig):
    with pytest.raises(NoLeaseError):
        await rig.start("true", fenced=True)


@both_ways
@rigged
async def test_a_task_and_its_logs_outlive_supervisor_and_agent(rig, containment):
    os.mkfifo(rig.folder / "go")
    leader = await rig.start("echo one; read _ < go; echo two; touch wrote; exec sleep 600")
    await until(lambda: rig.text("t.stdout.0"))
    rig.supervisor.detach()
    await rig.signal_supervisor()
    (rig.folder / "go").write_text("\n")
    await until((rig.folder / "wrote").exists)
    (run,) = (await rig.attach()).runs
    assert (run.pid, run.exit) == (leader.pid, None)
    await until(lambda: rig.text("t.stdout.0") == "one\ntwo\n")
    await rig.supervisor.stop(KEY, 600)
    assert not (await rig.exit()).vanished


@rigged
async def test_a_task_that_ends_between_two_supervisors_keeps_its_last_words(rig):
    os.mkfifo(rig.folder / "go")
    leader, owner = await rig.start("read _ < go; echo bye; exit 9"), rig.state_dir.owner()
    linux.send_signal(owner, signal.SIGSTOP)
    (rig.folder / "go").write_text("\n")
    await until(lambda: not linux.is_alive(leader))
    await rig.signal_supervisor()
    exit = await rig.exit()
    assert exit.code in ((9,) if linux.tells_foreign_exits() else (9, -1))
    assert (exit.vanished, rig.text("t.stdout.0")) == (False, "bye\n")


@rigged
async def test_an_idle_supervisor_with_no_agent_leaves_its_exits_and_goes(rig):
    leader = await rig.start("exec sleep 600")
    owner = rig.state_dir.owner()
    rig.supervisor.detach()
    await rig.signal_supervisor(signal.SIGTERM)
    linux.send_signal(leader, signal.SIGTERM)
    await until(lambda: not linux.is_alive(owner))
    (run,) = (await rig.attach()).runs
    assert (run.exit.code, run.exit.vanished) == (128 + signal.SIGTERM, False)
    await rig.supervisor.forget(KEY.alloc_id)
    assert not rig.state_dir.entries()


@both_ways
@rigged
async def test_after_a_teardown_a_stranger_with_the_same_pid_is_left_alone(rig, containment):
    leader = await rig.start(f"{DAEMON}; exec sleep 600")
    daemon, owner = await rig.daemon(), rig.state_dir.owner()
    rig.supervisor.detach()
    tear_down(rig.folder)
    assert not any(map(linux.is_alive, (leader, daemon, owner)))
    await asyncio.sleep(0.02)  # Start times have a resolution of 10 ms.
    with subprocess.Popen(["sleep", "600"]) as stranger:
        try:
            entry = rig.state_dir.entry(KEY)
            rig.state_dir.save(
                replace(entry, tree=replace(entry.tree, leader=replace(leader, pid=stranger.pid)))
            )
            (run,) = (await rig.attach()).runs
            assert run.exit.vanished
            assert stranger.poll() is None
        finally:
            stranger.kill()


@both_ways
@rigged
async def test_a_task_whose_record_is_damaged_is_killed(rig, containment):
    leader = await rig.start("exec sleep 600")
    rig.supervisor.detach()
    await rig.signal_supervisor()
    (rig.folder / "supervisor" / f"{rig.state_dir.mark(KEY)}.run").write_bytes(b"\xc1")
    assert not (await rig.attach()).runs
    assert not linux.is_alive(leader)


@rigged
async def test_deleting_the_data_folder_leaves_nothing_running(rig):
    leader, owner = await rig.start("exec sleep 600"), rig.state_dir.owner()
    rig.supervisor.detach()
    shutil.rmtree(rig.folder / "supervisor")
    await until(lambda: not linux.is_alive(leader) and not linux.is_alive(owner))


@rigged
async def test_a_newer_format_is_refused_untouched(rig):
    await rig.start("true")
    await rig.exit()
    rig.supervisor.detach()
    await until(lambda: not linux.is_alive(rig.state_dir.owner()))
    path = rig.folder / "supervisor" / f"{rig.state_dir.mark(KEY)}.run"
    rig.state_dir.save(replace(rig.state_dir.entry(KEY), format=99))
    content = path.read_bytes()
    with pytest.raises(NodeError, match="newer release"):
        await rig.attach()
    assert path.read_bytes() == content
    path.unlink()


@rigged
async def test_a_process_that_another_program_started_can_be_fenced(rig):
    with subprocess.Popen(
        ["sh", "-c", "trap '' INT; sleep 600 & echo $! > daemon; wait"], cwd=rig.folder
    ) as guest:
        try:
            child = await rig.daemon()
            await rig.lease(600)
            await rig.start("", guard_pid=guest.pid, fenced=True)
            await rig.lease(0.05)
            exit = await rig.exit()
            assert (exit.signal, exit.fenced, linux.is_alive(child)) == (signal.SIGKILL, True, False)
        finally:
            guest.kill()


async def _read_all(session) -> dict[str, bytes]:
    output = {"stdout": b"", "stderr": b""}
    while piece := await session.read():
        output[piece[0]] += piece[1]
    return output


@both_ways
@rigged
async def test_exec_has_the_tasks_environment_and_dies_with_it(rig, containment):
    await rig.start("exec sleep 600", env={"PATH": os.defpath, "WORD": "ahoy"})
    session = await rig.supervisor.exec(KEY, ["sh", "-c", "cat; echo $WORD >&2; exit 4"], tty=False, env={})
    reading = asyncio.create_task(_read_all(session))
    await session.write(b"x" * 500_000)
    session.close_stdin()
    assert await reading == {"stdout": b"x" * 500_000, "stderr": b"ahoy\n"}
    assert await session.wait() == 4
    session.close()
    session = await rig.supervisor.exec(KEY, ["sleep", "600"], tty=False, env={})
    await rig.supervisor.stop(KEY, 0)
    assert await session.wait() == 128 + signal.SIGKILL
    session.close()
    await rig.exit()
    with pytest.raises(TaskError, match="not running"):
        await rig.supervisor.exec(KEY, ["true"], tty=False, env={})


@rigged
async def test_exec_on_a_terminal_has_a_size_and_is_killed_on_close(rig):
    await rig.start("exec sleep 600")
    session = await rig.supervisor.exec(KEY, ["sh", "-c", "read _; stty size < /dev/tty"], tty=True, env={})
    session.resize(31, 97)
    await session.write(b"\n")
    assert b"31 97" in (await _read_all(session))["stdout"]
    assert await session.wait() == 0
    session.close()
    session = await rig.supervisor.exec(
        KEY, ["sh", "-c", "trap '' HUP; echo $$ > daemon; sleep 600"], tty=True, env={}
    )
    guest = await rig.daemon()
    session.close()
    await until(lambda: not linux.is_alive(guest))


@both_ways
@rigged
async def test_a_request_and_a_tasks_last_words_may_come_at_once(rig, containment):
    """Serving the request ends the run and closes its pipes, whose turn comes next."""
    os.mkfifo(rig.folder / "cue")
    leader = await rig.start("read _ < cue; echo farewell")
    supervisor = rig.state_dir.owner()
    # Asleep, so that it has no readiness left over from the start.
    await until(lambda: psutil.Process(supervisor.pid).status() == psutil.STATUS_SLEEPING)
    await rig.signal_supervisor(signal.SIGSTOP)
    await until(lambda: psutil.Process(supervisor.pid).status() == psutil.STATUS_STOPPED)
    request = asyncio.create_task(rig.supervisor.set_leases({}))
    await asyncio.sleep(0)
    (rig.folder / "cue").write_text("\n")
    await until(lambda: not linux.is_alive(leader))
    await rig.signal_supervisor(signal.SIGCONT)
    await request
    assert (await rig.exit()).code == 0
    await rig.supervisor.forget(KEY.alloc_id)
    assert (rig.text("supervisor/log"), rig.text("t.stdout.0")) == ("", "farewell\n")
    assert rig.state_dir.owner() == supervisor


POLITE = "trap 'exit 0' TERM; echo up; while :; do sleep 0.02; done"


@pytest.mark.parametrize("first", ["supervisor", "systemd", "agent stays", "no shutdown"])
@rigged
async def test_an_exit_is_put_down_to_a_shutdown_only_if_there_was_one(rig, first, monkeypatch):
    leader, owner = await rig.start(POLITE), rig.state_dir.owner()
    await until(lambda: rig.text("t.stdout.0"))
    if first == "systemd":
        (rig.folder / "systemctl").write_text("#!/bin/sh\necho stopping; exit 1\n")
        (rig.folder / "systemctl").chmod(0o755)
        monkeypatch.setenv("PATH", str(rig.folder))
        monkeypatch.setattr(remote, "_SYSTEMD_FOLDER", str(rig.folder))
    if first != "agent stays":
        rig.supervisor.detach()
        await asyncio.sleep(0)
    if first in ("supervisor", "agent stays"):
        await rig.signal_supervisor(signal.SIGTERM)
    linux.send_signal(leader, signal.SIGTERM)
    await until(lambda: KEY in rig.exits or not linux.is_alive(owner))
    exit = rig.state_dir.entry(KEY).run.exit
    assert (exit.code, exit.at_shutdown) == (0, first in ("supervisor", "systemd"))
