"""With no `variables_key`, nothing in the log or a snapshot opens a variable."""

import asyncio

import pytest

from fsm import commands, snapshot
from rpc.server.keyring import Keyring, KeyringError
from rpc.server.keystore import KEY_FILE
from tests.rpc.server.harness import simulated, until


async def store_in_the_clear(cluster, leader, count):
    """As release 0.1.0 did."""
    key = Keyring([]).sealing_key(cluster.servers[leader].store)
    await cluster.submit(leader, commands.PutDataKey(key))
    for number in range(count):
        await cluster.submit(
            leader, commands.PutVariable(Keyring([]).seal(key, f"v{number}", {"n": str(number)}))
        )
    return key


def opened(server, path):
    return server.keys.keyring.open(server.store, server.store.variables[path])


@pytest.mark.parametrize("configured", [(), (b"k" * 32,)])
def test_a_key_in_the_clear_is_replaced_and_leaves_every_disk(configured):
    @simulated
    async def check(cluster):
        first = await cluster.start(variables_key=configured)
        exposed = await store_in_the_clear(cluster, first, 45)
        indexes = {path: row.modify_index for path, row in cluster.servers[first].store.variables.items()}
        cluster.hosts[first].kill()
        await cluster.leader(apart_from=first)
        await asyncio.sleep(10)
        cluster.restart(first)
        await asyncio.sleep(30)
        for name, server in cluster.servers.items():
            assert opened(server, "v44") == {"n": "44"}
            assert {path: row.modify_index for path, row in server.store.variables.items()} == indexes
            assert not any(exposed.material in content for content in cluster.hosts[name].disk.files.values())
            assert (KEY_FILE in cluster.hosts[name].disk.files) == (not configured)
            saved = b"".join(snapshot.chunks(server.store))
            assert not any(key in saved for key in server.keys.keyring.generated)
            with pytest.raises(KeyringError, match="this server has none"):
                Keyring([]).open(server.store, server.store.variables["v0"])

    check()


@simulated
async def test_a_new_server_fetches_the_key(cluster):
    await store_in_the_clear(cluster, await cluster.start(["s1"]), 1)
    cluster.restart("s1")
    await until(lambda: cluster.servers["s1"].keys.keyring.generated)
    cluster.restart("s2", bootstrap_expect=0)
    await asyncio.sleep(20)
    assert opened(cluster.servers["s2"], "v0") == {"n": "0"}


@simulated
async def test_no_key_is_used_that_only_a_minority_holds(cluster):
    leader = await cluster.start()
    cluster.isolate(leader)
    with pytest.raises(KeyringError, match="majority"):
        await cluster.hosts[leader].call(cluster.servers[leader].keys.ensure_key())
