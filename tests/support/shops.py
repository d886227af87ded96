"""A bench with sites, whose nodes do at once what they are told."""

from fsm import commands
from fsm.records.base import SECOND
from fsm.records.observation import Phase
from jobspec.durations import parse_duration
from tests.support.workbench import Bench, make_job, node_info

BAD = "bad"


def wave(name, *sites, bake="0s", **fields):
    return {"Name": name, "Sites": list(sites) or None, "Bake": parse_duration(bake), **fields}


def till(release="1", *waves, windows=(), group=(), task=(), update=(), **job):
    update = {"Waves": list(waves), "Windows": list(windows), **dict(update)}
    group = {"CountPer": "site", **({} if job.get("Type") else {"Update": update}), **dict(group)}
    return make_job("till", group, {"Env": {"RELEASE": release}, **dict(task)}, **job)


class Shops(Bench):
    def __init__(self, names, nodes=1):
        super().__init__()
        # Sites whose copies stay as they are until the test moves them.
        self.slow = set()
        self.cut_ns = {}
        for name in names.split():
            self.open(name, nodes)

    def open(self, site, nodes=1, **fields):
        for number in range(1, nodes + 1):
            self.join(node_info(f"{site}.{number}", site=site, **fields))

    def cut_unnoticed(self, *sites):
        """Until `go_dark`."""
        self.cut.update(node_id for site in sites for node_id in self.store.nodes_by_site[site])
        self.cut_ns.update(dict.fromkeys(sites, self.now_ns))
        self.now_ns += SECOND

    def go_dark(self, site):
        heard_ns = self.cut_ns.pop(site, 0)
        for node_id in sorted(self.store.nodes_by_site[site]):
            self.silence(node_id, with_site=True, heard_ns=heard_ns)
            self.settle()

    def come_back(self, site):
        for node in self.store.nodes_by_site.sorted(site):
            self.join(node.info)
            self.settle()
        self.work()

    def deploy(self, job):
        self.run(job)
        self.work()

    def promote(self, name=""):
        outcome = self.apply(commands.PromoteDeployment(self.deployment.id, wave=name))
        self.work()
        return outcome

    def pass_time(self, duration):
        """In a few strides: the bench's own `wait` takes a hundred."""
        for _ in range(4):
            self.now_ns += max(SECOND, parse_duration(duration) // 4)
            self.work()

    def work(self):
        self.settle()
        while any([self._advance(alloc) for alloc in list(self.store.allocs.values())]):  # noqa: C419
            self.settle()
        self.check()

    def _advance(self, alloc):
        if alloc.dead or alloc.node_id in self.cut or alloc.node_id not in self.store.nodes:
            return False
        if not alloc.wanted:
            what = "stopped"
        elif alloc.slot.site in self.slow:
            what = "" if alloc.prepare_only or alloc.observed.phase is Phase.RUNNING else "started"
        elif alloc.prepare_only:
            what = "" if alloc.observed.prepared else "prepared"
        elif self.release(alloc) == BAD:
            what = "failed"
        else:
            what = "" if alloc.healthy else "healthy"
        if what:
            self.report(alloc, what)
        return bool(what)

    def release(self, alloc):
        return self.store.group_of(alloc).tasks[0].env["RELEASE"]

    def copies(self, site=None):
        allocs = self.store.allocs_by_job.sorted("till")
        return [a for a in allocs if a.wanted and not a.prepare_only and site in (None, a.slot.site)]

    def releases(self):
        """As "a=1 b=2,2": what each site is to run."""
        sites = sorted({alloc.slot.site for alloc in self.copies()})
        return " ".join(f"{site}={','.join(sorted(map(self.release, self.copies(site))))}" for site in sites)

    def ever_given(self, release):
        return {alloc.slot.site for alloc in self.store.allocs.values() if self.release(alloc) == release}

    @property
    def deployment(self):
        return self.store.latest_deployment("till")

    def waves(self):
        return " ".join(f"{wave.name}={wave.status}" for wave in self.deployment.waves)
