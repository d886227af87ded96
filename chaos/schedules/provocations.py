"""Settings of a job, each with the very trouble that it exists for.

Independent draws seldom put the two together, and where they do, some other fault often excuses the outcome.
So these seeds take a few in turn, mostly on a cluster with no other trouble.
"""

import random
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from chaos.schedules.draft import Draft
from chaos.schedules.jobs import Shape

_PER_SEED = 4
_QUIET_SHARE = 0.75
# For a job to start and prove healthy, and for the last of its trouble to play out.
_START_S, _END_S = 8.0, 22.0


class _Turn:
    """One job's part of the schedule. Its times count from when the job has proved healthy."""

    def __init__(self, chance: random.Random, draft: Draft, job: str, at_s: float) -> None:
        self.chance, self.setup, self.job, self.holder = chance, draft.setup, job, f"holder:{job}"
        self._draft, self._at_s = draft, at_s + _START_S
        # Long enough for the servers to notice, and to act.
        self.cut_s = round((2 * self.setup.heartbeat_s + self.setup.grace_s) * chance.uniform(1.5, 2) + 4, 1)
        self.end_s = self._at_s + self.cut_s + _END_S

    def run(self, **settings: Any) -> None:
        self._draft.run(self._at_s - _START_S, self.job, replace(Shape(cpu=10), **settings))

    def do(self, after_s: float, verb: str, **options: object) -> None:
        self.strike(after_s, verb, self.job, **options)

    def strike(self, after_s: float, verb: str, target: str, **options: object) -> None:
        self._draft.add(self._at_s + after_s, verb, target, **options)

    def stop_at_the_end(self) -> None:
        """For a job with failover, whose gossip would cost more than all the later turns."""
        self._draft.add(self.end_s + _START_S, "stop", self.job)


def _update_meets_a_cut(turn: _Turn) -> None:
    """The servers do not yet know that the copy cannot hear of it."""
    soon_s = turn.chance.uniform(0.1, 1)
    turn.strike(0, "blackhole", turn.holder, for_=turn.cut_s + 10)
    if turn.chance.random() < 0.5:
        turn.run(replace=False)
        turn.do(soon_s, "update")
    else:
        turn.run(fence_s=turn.cut_s + 20)
        turn.do(soon_s, "update", fence=3.0, in_place=True)


def _cut_meets_an_update(turn: _Turn) -> None:
    """Its first new copy has yet to prove healthy."""
    turn.run(count=2, distinct_hosts=True, min_healthy_s=3.0, lost_after_s=turn.chance.choice((0.0, 3600.0)))
    turn.do(4, "update")
    victim = turn.chance.choice(turn.setup.node_names)
    turn.strike(turn.chance.uniform(4.5, 6.5), "blackhole", victim, for_=turn.cut_s)


def _nodes_miss_an_update(turn: _Turn) -> None:
    turn.run(type="system")
    turn.strike(0, "blackhole", ",".join(turn.chance.sample(turn.setup.node_names, 2)), for_=turn.cut_s + 5)
    turn.do(turn.cut_s, "update")


def _a_version_fails(turn: _Turn) -> None:
    reverts = turn.chance.random() < 0.5
    turn.run(count=2, canary=int(reverts), auto_revert=reverts)
    turn.do(0, "update", fail=0.0 if reverts else 0.2)
    turn.do(3, "promote")
    turn.do(3.5, "fail")
    turn.do(6, "scale", count=3)


def _the_only_copy_is_operated_on(turn: _Turn) -> None:
    turn.run()
    turn.strike(0, "drain", turn.holder, deadline=3600.0)
    turn.strike(6, "undrain", "nodes")
    for after_s, verb in ((7, "stop"), (10, "resubmit"), (13, "revert")):
        turn.do(after_s, verb)


def _helpers_start_over(turn: _Turn) -> None:
    turn.run(helper=turn.chance.choice(("prestart", "sidecar")), lost_after_s=3600.0, linger_s=0.5)
    turn.do(0, "restart", all_tasks=True)
    turn.strike(10, "reboot", turn.holder, for_=1.0)


def _work_meets_a_reboot(turn: _Turn) -> None:
    turn.run(type="batch", count=3, run_s=12.0)
    turn.strike(0, "reboot", turn.holder, for_=1.0)


def _a_local_stop_meets_a_power_cut(turn: _Turn) -> None:
    turn.run(lost_after_s=3600.0, linger_s=3600.0, kill_timeout_s=5.0)
    turn.strike(0, "blackhole", turn.holder, for_=turn.cut_s + 10)
    turn.do(1, "local-stop")
    turn.strike(turn.chance.uniform(1, 5), "power-cut", turn.holder, for_=1.0)


def _the_machine_changes(turn: _Turn) -> None:
    turn.run(dynamic_port=True, service=True)
    turn.strike(0, "readdress", turn.holder)
    turn.strike(turn.cut_s + 15, "full-disk", turn.holder, for_=30.0)
    turn.do(turn.cut_s + 17, "stop")
    turn.end_s += 25


def _periods_meet_no_leader(turn: _Turn) -> None:
    turn.run(type="batch", every_s=10, run_s=1.0)
    turn.strike(turn.chance.uniform(3, 8), "gc", "")
    turn.strike(8.1, "kill", "servers", for_=turn.chance.choice((0.5, 12.0)))
    turn.do(turn.cut_s + 35, "stop")
    turn.end_s += 15


def _data_is_in_the_way(turn: _Turn) -> None:
    cpu = round(0.6 * turn.setup.node_cpu)
    turn.run(cpu=cpu, disk=turn.chance.choice(("sticky", "sticky", "migrate")))
    turn.strike(0, "run", "pressing", type="system", cpu=cpu, priority=turn.chance.choice((60, 90)))
    turn.strike(10, "stop", "pressing")
    turn.do(12, "scale", count=0)
    turn.strike(15, "gc", "")
    turn.do(16, "scale", count=1)
    turn.do(22, "stop")


def _a_bad_version_cuts_its_node_off(turn: _Turn) -> None:
    turn.run(type="system", auto_revert=True, restarts=50, progress_deadline_s=9.0)
    turn.do(0, "update", fail=0.5)
    turn.strike(turn.chance.uniform(0.3, 1), "blackhole", "nodes", from_="servers", for_=30.0)
    turn.end_s += 10


def _timers_lose_the_servers(turn: _Turn) -> None:
    turn.run(type="sysbatch", offline=True, every_s=10, run_s=1.0, attempts=0)
    turn.strike(5, "blackhole", "nodes", from_="servers", for_=28.0)
    turn.do(turn.cut_s + 30, "stop")
    turn.end_s += 10


def _a_holder_is_lost_in_the_dark(turn: _Turn) -> None:
    failover = turn.chance.choice(("tolerant", "fenced"))
    turn.run(per_site=True, failover=failover, failover_after_s=3.0, linger_s=3600.0)
    turn.strike(0, "dark", turn.holder, for_=22.0)
    turn.strike(1, turn.chance.choice(("power-cut", "blackhole")), turn.holder, for_=20.0)
    turn.stop_at_the_end()


def _a_holder_is_cut_off(turn: _Turn) -> None:
    """It runs on while its siblings, with the servers' vote, decide."""
    turn.run(per_site=True, failover="fenced", failover_after_s=3.0, linger_s=3600.0)
    turn.strike(0, "blackhole", turn.holder, for_=15.0)
    turn.stop_at_the_end()


def _a_rollout_meets_a_dark_site(turn: _Turn) -> None:
    percent = turn.chance.choice((0, 30))
    turn.run(per_site=True, lost_after_s=3.0, pilot=True, percent=percent, bake_s=6.0)
    turn.do(0, "update")
    turn.strike(15, "dark", turn.holder, for_=turn.cut_s + 5)


_ANYWHERE: tuple[Callable[[_Turn], None], ...] = (
    _update_meets_a_cut,
    _cut_meets_an_update,
    _nodes_miss_an_update,
    _a_version_fails,
    _the_only_copy_is_operated_on,
    _helpers_start_over,
    _work_meets_a_reboot,
    _a_local_stop_meets_a_power_cut,
    _the_machine_changes,
    _periods_meet_no_leader,
    _data_is_in_the_way,
    _a_bad_version_cuts_its_node_off,
    _timers_lose_the_servers,
)
_OF_FAILOVER = (_a_holder_is_lost_in_the_dark, _a_holder_is_cut_off)


def provocations(chance: random.Random, draft: Draft) -> None:
    draft.setup = replace(draft.setup, nodes=max(draft.setup.nodes, 3))
    if chance.random() < _QUIET_SHARE:
        draft.setup, draft.steps[:] = replace(draft.setup, policy_nodes=0, collect_after_s=0.0), []
    chosen = chance.sample(_ANYWHERE, _PER_SEED)
    if draft.setup.sites:
        chosen = [*_OF_FAILOVER, chosen[0], _a_rollout_meets_a_dark_site]
    at_s = 0.0
    for number, provoke in enumerate(chosen, 1):
        provoke(turn := _Turn(chance, draft, f"turn{number}", at_s))
        at_s = turn.end_s
    draft.duration_s = max(draft.duration_s, round(at_s, 2))


def waiting_canary(chance: random.Random, draft: Draft) -> None:
    """After all else, a copy is cut off while its successor waits to be promoted."""
    turn = _Turn(chance, draft, "canaried", draft.duration_s)
    turn.run(count=2, canary=1, lost_after_s=3600.0, progress_deadline_s=600.0)
    turn.do(0, "update")
    turn.strike(3, "blackhole", turn.holder, for_=turn.cut_s + _END_S)
    draft.duration_s = round(turn.end_s, 2)
