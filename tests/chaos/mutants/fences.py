"""Bugs that let a fenced copy, or a port, be shared."""

import asyncio

from msgspec.structs import replace

from client.allocs import alloc_runner
from client.link.leases import Leases
from fsm import rules
from fsm.apply import liveness, plans
from tests.chaos.mutants.registry import mutant, wrap


@mutant(
    "I2",
    """
    cluster servers=1 nodes=2
    0s  run web fence=5s
    4s  freeze holder:web for=20s
    25s heal
    """,
)
def the_agent_keeps_the_fence_timer(monkeypatch):
    """Nomad's `stop_on_client_after`: a frozen or dead agent stops nothing."""
    timers = {}

    @wrap(monkeypatch, Leases, "_set")
    def _(original, self, leases, **options):
        for local, lease in leases.items():
            if timer := timers.pop(local, None):
                timer.cancel()
            if lease:
                left_s = lease.deadline_s - local.node.world.clock.monotonic()
                timers[local] = asyncio.get_running_loop().call_later(left_s, local.expire)
        endless = {local: lease and replace(lease, deadline_s=1e9) for local, lease in leases.items()}
        return original(self, endless, **options)


@mutant(
    "I2",
    """
    cluster servers=1 nodes=2
    0s  run web fence=20s
    4s  blackhole holder:web for=30s
    35s heal
    """,
)
def a_fenced_slot_is_refilled_without_waiting(monkeypatch):
    @wrap(monkeypatch, rules, "blocks_slot")
    def _(original, alloc):
        return original(replace(alloc, lease_ns=0))


@mutant(
    "I2",
    """
    cluster servers=1 nodes=1
    0s  run web port=7700 linger=1h
    4s  update web
    10s heal
    """,
    needs="port=",
)
def a_port_is_reused_before_its_release(monkeypatch):
    monkeypatch.setattr(alloc_runner, "obstacle", lambda *_: None)


@mutant(
    "I6",
    """
    cluster servers=1 nodes=2
    0s  run web fence=30s
    4s  blackhole holder:web for=8s
    15s heal
    """,
)
def a_fenced_copy_is_given_up_with_its_lease_unspent(monkeypatch):
    @wrap(monkeypatch, liveness, "_cut_off")
    def _(original, transaction, alloc, silence, default_window_ns):
        return original(transaction, alloc, silence, 0 if alloc.lease_ns else default_window_ns)


@mutant(
    "I2",
    """
    cluster servers=1 nodes=2
    0s   run web fence=30s
    4s   blackhole holder:web for=40s
    4.5s update web fence=3s in_place=true
    45s  heal
    """,
    needs="fence=.*in_place=",
)
def a_shorter_fence_counts_before_its_node_confirms_it(monkeypatch):
    monkeypatch.setattr(plans, "longest_lease", lambda held_ns, new_ns: new_ns)
