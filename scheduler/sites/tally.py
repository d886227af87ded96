"""One job's sums over its sites, kept current one site at a time."""

import bisect
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from fsm.plan import Wake
from fsm.records.deployment import SiteState
from fsm.records.evaluation import Shortfall
from scheduler.nodes.deadlines import Deadlines
from scheduler.sites.standing import Standing


@dataclass(frozen=True)
class SiteSummary:
    """What the last look at a site left to remember."""

    standing: Standing | None = None
    shortfalls: dict[str, Shortfall] = field(default_factory=dict)
    wake: Wake | None = None
    watches_copies: bool = False


class FleetTally:
    def __init__(self) -> None:
        self._summaries: dict[str, SiteSummary] = {}
        # As in `Standing.counts`.
        self.counts: Counter[tuple[str, str]] = Counter()
        self.trying = self.unconfirmed = self.watching = 0
        # By wave and state, sorted.
        self._sites: dict[tuple[int, SiteState], list[str]] = {}
        # By wave: the latest start that any of its sites has shown.
        self.started_ns: Counter[int] = Counter()
        # By site.
        self.failures: dict[str, str] = {}
        self.problems: dict[str, str] = {}
        self.short_of_room: set[str] = set()
        # By group, field of `Shortfall`, and key within that field.
        self._shortfalls: Counter[tuple[str, str, str]] = Counter()
        self._shortfall_sites: Counter[tuple[str, str, str]] = Counter()
        self._wakes = Deadlines()

    def sites(self, wave: int, state: SiteState) -> list[str]:
        return self._sites.get((wave, state), [])

    def put(self, site: str, summary: SiteSummary) -> None:
        if old := self._summaries.pop(site, None):
            self._add(site, old, -1)
        if summary != SiteSummary():
            self._summaries[site] = summary
            self._add(site, summary, 1)

    def due(self, now_ns: int) -> list[str]:
        return self._wakes.due(now_ns, len(self._summaries))

    def wake(self) -> Wake | None:
        if (soonest_ns := self._wakes.soonest()) == math.inf:
            return None
        return self._summaries[self._wakes.due(soonest_ns, 1)[0]].wake

    def shortfalls(self) -> dict[str, Shortfall]:
        groups: dict[str, dict[str, Any]] = {}
        for group, name, key in sorted(+self._shortfall_sites):
            fields, amount = groups.setdefault(group, {}), self._shortfalls[group, name, key]
            if key:
                fields.setdefault(name, {})[key] = amount
            else:
                fields[name] = amount
        return {group: Shortfall(**fields) for group, fields in groups.items()}

    def _add(self, site: str, summary: SiteSummary, sign: int) -> None:
        self.watching += sign * summary.watches_copies
        if summary.wake and sign > 0:
            self._wakes.set(site, summary.wake.at_ns)
        else:
            self._wakes.discard(site)
        for group, shortfall in summary.shortfalls.items():
            (self.short_of_room.add if sign > 0 else self.short_of_room.discard)(site)
            for name in shortfall.__struct_fields__:
                value = getattr(shortfall, name)
                for key, amount in value.items() if isinstance(value, dict) else [("", value)]:
                    self._shortfalls[group, name, key] += sign * amount
                    self._shortfall_sites[group, name, key] += sign
        if summary.standing:
            self._add_standing(site, summary.standing, sign)

    def _add_standing(self, site: str, standing: Standing, sign: int) -> None:
        for key, amount in standing.counts.items():
            self.counts[key] += sign * amount
        self.trying += sign * standing.is_trying
        self.unconfirmed += sign * standing.is_unconfirmed
        sites = self._sites.setdefault((standing.wave, standing.state), [])
        if sign > 0:
            bisect.insort(sites, site)
            self.started_ns[standing.wave] = max(self.started_ns[standing.wave], standing.started_ns)
        else:
            del sites[bisect.bisect_left(sites, site)]
        for by_site, text in ((self.failures, standing.failure), (self.problems, standing.problem)):
            if text and sign > 0:
                by_site[site] = text
            else:
                by_site.pop(site, None)
