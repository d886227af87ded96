"""Visits every state that a scenario can reach, and checks each."""

from collections import deque
from dataclasses import dataclass

from chaos.lease.scenarios import Scenario
from chaos.lease.steps import Rules, Step, Steps
from chaos.lease.world import NAMES, World


@dataclass(frozen=True)
class Exploration:
    states: int
    # The steps in which a copy followed another, so that a search in which nothing happens shows as such.
    takeovers: int
    complete: bool
    violation: str = ""
    # A shortest history that leads to it, among those with the fewest faults.
    history: tuple[str, ...] = ()


class _ViolationError(Exception):
    pass


def explore(scenario: Scenario, rules: Rules | None = None, max_states: int = 5_000_000) -> Exploration:
    """States go in order of the faults that they took, so one is never visited again with more spent."""
    steps = Steps(scenario, rules or Rules())
    first = steps.first()
    # The step that led to each state, with the state before it.
    seen: dict[World, Step | None] = {first: None}
    queue, layer, takeovers = deque([first]), [first], 0

    def visit(before: World, step: Step) -> None:
        nonlocal takeovers
        sentence, blanks, world = step
        winner = _winner(before, world)
        violation = _violation(before, world, winner) if winner else ""
        if violation:
            history = (*_history(seen, before), sentence.format(*blanks))
            raise _ViolationError(violation, history)
        if winner and (claim := world.node(winner).claim):
            takeovers += bool(before.token)
            world = world._replace(token=claim.term.epoch)
        if world not in seen:
            seen[world] = (sentence, blanks, before)
            queue.append(world)
            layer.append(world)

    try:
        for spent in range(scenario.faults + 1):
            if spent:
                earlier, layer[:] = list(layer), []
                for world in earlier:
                    for step in steps.faults(world) if len(seen) < max_states else ():
                        visit(world, step)
            while queue and len(seen) < max_states:
                world = queue.popleft()
                for step in steps.ordinary(world):
                    visit(world, step)
    except _ViolationError as found:
        return Exploration(len(seen), takeovers, False, *found.args)
    return Exploration(len(seen), takeovers, len(seen) < max_states)


def _winner(before: World, after: World) -> str:
    """The node whose copy has just started."""
    for name, old, new in zip(NAMES, before.nodes, after.nodes, strict=False):
        if old is not new and new.runs and not old.runs:
            return name
    return ""


def _violation(before: World, after: World, winner: str) -> str:
    running = [name for name, node in zip(NAMES, after.nodes, strict=False) if node.runs]
    if len(running) > 1:
        return f"two copies run, on {' and '.join(running)}"
    claim = after.node(winner).claim
    if claim and claim.term.epoch <= before.token:
        return f"the token did not rise: {winner} got {claim.term.epoch} after {before.token}"
    return ""


def _history(seen: dict[World, Step | None], world: World) -> list[str]:
    sentences = []
    while step := seen[world]:
        sentence, blanks, world = step
        sentences.append(sentence.format(*blanks))
    return sentences[::-1]
