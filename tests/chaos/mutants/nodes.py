"""Bugs in a task's life, its sticky disk, and the machine and link beneath it."""

import dataclasses

from msgspec.structs import replace

from client.allocs import lifecycle, recovery, task_runner
from client.allocs.addresses import AddressFollower
from client.allocs.disk_pressure import DiskPressure
from client.allocs.local_alloc import LocalAlloc
from client.allocs.roles import is_sidecar
from client.link import dialer, session
from client.link.timeouts import ReplyTimeout
from client.state import tables
from fsm.records.alloc import Alloc
from rpc.link.protocol import REPLY_TIMEOUT_S
from rpc.link.window import SendWindow
from rpc.server.nodes import heartbeats, jobs
from scheduler import gc
from scheduler.planning.sticky import StickyDisk
from tests.chaos.mutants.registry import mutant, wrap


@mutant(
    "I14",
    """
    cluster servers=1 nodes=2
    0s  run web count=2 service=true peers=true linger=2s
    5s  heal
    """,
    needs="peers=",
)
def a_restart_for_the_catalog_changes_the_catalog(monkeypatch):
    monkeypatch.setattr(lifecycle, "keeps_listing", lambda *_: False)


@mutant(
    "Order",
    """
    cluster servers=1 nodes=2
    0s  run web helper=prestart lost_after=1h
    6s  reboot holder:web for=1s
    15s heal
    """,
    needs="helper=prestart",
)
def a_reboot_skips_prestart_tasks(monkeypatch):
    monkeypatch.setattr(lifecycle, "_must_run_again", lambda *_: False)
    monkeypatch.setattr(lifecycle, "_lets_main_start", lambda task: task.dead or is_sidecar(task.task))


@mutant(
    "I15",
    """
    cluster servers=1 nodes=2
    0s   run web disk=sticky linger=1.5s
    6s   update web
    6.6s update web
    15s  heal
    """,
    needs="disk=(sticky|migrate)",
)
def a_disk_is_looked_for_only_in_the_last_copy(monkeypatch):
    monkeypatch.setattr(Alloc, "took_disk", True)


@mutant(
    "I15",
    """
    cluster servers=1 nodes=2
    0s  run web disk=sticky
    5s  scale web count=0
    9s  gc
    12s scale web count=1
    18s heal
    """,
    needs="disk=(sticky|migrate)",
)
def the_disks_of_stopped_copies_are_collected(monkeypatch):
    monkeypatch.setattr(gc, "keeps_a_disk", lambda *_: False)


@mutant(
    "Disk",
    """
    cluster servers=1 nodes=2
    0s  run web
    4s  full-disk holder:web for=40s
    50s heal
    """,
    needs="full-disk",
)
def a_node_says_nothing_of_its_full_disk(monkeypatch):
    async def silent(self, changed):
        pass

    monkeypatch.setattr(DiskPressure, "run", silent)


@mutant(
    "I16",
    """
    cluster servers=1 nodes=1
    0s  run web port=7700 service=true
    5s  readdress n1
    30s heal
    """,
    needs="port=",
)
def a_task_keeps_an_address_that_has_gone(monkeypatch):
    @wrap(monkeypatch, AddressFollower, "__init__")
    def _(original, follower, local, restart):
        original(follower, local, lambda reason: None)


@mutant(
    "I15",
    """
    cluster servers=1 nodes=2
    0s  run web disk=sticky
    5s  drain holder:web deadline=1s
    12s heal
    """,
    needs="disk=(sticky|migrate)",
)
def a_sticky_copy_starts_empty_on_another_node_in_silence(monkeypatch):
    @wrap(monkeypatch, StickyDisk, "attach")
    def _(original, *args):
        return replace(original(*args), disk_loss="")

    @wrap(monkeypatch, LocalAlloc, "observe")
    def _(original, local, **changes):
        original(local, **changes | {"disk_loss": ""})


@mutant(
    "Order",
    """
    cluster servers=1 nodes=1
    0s run web helper=sidecar linger=1s
    4s restart web all_tasks=true
    9s heal
    """,
    needs="all_tasks=",
)
def a_restart_stops_sidecars_with_the_main_task(monkeypatch):
    @wrap(monkeypatch, lifecycle, "_may_stop")
    def _(original, alloc, task):
        return not alloc.record.ending or original(alloc, task)


@mutant(
    "I9",
    """
    cluster servers=1 nodes=1
    0s  run report type=batch count=4 run=20s
    4s  reboot n1 for=1s
    10s heal
    """,
    needs="reboot",
)
def an_exit_at_shutdown_passes_for_the_tasks_own(monkeypatch):
    monkeypatch.setattr(recovery, "ended_with_machine", lambda run, rebooted: run.exit and run.exit.vanished)

    @wrap(monkeypatch, lifecycle, "outcome_of_exit")
    def _(original, alloc, task, code):
        run = replace(task.run, exit=replace(task.run.exit, at_shutdown=False))
        return original(alloc, dataclasses.replace(task, run=run), code)


@mutant(
    "I4",
    """
    cluster servers=1 nodes=1
    0s  run web lost_after=1h linger=1h kill_timeout=5s
    4s  blackhole n1
    5s  local-stop web
    6s  power-cut n1 for=1s
    20s heal
    """,
    needs="power-cut|reboot| kill ",
)
def a_crash_keeps_a_start_and_loses_its_stop(monkeypatch):
    @wrap(monkeypatch, tables, "put_alloc")
    def _(original, record, digest):
        return original(record if record.observed.dead else replace(record, ending=None), digest)


@mutant(
    "Disk",
    """
    cluster servers=1 nodes=1
    0s  run web
    4s  full-disk n1 for=30s
    6s  stop web
    35s heal
    """,
    needs="full-disk",
)
def a_stop_waits_for_a_full_disk(monkeypatch):
    monkeypatch.setattr(task_runner, "DISK_WAIT_S", 1e6)


@mutant(
    "I9",
    """
    cluster servers=1 nodes=1 heartbeat=1s grace=10s
    0s  run web
    1s  2g n1
    90s heal
    """,
    needs="satellite|2g|congested",
)
def a_links_timeouts_ignore_its_round_trip(monkeypatch):
    monkeypatch.setattr(ReplyTimeout, "limit_s", lambda _, beat_s: min(beat_s, REPLY_TIMEOUT_S))
    monkeypatch.setattr(ReplyTimeout, "greeting_limit_s", lambda timeout, beat_s, _: timeout.limit_s(beat_s))
    monkeypatch.setattr(heartbeats, "RECONNECT_ROUND_TRIPS", 0)
    monkeypatch.setattr(dialer, "_handshake_s", lambda *_: REPLY_TIMEOUT_S)
    monkeypatch.setattr(dialer, "_LONGEST_HANDSHAKE_S", REPLY_TIMEOUT_S)
    monkeypatch.setattr(dialer, "_HANDSHAKE_ROUND_TRIPS", 0)
    drop_silent_links(monkeypatch)


@mutant(
    "I3",
    """
    cluster servers=1 nodes=1 heartbeat=2s grace=10s
    0s   2g n1
    10s  run web padding=100000
    110s heal
    """,
    needs="satellite|2g|congested",
)
def heartbeats_wait_behind_a_large_job(monkeypatch):
    monkeypatch.setattr(SendWindow, "has_room", lambda *_: True)
    monkeypatch.setattr(SendWindow, "chunk_bytes", 1 << 20)
    monkeypatch.setattr(jobs, "_PIECE_BYTES", 1 << 20)
    drop_silent_links(monkeypatch)


def drop_silent_links(monkeypatch):
    """As release 0.1.0 did, so that whatever was on its way starts again."""
    monkeypatch.setattr(session, "_GIVE_UP_S", 0)
    monkeypatch.setattr(session, "_GIVE_UP_TIMEOUTS", 0)
