"""Records what agents let slip of their own failures: an exit, a traceback, work that only a sweep found."""

import re
from collections.abc import Collection, Sequence

from chaos.history.events import Crashed, History, Swept
from chaos.live.member import Member

_TRACEBACK = re.compile(r"^[ +]*(?:Exception Group )?Traceback \(most recent.*\n(?: .*\n)+(.*)", re.MULTILINE)
_SWEEP_WARNING = "only the sweep found work"


class AgentWatch:
    def __init__(self, history: History, members: Sequence[Member]) -> None:
        self._history, self._members = history, members
        self._read_bytes = dict.fromkeys((member.name for member in members), 0)
        self._reported: dict[str, None] = {}

    def look(self, held_down: Collection[str]) -> None:
        for member in self._members:
            with member.log_path.open("rb") as log:
                log.seek(self._read_bytes[member.name])
                text = log.read().decode(errors="replace")
                self._read_bytes[member.name] = log.tell()
            if count := text.count(_SWEEP_WARNING):
                self._history.add(Swept(self._history.now(), member.name, count))
            for cause in _TRACEBACK.findall(text):
                self._report(f"{member.name} logged a traceback: {cause}")
            if member.name not in held_down and not member.running:
                last_words = member.log().strip().rpartition("\n")[2]
                self._report(f"{member.name} ended with code {member.exit_code}: {last_words}")

    def _report(self, message: str) -> None:
        if message not in self._reported:
            self._reported[message] = None
            self._history.add(Crashed(self._history.now(), message))
