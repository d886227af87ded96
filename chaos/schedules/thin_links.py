"""A fleet whose only trouble is its links, which must then cost it no node."""

import random

from msgspec.structs import replace

from chaos.schedules.draft import Draft
from chaos.schedules.jobs import Shape
from chaos.schedules.profiles import PROFILES
from chaos.schedules.schedule import HOST_FAULTS

JOB = "large"
# With this much, no profile may silence a node.
_GRACE_S = 10.0
_LEAST_DURATION_S = 120.0


def thin_links(chance: random.Random, draft: Draft) -> None:
    """Any other fault would excuse a silence, so those go. A large job has to cross the links."""
    draft.setup = replace(draft.setup, grace_s=max(draft.setup.grace_s, _GRACE_S))
    draft.duration_s = max(draft.duration_s, _LEAST_DURATION_S)
    draft.steps[:] = [step for step in draft.steps if step.verb not in HOST_FAULTS]
    for node in draft.setup.node_names:
        draft.add(0.0, chance.choice(list(PROFILES)), node)
    shape = Shape(type="system", cpu=10, padding=chance.choice((30_000, 100_000)), progress_deadline_s=120.0)
    draft.run(chance.uniform(0, 15), JOB, shape)
    draft.add(0.9 * draft.duration_s, "kill-task", chance.choice(draft.jobs))
