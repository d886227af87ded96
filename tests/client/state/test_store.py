import asyncio
import contextlib
import random
import shutil
import sqlite3
from pathlib import Path

import pytest
from msgspec.structs import replace

from client.errors import NodeError
from client.host.database import DatabaseFile
from client.state import files, migration
from client.state.records import AllocRecord, NodeRecord
from client.state.store import NodeStore
from client.wakeup import Wakeup
from fsm.disk import FolderDisk
from fsm.records.alloc import Stop, StopCause
from fsm.records.node import Node, NodeInfo, Room
from fsm.records.observation import Ending
from fsm.world import SystemClock, World
from tests.client.bench import group, simulated, task
from tests.client.leader import until

FIXTURE = Path(__file__).parent / "fixtures/0.1.0"
SERVICE, TWIN, FINISHED, RESTARTING, STOPPING = IDS = [
    f"{number:08x}-0000-0000-0000-000000000000" for number in range(1, 6)
]


@contextlib.contextmanager
def opened(folder):
    with (
        contextlib.closing(FolderDisk(folder)) as disk,
        contextlib.closing(DatabaseFile(folder / "state.db")) as database,
    ):
        yield NodeStore(World(SystemClock(), random.Random(), disk, None), database, Wakeup())


def contents(store):
    return store.node.now, {alloc_id: durable.now for alloc_id, durable in store.allocs.items()}


def hear_of_level(store, level):
    node = store.node.now
    store.node.change(row=Node(NodeInfo(node.id, "n", Room(), level=level), 0))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "client")


@pytest.fixture
def migrated(folder):
    with opened(folder) as store:
        hear_of_level(store, 2)
        asyncio.run(store.save())
    return folder


def test_a_folder_of_the_first_release_opens_whole(folder):
    with contextlib.closing(FolderDisk(folder)) as disk:
        node = files.load(disk, "node", NodeRecord)
        allocs = {alloc_id: files.load(disk, f"alloc-{alloc_id}", AllocRecord) for alloc_id in IDS}
    assert (node.cluster_id, node.meta) == ("cluster", {"rack": "r7"})
    assert (allocs[FINISHED].observed.ending, allocs[STOPPING].ending) == ("exited", "stopped-locally")
    assert allocs[RESTARTING].progress["t"].attempts == 1
    for _ in range(2):
        with opened(folder) as store:
            assert contents(store) == (node, allocs)
            hear_of_level(store, 2)
            node = store.node.now
            asyncio.run(store.save())
    assert sorted(path.name for path in folder.iterdir()) == [".lock", "node", "state.db"]
    assert (folder / "state.db").stat().st_mode & 0o077 == 0
    with contextlib.closing(FolderDisk(folder)) as disk, pytest.raises(NodeError, match="newer release"):
        files.load(disk, "node", NodeRecord)


def test_the_first_release_can_read_the_folder_until_the_clusters_level_rises(folder):
    with opened(folder) as store:
        hear_of_level(store, 1)
        record = store.allocs[SERVICE].now
        store.add(replace(record, alloc=replace(record.alloc, id="new")))
        store.allocs[SERVICE].change(ending=Ending.STOPPED)
        store.remove(FINISHED)
        asyncio.run(store.save())
        node, allocs = contents(store)
    names = {f"alloc-{alloc_id}": record for alloc_id, record in allocs.items()}
    assert {path.name for path in folder.iterdir()} == {".lock", "node", *names}
    with contextlib.closing(FolderDisk(folder)) as disk:
        assert files.load(disk, "node", NodeRecord) == node
        assert {name: files.load(disk, name, AllocRecord) for name in names} == names


@pytest.mark.parametrize("seed", range(30))
@simulated
async def test_a_power_cut_at_any_step_of_the_migration_loses_nothing(bench, seed):
    bench.power_off()
    bench.cut()
    bench.host.disk.files = {path.name: bytearray(path.read_bytes()) for path in FIXTURE.iterdir()}
    store = NodeStore(World(None, random.Random(), bench.host.disk, None), bench.machine.database, Wakeup())
    node_id = store.node.now.id
    hear_of_level(store, 2)
    await migration.write_files(bench.host.disk, store.node.now, {})
    starting = asyncio.create_task(bench.start())
    await asyncio.sleep(seed * 0.001)
    starting.cancel()
    bench.power_off()
    await bench.start()
    await asyncio.sleep(10)
    assert (bench.agent.node_id, bench.agent.dynamic_meta) == (node_id, {"rack": "r7"})
    statuses = [bench.agent.alloc(alloc_id).client_status for alloc_id in IDS]
    assert statuses == ["running", "running", "complete", "pending", "complete"]
    assert not bench.lives(FINISHED)
    assert bench.host.disk.names() == ["node"]


@pytest.mark.parametrize("seed", range(12))
@simulated
async def test_a_power_cut_keeps_all_of_a_desired_set_or_none(bench, seed):
    old = await bench.run(group(task(linger_s=5)))
    await asyncio.sleep(1)
    bench.host.disk.latency_s = 0.1
    bench.leader.allocs[old] = replace(bench.leader.allocs[old], stop=Stop(StopCause.UPDATED, ""))
    bench.leader.place(group())
    await asyncio.sleep(seed * 0.02)
    bench.power_off()
    store = NodeStore(World(None, random.Random(), bench.host.disk, None), bench.machine.database, Wakeup())
    assert (len(store.allocs), store.allocs[old].now.ending) in ((1, None), (2, "stopped"))


@simulated
async def test_a_job_is_stored_once_and_only_while_it_is_used(bench):
    first = await bench.run(group())
    copies = [first, *[await bench.run(group()) for _ in range(3)]]
    for jobs, alloc in zip((2, 2, 2, 1), copies, strict=True):
        bench.leader.change(alloc, group(meta={"new": "yes"}))
        await asyncio.sleep(1)
        assert bench.sql("SELECT count(*) FROM jobs") == [(jobs,)]
    await bench.start()
    assert bench.agent.version(first).job.task_groups[0].meta == {"new": "yes"}


@simulated
async def test_an_agent_starts_on_a_disk_that_it_cannot_write_and_obeys_a_stop(bench):
    stopped, kept = await bench.run(group()), await bench.run(group(fence_s=5))
    sessions = [bench.leader.hello.session]
    bench.host.disk.full = True
    await bench.start()
    await until(lambda: bench.agent.connected)
    sessions.append(bench.leader.hello.session)
    bench.leader.stop(stopped)
    await asyncio.sleep(20)
    assert (bench.alive(stopped), bench.alive(kept)) == ([], ["t"])
    bench.power_off()
    bench.host.disk.full = False
    await bench.start()
    assert await bench.leader.ended(stopped) == ("complete", "stopped")
    assert sessions[0] >> 32 < sessions[1] >> 32 < bench.leader.hello.session >> 32


def spoil_table(folder, table):
    with contextlib.closing(sqlite3.connect(folder / "state.db")) as connection:
        ((page,),) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", (table,))
    with open(folder / "state.db", "r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)


def test_a_damaged_table_costs_its_rows_and_the_database_is_rebuilt(migrated, caplog):
    spoil_table(migrated, "allocs")
    with opened(migrated) as store:
        node = store.node.now
        assert (node.meta, store.allocs) == ({"rack": "r7"}, {})
        asyncio.run(store.save())
    assert "state.db is damaged" in caplog.text
    caplog.clear()
    with opened(migrated) as store:
        assert contents(store) == (node, {})
    assert not caplog.text


@pytest.mark.parametrize("damage", ["node's row", "header", "removed"])
def test_a_lost_identity_is_refused_with_a_remedy_that_works(migrated, damage):
    if damage == "node's row":
        spoil_table(migrated, "node")
    elif damage == "header":
        (migrated / "state.db").write_bytes(b"nonsense" * 1000)
    else:
        (migrated / "state.db").unlink()
    with pytest.raises(NodeError, match=r"state\.db.*; remove .*client/node to stop"), opened(migrated):
        pass
    (migrated / "node").unlink()
    with opened(migrated) as store:
        asyncio.run(store.save())
        node = store.node.now
    with opened(migrated) as store:
        assert contents(store) == (node, {})


def test_a_newer_database_is_refused_untouched(migrated):
    with contextlib.closing(sqlite3.connect(migrated / "state.db")) as connection:
        connection.execute("PRAGMA user_version = 3")
    before = (migrated / "state.db").read_bytes()
    with pytest.raises(NodeError, match="newer release"), opened(migrated):
        pass
    assert (migrated / "state.db").read_bytes() == before
