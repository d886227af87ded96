"""Bugs in sites: their catalog, relays, variables and waves."""

from msgspec.structs import replace

from client.allocs.task_handle import LocalTask
from client.link.sync import Sync
from client.site import catalog
from client.site.relay import SiblingRelays
from rpc.auth.workloads import Reader
from rpc.server.nodes import silence
from scheduler.sites import progress
from scheduler.sites.targets import Targets
from scheduler.sites.waves import WaveMap
from tests.chaos.mutants.registry import mutant, wrap

READERS_IN_THE_DARK = """
    cluster servers=1 nodes=3 sites=2
    0s  run web type=system service=true peers=true kill_timeout=500ms
    16s dark site1 for=30s
    30s power-cut n2 for=14s
    47s heal
"""


@mutant("Catalog", READERS_IN_THE_DARK, needs="(?s)sites=.*peers=")
def per_site_readers_get_the_whole_fleets_catalog(monkeypatch):
    monkeypatch.setattr(LocalTask, "is_per_site", False)


@mutant("Catalog", READERS_IN_THE_DARK, needs="(?s)sites=.*peers=")
def a_dead_siblings_instances_stay_listed(monkeypatch):
    monkeypatch.setattr(catalog, "GRACE_S", 3600.0)


@mutant("Catalog", READERS_IN_THE_DARK, needs="(?s)sites=.*peers=")
def a_dark_node_forgets_its_siblings_instances(monkeypatch):
    @wrap(monkeypatch, Sync, "disconnected")
    def _(original, sync):
        original(sync)
        sync._node.template_data.take_site([])


@mutant(
    "I9",
    """
    cluster servers=1 nodes=2 sites=1 grace=3s
    0s  run web
    6s  blackhole n1 from=servers for=10s
    17s heal
    """,
    needs="sites=",
)
def no_sibling_carries_a_link(monkeypatch):
    monkeypatch.setattr(SiblingRelays, "_offers", lambda relays: {})


@mutant(
    "S4",
    """
    cluster servers=1 nodes=2 sites=1
    0s  run web lost_after=1h replace=false attempts=0
    4s  dark site1 for=10s
    10s kill-task web
    25s evaluate web
    26s heal
    """,
    needs="sites=",
)
def a_return_reports_what_ran_before_the_cut(monkeypatch):
    told = {}

    @wrap(monkeypatch, Sync, "disconnected")
    def _(original, sync):
        original(sync)
        told[sync] = dict(sync._told)

    @wrap(monkeypatch, Sync, "hello")
    def _(original, sync):
        hello = original(sync)
        return replace(hello, allocs=hello.allocs | told.get(sync, {}))


@mutant(
    "S5",
    """
    cluster servers=1 nodes=2 sites=2
    0s run web type=system
    4s heal
    """,
    needs="sites=",
)
def any_site_is_as_good_as_the_nodes_own(monkeypatch):
    monkeypatch.setattr(Reader, "may_read", lambda reader, key, access: access.whole_site)


@mutant(
    "S1",
    """
    cluster servers=1 nodes=2 sites=1
    0s  run till per_site=true lost_after=3s
    4s  dark site1 for=12s
    18s heal
    """,
    needs="per_site=",
)
def a_dark_sites_nodes_are_judged_one_by_one(monkeypatch):
    monkeypatch.setattr(silence, "is_silent_alone", lambda store, node, contact: True)


@mutant(
    "S6",
    """
    cluster servers=1 nodes=2 sites=2
    0s  run till per_site=true pilot=true bake=5s
    4s  update till
    8s  heal
    """,
    needs="bake=",
)
def waves_do_not_bake(monkeypatch):
    @wrap(monkeypatch, progress, "_baked")
    def _(original, wave, spec, started_ns, now_ns):
        return original(wave, replace(spec, bake_ns=0), started_ns, now_ns)


@mutant(
    "S6",
    """
    cluster servers=1 nodes=2 sites=2
    0s  run till per_site=true pilot=true percent=30 bake=5s
    4s  update till
    8s  heal
    """,
    needs="percent=",
)
def a_wave_by_percent_takes_every_site(monkeypatch):
    monkeypatch.setattr(WaveMap, "number", lambda self, site: 0)


@mutant(
    "S6",
    """
    cluster servers=1 nodes=1 sites=1
    0s  run till per_site=true window=3s
    4s  update till
    14s update till
    16s heal
    """,
    needs="window=",
)
def windows_are_always_open(monkeypatch):
    monkeypatch.setattr(Targets, "_window", lambda self, version, zone: (True, 0))
