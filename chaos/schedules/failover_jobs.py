"""A job with failover for a random schedule whose nodes are in sites, and trouble for its holders."""

import random
from collections.abc import Iterator

from msgspec.structs import replace

from chaos.history.setup import Setup
from chaos.schedules.draft import Draft
from chaos.schedules.jobs import Failover, Shape
from chaos.schedules.options import format_seconds
from chaos.schedules.schedule import Step

JOB, RELEASED = "spare", "released"
_KINDS: tuple[Failover, ...] = ("tolerant", "tolerant", "fenced", "fenced", "fenced")
_MOVES = {
    "power-cut": 6, "blackhole": 4, "split": 5, "freeze": 1, "kill": 1, "kill-task": 2, "blackout": 2,
    "update": 3, "bad": 1, "length": 1, "kind": 1, "drain": 2, "purge": 1, "alloc-stop": 1, "restore": 1,
    "scale": 1, "node-purge": 1, "local-stop": 1,
}  # fmt: skip


def failover_job(chance: random.Random, draft: Draft) -> None:
    shape = Shape(
        per_site=True,
        failover=chance.choice(_KINDS),
        failover_after_s=chance.choice((3.0, 5.0, 10.0)),
        count=chance.choice((1, 1, 2)),
        reconcile=chance.choice(("best_score", "keep_original", "keep_replacement", "longest_running")),
        pilot=chance.random() < 0.3,
        window_s=chance.choice((0.0, 0.0, 0.0, 8.0)),
        auto_revert=chance.random() < 0.5,
        progress_deadline_s=15.0,
        cpu=20,
        service=True,
        helper=chance.choice(("none", "none", "prestart", "sidecar", "poststop")),
        kill_timeout_s=chance.choice((1.0, 2.0)),
        linger_s=chance.choice((0.0, 3600.0)),
        download_s=chance.choice((0.0, 1.0)) if draft.simulated else 0.0,
    )
    draft.run(0.25, JOB, shape)
    if draft.simulated and shape.failover == "fenced" and chance.random() < 0.15:
        draft.add(draft.duration_s - 25, "takeover", chance.choice(draft.setup.node_names))
    steps, at_s = draft.steps, 3.0
    moves = {move: n for move, n in _MOVES.items() if draft.simulated or move != "restore"}
    while (at_s := round(at_s + chance.uniform(0.5, draft.duration_s / 3), 2)) < draft.duration_s:
        steps += _steps(chance, draft.setup, at_s, chance.choices(list(moves), list(moves.values()))[0])


def site_release(chance: random.Random, draft: Draft) -> None:
    """Most of a site's machines go for good, perhaps with a restore, and an operator releases its slots."""
    draft.setup = replace(draft.setup, nodes=max(draft.setup.nodes, 3))
    shape = Shape(per_site=True, failover="fenced", failover_after_s=3.0, cpu=10, progress_deadline_s=15.0)
    draft.run(0.3, RELEASED, shape)
    draft.add(at_s := draft.duration_s - 28, "site-release", chance.choice(("n1", "n2")))
    if chance.random() < 0.3:
        draft.add(at_s - 2, "save")
        draft.add(at_s + 2, "restore")


def _steps(chance: random.Random, setup: Setup, at_s: float, move: str) -> Iterator[Step]:
    holder, lasts_s = f"holder:{JOB}", round(chance.uniform(1, 25), 2)
    lasting, later_s = {"for": format_seconds(lasts_s)}, round(at_s + lasts_s, 2)
    updates = {
        "update": {"fail": "0s"},
        "bad": {"fail": "0.2s"},
        "length": {"failover_after": format_seconds(chance.choice((3.0, 12.0))), "in_place": "true"},
        "kind": {"failover": chance.choice((*_KINDS, "none")), "fail": "0s"},
    }
    if move in updates:
        yield Step(at_s, "update", JOB, updates[move])
    elif move in ("kill-task", "alloc-stop", "local-stop"):
        yield Step(at_s, move, JOB, {"pick": str(chance.randrange(4))})
    elif move == "scale":
        yield Step(at_s, move, JOB, {"count": str(chance.randint(0, 2))})
    elif move == "node-purge":
        yield Step(at_s, move, holder)
    elif move == "blackout":
        yield Step(at_s, "power-cut", chance.choice(setup.site_names), {"for": "1s"})
    elif move == "drain":
        node = chance.choice(setup.node_names)
        yield from (Step(at_s, "drain", node, {"deadline": "30s"}), Step(later_s, "undrain", node))
    elif move == "purge":
        yield from (Step(at_s, "purge", JOB), Step(later_s, "resubmit", JOB))
    elif move == "restore":
        yield from (Step(at_s, "save"), Step(later_s, "restore"))
    else:
        if chance.random() < 0.5:
            yield Step(round(max(at_s - 1, 1), 2), "dark", holder, {"for": format_seconds(lasts_s + 5)})
        yield Step(at_s, move, holder, lasting)
