"""What an operator does to the machines of a random schedule: restores, upgrades and changes of servers."""

import random

from msgspec.structs import replace

from chaos.schedules.draft import Draft
from chaos.schedules.jobs import Shape


def restore(chance: random.Random, draft: Draft) -> None:
    """It often forgets copies, which an operator then stops, or gives their job back."""
    save_s, restore_s = draft.moments(chance, 2, 2)
    job = chance.choice(draft.jobs)
    draft.add(save_s, "save")
    if (draw := chance.random()) < 0.7:
        if draw < 0.35 or draft.own_job:
            draft.add((save_s + restore_s) / 2, "update", job)
        else:
            draft.run((save_s + restore_s) / 2, job := "late", Shape(count=2, cpu=10))
        draft.add(
            restore_s + chance.uniform(1, 10),
            chance.choice(("resubmit", "stop", "stop-unclaimed", "kill-task")),
            job,
        )
    draft.add(restore_s, "restore")


def clock_jump(chance: random.Random, draft: Draft) -> None:
    """Of all the servers at once, as from a bad time source, so far that the cluster's time must follow."""
    by_s = chance.choice((-1.0, 1.0)) * chance.randint(70, 200)
    draft.add(draft.moments(chance, 1, 1)[0], "step-clock", "servers", by=by_s)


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


def new_servers(chance: random.Random, draft: Draft) -> None:
    """Every server is lost with its disk. With ACLs, machines have joined or been revoked since the save."""
    save_s = chance.uniform(5, draft.duration_s / 2)
    loss_s = save_s + chance.choice((1, 6, 12))
    draft.add(save_s, "save")
    draft.add(loss_s, "lose-servers", "servers", for_=chance.choice((0.5, 3.0)))
    if draft.setup.acls:
        for machine, joins_s in (("machine/early", save_s - 1), ("machine/late", save_s + 0.2)):
            draft.add(joins_s, "join", machine)
            draft.add(save_s + 0.6, chance.choice(("revoke", "revoke", "rename")), machine)
            draft.add(draft.duration_s - 1, "join", machine)


def rival_restore(chance: random.Random, draft: Draft) -> None:
    for step in [step for step in draft.steps if step.verb == "restore"]:
        draft.add(step.at_s + chance.choice((0, 0.01)), "restore")


def faulty_peers(chance: random.Random, draft: Draft) -> None:
    """With resets, so that some of the wrong frames come while a connection is being opened."""
    for at_s in draft.moments(chance, 1, 2):
        node = chance.choice(draft.setup.node_names)
        draft.add(at_s, "garble", node, for_=chance.choice((3.0, 12.0)))
        if chance.random() < 0.7:
            draft.add(at_s + 0.1, "reset", node)


def abandoned_restore(chance: random.Random, draft: Draft) -> None:
    """In a long run, where the servers have the time to give up on it."""
    draft.add(chance.uniform(5, 60), "save")
    draft.add(70, "begin-restore")
    draft.add(chance.uniform(700, 1000), chance.choice(("gc", "gc", "begin-restore")))


def hasty_recovery(chance: random.Random, draft: Draft) -> None:
    """Writes go on throughout a restore on slow servers, and two people see to the copies that it forgot."""
    at_s = chance.uniform(5, draft.duration_s / 2)
    draft.add(at_s, "save")
    draft.run(at_s + 1, "haste", Shape(count=2, cpu=10))
    draft.add(at_s + 1, "put", "var/haste")
    draft.add(at_s + 3.9, "slow-disk", "servers", for_=10.0, delay=0.1)
    draft.add(at_s + 4, "restore")
    for number in range(8):
        draft.add(at_s + 4.5 + 0.25 * number, "put", "var/haste")
    first, second = chance.choice((("stop-unclaimed",) * 2, ("resubmit", "stop"), ("resubmit", "update")))
    draft.add(at_s + 12, first, "haste")
    draft.add(at_s + 12 + chance.choice((0.01, 0.1)), second, "haste")


def many_variables(chance: random.Random, draft: Draft) -> None:
    """More than one entry seals again when the cluster's level rises."""
    keys = [f"var/v{number}" for number in range(24)]
    for key in keys:
        draft.add(1, "put", key)
    for key in chance.sample(keys, 3):
        draft.add(draft.duration_s - 0.5, "get", key)


def stolen_node(chance: random.Random, draft: Draft) -> None:
    # A blank machine with a full disk rightly refuses to start.
    draft.steps[:] = [step for step in draft.steps if step.verb != "full-disk"]
    at_s, node = draft.moments(chance, 1, 1, after_s=5)[0], chance.choice(draft.setup.node_names)
    # Its name is free once it is revoked, and its replacement needs that.
    draft.steps[:] = [s for s in draft.steps if not (s.verb == "rename" and s.options.get("to") == node)]
    draft.add(at_s, "revoke-node", node, for_=chance.choice((2.0, 15.0, 30.0)))
