"""What nodes keep and collect in a random schedule, and what a person asks of one at its own port."""

import random

from msgspec.structs import replace

from chaos.schedules.draft import Draft
from chaos.schedules.jobs import Shape

CONTAINERS, MONITORED = "boxed", "monitored"
_REQUESTS: tuple[tuple[str, dict[str, object]], ...] = (
    ("signal", {}),
    ("signal", {"task": "main"}),
    ("signal", {"task": "helper"}),
    ("restart", {"task": "main"}),
    ("local-stop", {}),
    ("local-collect", {}),
    ("local-collect", {}),
)


def containers(chance: random.Random, draft: Draft) -> None:
    """Versions come and go, and so do their images."""
    draft.setup = replace(draft.setup, docker_nodes=chance.randint(1, draft.setup.nodes))
    shape = Shape(image=True, cpu=10, auto_revert=chance.random() < 0.5, progress_deadline_s=15.0)
    draft.run(0.55, CONTAINERS, shape)
    for at_s in draft.moments(chance, 2, 4, after_s=5):
        if (verb := chance.choice(("update", "update", "update", "revert", "scale"))) == "update":
            draft.add(at_s, verb, CONTAINERS, fail=chance.choice((0.0, 0.0, 0.2)))
        else:
            draft.add(at_s, verb, CONTAINERS, **({"count": chance.randint(0, 1)} if verb == "scale" else {}))


def changing_services(chance: random.Random, draft: Draft) -> None:
    """A service whose check comes and goes, on a node whose address changes."""
    shape = Shape(cpu=10, service=True, dynamic_port=True, check="flapping", trait="own-address")
    draft.run(0.6, MONITORED, shape)
    for at_s in draft.moments(chance, 1, 2):
        draft.add(at_s, "restart", MONITORED)
        draft.add(at_s + chance.choice((0.01, 1)), "readdress", f"holder:{MONITORED}")


def few_folders(chance: random.Random, draft: Draft) -> None:
    draft.setup = replace(draft.setup, node_gc_allocs=chance.randint(1, 2))


def local_requests(chance: random.Random, draft: Draft) -> None:
    """Soon after something has happened to a job, when its copies are starting, stopping or gone."""
    jobs = [job for job in draft.jobs if job != draft.own_job]
    events = [step for step in draft.steps if step.target in jobs]
    for step in chance.choices(events, k=chance.randint(3, 6)) if events else ():
        at_s, pick = step.at_s + chance.choice((0.05, 1, 5)), chance.randrange(4)
        verb, settings = chance.choice(_REQUESTS)
        draft.add(at_s, verb, step.target, pick=pick, **settings)
        if verb == "local-stop":
            draft.add(at_s + 0.01, "local-start", step.target, pick=pick)
