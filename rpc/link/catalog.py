"""The two parts of the catalog that a per-site task reads, and the keys under which its node keeps them.

The *shared* part comes from the servers, and has no per-site instance. The *site* part comes from siblings,
and has all that runs on them.
"""

from collections.abc import Iterable, Mapping

from fsm.records.observation import ServiceEntry
from fsm.records.scopes import key_for, name_of, namespace_of
from fsm.records.variable import EVERY_NODE, EVERY_SERVICE
from rpc.link.protocol import ServiceInstance

# No name that a template can look up has an @.
SHARED, SITE = "@shared", "@site"

Instances = tuple[ServiceInstance, ...]


def shared_key(key: str) -> str:
    return key if name_of(key) == EVERY_NODE else key + SHARED


def kinds_of(instances: Iterable[ServiceInstance]) -> Instances:
    """Only names, tags and datacenters, so that a copy which moves is no news."""
    kinds = {(instance.entry.name, instance.entry.tags, instance.datacenter) for instance in instances}
    return tuple(
        ServiceInstance("", "", "", "", datacenter, ServiceEntry(name, tags=tags))
        for name, tags, datacenter in sorted(kinds)
    )


def site_part(key: str, instances: Iterable[ServiceInstance]) -> Instances:
    ours = [each for each in instances if namespace_of(each.job_id) == namespace_of(key)]
    if name_of(key) == EVERY_SERVICE:
        return kinds_of(ours)
    named = (each for each in ours if key_for(namespace_of(key), each.entry.name) == key)
    return tuple(sorted(named, key=lambda each: each.alloc_id))


def as_seen(services: Mapping[str, Instances], *, per_site: bool) -> dict[str, Instances]:
    """By plain key, all that is known to a task of that kind."""
    if not per_site:
        return {key: found for key, found in services.items() if not key.endswith((SHARED, SITE))}
    seen = {key: found for key, found in services.items() if name_of(key) == EVERY_NODE}
    for key in (each.removesuffix(SITE) for each in services if each.endswith(SITE)):
        own, shared = services[key + SITE], services.get(key + SHARED)
        if shared is not None:
            seen[key] = own + shared if name_of(key) == EVERY_SERVICE else _merged(own, shared)
    return seen


def _merged(own: Instances, shared: Instances) -> Instances:
    """Siblings know best what they run. After a cut the servers hear of them one at a time."""
    if per_site := tuple(each for each in own if each.entry.per_site):
        return per_site
    known = {each.alloc_id for each in own}
    others = (each for each in shared if each.alloc_id not in known)
    return tuple(sorted((*own, *others), key=lambda each: each.alloc_id))
