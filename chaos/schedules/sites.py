"""Putting a random schedule's nodes in sites, with the faults that only sites can have."""

import random

from msgspec.structs import replace

from chaos.schedules.draft import Draft
from chaos.schedules.jobs import Failover, Shape


def in_sites(chance: random.Random, draft: Draft) -> None:
    """With dark sites, split LANs, and nodes that lose only their own uplink."""
    setup = draft.setup = replace(
        draft.setup, nodes=max(draft.setup.nodes, 2), sites=chance.choice((1, 1, 2, 2, 3))
    )
    for verb in chance.choices(("dark", "split", "blackhole"), k=chance.randint(2, 4)):
        target = chance.choice(setup.site_names if verb == "dark" else setup.node_names)
        for_s, from_ = round(chance.uniform(1, draft.duration_s / 3), 2), {"from_": "servers"}
        at_s = chance.uniform(0.1, 0.9) * draft.duration_s
        draft.add(at_s, verb, target, for_=for_s, **(from_ if verb == "blackhole" else {}))


def catalog_reader(_: random.Random, draft: Draft) -> None:
    """A system job whose copies list each other."""
    draft.run(0.2, "peers", Shape(type="system", service=True, peers=True, cpu=10))


def site_secret(chance: random.Random, draft: Draft) -> None:
    """Every node is given a task that asks for one site's variable. Elsewhere it must fail to start."""
    site, at_s = chance.choice(draft.setup.site_names), chance.uniform(2, draft.duration_s / 2)
    draft.add(0.1, "put", f"var/sites/{site}/pin")
    draft.run(at_s, "pin", Shape(type="sysbatch", secret_of=site, run_s=1.0, cpu=10))


def leaving_node(chance: random.Random, draft: Draft) -> None:
    """Its config names no site for a while."""
    failover: Failover = chance.choice(("none", "tolerant", "fenced"))
    draft.run(0.2, "local", Shape(per_site=True, failover=failover, cpu=10))
    at_s, node = chance.uniform(5, draft.duration_s / 2), chance.choice(draft.setup.node_names)
    draft.add(at_s, "leave-site", node, for_=chance.choice((3.0, 20.0)))
    draft.add(at_s + 1, "inspect", "local", pick=chance.randrange(4))
    draft.add(at_s + 1, "inspect-fleet", node)


def narrowed_job(chance: random.Random, draft: Draft) -> None:
    """A job with standbys or timers is scaled down, or gets a constraint that some of their nodes fail."""
    draft.setup = replace(draft.setup, labels=True)
    shape = Shape(per_site=True, count=2, failover="tolerant", cpu=10, progress_deadline_s=15.0)
    if chance.random() < 0.5:
        shape = Shape(
            type="batch", per_site=True, count=2, offline=True, every_s=20, attempts=0, run_s=1.0, cpu=10
        )
    draft.run(0.2, "narrow", shape)
    at_s = chance.uniform(5, draft.duration_s - 5)
    if chance.random() < 0.4:
        draft.add(at_s, "scale", "narrow", count=1)
    else:
        draft.add(at_s, "update", "narrow", place=chance.choice(("unequal", "attribute")))
    draft.add(at_s + 2, "inspect", "narrow", pick=chance.randrange(4))
