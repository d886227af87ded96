"""Bugs that random simulation found, each cut down to a scenario."""

import pytest

from chaos.history.events import ProcessStarted
from chaos.schedules.schedule import parse
from chaos.sim.batch import Experiment

SCENARIOS = {
    "a copy that is adopted with fenced failover waits for its voters before it becomes a tolerant one": """
        cluster servers=1 nodes=3 sites=1 heartbeat=2s grace=1s
        0s  ineligible n1
        1s  run web per_site=true failover=fenced
        4s  save
        5s  undrain n1
        8s  drain n2,n3 deadline=1s
        12s blackhole n1 from=servers for=12s
        12s blackhole n2,n3 from=servers for=12s
        13s restore
        15s update web failover=tolerant
        40s heal
    """,
    "a slot that waits for word from a node does not keep its group's other slots off it": """
        cluster servers=1 nodes=1 heartbeat=2s grace=20s
        0s  run work type=batch count=2 distinct_hosts=true fence=5s kill_timeout=1s run=20s
        3s  blackhole n1 for=15s
        20s heal
    """,
    "a copy does not go back to a version whose port another copy has taken": """
        cluster servers=1 nodes=1 sites=1 heartbeat=2s
        0s  run web per_site=true port=18620 auto_revert=true min_healthy=3s
        5s  update web port=0 fail=2s
        6s  run other port=18620
        15s heal
    """,
    "a successor that was being prepared where the lease has expired gives way to one elsewhere": """
        cluster servers=1 nodes=2 heartbeat=2s grace=20s
        0s  ineligible n2
        1s  run web fence=5s kill_timeout=1s download=1s
        5s  blackhole n1 for=15s
        6s  update web
        7s  undrain n2
        22s heal
    """,
    "a system job's deployment waits also when its only copy was drained before it proved healthy": """
        cluster servers=1 nodes=2 node_cpu=400 heartbeat=2s
        0s  ineligible n1
        1s  run big cpu=300
        2s  undrain n1
        3s  run web type=system cpu=200 min_healthy=3s
        4s  drain n1 deadline=1s
        10s heal
    """,
    "at level 1 a promoted canary holds its slot with its own disk": """
        cluster servers=1 nodes=1 heartbeat=2s old_servers=1
        0s  run web disk=migrate canary=1 auto_promote=true
        4s  update web
        12s alloc-stop web
        16s heal
    """,
    "a copy that starts late, on an old desired set, went without its disk when it was placed": """
        cluster servers=1 nodes=2 heartbeat=2s grace=5s old_servers=1
        0s  ineligible n2
        1s  run web disk=migrate
        3s  undrain n2
        4s  blackhole n1 for=20s
        8s  freeze n2 for=22s
        35s heal
    """,
    "a node that was replaced as dead, and returns, stops the run that the servers will not record": """
        cluster servers=1 nodes=1 sites=1
        0s  run tick type=batch every=20s offline=true per_site=true run=25s
        15s blackhole n1 for=10s
        22s node-purge n1 dead=true
        26s heal
    """,
    "a node that has lost all of a timer's job still knows which periods it has run": """
        cluster servers=1 nodes=1 heartbeat=4s
        0s  run tick type=sysbatch every=30s offline=true run=1s
        35s drain n1 deadline=30s
        36s step-clock n1 by=-20s
        37s gc
        38s local-gc n1
        42s undrain n1
        60s heal
    """,
    "a replacement waits for word from the node where its lease expired, and no longer": """
        cluster servers=1 nodes=1 grace=30s
        0s  run web fence=5s kill_timeout=1s
        5s  blackhole n1 for=15s
        25s heal
    """,
    "after a failed update, the earlier version's constraints say where a slot may be filled": """
        cluster servers=1 nodes=2 labels=true
        0s  run web progress_deadline=5s place=compatible
        4s  update web place=affinity download=1s missing=true
        15s power-cut n1 for=40s
        57s heal
    """,
    "no disk is waited for from a copy that never reached its node": """
        cluster servers=1 nodes=1 grace=10s
        0s refuse n1 for=15s
        1s run web disk=migrate waits_for_disk=true
        2s update web
        16s heal
    """,
    "a system job's deployment waits while no node has room": """
        cluster servers=1 nodes=2 node_cpu=400
        0s  run web type=system
        1s  run big count=3 groups=2 cpu=200 port=18610
        9s  drain n2 deadline=30s
        25s stop web
        28s resubmit web
        40s heal
    """,
    "a copy that waits for its disk is placed when the node returns, though drained": """
        cluster servers=1 nodes=2
        0s  run web fence=5s disk=migrate waits_for_disk=true
        5s  blackhole holder:web for=40s
        30s drain n1,n2 deadline=5s
        31s undrain n2
        46s heal
    """,
    "a new standby leaves the slot to the holder that is placed with it": """
        cluster servers=1 nodes=2 sites=1 latency=0.02s
        0s  run web per_site=true failover=tolerant fail=0.2s
        60s heal
    """,
    "a site leaves out a period that would overlap its last": """
        cluster servers=1 nodes=2 sites=1
        4s  run tick type=batch every=20s prohibit_overlap=true run=25s per_site=true
        78s heal
    """,
    "a copy whose start a restore has undone keeps its service": """
        cluster servers=1 nodes=1 sites=1
        0s  run web per_site=true service=true download=3s
        10s update web
        11s save
        25s restore
        30s heal
    """,
    "a step of cluster time gives a silent node its time anew": """
        cluster heartbeat=2s grace=10s drift=0.024
        0s  run web
        10s blackhole n1 for=60s
        19s step-clock servers by=77s
        75s heal
    """,
    "with its disconnect block taken away during a cut, a running replacement stays": """
        cluster servers=1 nodes=2 node_cpu=4000 grace=1s
        0s run web count=4 lost_after=1h
        1s freeze holder:web for=13s
        6s update web lost_after=0s in_place=true
        20s heal
    """,
    "copies that list each other come to rest, after a reboot too": """
        cluster servers=1 nodes=2
        0s  run web count=3 service=true peers=true helper=prestart linger=1s lost_after=1h
        15s reboot n1 for=2s
        25s heal
    """,
    "a fenced job is woken when the wait after a restore ends": """
        cluster servers=1 nodes=2
        0s  run web fence=10s linger=1s
        4s  save
        5s  update web
        12s restore
        70s heal
    """,
    "an update that adds a fence waits out a restore too": """
        cluster servers=1 nodes=2
        0s  run web count=2 distinct_hosts=true max_parallel=0
        0s  run other fence=90s
        4s  save
        5s  power-cut n2
        6s  restore
        7s  update web fence=5s
        80s heal
    """,
    "a fence that grew after the snapshot is waited out though its node has reported": """
        cluster servers=1 nodes=2
        0s    run web fence=5s
        6s    save
        8s    update web in_place=true fence=120s
        15s   latency n1,n2 delay=200ms for=10s
        21s   restore
        22.3s blackhole holder:web for=150s
        180s  heal
    """,
    "a fence that grew is waited out though the node's report lags its disk": """
        cluster servers=1 nodes=2
        0s    run web fence=10s
        6s    save
        14s   latency n1,n2 delay=200ms for=15s
        19s   slow-disk holder:web delay=2s for=15s
        19.5s update web in_place=true fence=120s
        21s   restore
        22.5s blackhole holder:web for=60s
        90s   heal
    """,
    "a copy that outlived the lease in the snapshot dies before its successor starts": """
        cluster servers=1 nodes=2
        0s  run web fence=5s kill_timeout=5s linger=1h
        6s  save
        8s  update web in_place=true fence=120s
        20s blackhole holder:web for=25s
        21s restore
        90s heal
    """,
    "a copy that the snapshot wants does not start beside its forgotten successor": """
        cluster servers=1 nodes=2
        0s   ineligible n2
        1s   latency n1 delay=200ms for=5s
        3s   run web fence=30s
        3.3s blackhole n1 for=60s
        4s   save
        5s   undrain n2
        60s  blackhole n2 for=60s
        61s  restore
        130s heal
    """,
    "the wait after a restore covers the policy of a purged node": """
        cluster servers=1 nodes=2 policy_nodes=2 policy=10s
        0s   ineligible n1
        1s   run web
        6s   save
        7s   set-policy n1 after=120s
        12s  undrain n1
        13s  drain n2
        20s  blackhole n1 for=150s
        21s  node-purge n1
        22s  restore
        180s heal
    """,
    "an unfenced successor waits for a forgotten copy that its node fences": """
        cluster servers=1 nodes=2 policy_nodes=1 policy=60s
        0s   ineligible n1
        1s   run web
        6s   save
        8s   undrain n1
        9s   drain n2
        20s  blackhole n1 for=100s
        21s  restore
        130s heal
    """,
    "an unfenced successor waits for a copy that was fenced after the snapshot": """
        cluster servers=1 nodes=2
        0s   run web
        6s   save
        8s   update web fence=60s
        20s  blackhole holder:web for=100s
        21s  restore
        130s heal
    """,
    "a drain's timer ends with the batch work that it waited for": """
        cluster servers=1 nodes=1
        0s  run report type=batch run=10s
        2s  drain n1 deadline=1h
        15s heal
    """,
    "a frozen agent's last heartbeat, sent when its link heals, is no false sign of life": """
        cluster servers=1 nodes=1 grace=20s
        0s  run web
        4s  blackhole n1 for=15s
        6s  freeze n1 for=60s
        70s heal
    """,
    "a drain waits for a fenced copy's successor to download": """
        cluster servers=1 nodes=2
        0s  run web count=2 fence=20s download=6s
        15s drain n1
        40s heal
    """,
    "a sticky group's canary is stopped at promotion, also while its slot is being drained": """
        cluster servers=1 nodes=2
        0s    run web fence=20s canary=1 auto_promote=true disk=migrate linger=1.5s
        10s   update web
        10.3s drain holder:web deadline=30s
        40s   heal
    """,
    "a revert to a stopped version leaves the job stopped": """
        cluster servers=1 nodes=1
        0s  run web
        5s  stop web
        10s run web
        15s revert web pick=0
        25s heal
    """,
    "a drain goes on once a successor that has restarted is steady again": """
        cluster servers=1 nodes=2 grace=5s
        0s   run web min_healthy=3s
        6s   drain holder:web
        8.8s blackhole nodes for=1s
        9.3s restart web pick=1
        70s  heal
    """,
    "an agent that says goodbye is listed by its siblings for a while": """
        cluster servers=1 heartbeat=4s sites=1
        0s  run peers type=system service=true peers=true
        1s  terminate n1 for=14s
        20s heal
    """,
    "a system job waits for a node with the network that its new version needs": """
        cluster servers=1 nodes=2 heartbeat=4s labels=true
        0s  run web type=system progress_deadline=15s place=integer
        5s  update web place=network
        10s heal
    """,
    "a copy that was rolled back by hand stays at its version": """
        cluster servers=1 nodes=1 heartbeat=4s sites=1
        0s  run web auto_revert=true
        4s  update web
        9s  local-rollback web
        12s heal
    """,
    "a copy that waits for its disk gets it, although it was updated while the disk was out of reach": """
        cluster servers=1 nodes=2 heartbeat=2s
        0s  run web disk=migrate waits_for_disk=true
        5s  blackhole holder:web for=25s
        5.1s drain holder:web deadline=1s
        20s update web
        35s heal
    """,
    "the loss is recorded where an old agent cannot keep a disk through a stop": """
        cluster servers=1 nodes=2 heartbeat=4s old_nodes=1
        0s run web type=system disk=sticky
        3s stop web
        6s resubmit web
        9s heal
    """,
    "a copy is explained after its site's last node has been purged": """
        cluster servers=1 nodes=1 sites=1
        0s run web per_site=true
        3s power-cut n1
        4s node-purge n1
        5s inspect web
        6s heal
    """,
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_stays_fixed(name):
    assert Experiment(parse(SCENARIOS[name], name)).run(0).verdict.violations == []


def test_a_fenced_holder_keeps_its_voters_through_an_update_that_its_dark_site_never_hears_of():
    scenario = """
        cluster servers=1 nodes=2 sites=2 heartbeat=4s grace=10s
        0s  run web per_site=true failover=fenced failover_after=3s auto_revert=true progress_deadline=15s
        10s blackhole n1 for=37s
        11s update web fail=0.2s
        60s heal
    """
    trial = Experiment(parse(scenario, "test")).run(0)
    assert trial.verdict.violations == []
    assert sum(isinstance(event, ProcessStarted) and event.node == "n1" for event in trial.events) == 1


def test_all_the_copies_of_a_returning_site_take_the_version_that_passed_before_one_that_failed():
    scenario = """
        cluster servers=1 nodes=2 sites=2 heartbeat=2s
        0s  run till count=2 per_site=true pilot=true
        8s  dark site2 for=32s
        18s update till
        30s update till fail=0.2s
        34s fail till
        50s heal
    """
    trial = Experiment(parse(scenario, "test")).run(0)
    assert trial.verdict.violations == []
    starts = [event for event in trial.events if isinstance(event, ProcessStarted) and event.node == "n2"]
    assert {start.name: start.release for start in starts} == {"till.g1[0]": "2", "till.g1[1]": "2"}


@pytest.mark.parametrize(
    ("steps", "period", "node"),
    [
        # The run that it would have overlapped is over, and could be collected.
        (
            """0s run tick type=batch every=30s prohibit_overlap=true run=28s per_site=true
            2s ineligible n1
            40s undrain n1
            75s gc
            76s stop tick""",
            "060",
            "n1",
        ),
        # A dark site keeps an old launch from being collected with the later ones.
        (
            """0s run tick type=batch every=30s run=5s per_site=true
            2s ineligible n2
            31s dark n1
            112s gc
            113s undrain n2""",
            "030",
            "n2",
        ),
    ],
)
def test_a_collection_brings_back_no_period_that_a_site_has_left_out(steps, period, node):
    trial = Experiment(parse(f"cluster servers=1 nodes=2 sites=2\n{steps}\n118s heal", "test")).run(0)
    starts = [event for event in trial.events if isinstance(event, ProcessStarted)]
    ran_on = {start.node for start in starts if f"{period}.g1" in start.name}
    assert ran_on == {"n1", "n2"} - {node}
    assert trial.verdict.violations == []
