"""Ports once belonged to tasks. They become the group's, and a container still publishes its own."""

import re
from typing import Any

from jobspec.admission.findings import Place
from jobspec.drivers import CONTAINER_DRIVERS
from jobspec.errors import quote

Json = dict[str, Any]

_KINDS = ("PORT", "ALLOC_PORT", "HOST_PORT", "IP", "HOST_IP", "ADDR", "HOST_ADDR")
_REFERENCE = re.compile(r"\$\{(NOMAD_[^${}]*)\}")


def ports_of(networks: list[Json]) -> list[Json]:
    return [
        port for each in networks for port in each.get("ReservedPorts", []) + each.get("DynamicPorts", [])
    ]


def lift_ports(task: Json, group: Json, place: Place) -> None:
    networks, config = task.get("Resources", {}).get("Networks") or [], task.setdefault("Config", {})
    is_container = task["Driver"] in CONTAINER_DRIVERS
    maps_ports = is_container and config.get("port_map") and not config.get("ports")
    if not (networks or maps_ports):
        return
    own, shared = _by_label(networks), _by_label(group.get("Networks") or [])
    if is_container and (own or maps_ports):
        mapped = _publish(config, own or shared, place)
        config["ports"] = config.get("ports") or list(own) or mapped
    if networks:
        _relabel(task, {label: port for label, port in own.items() if label in shared}, place)
        _lift(networks, group, place)


def _by_label(networks: list[Json]) -> dict[str, Json]:
    return {port.get("Label", ""): port for port in ports_of(networks)}


def _lift(networks: list[Json], group: Json, place: Place) -> None:
    place.warn("a network in resources is deprecated: its ports are taken as the group's")
    group["Networks"] = group.get("Networks") or [{}]
    shared = group["Networks"][0]
    shared["DynamicPorts"] = shared.get("DynamicPorts", []) + ports_of(networks)
    for network in networks:
        for key in ("Mode", "Hostname", "DNS"):
            if key in network and shared.setdefault(key, network[key]) != network[key]:
                place.refuse(f"the {key.lower()} of the network in resources contradicts the group's")


def _publish(config: Json, ports: dict[str, Json], place: Place) -> list[str]:
    """Turn the old `port_map` into `to`. Returns its labels."""
    port_map, mapped = config.pop("port_map", None) or [], []
    for mapping in port_map if isinstance(port_map, list) else [port_map]:
        for label, to in mapping.items() if isinstance(mapping, dict) else [("", None)]:
            if label not in ports or not re.fullmatch(r"[0-9]{1,5}", str(to)):
                place.refuse(f"port_map gives numbers to the task's ports, which fails for {quote(label)}")
            elif ports[label].get("To", 0) not in (0, int(str(to))):
                place.refuse(f"port_map contradicts the to of the port {quote(label)}")
            else:
                ports[label]["To"] = int(str(to))
                mapped.append(label)
    return mapped


def _relabel(task: Json, taken: dict[str, Json], place: Place) -> None:
    """A label that the group has already becomes TASK_label. The task still finds it by the old one."""
    labels = {label: f"{task['Name']}_{label}" for label in taken}
    variables: dict[str, str] = {}
    for old, new in labels.items():
        place.warn(f"the group has a port {quote(old)} already, so this task's is listed as {quote(new)}")
        taken[old]["Label"] = new
        for spelling in (old, re.sub(r"[^A-Za-z0-9_.]", "_", old)):
            variables |= {f"NOMAD_{kind}_{spelling}": f"${{NOMAD_{kind}_{new}}}" for kind in _KINDS}
    if not labels:
        return
    for key in ("Env", "Meta"):
        texts = task.get(key, {})
        for name, text in texts.items():
            texts[name] = _REFERENCE.sub(lambda found: variables.get(found[1], found[0]), text)
    task["Env"] = variables | task.get("Env", {})
    for service in task.get("Services", ()):
        for user in (service, *service.get("Checks", ())):
            if user.get("PortLabel") in labels:
                user["PortLabel"] = labels[user["PortLabel"]]
    if isinstance(published := task["Config"].get("ports"), list):
        task["Config"]["ports"] = [labels.get(str(label), label) for label in published]
