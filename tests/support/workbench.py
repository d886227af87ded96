"""The real state machine and scheduler on a bench: no Raft, no nodes, and a clock that the test moves."""

import random

from msgspec.structs import replace

from fsm import commands
from fsm.digest import digest
from fsm.records.base import SECOND
from fsm.records.evaluation import EvalStatus
from fsm.records.levels import LEVEL, downgrade, too_new
from fsm.records.node import DriverInfo, NodeInfo, Room
from fsm.records.observation import (
    Download,
    Ending,
    Health,
    Observation,
    Phase,
    ServiceEntry,
    TaskEvent,
    TaskState,
)
from fsm.state_machine import StateMachine, encode_entry
from jobspec.admit import admit
from jobspec.config import ServerConfig
from jobspec.durations import parse_duration
from rpc.server.leader.scheduling import jobs_with_news
from scheduler.adoption import adoptions
from scheduler.gc import Thresholds, garbage
from scheduler.nodes import review
from scheduler.nodes.liveness import Liveness
from scheduler.planners import planner_for
from scheduler.sites.cache import SiteCache
from scheduler.steps import finish

START_NS = 1_800_000_000 * SECOND
SLOT = 100
DEFAULT_WINDOW_NS = ServerConfig().default_lost_after_ns

_ENDS = {
    "finished": (Phase.COMPLETE, Ending.EXITED),
    "failed": (Phase.FAILED, Ending.EXITED),
    "stopped": (Phase.COMPLETE, Ending.STOPPED),
    "stopped-locally": (Phase.COMPLETE, Ending.STOPPED_LOCALLY),
    "fenced": (Phase.COMPLETE, Ending.FENCED),
    "vanished": (Phase.COMPLETE, Ending.VANISHED),
}


class FirstNodeFirst(random.Random):
    """Starts each search at the first node, so that ties go the way that a reader expects."""

    def randrange(self, stop):
        return stop - 1


def node_info(name, slots=10, **fields):
    room = Room(SLOT * int(slots), SLOT * int(slots), 100_000)
    fields = {
        "drivers": {"raw_exec": DriverInfo(True)},
        "networks": {"default": "127.0.0.1"},
        "level": LEVEL,
        **fields,
    }
    return NodeInfo(name, name, room, **fields)


def make_job(name, group=(), task=(), **job):
    """From Nomad's job JSON, through the real admission."""
    task = {
        "Name": "t",
        "Driver": "raw_exec",
        "Config": {"command": "sleep"},
        "Resources": {"CPU": SLOT, "MemoryMB": SLOT},
        **dict(task),
    }
    return admit({"ID": name, "TaskGroups": [{"Name": "g", "Tasks": [task], **dict(group)}], **job})[0]


class Bench:
    def __init__(self, rng=None, level=LEVEL):
        self.machine = StateMachine()
        self.rng = rng or FirstNodeFirst(1)
        self.now_ns = START_NS
        self.entries = []
        self.retention = None
        # What each node would say of its allocations, and the nodes that are heard no more.
        self.observed = {}
        self.cut = set()
        self._sessions = 0
        self._liveness = Liveness(self.now_ns / SECOND)
        self.machine.watch(self._track_leases)
        # As on a leader: the jobs whose plans rest on how their copies work, and those of them with news.
        self._watched, self._woken = set(), set()
        self._sites = SiteCache(self.store)
        self.machine.watch(self._wake_watched_jobs)
        if level > 1:
            self.must(commands.RaiseLevel(level))

    @property
    def store(self):
        return self.machine.store

    def apply(self, command, request_id=None, asked_at_index=None):
        self.now_ns += 1000
        request_id = request_id or f"entry-{len(self.entries)}"
        level = command.level if isinstance(command, commands.RaiseLevel) else self.store.cluster.level
        assert not too_new(command, level)
        command = downgrade(command, level)
        entry = commands.Entry(
            level, 1, self.now_ns, request_id, command, asked_at_index, None, self.retention
        )
        self.entries.append(encode_entry(entry))
        outcome = self.machine.apply(1, self.entries[-1])
        assert outcome.refusal != "internal", outcome.message
        return outcome

    def must(self, command):
        outcome = self.apply(command)
        assert outcome.refusal is None, outcome.message
        return outcome

    def run(self, job):
        self.must(commands.RegisterJob(job))
        self.settle()

    def join(self, info, **fields):
        self._sessions += 1
        self.cut.discard(info.id)
        return self.must(
            commands.NodeReport(info, self._sessions, self.observed.setdefault(info.id, {}), **fields)
        )

    def silence(self, node_id, with_site=False, heard_ns=0):
        self.cut.add(node_id)
        session = self.store.nodes[node_id].session
        heard_ns = heard_ns or self.now_ns
        self.must(commands.NodeSilent(node_id, session, heard_ns, DEFAULT_WINDOW_NS, with_site=with_site))

    def report(self, alloc, what):
        """Reaches the servers at once, or with the node's return."""
        seen = self.observed[alloc.node_id]
        observed = seen.get(alloc.id, Observation())
        if alloc.node_id not in self.cut or not observed.version_index:
            observed = replace(observed, version_index=alloc.version_index)
        if what in _ENDS:
            observed = replace(observed, phase=_ENDS[what][0], ending=_ENDS[what][1])
        elif what in ("downloading", "stalled"):
            observed = replace(observed, download=Download(2**20, 2**22, advancing=what == "downloading"))
        elif what == "prepared":
            observed = replace(observed, download=None, prepared=True)
        elif what == "restarting":
            observed = replace(observed, phase=Phase.PENDING, tasks={})
        elif what == "restarted":
            task = TaskState("running", restarts=1, started_ns=self.now_ns)
            observed = replace(observed, phase=Phase.RUNNING, tasks={"t": task})
        elif observed.phase is not Phase.RUNNING:
            observed = replace(
                observed,
                phase=Phase.RUNNING,
                tasks={"t": TaskState("running", started_ns=self.now_ns)},
                download=None,
            )
        if what == "failed":
            last_words = (
                TaskEvent("Terminated", 0, "Exit Code: 1"),
                TaskEvent("Not Restarting", 0, fails_task=True),
            )
            observed = replace(observed, tasks={"t": TaskState("dead", failed=True, events=last_words)})
        if what == "serving":
            observed = replace(observed, services=(ServiceEntry(alloc.job_id),))
        if what in ("healthy", "unhealthy"):
            observed = replace(observed, health=Health(alloc.deployment_id, what == "healthy"))
        seen[alloc.id] = observed
        if alloc.node_id not in self.cut and alloc.node_id in self.store.nodes:
            session = self.store.nodes[alloc.node_id].session
            self.must(commands.NodeUpdate(alloc.node_id, session, {alloc.id: observed}))

    def wait(self, duration):
        until_ns = self.now_ns + parse_duration(duration)
        while self.now_ns < until_ns:
            self.now_ns = min(until_ns, self.now_ns + max(SECOND, parse_duration(duration) // 100))
            self.settle()

    def collect(self):
        for step in garbage(self.store, Thresholds(), self.now_ns):
            self.must(step)

    def plan(self, job_id):
        return finish(planner_for(self.store, job_id, self.now_ns, self.rng).first())

    def plan_as_leader(self, job_id):
        planner = planner_for(self.store, job_id, self.now_ns, self.rng, self._sites)
        plan = finish(planner.first())
        (self._watched.add if planner.watches_copies else self._watched.discard)(job_id)
        return planner, plan

    def settle(self):
        """Do what a leader would, and only that: a job is planned only if an evaluation asks for it."""
        for _ in range(1000):
            if not (self._step_nodes() or self._step_jobs()):
                return
        raise AssertionError("the scheduler does not come to rest")

    def check(self):
        """The invariants that the state alone can show."""
        store = self.store
        for key in store.allocs_by_slot:
            assert sum(alloc.live for alloc in store.allocs_by_slot[key].values()) <= 1, (
                f"two live copies of {key}"
            )
        for node in store.nodes.values():
            used = sum(a.room.cpu for a in store.allocs_by_node[node.id].values() if a.wanted)
            assert used == store.usage(node.id).cpu <= node.info.capacity.cpu
        for job_id in sorted({*store.jobs, *store.allocs_by_job}):
            assert not (plan := self.plan(job_id)).acts, f"no evaluation asked for {plan}"

    def check_replays(self):
        """A replica that starts from a snapshot taken halfway ends in the same state."""
        replica, half = StateMachine(), len(self.entries) // 2
        for payload in self.entries[:half]:
            replica.apply(1, payload)
        loader = replica.loader()
        for chunk in replica.snapshot():
            loader.feed(chunk)
        loader.finish()
        for payload in self.entries[half:]:
            replica.apply(1, payload)
        assert digest(replica.store) == digest(self.store)

    def _track_leases(self, changes):
        for change in changes or ():
            if change.table is self.store.allocs:
                self._liveness.track_lease(change.key, change.new, self.now_ns / SECOND)

    def _wake_watched_jobs(self, changes):
        if changes is None:
            self._sites = SiteCache(self.store)
        self._sites.changed(changes or [])
        self._woken |= self._watched.intersection(jobs_with_news(self.store, changes or []))

    def _step_nodes(self):
        now_s = self.now_ns / SECOND
        for node_id in self.observed.keys() - self.cut:
            self._liveness.heard(node_id, now_s, 1e9)
        if leases := self._liveness.expired(now_s, 1000):
            return self.must(commands.ExpireLeases(leases))
        for _, node in sorted(self.store.nodes.items()):
            if node.id in self.store.away_or_draining_nodes and not isinstance(
                step := review.review(self.store, node, self.now_ns), int
            ):
                return self.must(step)
        return None

    def _step_jobs(self):
        for job_id in sorted({*self.store.open_evals_by_job, *self._woken}):
            if adopted := adoptions(self.store, job_id, self.now_ns):
                return self.must(commands.AdoptAllocs(adopted))
            evaluations = list(self.store.open_evals_by_job[job_id].values())
            blocked = [e for e in evaluations if e.status is EvalStatus.BLOCKED]
            due = any(e.status is EvalStatus.PENDING and e.wait_until_ns <= self.now_ns for e in evaluations)
            if due or blocked or job_id in self._woken:
                self._woken.discard(job_id)
                planner, plan = self.plan_as_leader(job_id)
                timer_ns = max((e.wait_until_ns for e in evaluations), default=0)
                waits = (blocked[0].shortfalls if blocked else {}, timer_ns)
                if due or plan.acts or waits != (plan.shortfalls, plan.wake.at_ns if plan.wake else 0):
                    self.must(commands.CommitPlan(plan))
                    self._woken.update([job_id] if plan.partial else [])
                    while (sequel := finish(planner.sequel())) and not self.apply(
                        commands.CommitPlan(sequel)
                    ).refusal:
                        pass
                    return True
        return None
