"""What else operators do in a random schedule: keep records, look around, and make mistakes."""

import random

from msgspec.structs import replace

from chaos.schedules.draft import Draft


def with_acls(chance: random.Random, draft: Draft) -> None:
    """Nodes then join with a token, and are known by their credentials."""
    draft.setup = replace(draft.setup, acls=True)
    if chance.random() < 0.3:
        draft.setup = replace(draft.setup, bootstrap=True)
        for at_s in (0, chance.choice((0, 0.5))):
            draft.add(at_s, "bootstrap")
    draft.add(1, "put", "policy/base")
    _use(chance, draft, ["policy/a", "role/a", "token/a", "join-token/a"])


def strangers(chance: random.Random, draft: Draft) -> None:
    """Machines that only join, some of which are revoked and try again, perhaps across a restore."""
    for at_s in draft.moments(chance, 2, 4):
        key = f"machine/m{chance.randint(1, 2)}"
        draft.add(at_s, "join", key, **chance.choice(({}, {}, {"as_": "n1"})))
        if chance.random() < 0.6:
            draft.add(at_s + chance.uniform(0.5, 5), "revoke", key)
        draft.add(at_s + chance.uniform(0.5, 30), "join", key)
    if chance.random() < 0.4:
        for at_s, verb in zip(draft.moments(chance, 2, 2), ("save", "restore"), strict=True):
            draft.add(at_s, verb)


def join_tokens(chance: random.Random, draft: Draft) -> None:
    """Tokens that are used twice, too late, or for another name than the one that they were made for."""
    for number, at_s in enumerate(draft.moments(chance, 1, 3)):
        first, second = f"machine/a{number}", f"machine/b{number}"
        draft.add(at_s, "join", first, **chance.choice(({}, {"ttl": 1.0})))
        match chance.choice(("again", "race", "replace", "rename")):
            case "race":
                draft.add(at_s + 0.9, "slow-disk", "servers", for_=2.0, delay=0.1)
                draft.add(at_s + 1, "revoke", first)
                draft.add(at_s + 1.05, "join", second, same_token=True)
                draft.add(at_s + 1.5, "join", second)
                draft.add(at_s + 1.5, "join", second, impostor=True)
            case "again":
                draft.add(at_s + chance.choice((0.5, 3)), "join", second, same_token=True)
                draft.add(at_s + 0.5, "revoke", first)
            case "replace":
                draft.add(at_s + 1, "replace", first)
                draft.add(
                    at_s + 2, "join", second, same_token=True, as_=chance.choice((f"a{number}", "other"))
                )
            case _:
                draft.add(at_s + 1, "rename", first, to=chance.choice(("renamed", "n1")))


def brief_tokens(chance: random.Random, draft: Draft) -> None:
    """A long run lasts until the servers forget the first, which they do on making the second."""
    draft.setup = replace(draft.setup, acls=True)
    draft.add(5, "use-token", after=chance.choice((65.0, 70.0)))
    if draft.duration_s > 3800:
        draft.add(chance.uniform(3800, draft.duration_s), "use-token")


def records(chance: random.Random, draft: Draft) -> None:
    sites = [f"site/{site}" for site in draft.setup.site_names[:1]]
    _use(chance, draft, ["var/a", "var/a", "namespace/a", "pool/a", *sites * 2])


def _use(chance: random.Random, draft: Draft, keys: list[str]) -> None:
    """In bursts, so that some requests are under way together."""
    for key in chance.sample(keys, 2):
        draft.add(2, "put", key)
        for at_s in draft.moments(chance, 2, 3):
            for verb in (*chance.choices(("put", "put", "delete", "get"), k=2), "get"):
                at_s += chance.choice((0, 0.01, 0.5))
                is_checked = key.startswith("var/") and verb == "put" and chance.random() < 0.3
                draft.add(at_s, verb, key, **({"if_new": True} if is_checked else {}))
        draft.add(draft.duration_s - 0.5, "get", key)


def looking_around(chance: random.Random, draft: Draft) -> None:
    """Soon after something has happened, when there is most to explain."""
    jobs, steps = draft.jobs, list(draft.steps)
    for step in chance.choices(steps, k=chance.randint(3, 6)):
        at_s, job = max(1, step.at_s + chance.choice((0.05, 1, 5, 15))), chance.choice(jobs)
        draft.add(at_s, "inspect", step.target if step.target in jobs else job, pick=chance.randrange(8))
    for at_s in draft.moments(chance, 1, 2):
        draft.add(at_s, "inspect-fleet", "nodes")
    for step in steps:
        if step.verb in ("run", "update") and chance.random() < 0.5:
            step.options["planned"] = "true"


def mistakes(chance: random.Random, draft: Draft) -> None:
    """Half of them while a deployment is new."""
    submissions = [step for step in draft.steps if step.verb in ("run", "update")]
    for step in chance.choices(submissions, k=chance.randint(2, 4)):
        draft.add(step.at_s + 1, "mistake", step.target, pick=chance.randrange(100))
    for at_s in draft.moments(chance, 2, 4):
        draft.add(at_s, "mistake", chance.choice(draft.jobs), pick=chance.randrange(100))
