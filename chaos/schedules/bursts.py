"""Requests that come all at once to slow servers, so that plans are stale by the time they are applied."""

import random

from chaos.schedules.draft import Draft
from chaos.schedules.options import parse_seconds

_OF_A_JOB = {
    "update": 5, "scale": 5, "alloc-stop": 3, "kill-task": 3, "rebalance": 2, "stop": 1, "purge": 1,
    "fail": 1, "promote": 1, "pause-rollout": 2,
}  # fmt: skip
_OF_A_NODE = {"drain": 3, "ineligible": 2, "eligible": 1, "node-purge": 1, "reset": 1}
_MOVES = _OF_A_JOB | _OF_A_NODE | {"gc": 3}
_VARIANTS = {"update": "planned", "rebalance": "all_groups", "stop": "hurry"}
_UNDONE_BY = {
    "stop": "resubmit", "purge": "resubmit", "pause-rollout": "resume-rollout", "drain": "undrain",
    "ineligible": "eligible",
}  # fmt: skip


def bursts(chance: random.Random, draft: Draft) -> None:
    """It comes before the features that bring jobs of their own, and leaves those alone."""
    for at_s in draft.moments(chance, 1, 3, after_s=5):
        job, node = chance.choice(draft.jobs), chance.choice(draft.setup.node_names)
        draft.add(at_s - 0.1, "slow-disk", "servers", for_=chance.choice((1.5, 3.0)), delay=0.1)
        for verb in chance.choices(list(_MOVES), list(_MOVES.values()), k=chance.randint(3, 6)):
            target = job if verb in _OF_A_JOB else node if verb in _OF_A_NODE else ""
            at_s += chance.choice((0.01, 0.05, 0.1, 0.3))
            draft.add(at_s, verb, target, **_settings(chance, verb))
            if verb == "gc":
                draft.add(at_s + 0.01, verb)
            if verb in _UNDONE_BY:
                draft.add(at_s + chance.choice((0.05, 0.3, 1, 5)), _UNDONE_BY[verb], target)


def _settings(chance: random.Random, verb: str) -> dict[str, object]:
    if verb == "scale":
        return {"count": chance.randint(0, 4)}
    return {_VARIANTS[verb]: True} if verb in _VARIANTS and chance.random() < 0.4 else {}


def slow_returns(chance: random.Random, draft: Draft) -> None:
    """The servers' disks crawl as a cut ends, so that a node's report races the verdicts on its silence."""
    for cut in [step for step in draft.steps if step.verb in ("blackhole", "dark") and "for" in step.options][
        :3
    ]:
        end_s = cut.at_s + parse_seconds(cut.options["for"])
        draft.add(max(1, end_s - 1), "slow-disk", "servers", for_=4.0, delay=chance.choice((0.3, 0.6)))
        if chance.random() < 0.3:
            draft.add(end_s + chance.uniform(0, 2), "release-brake")
