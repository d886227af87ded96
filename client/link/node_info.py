"""What a node says of itself: its config, laid over what was measured."""

from collections.abc import Mapping

from client.interfaces.host import Driver, Fingerprint
from client.state.records import NodeRecord
from fsm.records.node import NodeInfo, Room
from jobspec.config import AgentConfig


def describe_node(
    config: AgentConfig,
    record: NodeRecord,
    measured: Fingerprint,
    networks: dict[str, str],
    drivers: Mapping[str, Driver],
    level: int,
) -> NodeInfo:
    client = config.client
    assert client
    total = Room(
        client.cpu_total_compute or measured.total.cpu,
        client.memory_total_mb or measured.total.memory_mb,
        client.disk_total_mb or measured.total.disk_mb,
    )
    attributes = measured.attributes | {
        "cpu.totalcompute": str(total.cpu),
        "cpu.usablecompute": str(total.cpu - client.reserved.cpu),
        "memory.totalbytes": str(total.memory_mb << 20),
        "unique.advertise.address": config.http_advertise,
        "unique.network.ip-address": networks.get("default", ""),
    }
    for name, driver in drivers.items():
        if driver.info.healthy:
            attributes |= driver.info.attributes | {f"driver.{name}": "1"}
    return NodeInfo(
        id=record.id,
        name=config.name,
        total=total,
        reserved=client.reserved,
        datacenter=config.datacenter,
        node_class=client.node_class,
        pool=client.node_pool,
        site=client.site,
        http_address=config.http_advertise,
        networks=networks,
        reserved_ports=client.reserved_ports,
        min_dynamic_port=client.min_dynamic_port,
        max_dynamic_port=client.max_dynamic_port,
        attributes=attributes,
        meta={key: value for key, value in {**client.meta, **record.meta}.items() if value is not None},
        drivers={name: driver.info for name, driver in drivers.items()},
        host_volumes=client.host_volumes,
        level=level,
        machine=record.machine,
        fence_ns=client.fence_ns,
        heartbeat_ns=client.heartbeat_interval_ns,
    )
