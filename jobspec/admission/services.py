"""Checks of networks, services and their health checks."""

import re
from itertools import chain, islice

from fsm.records.base import SECOND
from fsm.records.job import Check, Group, Service, Task
from jobspec.admission.findings import Place
from jobspec.admission.rules import at_most, between, distinct, lasts, named, one_of
from jobspec.drivers import CONTAINER_DRIVERS
from jobspec.errors import quote, suggestion

MAX_PORTS = 1000
MAX_SERVICES = 100

_SERVICE_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?")
_REFERENCE = re.compile(r"\$\{[^${}]*\}")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_METHODS = ("", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE")
_ON_UPDATE = ("require_healthy", "ignore_warnings", "ignore")


def check_networks(group: Group, place: Place) -> None:
    on_the_host = [task for task in group.tasks if task.driver not in CONTAINER_DRIVERS]
    driver = on_the_host[0].driver if on_the_host else ""
    for network in group.networks:
        here, ports = place.at("network"), network.reserved_ports + network.dynamic_ports
        if network.mode.startswith("cni/"):
            here.refuse(f"mode {quote(network.mode)}: CNI is not supported")
        else:
            one_of(here, "mode", network.mode, "host", "bridge", "none")
        if network.mode != "host" and on_the_host:
            # A helper that runs once beside the containers, to prepare a folder say, serves on no port.
            only_help = all(task.lifecycle and not task.lifecycle.sidecar for task in on_the_host)
            say = here.warn if only_help and network.mode == "bridge" else here.refuse
            say(f"mode {quote(network.mode)} is for containers; {driver} uses the host's network")
        if network.mode != "host" and {task.driver for task in group.tasks} >= {*CONTAINER_DRIVERS}:
            here.refuse("docker and podman tasks cannot share a network")
        if (network.dns or network.hostname) and on_the_host:
            here.warn(f"dns and hostname have no effect on {driver} tasks")
        at_most(here, "ports", ports, MAX_PORTS)
        distinct(here, "port label", (port.label for port in ports))
        distinct(
            here, "static port", (f"{port.value} on {port.host_network}" for port in network.reserved_ports)
        )
        for port in ports:
            named(here, "port label", port.label, forbidden="=")
            between(here.at("port", port.label), "static", port.value, 0, 65535)
            between(here.at("port", port.label), "to", port.to, -1, 65535)


def check_services(group: Group, task: Task | None, place: Place) -> None:
    services = (task or group).services
    published = task.config.get("ports", ()) if task else ()
    if not services and not published:
        return
    ports = (
        port for network in group.networks for port in chain(network.reserved_ports, network.dynamic_ports)
    )
    labels = {port.label: None for port in islice(ports, MAX_PORTS)}
    for label in published:
        _check_port(label, labels, place.at(f"{task.driver if task else ''} config"))
    at_most(place, "services", services, MAX_SERVICES)
    distinct(place, "service and port", (f"{each.name}:{each.port_label}" for each in services))
    modes = ("auto", "host", "driver" if task else "alloc")
    for service in services[:MAX_SERVICES]:
        here = place.at("service", service.name)
        if not _SERVICE_NAME.fullmatch(_REFERENCE.sub("x", service.name)):
            here.refuse("a name has up to 63 letters, digits and dashes, with no dash at either end")
        one_of(here, "provider", service.provider, "nomad", "consul")
        one_of(here, "address_mode", service.address_mode, *modes)
        one_of(here, "on_update", service.on_update, *_ON_UPDATE)
        if service.address and service.address_mode != "auto":
            here.refuse('with an address, address_mode must be "auto"')
        _check_port(service.port_label, labels, here)
        if service.task_name and not group.task(service.task_name):
            here.warn(f"the group has no task {quote(service.task_name)}")
        at_most(here, "checks", service.checks, MAX_SERVICES)
        for check in service.checks[:MAX_SERVICES]:
            there = here.at("check", "" if check.name.startswith("service: ") else check.name)
            one_of(there, "address_mode", check.address_mode, "", *modes[1:])
            _check_port(check.port_label, labels, there)
            if check.task_name not in ("", service.task_name) and not group.task(check.task_name):
                there.refuse(f"the group has no task {quote(check.task_name)}")
            _check_check(check, service, there)


def _check_port(label: str, labels: dict[str, None], place: Place) -> None:
    is_number = label.isascii() and label.isdigit() and len(label) <= 5 and 0 < int(label) <= 65535
    if label and label not in labels and not is_number and "${" not in label:
        place.refuse(f"the group's network has no port {quote(label)}{suggestion(label, labels)}")


def _check_check(check: Check, service: Service, place: Place) -> None:
    if check.type in ("script", "grpc"):
        place.refuse(f"{check.type} checks are not supported; use http or tcp")
        return
    one_of(place, "type", check.type, "http", "tcp")
    one_of(place, "on_update", check.on_update, *_ON_UPDATE)
    lasts(place, "interval", check.interval_ns, SECOND)
    lasts(place, "timeout", check.timeout_ns, SECOND)
    if not check.port_label and not service.port_label:
        place.refuse("a check needs a port, its own or its service's")
    if restart := check.check_restart:
        between(place, "check_restart's limit", restart.limit, 0)
        lasts(place, "check_restart's grace", restart.grace_ns)
        if restart.limit and check.on_update == "ignore":
            place.refuse('check_restart cannot be used with on_update = "ignore"')
    if check.type != "http":
        return
    one_of(place, "protocol", check.protocol, "", "http", "https")
    one_of(place, "method", check.method.upper(), *_METHODS)
    if not check.path or re.match(r"[A-Za-z][\w+.-]*:|//", check.path) or not check.path.isprintable():
        place.refuse('an http check needs a path, such as "/health", with no host in it')
    for name, values in check.header.items():
        if not _HEADER_NAME.fullmatch(name) or not all(value.isprintable() for value in values):
            place.refuse(f"the header {quote(name)} has a character that HTTP does not allow there")
