"""A task's environment, and the values that `${...}` can name."""

import re
from collections.abc import Mapping

from fsm.records.alloc import Alloc
from fsm.records.job import Group, Job, Task
from fsm.records.node import NodeInfo
from fsm.records.scopes import name_of, namespace_of
from fsm.records.site import Site
from jobspec.interpolate import interpolate

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.]")


def host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def node_values(node: NodeInfo, site: Site, region: str) -> dict[str, str]:
    return {
        "node.unique.id": node.id,
        "node.unique.name": node.name,
        "node.datacenter": node.datacenter,
        "node.region": region,
        "node.class": node.node_class,
        "node.pool": node.pool,
        "node.site": node.site,
        **{f"attr.{name}": value for name, value in node.attributes.items()},
        **{f"meta.{name}": value for name, value in node.meta.items()},
        **({"site.time_zone": site.time_zone} if node.site else {}),
        **{f"site.meta.{name}": value for name, value in site.meta.items()},
    }


def task_variables(
    node: NodeInfo,
    site: Site,
    alloc: Alloc,
    job: Job,
    group: Group,
    task: Task,
    folder: str | None,
    extra: Mapping[str, str],
) -> dict[str, str]:
    """Under their names as written. A `folder` of None names the folders as a container sees them."""
    ours = _identity(node, alloc, job, task) | _ports(alloc)
    task_folder = "" if folder is None else f"{folder}/{task.name}"
    ours["NOMAD_ALLOC_DIR"] = f"{folder or ''}/alloc"
    ours["NOMAD_TASK_DIR"] = f"{task_folder}/local"
    ours["NOMAD_SECRETS_DIR"] = f"{task_folder}/secrets"
    known = node_values(node, site, job.region) | ours
    variables = {}
    for name, text in (job.meta | group.meta | task.meta).items():
        value = interpolate(text, known)
        variables[f"NOMAD_META_{name}"] = variables[f"NOMAD_META_{name.upper()}"] = value
    known |= variables | shell_safe(variables | ours)
    variables |= ours | {
        interpolate(name, known): interpolate(text, known) for name, text in task.env.items()
    }
    # A job must not be able to forge its token.
    return {**variables, **extra, "MOORAGE_FENCING_TOKEN": str(alloc.epoch)}


def shell_safe(variables: Mapping[str, str]) -> dict[str, str]:
    return {_NOT_IN_A_NAME.sub("_", name): value for name, value in variables.items()}


def _identity(node: NodeInfo, alloc: Alloc, job: Job, task: Task) -> dict[str, str]:
    variables = {
        "NOMAD_ALLOC_ID": alloc.id,
        "NOMAD_SHORT_ALLOC_ID": alloc.id[:8],
        "NOMAD_ALLOC_NAME": alloc.slot.name,
        "NOMAD_ALLOC_INDEX": str(alloc.slot.index),
        "NOMAD_TASK_NAME": task.name,
        "NOMAD_GROUP_NAME": alloc.slot.group,
        "NOMAD_JOB_ID": name_of(job.id),
        "NOMAD_JOB_NAME": job.name,
        "NOMAD_NAMESPACE": namespace_of(job.id),
        "NOMAD_DC": node.datacenter,
        "NOMAD_REGION": job.region,
        "NOMAD_CPU_LIMIT": str(task.resources.cpu_on(node.core_mhz)),
        "NOMAD_MEMORY_LIMIT": str(task.resources.memory_mb),
    }
    if node.site:
        variables["MOORAGE_SITE"] = node.site
    if job.parent_id:
        variables["NOMAD_JOB_PARENT_ID"] = name_of(job.parent_id)
    if task.resources.memory_max_mb:
        variables["NOMAD_MEMORY_MAX_LIMIT"] = str(task.resources.memory_max_mb)
    return variables


def _ports(alloc: Alloc) -> dict[str, str]:
    variables: dict[str, str] = {}
    for port in alloc.ports:
        inner = str(port.inner)
        address = host_port(port.host_ip, port.value)
        values = {"PORT": inner, "ALLOC_PORT": inner, "HOST_PORT": str(port.value)}
        values |= {"IP": port.host_ip, "HOST_IP": port.host_ip, "ADDR": address, "HOST_ADDR": address}
        variables |= {f"NOMAD_{kind}_{port.label}": value for kind, value in values.items()}
    return variables
