"""A job with failover, in a `SiteRig`."""

import asyncio

from chaos.history.events import ProcessEnded, ProcessStarted
from chaos.history.marks import RELEASE
from fsm import failover
from fsm.commands import RegisterJob
from fsm.records.alloc import SlotKey
from fsm.records.base import SECOND
from tests.support.slow_link import until
from tests.support.workbench import make_job

KEY = SlotKey("till", "g", site="site1")
TOLERANT = {"Failover": "site", "FailoverAfter": 4 * SECOND}
FENCED = {"Failover": "site", "StopOnClientAfter": 4 * SECOND}
# The lease, the `kill_timeout` and the margin.
FENCED_WAIT_S = 5 * 1.05 + 1


def till(disconnect, release="1", group=(), env=(), **job):
    update = {"MinHealthyTime": SECOND, "HealthyDeadline": 20 * SECOND, "ProgressDeadline": 30 * SECOND}
    restart = {"Attempts": 0, "Mode": "fail"}
    group = {
        "CountPer": "site",
        "Disconnect": disconnect,
        "Update": update,
        "RestartPolicy": restart,
        **dict(group),
    }
    task = {"KillTimeout": SECOND, "Env": {RELEASE: release, "CHAOS_LINGER_S": "3600", **dict(env)}}
    return make_job("till", group, task, **job)


async def run(rig, disconnect, **fields):
    """Returns the holder's node, once the slot is as protected as it can be."""
    await rig.submit(RegisterJob(till(disconnect, **fields)))
    await until(lambda: holders(rig), 20)
    await asyncio.sleep(2)
    return holders(rig)[0]


def holders(rig):
    return sorted(rig.running("till").values())


def others(rig, node):
    return rig.setup.siblings_of(node)


def status(rig):
    return failover.status_of(rig.leader.store, KEY)


def voters(rig):
    row = rig.leader.store.seats.get(KEY)
    return row and sorted(failover.voter_name(rig.leader.store, each) for each in row.seat.voter_set.everyone)


def shown(rig):
    """The node of the main slot's allocation."""
    store = rig.leader.store
    return store.allocs[store.slots[KEY].holder].node_name


def story(rig):
    return " ".join(each.text for story in rig.leader.store.stories.values() for each in story.decisions)


def starts(rig):
    return [event for event in rig.cluster.history.events if isinstance(event, ProcessStarted)]


def check_fenced(rig):
    running, token = set(), 0
    for event in rig.cluster.history.events:
        if isinstance(event, ProcessStarted):
            assert not running and event.token > token, event
            running, token = {event.pid}, event.token
        elif isinstance(event, ProcessEnded):
            running.discard(event.pid)


async def takes_s(rig, condition, at_most_s=40):
    began_s = rig.loop.now
    await until(condition, at_most_s)
    return rig.loop.now - began_s


async def stays(rig, seconds):
    before = rig.running("till")
    await asyncio.sleep(seconds)
    assert rig.running("till") == before


def cut(rig, node, *peers):
    for peer in peers or (*others(rig, node), *rig.setup.server_names):
        rig.network.cut(node, peer)


def heal(rig):
    for node in rig.setup.node_names:
        for peer in (*others(rig, node), *rig.setup.server_names):
            rig.network.heal(node, peer)
