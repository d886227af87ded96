"""Putting a random schedule's nodes in sites, with the faults that only sites can have."""

import random

from msgspec.structs import replace

from chaos.schedules.draft import Draft
from chaos.schedules.jobs import Shape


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
