import asyncio

from chaos.history.events import Listed
from chaos.history.marks import READS_PEERS
from chaos.runner.cluster import Power
from fsm.commands import PurgeNode, RegisterJob
from rpc.link.catalog import SHARED
from tests.support.sites import in_sites
from tests.support.slow_link import until
from tests.support.workbench import make_job

HELD = {"Disconnect": {"Replace": False}}


async def offer(rig, name, count, kind="system", **group):
    group |= {"Services": [{"Name": name, "Provider": "nomad"}]}
    await rig.submit(RegisterJob(make_job(name, HELD | group, Type=kind)))
    await until(lambda: len(rig.running(name)) == count, 30)


async def read(rig, lookup='nomadService "till"', field="Name", name="reader", kind="system"):
    text = f"{{{{ range {lookup} }}}}{{{{ .{field} }}}} {{{{ end }}}}"
    template = {"EmbeddedTmpl": text, "DestPath": "local/list", "ChangeMode": "noop"}
    task = {"Templates": [template], "Env": {READS_PEERS: "1"}}
    await rig.submit(RegisterJob(make_job(name, HELD, task, Type=kind)))
    await asyncio.sleep(2)


def renderings(rig, node=None, job="reader"):
    history = rig.cluster.history
    ids = {p.alloc for p in history.running.values() if node in (None, p.node) and p.name.startswith(job)}
    return [event.found for event in history.events if isinstance(event, Listed) and event.alloc in ids]


@in_sites(nodes=3, sites=2)
async def test_a_reader_sees_its_own_site_and_is_sent_no_other(rig):
    await offer(rig, "till", 3)
    await offer(rig, "door", 2, kind="service", CountPer="site")
    await read(rig, 'nomadService "door"', name="doors")
    assert renderings(rig, job="doors") == [("door",)] * 3
    await read(rig)
    await read(rig, name="central", kind="service")
    assert [renderings(rig, node) for node in ("n1", "n3")] == [[("till",) * 2], [("till",)]]
    assert renderings(rig, job="central") == [("till",) * 3]
    assert all(
        each._node.template_data.known.now.services["till" + SHARED] == () for each in rig.agents.values()
    )


@in_sites(nodes=2, sites=2)
async def test_a_service_of_the_whole_cluster_is_seen_from_every_site(rig):
    await offer(rig, "db", 1, kind="service")
    await offer(rig, "till", 2)
    await read(rig, 'nomadService "db"')
    await read(rig, "nomadServices", name="names")
    assert renderings(rig) == [("db",)] * 2
    assert renderings(rig, job="names") == [("db", "till")] * 2


@in_sites(nodes=2)
async def test_only_a_death_changes_the_list(rig):
    await offer(rig, "till", 2)
    await read(rig)
    rig.cut_uplink()
    await asyncio.sleep(8)
    for node in ("n2", "n1"):
        await rig.power(Power.KILLED, node)
        await asyncio.sleep(2)
        await rig.power(Power.UP, node)
        await asyncio.sleep(5)
    rig.network.heal_all()
    await asyncio.sleep(8)
    assert renderings(rig, "n1") == [("till",) * 2]
    rig.cut_uplink()
    await rig.power(Power.OFF, "n2")
    await until(lambda: renderings(rig, "n1") == [("till",) * 2, ("till",)], 5.5)


@in_sites(nodes=2)
async def test_an_ordinary_service_stays_listed_while_its_site_returns_node_by_node(rig):
    await offer(rig, "db", 2, kind="service", Count=2, Constraints=[{"Operand": "distinct_hosts"}])
    await read(rig, 'nomadService "db"')
    rig.cut_uplink()
    await asyncio.sleep(10)
    rig.network.heal("n1", "s1")
    await until(lambda: all(agent.connected for agent in rig.agents.values()), 10)
    await asyncio.sleep(3)
    assert renderings(rig) == [("db", "db")] * 2


@in_sites(nodes=2)
async def test_a_sibling_out_of_reach_is_not_listed_for_joining_again(rig):
    await offer(rig, "till", 2)
    await read(rig)
    rig.network.cut("n1", "n2")
    await asyncio.sleep(6)
    await rig.power(Power.PAUSED, "n2")
    await rig.submit(PurgeNode(rig.agents["n2"].node_id))
    await asyncio.sleep(1)
    await rig.power(Power.UP, "n2")
    await until(lambda: rig.agents["n1"].mesh.roster, 10)
    await asyncio.sleep(1)
    assert renderings(rig, "n1") == [("till",) * 2, ("till",)]


@in_sites(nodes=2)
async def test_an_agent_that_says_goodbye_is_waited_for_while_its_machine_is_up(rig):
    await offer(rig, "till", 2)
    await read(rig)
    rig.cut_uplink()
    await rig.stop_agent("n2")
    await asyncio.sleep(20)
    await rig.power(Power.UP, "n2")
    await asyncio.sleep(3)
    await rig.stop_agent("n2")
    await asyncio.sleep(6)
    assert renderings(rig, "n1") == [("till",) * 2]
    await rig.power(Power.OFF, "n2")
    await until(lambda: renderings(rig, "n1") == [("till",) * 2, ("till",)], 4.5)
