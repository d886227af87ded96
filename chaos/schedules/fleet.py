"""What an operator does to the machines of a random schedule: restores, upgrades and changes of servers."""

import random

from msgspec.structs import replace

from chaos.schedules.draft import Draft


def restore(chance: random.Random, draft: Draft) -> None:
    for at_s, verb in zip(draft.moments(chance, 2, 2), ("save", "restore"), strict=True):
        draft.add(at_s, verb)


def older_agents(chance: random.Random, draft: Draft) -> None:
    """Servers, nodes or both begin at the older level. They are upgraded in any order, and a few never."""
    setup = draft.setup
    old_servers = chance.choice((0, 1, setup.servers))
    old_nodes = chance.choice((1, setup.nodes, *([0] if old_servers else [])))
    draft.setup = replace(setup, old_servers=old_servers, old_nodes=old_nodes)
    for host in draft.setup.old_hosts:
        if chance.random() < 0.9:
            draft.add(draft.moments(chance, 1, 1)[0], "upgrade", host, for_=chance.choice((0.2, 1.0, 5.0)))


def server_changes(chance: random.Random, draft: Draft) -> None:
    """The cluster shrinks by one server or two, and new ones join it later."""
    servers = draft.setup.server_names
    for at_s in draft.moments(chance, 1, 2) if len(servers) > 1 else ():
        target = chance.choice(("leader", "follower", ",".join(chance.sample(servers, 2))))
        draft.add(
            at_s, "remove-server", target, for_=round(chance.uniform(0.5, min(draft.duration_s / 4, 30)), 2)
        )
