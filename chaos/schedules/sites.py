"""Putting a random schedule's nodes in sites, with the faults that only sites can have."""

import random

from msgspec.structs import replace

from chaos.history.setup import Setup
from chaos.schedules.jobs import Shape
from chaos.schedules.options import format_seconds, to_options
from chaos.schedules.schedule import Step

_READER_SHARE = 0.5


def in_sites(chance: random.Random, setup: Setup) -> Setup:
    return replace(setup, sites=chance.choice((1, 2, 2, 3)))


def site_faults(chance: random.Random, setup: Setup, duration_s: float) -> list[Step]:
    """Dark sites, split LANs, and nodes that lose only their own uplink."""
    steps = []
    for verb in chance.choices(("dark", "split", "blackhole"), k=chance.randint(2, 4)):
        target = chance.choice(setup.site_names if verb == "dark" else setup.node_names)
        options = {"for": format_seconds(round(chance.uniform(1, duration_s / 3), 2))}
        options |= {"from": "servers"} if verb == "blackhole" else {}
        steps.append(Step(round(chance.uniform(0.1, 0.9) * duration_s, 2), verb, target, options))
    return steps


def catalog_reader(chance: random.Random) -> list[Step]:
    """A system job whose copies list each other."""
    shape = Shape(type="system", service=True, peers=True, cpu=10)
    return [Step(0.2, "run", "peers", to_options(shape, Shape()))] if chance.random() < _READER_SHARE else []
