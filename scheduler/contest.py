"""Which of two copies of a slot stays, when a node returns to find its allocation replaced."""

from collections.abc import Mapping
from dataclasses import dataclass

from fsm import words
from fsm.records.alloc import Alloc
from fsm.records.job import Strategy
from fsm.records.node import Node
from fsm.records.observation import Phase


@dataclass(frozen=True)
class Verdict:
    winner: Alloc
    loser: Alloc
    reason: str


def judge(
    original: Alloc, replacement: Alloc, strategy: Strategy, work: str, nodes: Mapping[str, Node]
) -> Verdict:
    """The first test that tells the two apart decides. `work` is what the job asks for now."""

    def stays(alloc: Alloc) -> bool:
        return nodes[alloc.node_id].drain is None

    tests = (
        ("a running copy beats one that is not running", _runs(original), _runs(replacement)),
        (
            "a copy of the job as it is now beats an outdated one",
            original.work == work,
            replacement.work == work,
        ),
        ("a copy that can stay beats one on a draining node", stays(original), stays(replacement)),
    )
    for reason, original_passes, replacement_passes in tests:
        if original_passes != replacement_passes:
            return _verdict(original, replacement, original_passes, reason)
    return _by_strategy(original, replacement, strategy)


def _runs(alloc: Alloc) -> bool:
    return alloc.observed.phase is Phase.RUNNING


def _by_strategy(original: Alloc, replacement: Alloc, strategy: Strategy) -> Verdict:
    rule = f'reconcile = "{strategy}"'
    if strategy in (Strategy.KEEP_ORIGINAL, Strategy.KEEP_REPLACEMENT):
        return _verdict(original, replacement, strategy is Strategy.KEEP_ORIGINAL, rule)
    if strategy is Strategy.LONGEST_RUNNING and _runs(original):
        since = [words.moment(alloc.running_since_ns) for alloc in (original, replacement)]
        facts = f"{rule} (the original has run since {since[0]}, the replacement since {since[1]})"
        return _verdict(
            original, replacement, original.running_since_ns < replacement.running_since_ns, facts
        )
    facts = f"{rule} (the original scored {original.score:.3f}, the replacement {replacement.score:.3f})"
    return _verdict(original, replacement, original.score >= replacement.score, facts)


def _verdict(original: Alloc, replacement: Alloc, original_wins: bool, reason: str) -> Verdict:
    return Verdict(original, replacement, reason) if original_wins else Verdict(replacement, original, reason)
