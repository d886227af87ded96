"""Whether a task ended because the machine was shutting down. Pure.

A shutdown ends the agent and sends SIGTERM to every process, in no certain order. So an exit belongs to one
if the supervisor got SIGTERM at about that time or before, and no agent has outlived that.
"""

import math

# The supervisor's SIGTERM may come this long after a task's own.
_LATE_SIGNAL_S = 0.25
# An agent that stays this long was not told to go.
_AGENT_EXIT_S = 2.0
# And no shutdown takes longer than this.
_LONGEST_S = 600.0


class Shutdown:
    def __init__(self) -> None:
        self._signalled_s = -math.inf
        self._has_agent = False

    def signalled(self, now_s: float) -> None:
        self._signalled_s = now_s

    def agent_came(self) -> None:
        self._has_agent, self._signalled_s = True, -math.inf

    def agent_left(self, now_s: float) -> None:
        self._has_agent = False
        if now_s > self._signalled_s + _AGENT_EXIT_S:
            self._signalled_s = -math.inf

    def known_at_s(self, ended_s: float) -> float:
        """From when `explains` has its answer for an exit at that time."""
        if self._has_agent:
            return self._signalled_s + _AGENT_EXIT_S
        return ended_s if self.explains(ended_s) else ended_s + _LATE_SIGNAL_S

    def explains(self, ended_s: float) -> bool:
        return not self._has_agent and -_LATE_SIGNAL_S <= ended_s - self._signalled_s <= _LONGEST_S
