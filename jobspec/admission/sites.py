"""Checks of per-site groups, and of their waves and windows."""

import re

from fsm.records.base import SECOND
from fsm.records.job import Group, Job, Wave, Window
from jobspec.admission.failover import check_failover
from jobspec.admission.findings import Place
from jobspec.admission.launches import checked_cron
from jobspec.admission.rules import at_most, between, distinct, lasts, named, one_of
from jobspec.errors import quote

MAX_WAVES = 20
MAX_PATTERNS = 1000
MAX_WINDOWS = 14
# Of all a job's per-site groups together. The fleet multiplies it.
MAX_COUNT_A_SITE = 1000

_PATTERN = re.compile(r"[A-Za-z0-9_*?!\[\]-]{1,128}")


def check_sites(job: Job, place: Place) -> None:
    if (total := sum(group.count for group in job.task_groups if group.per_site)) > MAX_COUNT_A_SITE:
        place.refuse(f"it asks for {total:,} copies in each site, and the limit is {MAX_COUNT_A_SITE:,}")
    for group in job.task_groups:
        _check_group(job, group, place.at("group", group.name))
        check_failover(job, group, place.at("group", group.name))
    owners = [(place.at("group", g.name).at("update"), g.update) for g in job.task_groups if g.update]
    if owner := next((here for here, update in owners if update.waves), None):
        _check_waves(job.waves, owner)
    if owner := next((here for here, update in owners if update.windows), None):
        at_most(owner, "windows", job.windows, MAX_WINDOWS)
        for window in job.windows[:MAX_WINDOWS]:
            _check_window(window, owner.at("window"))


def _check_group(job: Job, group: Group, place: Place) -> None:
    one_of(place, "count_per", group.count_per, "", "site")
    if group.per_site and job.type.per_node:
        place.refuse(f"a {job.type} job runs on every node, so it cannot have count_per")
    if (update := group.update) is None:
        return
    here = place.at("update")
    if group.per_site and update.canary:
        here.refuse('a per-site group has no canaries: give it a first wave with promote = "manual"')
    if (update.waves or update.windows) and not group.count_per:
        here.refuse('wave and window blocks need a service group with count_per = "site"')
    elif update.waves not in ((), job.waves) or update.windows not in ((), job.windows):
        here.refuse(
            "its waves or windows differ from another group's, and a site takes a version whole: "
            "write them once, in the job's update block"
        )


def _check_waves(waves: tuple[Wave, ...], place: Place) -> None:
    at_most(place, "waves", waves, MAX_WAVES)
    at_most(place, "site patterns", [pattern for wave in waves for pattern in wave.sites], MAX_PATTERNS)
    distinct(place, "wave name", (wave.name for wave in waves))
    rest_taken_by, percent = "", 0
    for wave in waves[:MAX_WAVES]:
        here = place.at("wave", wave.name)
        _check_wave(wave, here)
        if rest_taken_by and not wave.sites:
            here.refuse(f"no site is left for it after wave {quote(rest_taken_by)}")
        percent += wave.percent
        if wave.takes_the_rest or percent >= 100:
            rest_taken_by = rest_taken_by or wave.name


def _check_wave(wave: Wave, place: Place) -> None:
    named(place, "name", wave.name)
    if wave.percent:
        between(place, "percent", wave.percent, 1, 100)
    if wave.percent and wave.sites:
        place.refuse("give either sites or percent")
    lasts(place, "bake", wave.bake_ns)
    if 0 < wave.bake_ns < SECOND:
        # A bare number counts nanoseconds, and would let a version through unbaked.
        place.refuse('bake must be at least 1s: give it a unit, as in "10m"')
    one_of(place, "promote", wave.promote, "auto", "manual")
    for pattern in wave.sites[:MAX_PATTERNS]:
        if not _PATTERN.fullmatch(pattern):
            place.refuse(f'{quote(pattern)} is neither a site\'s name nor a pattern such as "lab-*"')


def _check_window(window: Window, place: Place) -> None:
    if not (window.cron and window.duration_ns):
        place.refuse("it needs both cron and duration")
        return
    lasts(place, "duration", window.duration_ns, SECOND)
    if (cron := checked_cron(window.cron, place)) and cron.after(0) is None:
        place.refuse(f"{quote(window.cron)} names a day that never comes, so the window never opens")
