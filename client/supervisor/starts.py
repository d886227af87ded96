"""Starting a task, or a command inside one. The loop forks, and threads do all that may wait for a disk."""

import contextlib
import os
import socket
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from client.interfaces.supervisor import Launch, Run, TaskKey
from client.supervisor import cgroups, isolation, linux, wire
from client.supervisor.linux import Process
from client.supervisor.logs import LogPump, open_pumps
from client.supervisor.loop import Loop
from client.supervisor.runs import LiveRun, RunManager
from client.supervisor.spawn import Child, Program, SpawnError
from client.supervisor.state_dir import FORMAT, Entry, StateDir
from client.supervisor.tree import Tree

_ERROR_TIMEOUT_S = 5


class Starter:
    def __init__(self, state_dir: StateDir, loop: Loop, runs: RunManager) -> None:
        self._state_dir, self._loop, self._runs, self._disk = state_dir, loop, runs, runs.disk
        self._starting: set[TaskKey] = set()

    async def start(self, launch: Launch, wanted: Callable[[], bool]) -> Run | None:
        """None if it has no lease, or is no longer `wanted`. Raises SpawnError or OSError."""

        def allowed() -> bool:
            return wanted() and self._runs.may_start(launch)

        await self._loop.until(lambda: launch.key not in self._starting)
        if run := self._runs.known(launch):
            return run
        if not allowed():
            return None
        self._starting.add(launch.key)
        try:
            return await (self._guard(launch) if launch.guard_pid else self._spawn(launch, allowed))
        finally:
            self._starting.remove(launch.key)

    async def exec(self, request: wire.Exec, stdio: Sequence[int], ended: Callable[[int], None]) -> Process:
        not_running = SpawnError(f'the task "{request.key.task}" is not running')
        live = self._runs.live.get(request.key)
        if live is None or live.exit or live.entry.launch.guard_pid:
            raise not_running
        launch, tree = live.entry.launch, live.entry.tree
        launch = replace(launch, argv=request.argv, env=launch.env or request.env)
        program = await self._disk.run(Program, launch, tree.mark)
        if live.exit:
            raise not_running
        with contextlib.closing(Child(program, stdio, tree.holder, tty=request.tty)) as child:
            if not cgroups.join(tree.cgroups, child.process.pid):
                raise SpawnError(f"cannot join the task's cgroup {tree.cgroup}")
            live.guests[child.process] = ended
            child.release(adopt_orphans=not tree.cgroup)
            await self._disk.run(child.wait_for_exec)
        return child.process

    async def _guard(self, launch: Launch) -> Run:
        found = linux.stat(launch.guard_pid)
        # One that has gone already gets its exit at the next tick.
        leader = found.process if found else Process(launch.guard_pid, 0)
        entry = self._entry(launch, Tree(self._state_dir.mark(launch.key), leader))
        await self._disk.run(self._state_dir.save, entry)
        self._runs.adopt(LiveRun(entry), watched=True)
        return entry.run

    async def _spawn(self, launch: Launch, allowed: Callable[[], bool]) -> Run | None:
        mark = self._state_dir.mark(launch.key)
        program, pumps, stdio = await self._disk.run(self._prepare, launch, mark)
        tree, live, run = Tree(mark, cgroup=self._runs.cgroup(mark)), None, None
        try:
            with contextlib.ExitStack() as cleanup:
                if launch.isolation:
                    tree, to_holder = await self._start_holder(launch, tree, cleanup)
                child = cleanup.enter_context(contextlib.closing(Child(program, stdio, tree.holder)))
                tree = await self._disk.run(self._confine, launch, replace(tree, leader=child.process))
                if not linux.is_alive(child.process):
                    # Its complaint, if it left one.
                    await self._disk.run(child.wait_for_exec)
                    raise OSError("the task was killed as it started")
                live = LiveRun(self._entry(launch, tree), pumps, starting=True)
                self._runs.watch(live)
                await self._disk.run(self._state_dir.save, live.entry)
                if allowed():
                    if tree.holder:
                        # The task's death takes its holder along, and its complaint says more.
                        with contextlib.suppress(BrokenPipeError):
                            to_holder.sendall(isolation.READY)
                    self._runs.publish(live)
                    child.release(adopt_orphans=not tree.cgroup)
                    await self._disk.run(child.wait_for_exec)
                    run, live.starting = live.entry.run, False
        finally:
            for fd in dict.fromkeys(stdio):
                os.close(fd)
            if run is None:
                await self._disk.run(self._undo, tree, pumps)
                if live:
                    self._runs.withdraw(live)
        if live and run:
            self._runs.carry_logs(live)
        return run

    async def _start_holder(
        self, launch: Launch, tree: Tree, cleanup: contextlib.ExitStack
    ) -> tuple[Tree, socket.socket]:
        """Of the task's namespaces. Until it is answered on the socket, it ends when that is closed."""
        assert launch.isolation
        own = replace(
            launch, argv=launch.isolation.argv, env={}, folder="/", work_dir="", user="", isolation=None
        )
        program = await self._disk.run(Program, own, tree.mark)
        ours, theirs = map(cleanup.enter_context, socket.socketpair())
        with theirs:
            child = Child(program, [theirs.fileno()] * 3)
        with contextlib.closing(child):
            tree = await self._disk.run(self._confine, launch, replace(tree, leader=child.process))
            child.release(adopt_orphans=False)
            await self._disk.run(child.wait_for_exec)
        return replace(tree, holder=await self._disk.run(self._await_holder, tree, ours)), ours

    def _await_holder(self, tree: Tree, from_holder: socket.socket) -> Process:
        said = from_holder.recv(4096)
        for found in (linux.stat(member.pid) for member in tree.members()):
            if said == isolation.READY and found and tree.leader and found.parent == tree.leader.pid:
                return found.process
        # An error comes in pieces, and a kill would cut it short.
        from_holder.settimeout(_ERROR_TIMEOUT_S)
        with contextlib.suppress(OSError):
            while piece := from_holder.recv(4096):
                said += piece
        tree.kill_and_wait(timeout_s=1)
        raise OSError(f"cannot isolate the task: {said.decode(errors='replace').strip() or 'bwrap died'}")

    def _prepare(self, launch: Launch, mark: str) -> tuple[Program, list[LogPump], list[int]]:
        """With the task's standard input, output and error."""
        if (cgroup := self._runs.cgroup(mark)) and os.path.isdir(cgroup):
            self._runs.kill_leftovers(mark)
        with contextlib.ExitStack() as undo:
            pumps = open_pumps(self._state_dir, launch, mark)
            for pump in pumps:
                undo.callback(pump.close)
            program = Program(launch, mark)
            stdio = [os.open(os.devnull, os.O_RDWR)] * 3
            undo.callback(os.close, stdio[0])
            for index, pump in enumerate(pumps, 1):
                stdio[index] = pump.open_for_task()
                undo.callback(os.close, stdio[index])
            undo.pop_all()
        return program, pumps, stdio

    def _confine(self, launch: Launch, tree: Tree) -> Tree:
        """In a thread, since the kernel takes many milliseconds to move a process."""
        assert tree.leader
        leader, pid = tree.leader, tree.leader.pid
        if not (tree.cgroup and cgroups.join([tree.cgroup], pid)):
            if launch.isolation:
                raise OSError("cannot isolate the task: it could not join a cgroup")
            return replace(tree, cgroup="")
        if launch.limits is None:
            return tree
        limiting = self._runs.limiting_cgroups(tree.mark)
        tree = replace(tree, limiting=tuple(sorted(set(limiting.values()) - {tree.cgroup})))
        try:
            cgroups.limit(limiting, launch.limits)
            if not cgroups.join(tree.limiting, pid) and linux.is_alive(leader):
                raise OSError("it could not join its cgroups")
        except OSError as error:
            tree.kill_and_wait(timeout_s=1)
            raise OSError(f"cannot limit the task's memory and CPU: {error}") from None
        return tree

    def _undo(self, tree: Tree, pumps: list[LogPump]) -> None:
        tree.kill_and_wait(timeout_s=1)
        for pump in pumps:
            pump.close()
        self._state_dir.remove(tree.mark)

    def _entry(self, launch: Launch, tree: Tree) -> Entry:
        assert tree.leader
        run = Run(
            launch.key, launch.number, tree.leader.pid, time.time_ns(), launch.handle, None, launch.address
        )
        return Entry(FORMAT, self._state_dir.boot_id, launch, run, tree)
