import asyncio

import pytest
from msgspec.structs import replace

from fsm.records.alloc import DiskSource
from fsm.records.job import EphemeralDisk
from rpc.link.protocol import Update
from tests.client.bench import group, simulated
from tests.client.leader import until


@simulated
async def test_a_disk_is_found_by_an_earlier_owner_as_after_a_restore(bench):
    sticky, ids = replace(group(), ephemeral_disk=EphemeralDisk(sticky=True, on_loss="wait")), []
    for _ in range(3):
        sources = tuple(DiskSource(id, bench.agent.node_id, "n1") for id in ids[:1])
        ids.append(await bench.run(sticky, disk_sources=sources))
        await bench.agent.stop_alloc(ids[-1])
        await until(lambda: bench.agent.alloc(ids[-1]).dead)
        await asyncio.sleep(1)
    assert bench.machine.folders.write(ids[-1]) is None
    assert bench.machine.folders._disks == {ids[-1]: tuple(ids)}


@simulated
async def test_a_loss_is_told_when_the_newest_source_never_had_the_disk(bench):
    sticky = replace(group(), ephemeral_disk=EphemeralDisk(sticky=True, on_loss="wait"))
    gone = (DiskSource("gone", bench.agent.node_id, "n1"),)
    waiting = bench.leader.place(sticky, disk_sources=gone)
    await asyncio.sleep(1)
    await bench.agent.stop_alloc(waiting)
    sources = DiskSource(waiting, bench.agent.node_id, "n1"), DiskSource("far", "id", "n2", left_behind=True)
    heir = await bench.run(replace(sticky, ephemeral_disk=EphemeralDisk(sticky=True)), disk_sources=sources)
    await until(lambda: bench.agent.alloc(heir).observed.disk_loss)
    assert bench.agent.alloc(heir).observed.disk_loss == "the disk of far is on n2, and could not follow it"


@pytest.mark.parametrize(("restores", "has_ended"), [(0, False), (1, False), (1, True)])
@simulated
async def test_a_disk_that_only_a_restore_has_released_is_kept_until_it_is_named(bench, restores, has_ended):
    bench.leader.generation = 1
    copy = await bench.run(replace(group(), ephemeral_disk=EphemeralDisk(sticky=True)))
    if has_ended:
        bench.leader.stop(copy)
        await bench.leader.ended(copy)
    bench.leader.generation += restores
    bench.leader.forget(copy, stop=not has_ended)
    bench.leader.publish()
    await asyncio.sleep(120)
    await bench.agent.collect_garbage("")
    assert list(bench.machine.folders._disks) == [copy] * restores
    events = [event for update in bench.leader.received(Update) for event in update.events]
    assert sum(copy in event.text for event in events) == restores
    if restores:
        assert bench.agent.alloc(copy).dead
        await bench.agent.collect_garbage(copy)
        assert not bench.machine.folders._disks
