"""Plays a scenario's commands on the bench, and words what the servers did as `-->` lines."""

from msgspec.structs import replace

from fsm import commands
from fsm.records.alloc import Reach
from fsm.records.base import SECOND
from fsm.records.evaluation import EvalStatus
from fsm.records.levels import LEVEL
from fsm.records.node import DrainSpec, HostVolume, LocalDrain
from fsm.words import duration
from jobspec.durations import parse_duration
from scheduler.explain import explain_job
from scheduler.job_changes import decide_revert, decide_scale, warnings_after_change
from scheduler.planning.rebalance import plan_rebalance
from scheduler.steps import finish
from tests.support.workbench import SLOT, Bench, make_job, node_info


def job_from(name, options):
    options = dict(options)

    def take(**fields):
        return {field: read(options.pop(key)) for key, (field, read) in fields.items() if key in options}

    def flag(text):
        return text != "false"

    def on_node(node):
        return [{"LTarget": "${node.unique.name}", "RTarget": node, "Operand": "="}]

    kind = options.pop("type", "service")
    group = take(count=("Count", int), only=("Constraints", on_node))
    group |= take(prefer=("Affinities", lambda node: [on_node(node)[0] | {"Weight": 100}]))
    group |= take(port=("Networks", lambda port: [{"ReservedPorts": [{"Label": "p", "Value": int(port)}]}]))
    group |= take(distinct=("Constraints", lambda on: [{"Operand": "distinct_hosts", "RTarget": on}]))
    group |= take(
        racks=("Constraints", lambda _: [{"Operand": "distinct_property", "LTarget": "${meta.rack}"}])
    )
    group["EphemeralDisk"] = take(sticky=("Sticky", flag), carry=("Migrate", flag), on_loss=("OnLoss", str))
    group |= take(volume=("Volumes", lambda name: {"v": {"Name": "v", "Type": "host", "Source": name}}))
    group |= take(migrate=("Migrate", lambda most: {"MaxParallel": int(most)}))
    group["Disconnect"] = take(
        lost_after=("LostAfter", parse_duration),
        fence=("StopOnClientAfter", parse_duration),
        replace=("Replace", flag),
        reconcile=("Reconcile", str),
    )
    update = take(
        canary=("Canary", int),
        max_parallel=("MaxParallel", int),
        auto_revert=("AutoRevert", flag),
        auto_promote=("AutoPromote", flag),
    )
    # Scenarios that say nothing of updates are spared the lines of a deployment.
    if update or kind == "service":
        group["Update"] = update or {"MaxParallel": 0}
    if retries := take(attempts=("Attempts", int), delay=("Delay", parse_duration)):
        limit = {"Interval": parse_duration("1h"), "Unlimited": "Attempts" not in retries}
        group["ReschedulePolicy"] = {
            "DelayFunction": "constant",
            "Delay": parse_duration("5s"),
            **limit,
            **retries,
        }
    task = take(args=("Config", lambda args: {"command": "sleep", "args": [args]}))
    task |= take(size=("Resources", lambda slots: {"CPU": SLOT * int(slots), "MemoryMB": SLOT}))
    task |= take(artifact=("Artifacts", lambda name: [{"GetterSource": f"http://example.invalid/{name}"}]))
    task |= take(signal=("KillSignal", str))
    assert not options, f"unknown job options {options}"
    return make_job(name, group, task, Type=kind)


class Script:
    def __init__(self):
        self.bench = Bench()
        self.bench.machine.watch(self._narrate)
        self._lines = []
        self._names = {}
        self._jobs = {}
        self._infos = {}
        self._paused = False

    def play(self, line):
        verb, *words = line.split()
        options = dict(word.split("=", 1) for word in words if "=" in word)
        getattr(self, "do_" + verb.replace("-", "_"))(*(word for word in words if "=" not in word), **options)
        if not self._paused:
            self.bench.settle()
            self.bench.check()
        lines, self._lines = self._lines, []
        return lines

    def name(self, alloc):
        return self._names[alloc.id]

    def unreported(self):
        """The allocations whose nodes have yet to see them end."""
        seen = self.bench.observed
        allocs = self.bench.store.allocs.values()
        return [a for a in allocs if not (a.dead or seen[a.node_id].get(a.id, a.observed).dead)]

    def do_nodes(self, *names, slots=10, fence="0s", rack="", volume="", level=LEVEL):
        for name in names:
            self._infos[name] = node_info(
                name,
                slots,
                fence_ns=parse_duration(fence),
                meta={"rack": rack},
                level=int(level),
                host_volumes={volume: HostVolume("/srv")} if volume else {},
            )
            self.bench.join(self._infos[name])

    def do_level(self, level):
        """Before all else: the cluster still has a server of an older release."""
        self.bench = Bench(level=int(level))
        self.bench.machine.watch(self._narrate)

    def do_job(self, name, **options):
        """Options add to those that the job had before."""
        self._jobs[name] = self._jobs.get(name, {}) | options
        self._ask(commands.RegisterJob(job_from(name, self._jobs[name])))

    def do_report(self, *words):
        for name in words[:-1]:
            self.bench.report(self._alloc(name), words[-1])

    def do_cut(self, node):
        """The node is heard no more, and the leader has yet to notice."""
        self.bench.cut.add(node)

    def do_silence(self, *nodes):
        for node in nodes:
            self.bench.silence(node)

    def do_reconnect(self, *nodes, fence=None, drained=None):
        for node in nodes:
            if fence:
                self._infos[node] = replace(self._infos[node], fence_ns=parse_duration(fence))
            self.bench.join(self._infos[node], local_drain=drained and LocalDrain(1, DrainSpec(-1)))

    def do_wait(self, time):
        self.bench.wait(time)

    def do_scheduler(self, state):
        self._paused = state == "paused"

    def do_scale(self, job, count):
        self._jobs[job]["count"] = count
        self._ask(decide_scale(self.bench.store, commands.ScaleJob(job, "g", int(count))))

    def do_warnings(self, job):
        for warning in finish(warnings_after_change(self.bench.store, job, self.bench.now_ns)) or ["none"]:
            self._say(warning)

    def do_stop(self, job):
        self._ask(commands.StopJob(job))

    def do_purge(self, job):
        self._ask(commands.StopJob(job, purge=True))

    def do_revert(self, job, version):
        self._ask(decide_revert(self.bench.store, commands.RevertJob(job, int(version))))

    def do_rebalance(self, job, *groups):
        current = self.bench.store.current(job)
        planned = finish(plan_rebalance(self.bench.store, current, groups, self.bench.now_ns))
        for note in planned.notes:
            self._say("note:", note)
        if planned.moves:
            self._ask(planned.command(current))

    def do_eval(self, job, force=""):
        self._ask(commands.EvaluateJob(job, force_reschedule=bool(force)))

    def do_deployment(self, verb, job):
        deployment = self.bench.store.latest_deployment(job).id
        if verb in ("pause", "resume"):
            self._ask(commands.PauseDeployment(deployment, verb == "pause"))
        else:
            self._ask(
                {"promote": commands.PromoteDeployment, "fail": commands.FailDeployment}[verb](deployment)
            )

    def do_alloc_stop(self, name):
        self._ask(commands.StopAlloc(self._alloc(name).id))

    def do_drain(self, node, deadline="1h", keep_system=""):
        self._ask(commands.DrainNode(node, DrainSpec(parse_duration(deadline), bool(keep_system))))

    def do_undrain(self, node):
        self._ask(commands.DrainNode(node, None, mark_eligible=True))

    def do_eligible(self, *nodes, to):
        for node in nodes:
            self._ask(commands.SetEligibility(node, to == "true"))

    def do_node_purge(self, node):
        self.bench.cut.add(node)
        self._ask(commands.PurgeNode(node))

    def do_gc(self):
        self.bench.collect()

    def do_status(self, job):
        allocs = sorted(
            self.bench.store.allocs_by_job[job].values(), key=lambda a: int(self._names[a.id][1:])
        )
        self._say(
            ", ".join(f"{self._names[a.id]} {a.desired_status}/{a.client_status}" for a in allocs) or "none"
        )

    def do_summary(self, job):
        counts = sorted(self.bench.store.summary(job)["g"].items())
        self._say(
            self.bench.store.job_status(job), *(f"{status}={count}" for status, count in counts if count)
        )

    def do_disk(self, name):
        alloc = self._alloc(name)
        sources = [self._names[each.alloc_id] for each in alloc.disk_sources if not each.left_behind]
        self._say(
            "from",
            ", ".join(sources) or "nowhere",
            self._readable(alloc.disk_loss and f"({alloc.disk_loss})"),
        )

    def do_counts(self, job):
        group = self.bench.store.latest_deployment(job).groups["g"]
        self._say(f"desired={group.desired_total} placed={group.placed} healthy={group.healthy}")

    def do_describe(self, job):
        self._say(self.bench.store.latest_deployment(job).description)

    def do_catalog(self):
        listed = (self.name(alloc) for alloc in self.bench.store.allocs.values() if alloc.listed_services)
        self._say(", ".join(sorted(listed)) or "none")

    def do_open_evals(self):
        evaluations = (e for e in self.bench.store.evals.values() if e.status is not EvalStatus.COMPLETE)
        self._say(", ".join(sorted(f"{e.trigger} {e.status}" for e in evaluations)) or "none")

    def do_explain(self, job):
        for line in finish(explain_job(self.bench.store, job, self.bench.now_ns)).lines:
            self._say(self._readable(f"{line.alloc_id[:8]}: {line.text}"))

    def do_waits(self, job):
        waits = finish(explain_job(self.bench.store, job, self.bench.now_ns)).waits
        for wait in waits:
            left_s = round((wait.until_ns - self.bench.now_ns) / SECOND)
            until = wait.until_ns and f"({duration(left_s * SECOND)} left)"
            self._say(self._readable(wait.reason), until)
        if not waits:
            self._say("none")

    def _readable(self, text):
        for alloc_id, name in self._names.items():
            text = text.replace(alloc_id[:8], name)
        return text

    def _alloc(self, name):
        return next(alloc for alloc in self.bench.store.allocs.values() if self._names[alloc.id] == name)

    def _ask(self, command):
        outcome = self.bench.apply(command)
        if outcome.refusal:
            self._say("refused:", outcome.message)
        for warning in outcome.warnings:
            self._say("warning:", "second copy" if "second copy" in warning else warning.partition(",")[0])

    def _say(self, *words):
        self._lines.append("--> " + " ".join(filter(None, words)))

    def _narrate(self, changes):
        # One entry's changes come in order of random ids; a reader wants them in order of name.
        for change in changes:
            if change.table.name == "allocs" and change.old is None:
                self._names[change.key] = f"a{len(self._names) + 1}"
        allocs = [change for change in changes if change.table.name == "allocs"]
        for change in sorted(allocs, key=lambda change: int(self._names[change.key][1:])):
            self._narrate_alloc(self._names[change.key], change.old, change.new)
        for table, key, old, new in changes:
            if table.name == "nodes" and old:
                self._narrate_node(key, old, new)
            elif table.name == "deployments" and new and (old is None or old.status != new.status):
                self._say(f"deployment v{new.job_version} {new.status}")
            elif table.name == "evals" and old is None and new.status is EvalStatus.BLOCKED:
                why = {**new.shortfalls["g"].filtered, **new.shortfalls["g"].exhausted}
                self._say(f"blocked {new.job_id}", *sorted(why) or ["no nodes"])

    def _narrate_node(self, name, old, new):
        if new is None or old.status != new.status:
            self._say(f"node {name} {new.status if new else 'gone'}")
        elif old.drain and not new.drain:
            self._say(f"node {name} drained")

    def _narrate_alloc(self, name, old, new):
        if new is None:
            self._say(f"collect {name}")
        elif old is None:
            previous = self._names.get(new.previous_id)
            where = f"{new.job_id}[{new.slot.index}] v{new.job_version} on {new.node_id}"
            self._say(
                "place",
                name,
                where,
                "canary" * new.canary or "surge" * new.slot.surge or "to prepare" * new.prepare_only,
                previous and f"replaces={previous}",
            )
        else:
            if new.stop and not old.stop:
                self._say("stop", name, new.stop.cause)
            if new.reach is not old.reach and new.reach in (Reach.UNKNOWN, Reach.LOST):
                self._say(new.reach, name)
            if new.live and not old.live:
                self._say("keep", name)
            if new.lease_expired and not old.lease_expired:
                self._say("lease expired", name)
            if new.version_index != old.version_index:
                self._say("update", name, f"in place to v{new.job_version}")
            if old.canary and not new.canary:
                self._say("promote", name)
            if old.prepare_only and not new.prepare_only:
                self._say(
                    "start", name, "canary" * new.canary, f"replaces={self._names.get(new.previous_id)}"
                )
            if old.slot.surge and not new.slot.surge:
                self._say("hand over to", name)
            if old.move_to != new.move_to:
                self._say(*(("move", name, "to", new.move_to) if new.move_to else ("leave", name)))
