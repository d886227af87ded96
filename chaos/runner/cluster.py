"""What a run needs of a cluster. The simulator's and the live one both fit.

A cluster records what only it can see, in the `History` that it was made with: `ProcessStarted`,
`ProcessSignalled`, `ProcessEnded`, `Led`, `Replica`, `Swept` and `Crashed`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Protocol, runtime_checkable

from chaos.history.events import Answer, History, Request
from chaos.history.rows import Json
from chaos.history.view import View
from chaos.schedules.profiles import Profile


@dataclass(frozen=True)
class Flow:
    """How one host's data travels to another. The default is a healthy link."""

    # Silently held. Connections stay open.
    cut: bool = False
    # Connections are reset and refused. Always set both ways.
    refused: bool = False
    delay_s: float = 0.0
    jitter_s: float = 0.0
    # 0 is unlimited.
    bytes_per_s: int = 0
    # The share of packets that are sent again. For the simulator alone.
    loss: float = 0.0
    # Delivered a few bytes at a time.
    sliced: bool = False
    # The sender adds frames that break the protocol. For the simulator alone, and only toward a node.
    garbled: bool = False

    def through(self, profile: Profile) -> "Flow":
        rate = round(profile.kbps * 125)
        return replace(
            self,
            delay_s=self.delay_s + profile.round_trip_s / 2,
            jitter_s=max(self.jitter_s, profile.jitter_s),
            bytes_per_s=min(self.bytes_per_s or rate, rate),
            loss=max(self.loss, profile.loss),
        )


class Power(StrEnum):
    """The state of a host's agent, from best to worst. Only `OFF` touches a node's tasks."""

    UP = "up"
    PAUSED = "paused"
    KILLED = "killed"
    OFF = "off"


class Cluster(Protocol):
    """Its agents are started before a run and removed after it, by whoever made it."""

    @property
    def history(self) -> History: ...

    @property
    def watch_s(self) -> float:
        """How long the settled cluster is watched for changes."""

    @property
    def task_command(self) -> Sequence[str]:
        """A `raw_exec` command that acts as `chaos.jobs.Conduct` describes."""

    def leader(self) -> str | None:
        """The best guess, for aiming faults and reads."""

    async def request(self, host: str, request: Request, job: Json | None) -> Answer:
        """Ask once. The caller sets the timeout. The verbs, and the fields that they use:

        Of a server: register (the `job` argument), stop, purge, evaluate (job), scale (job, group, count),
        revert (job, version), promote, fail, pause, resume (deployment), alloc-stop (alloc), drain
        (node_uuid, deadline_s), undrain (node_uuid; leaves it eligible), ineligible, node-purge
        (node_uuid), gc, save, restore (the last snapshot saved); and in the simulator bootstrap, and
        begin-restore (its last part is never sent).

        Of a node, with or without servers: local-stop, local-start, local-rollback, restart (alloc),
        local-drain (deadline_s); and in the simulator local-gc, local-inspect, takeover, local-collect
        (alloc) and signal (alloc). With `key`, a restart or a signal is for that task alone.

        A request with a `path` is that call of a server's HTTP API, whatever its verb.
        """

    async def read(self, server: str) -> View:
        """Default reads, all of one index. Raises ConnectionError. The caller sets the timeout."""

    async def changed(self, index: int) -> None:
        """Return once the state may have moved past `index`. Returning sooner costs only a read."""

    def glance(self) -> tuple[str, View] | None:
        """What a read would show now, and on which server, where that can be known without asking."""

    async def compare_replicas(self) -> None:
        """Record a `Replica` for each server."""

    async def set_link(self, one: str, other: str, there: Flow, back: Flow) -> None: ...

    async def reset_link(self, one: str, other: str) -> None: ...

    async def set_power(self, host: str, power: Power) -> None:
        """From any state to any other. From `OFF`, a host boots afresh."""

    async def kill_task(self, pid: int) -> None: ...

    async def kill_supervisor(self, node: str) -> None: ...

    def calm(self) -> None:
        """From now on, no task that starts fails of its own accord."""


@runtime_checkable
class Simulated(Protocol):
    """The faults that only the simulator's cluster can cause."""

    def step_clock(self, host: str, seconds: float) -> None: ...

    def slow_disk(self, host: str, delay_s: float) -> None: ...

    def fill_disk(self, host: str, full: bool) -> None: ...

    def set_policy(self, node: str, after_s: float) -> None:
        """Restart its agent, if that is running, with this fencing policy."""

    def shut_down(self, host: str) -> None:
        """As before an orderly reboot: the agent goes, and then every task is told to."""

    async def terminate(self, host: str) -> None:
        """As on SIGTERM: the agent hands over what it can, cleans up and ends. Tasks run on."""

    def upgrade(self, host: str) -> None:
        """Its next agent is at the newest format level."""

    def address(self, server: str) -> str:
        """By which the others know it."""

    def expect_removal(self, server: str) -> None:
        """From now on, its agent may end itself on hearing that it is no member."""

    def replace(self, server: str) -> None:
        """End its agent. The next one is upgraded and has an empty disk, and so joins as a new server."""

    def lose_servers(self) -> bool:
        """`replace` them all, once, if a snapshot is saved. The new ones first take only a restore."""

    def replace_machine(self, node: str) -> None:
        """Cut its power, and put a blank machine with no join token in its place."""

    def give_join_token(self, node: str, token: str) -> None: ...

    def leave_site(self, node: str, away: bool) -> None:
        """Restart its agent, if that is running, with no site in its config or with its own again."""

    def lets_nodes_in(self) -> bool:
        """Whether there is a leader, and it no longer waits to hear of revocations."""

    async def readdress(self, node: str) -> None:
        """Give it another address, which ends its connections."""

    def damage(self, node: str, pick: int) -> None:
        """Restart its agent likewise, with the record of one of its allocations spoilt."""
