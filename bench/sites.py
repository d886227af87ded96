"""One job in every site: placing it, updating it, and what one site's change costs the leader."""

import statistics
import time

from bench.lab import MOORAGE, Lab
from bench.scale import Figures, cpu_s, cpu_s_over, start_light_nodes
from bench.side_by_side import MIB, seconds_until
from chaos.live.waiting import LiveError

_CHANGES = 40
_JOB = "/v1/job/till"
_PAGES: dict[str, tuple[str, dict[str, str]]] = {
    "the overview": ("/v1/ui/fleet", {}),
    "the sites": ("/v1/ui/sites", {"job": "till"}),
    "one site": ("/v1/ui/site", {"id": "site1"}),
    "the nodes": ("/v1/ui/nodes", {}),
    "the job": ("/v1/ui/job", {"id": "till"}),
    "its rollout": ("/v1/ui/rollout", {"id": "till"}),
    "its decisions and waits": (f"{_JOB}/explain", {"limit": "30"}),
}


def sites(count: int) -> Figures:
    """Of two light nodes each."""
    with Lab(MOORAGE, servers=3, nodes=0) as lab:
        leader = lab.leader()
        for name in ("first", "second"):
            start_light_nodes(lab, lab.host(name), count, "site", 1)
        lab.wait_ready(2 * count)

        def submit(release: str, **update: object) -> None:
            lab.submit("till", task={"Env": {"RELEASE": release}}, CountPer="site", Update=update)

        def deployment_is(version: int, status: str) -> bool:
            latest = lab.api.get(f"{_JOB}/deployment")
            waves = latest["Moorage"]["Waves"] if latest and latest["JobVersion"] == version else ()
            return any(wave["Status"] == status for wave in waves)

        placed_s = seconds_until(
            lambda: lab.total("Starting", "Running") == count, after=lambda: submit("1"), every_s=0.02
        )
        yield f"s to place a copy in each of {count:,} sites", placed_s
        rest_s = seconds_until(lambda: deployment_is(0, "passed"), after=lambda: None, every_s=0.05)
        yield "s until its deployment has succeeded", placed_s + rest_s
        yield (
            "s to update every site",
            seconds_until(lambda: deployment_is(1, "passed"), after=lambda: submit("2"), every_s=0.05),
        )
        # With a deployment under way, each change also goes into its counts.
        pilot = [{"Name": "pilot", "Sites": ["site0"], "Promote": "manual"}]
        seconds_until(
            lambda: deployment_is(2, "awaits-promotion"), after=lambda: submit("3", Waves=pilot), every_s=0.05
        )
        yield from _pages(lab)
        yield from _one_site_at_a_time(lab)
        yield "MiB, the leader's memory", leader.process.memory_info().rss / MIB


def _pages(lab: Lab) -> Figures:
    for page, (path, params) in _PAGES.items():
        took_s = []
        for _ in range(5):
            began_s = time.monotonic()
            lab.api.request("GET", path, params={"stale": True, **params})
            took_s.append(time.monotonic() - began_s)
        yield f"ms to answer the web UI for {page}", 1000 * statistics.median(took_s)


def _one_site_at_a_time(lab: Lab) -> Figures:
    leader = lab.leader().process
    copies = [alloc for alloc in lab.api.get(f"{_JOB}/allocations") if alloc["ClientStatus"] == "running"]
    resting_s, costs_s = cpu_s_over(leader, 5) / 5, []
    for alloc in copies[:_CHANGES]:
        began_s, before_s = time.monotonic(), cpu_s(leader)
        lab.api.put(f"/v1/allocation/{alloc['ID']}/stop", {})
        time.sleep(0.25)
        costs_s.append(cpu_s(leader) - before_s - resting_s * (time.monotonic() - began_s))
        if not lab.api.get(f"/v1/allocation/{alloc['ID']}")["NextAllocation"]:
            raise LiveError("a copy was not replaced within the time that was measured")
    yield "ms of the leader's CPU to replace one site's copy", 1000 * statistics.median(costs_s)
