"""The pages of sites."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from fsm import failover
from fsm.records.alloc import Alloc
from rpc.link.protocol import LinkStats
from rpc.views.common import Json
from rpc.views.failover import slot_view
from rpc.views.health import problems_view
from rpc.views.nodes import link_view
from rpc.views.pages.nodes import stories_on
from rpc.views.pages.order import natural
from rpc.views.pages.scene import Scene, page_of
from rpc.views.sites import copies_view, site_stub
from scheduler.health.sites import SiteReach, SiteStatus, site_names, site_problems, site_reach
from scheduler.steps import Steps

_PROBLEMS_IN_A_ROW = 2
_JOBS_IN_A_ROW = 4
# Judging a site is about this many of the scheduler's steps.
_STEPS_PER_SITE = 10


class Judged(NamedTuple):
    name: str
    reach: SiteReach
    problems: list[Json]

    @property
    def states(self) -> list[str]:
        """All that it can be filtered by."""
        return [self.reach.status.value, *(["problems"] if self.problems else [])]


def judge_sites(scene: Scene) -> Steps[list[Judged]]:
    """Those that need a person come first, and then those that have been dark longest."""
    store, judged = scene.store, []
    for name in sorted(site_names(store), key=natural):
        problems = problems_view(site_problems(store, name), scene.may)
        judged.append(Judged(name, site_reach(store, name), problems))
        yield from [None] * _STEPS_PER_SITE
    return sorted(
        judged, key=lambda s: (not s.problems, s.reach.status is not SiteStatus.DARK, s.reach.dark_since_ns)
    )


def site_row(scene: Scene, site: Judged) -> Json:
    jobs = _jobs_in(scene, site.name)
    return _stub(scene, site) | {
        "Problems": site.problems[:_PROBLEMS_IN_A_ROW],
        "ProblemCount": len(site.problems),
        "Jobs": jobs[:_JOBS_IN_A_ROW],
        "JobCount": len(jobs),
    }


def sites_page(
    scene: Scene, *, search: str = "", state: str = "", job_id: str = "", version: str = "", page: int = 1
) -> Steps[Json]:
    store = scene.store
    found = [
        site
        for site in (yield from judge_sites(scene))
        if not search or search in _words_of(scene, site.name)
    ]
    sites_by_version = _sites_by_version(scene, job_id)
    if job_id:
        having = {
            site for key, sites in sites_by_version.items() if version in ("", str(key)) for site in sites
        }
        found = [site for site in found if site.name in having]
    rows = [site for site in found if not state or state in site.states]
    everywhere = (*store.per_site_jobs(), *store.per_node_jobs())
    return page_of(rows, page, partial(site_row, scene)) | {
        "States": Counter(each for site in found for each in site.states),
        "Jobs": sorted(each for each in everywhere if scene.may("read-job", each)),
        "Versions": [
            {"Version": key, "Sites": len(sites)} for key, sites in sorted(sites_by_version.items())
        ],
    }


def site_page(scene: Scene, name: str, links: Mapping[str, LinkStats | None], search: str = "") -> Json:
    store = scene.store
    nodes = sorted(store.nodes_by_site[name].values(), key=lambda node: natural(node.info.name))
    stories = [story for kin in stories_on(scene, store.nodes_by_site[name]).values() for story in kin]
    seen = [story for story in stories if scene.may("read-job", story.slot.job_id)]
    problems = problems_view(site_problems(store, name), scene.may)
    return _stub(scene, Judged(name, site_reach(store, name), problems)) | {
        **scene.timeline(seen, search),
        "HidesAllocs": len(seen) < len(stories),
        "Problems": problems,
        "Nodes": [
            scene.node(node) | {"Link": (link := links.get(node.id)) and link_view(link)} for node in nodes
        ],
        "Jobs": _jobs_in(scene, name),
        "Failover": [
            slot_view(failover.status_of(store, key), partial(failover.voter_name, store))
            for key in failover.slots_of_site(store, name)
            if scene.may("read-job", key.job_id)
        ],
    }


def _stub(scene: Scene, site: Judged) -> Json:
    stub = site_stub(scene.store.site(site.name), scene.store.nodes_by_site[site.name].values())
    return stub | {"Status": site.reach.status, "DarkSince": site.reach.dark_since_ns}


def _jobs_in(scene: Scene, site: str) -> list[Json]:
    """Those that are behind their latest version come first."""
    store, by_job = scene.store, dict[str, list[Alloc]]()
    for node_id in store.nodes_by_site[site]:
        for alloc in store.allocs_by_node[node_id].values():
            if alloc.wanted:
                by_job.setdefault(alloc.job_id, []).append(alloc)
    jobs = [
        {"ID": job_id, "LatestVersion": current.version} | copies_view(allocs)
        for job_id, allocs in sorted(by_job.items())
        if scene.may("read-job", job_id) and (current := store.current(job_id))
    ]
    return sorted(jobs, key=lambda job: job["Versions"] == [job["LatestVersion"]])


def _sites_by_version(scene: Scene, job_id: str) -> dict[int, set[str]]:
    store, sites = scene.store, dict[int, set[str]]()
    for alloc in store.allocs_by_job[job_id].values() if scene.may("read-job", job_id) else ():
        node = store.nodes.get(alloc.node_id)
        if node and node.info.site and alloc.wanted and not (alloc.slot.standby or alloc.slot.prepared):
            sites.setdefault(alloc.job_version, set()).add(node.info.site)
    return sites


def _words_of(scene: Scene, site: str) -> str:
    nodes = (node.info.name for node in scene.store.nodes_by_site[site].values())
    meta = (f"{key}={value}" for key, value in scene.store.site(site).meta.items())
    return " ".join((site, *nodes, *meta)).lower()
