"""What the leader tells a node of variables and services, and how variables are sealed."""

import asyncio

import pytest
from msgspec.structs import replace

from fsm.records.acl import Policy, Workload
from fsm.records.alloc import Alloc, Reach, SlotKey
from fsm.records.job import Group, Job, JobVersion, Task, Template
from fsm.records.node import Node, NodeInfo, Room
from fsm.records.observation import Observation, Phase, ServiceEntry
from fsm.store import Store
from rpc.link.protocol import TemplateData, Watch
from rpc.server.keyring import Keyring, KeyringError
from rpc.server.nodes import template_data
from rpc.server.nodes.template_data import TemplateDataFeed

KEYRING = Keyring([b"k" * 32])


class Stage:
    def __init__(self, acls=True):
        self.store, self.sent = Store(), []
        self.feed = TemplateDataFeed(self.store, KEYRING, acls=acls)
        self.store.data_keys.put(KEYRING.sealing_key(self.store))
        for name in ("n1", "n2"):
            self.store.nodes.put(Node(NodeInfo(name, name, Room()), 0))

    def put(self, path, word):
        self.store.index += 1
        sealed = KEYRING.seal(KEYRING.sealing_key(self.store), path, {"word": word})
        self.store.variables.put(replace(sealed, modify_index=self.store.index))

    def place(self, job_id, node_id, **fields):
        index = len(self.store.versions) + 1
        job = Job(job_id, job_id, (Group("g", (Task("t", "docker", templates=(Template("out"),)),)),))
        self.store.versions.put(JobVersion(index, 0, job, 0, 0, 0))
        observed = Observation(Phase.RUNNING, services=(ServiceEntry(job_id),))
        alloc = Alloc(
            job_id, SlotKey(job_id, "g"), node_id, node_id, Room(), index, 0, 0, "", observed=observed
        )
        self.store.allocs.put(replace(alloc, **fields))

    def watch(self, watch):
        self.feed.watch("n1", watch, self.sent.append)

    def told(self):
        """All that n1 is sent of the changes so far."""

        async def drain():
            running = asyncio.create_task(self.feed.run())
            for _ in range(100):
                await asyncio.sleep(0)
            running.cancel()

        self.feed.changed(self.store.changes)
        self.store.changes.clear()
        asyncio.run(drain())
        frames, self.sent[:] = list(self.sent), []
        return frames


@pytest.fixture
def stage(monkeypatch):
    monkeypatch.setattr(template_data, "_ROUND_GAP_S", 0)
    return Stage()


def test_a_node_gets_only_what_its_own_allocations_may_read(stage):
    own = ("nomad/jobs", "nomad/jobs/web", "nomad/jobs/web/g", "nomad/jobs/web/g/t")
    others = ("nomad/jobs/db", "nomad/jobs/web/h", "nomad/jobs/web/g/t/more", "nomad/jobs/we", "elsewhere")
    for path in own + others:
        stage.put(path, "w")
    stage.place("db", "n2")
    stage.watch(Watch(own + others))
    assert stage.told() == []
    stage.place("web", "n1")
    assert stage.told() == [TemplateData({path: {"word": "w"} for path in own})]
    stage.place("web", "n1", lease_expired=True)
    stage.put("nomad/jobs/web", "later")
    assert stage.told() == []


def test_only_changes_are_sent_unless_the_node_has_forgotten(stage):
    stage.place("web", "n1")
    stage.watch(Watch(("nomad/jobs/web",)))
    assert stage.told() == [TemplateData({"nomad/jobs/web": None})]
    stage.put("nomad/jobs/web", "w")
    stage.put("nomad/jobs", "unwatched")
    assert stage.told() == [TemplateData({"nomad/jobs/web": {"word": "w"}})]
    stage.watch(Watch(("nomad/jobs/web",), ("db",)))
    assert stage.told() == [TemplateData(services={"db": ()})]
    stage.watch(Watch(("nomad/jobs/web",), forgotten=1))
    assert stage.told() == [TemplateData({"nomad/jobs/web": {"word": "w"}})]
    stage.feed.forget("n1")
    stage.put("nomad/jobs/web", "later")
    assert stage.told() == []


def test_a_node_with_no_template_to_render_gets_no_services(stage):
    stage.place("db", "n2")
    stage.watch(Watch(services=("db",)))
    assert stage.told() == []
    stage.place("web", "n1")
    assert [list(frame.services) for frame in stage.told()] == [["db"]]


def test_a_service_loses_its_unreachable_instances(stage):
    stage.place("web", "n1")
    stage.watch(Watch(services=("db",)))
    stage.place("db", "n2")
    assert [[each.node_id for each in frame.services["db"]] for frame in stage.told()] == [["n2"]]
    stage.place("db", "n2", modify_index=9)
    assert stage.told() == []
    stage.place("db", "n2", reach=Reach.UNKNOWN)
    assert stage.told() == [TemplateData(services={"db": ()})]


def test_a_long_watch_comes_in_several_frames(stage):
    stage.place("web", "n1")
    stage.watch(Watch(services=(names := tuple(f"s{number}" for number in range(100)))))
    frames = stage.told()
    assert len(frames) > 1 and tuple(name for frame in frames for name in frame.services) == names


def test_sealed_items_open_only_under_their_own_path(stage):
    stage.put("a", "secret")
    variable = stage.store.variables["a"]
    assert b"secret" not in variable.sealed and KEYRING.open(stage.store, variable) == {"word": "secret"}
    for forged in (replace(variable, path="b"), replace(variable, sealed=variable.sealed[:-1])):
        with pytest.raises(KeyringError, match="damaged"):
            KEYRING.open(stage.store, forged)
    with pytest.raises(KeyringError, match="newer release"):
        KEYRING.open(stage.store, replace(variable, sealed=b"\x02" + variable.sealed[1:]))


def test_a_sites_variables_reach_its_own_nodes_alone_whatever_a_policy_says(stage):
    stage.store.nodes.put(Node(NodeInfo("n1", "n1", Room(), site="a"), 0))
    paths = ("sites/a/web", "sites/a/alarm", "sites/b/web")
    for path in paths:
        stage.put(path, "w")
    stage.place("web", "n1")
    stage.watch(Watch(paths))
    assert stage.told() == [TemplateData({"sites/a/web": {"word": "w"}})]
    rules = {"variables": {"default\n*": ("read",)}}
    stage.store.policies.put(Policy("all", "", rules, job=Workload("default", "web")))
    assert stage.told() == [TemplateData({"sites/a/alarm": {"word": "w"}})]


def test_one_sites_instances_are_no_news_to_the_readers_of_another():
    stage, till = Stage(), Observation(Phase.RUNNING, services=(ServiceEntry("till", per_site=True),))
    stage.place("reader", "n1")
    stage.watch(Watch(services=("till@shared", "*services@shared")))
    stage.told()
    stage.place("till", "n2", observed=till)
    stage.feed.changed(stage.store.changes)
    assert not stage.feed._behind
