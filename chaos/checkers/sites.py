"""S1 and S6: a site's going dark changes nothing, and a version keeps to its waves and windows."""

import math
from collections.abc import Iterator
from fnmatch import fnmatchcase

from chaos.checkers.timeline import Life, Sight, Timeline, Violation
from chaos.checkers.trouble import Fault
from chaos.history.versions import GroupSpec, WaveSpec
from chaos.history.view import AllocRow


def copies_stay_in_their_site(timeline: Timeline) -> Iterator[Violation]:
    for life in timeline.lives.values():
        sight, alloc = life.rows[0]
        if alloc.site and alloc.site != timeline.setup.site_of(alloc.node):
            yield Violation(
                "S1", sight.t, f"{alloc} belongs to {alloc.site}, and is outside it", (alloc.node,)
            )


def nodes_that_leave_take_nothing_along(timeline: Timeline) -> Iterator[Violation]:
    for fault in (fault for fault in timeline.faults.values() if fault.began.kind == "leave-site"):
        for node in fault.began.hosts:
            others = (f for f in timeline.faults.values() if f is not fault and f.began.kind != "kill-task")
            if any(
                f.began.t <= fault.end_t and fault.began.t <= f.end_t + timeline.trouble.recovery_s
                for f in others
            ):
                continue
            for t, view in timeline.shown(
                fault.began.t + timeline.trouble.reconnect_s + timeline.prompt_s, fault.end_t
            ):
                for alloc in (a for a in view.all_allocs if a.site and a.node == node and a.live):
                    yield Violation(
                        "S1", t, f"{alloc} is still wanted, although its node has left {alloc.site}", (node,)
                    )


def darkness_moves_nothing(timeline: Timeline) -> Iterator[Violation]:
    """I6 sees to it that nodes stop nothing of themselves. This is about what the servers do."""
    for life in timeline.lives.values():
        if not life.first.site or timeline.may_be_fenced(life):
            continue
        heard_t = life.born_after_t
        for sight, alloc in life.rows:
            if alloc.cause not in ("", "lost-contest") or alloc.ending:
                break
            if alloc.live:
                heard_t = sight.after_t
            elif alloc.status == "lost" or alloc.next:
                if _was_only_dark(timeline, alloc, heard_t, sight.t):
                    fate = "replaced" if alloc.next else "given up"
                    text = f"{alloc} was {fate}, although all that befell its site was to go dark"
                    yield Violation("S1", sight.t, text, (alloc.node,))
                break


def _was_only_dark(timeline: Timeline, alloc: AllocRow, heard_t: float, t: float) -> bool:
    nodes = timeline.setup.nodes_of(alloc.site)
    if timeline.asked("node-purge restore", 0, t) or timeline.asked("stop purge", heard_t, t, job=alloc.job):
        return False
    # From the read that last showed its node ready, back to a fault that may have been about to show.
    ready_t = max(
        (s.after_t for s in timeline.sights if s.t <= t and _fell_silent(s, alloc.node)), default=0.0
    )
    since_t = ready_t - timeline.silence_s - timeline.trouble.recovery_s
    faults = [f for f in timeline.faults.values() if f.began.t <= t and since_t <= f.end_t]
    return len(nodes) == 1 or all(_spares_or_darkens(timeline, fault, nodes) for fault in faults)


def _fell_silent(sight: Sight, node: str) -> bool:
    was, now = sight.before.nodes.get(node), sight.view.nodes.get(node)
    return bool(was and now and was.status == "ready" and now.status != "ready")


def _spares_or_darkens(timeline: Timeline, fault: Fault, nodes: list[str]) -> bool:
    began = fault.began
    if not began.links:
        return began.kind == "kill-task" or set(began.hosts).isdisjoint(nodes)
    struck = {frozenset(link) for link in began.links if not set(link).isdisjoint(nodes)}
    uplinks = {frozenset((node, server)) for node in nodes for server in timeline.setup.server_names}
    return not struck or (began.kind == "blackhole" and struck == uplinks)


def versions_keep_to_their_waves(timeline: Timeline) -> Iterator[Violation]:
    """By what the earlier waves' copies were seen to do, and not by what the deployment says of them."""
    judged: set[tuple[str, str, str]] = set()
    for sight in timeline.sights:
        for alloc in sight.changed.all_allocs:
            spec = sight.view.spec(alloc)
            if not (alloc.site and spec.waves) or (key := (alloc.job, spec.release, alloc.site)) in judged:
                continue
            judged.add(key)
            if _goes_by_waves(timeline, sight, alloc) and (lack := _lack_of_evidence(timeline, sight, alloc)):
                text = f"release {spec.release} of {alloc.job} reached {alloc.site}, although {lack}"
                yield Violation("S6", sight.t, text, (alloc.node,))


def _goes_by_waves(timeline: Timeline, sight: Sight, alloc: AllocRow) -> bool:
    """A job's first release does not, nor one that has been stable, nor any before one has."""
    if timeline.asked("node-purge restore", 0, sight.t) or timeline.asked(
        "stop purge", 0, sight.t, job=alloc.job
    ):
        return False
    spec, earlier = sight.view.spec(alloc), [s for s in timeline.sights if s.t < sight.t]
    specs = timeline.specs_seen(alloc.job, alloc.group, sight.t)
    if any(not each.count or each.waves != spec.waves for each in specs if each is not specs[0]):
        return False
    stable = {
        current.groups[alloc.group].release
        for s in earlier
        if (current := s.view.current(alloc.job)) and alloc.group in current.groups
        if (deployment := s.view.deployment_of(current)) and deployment.status == "successful"
    }
    return bool(stable) and spec.release not in stable | {specs[0].release}


def _lack_of_evidence(timeline: Timeline, sight: Sight, alloc: AllocRow) -> str | None:
    spec = sight.view.spec(alloc)
    copies = [
        life
        for life in timeline.lives.values()
        if (life.first.job, life.specs[0].release) == (alloc.job, spec.release) and life.first.site
    ]
    sites, shares = timeline.setup.site_names, 0
    unnamed = [site for site in sites if not any(_is_in(wave, site) for wave in spec.waves)]
    for wave in spec.waves:
        shares += math.ceil(len(sites) * wave.percent / 100)
        if wave.percent and not unnamed:
            continue
        if (
            wave.percent
            and alloc.site in unnamed
            and _place_in_line(timeline, copies, unnamed, alloc) < shares
        ):
            return None
        if _is_in(wave, alloc.site) or not (wave.sites or wave.percent):
            return None
        members = unnamed if wave.percent else [site for site in sites if _is_in(wave, site)]
        baked_s = wave.bake_s - timeline.trouble.clock_error_s(wave.bake_s) - timeline.slack_s
        since_t = min(
            (_healthy_after_t(life) for life in copies if life.first.site in members), default=sight.t + 1
        )
        if since_t > sight.t:
            return f'no site of wave "{wave.name}" had proved it'
        if sight.t - since_t < baked_s:
            return f'wave "{wave.name}" had baked for at most {sight.t - since_t:.1f}s of {wave.bake_s:g}s'
        if wave.manual and not timeline.asked("promote", since_t, sight.t, job=alloc.job):
            return f'nobody had promoted wave "{wave.name}"'
    return None


def _place_in_line(timeline: Timeline, copies: list[Life], unnamed: list[str], alloc: AllocRow) -> int:
    """How many of those sites got the release first. A wave by `percent` takes dark ones beyond its share."""
    site_of, life = timeline.setup.site_of, timeline.lives.get(alloc.id)
    release, until_t = (life.specs[0].release, life.rows[0][0].t) if life else ("", math.inf)
    # Only a site that was dark while this release was rolled out can have been taken so.
    asked = (op.asked_t for op in timeline.operations.values() if release and op.request.release == release)
    since_t = min(asked, default=0.0)
    views = (v for s in timeline.sights if since_t <= s.t <= until_t for v in (s.before, s.view))
    nodes = (node for view in views for node in view.nodes.items())
    steady = set(unnamed) - {site_of(name) for name, node in nodes if node.status != "ready"}
    in_order = sorted((life.rows[0][0].t, life.first.site) for life in copies if life.first.site in steady)
    line = list(dict.fromkeys(site for _, site in in_order))
    return line.index(alloc.site) if alloc.site in line else 0


def _is_in(wave: WaveSpec, site: str) -> bool:
    return any(fnmatchcase(site, pattern) for pattern in wave.sites)


def _healthy_after_t(life: Life) -> float:
    return min((sight.after_t for sight, row in life.rows if row.healthy), default=float("inf"))


def copies_are_replaced_inside_their_window(timeline: Timeline) -> Iterator[Violation]:
    for sight in timeline.sights:
        for before, alloc in sight.alloc_changes():
            if not (before and alloc.site and before.live and before.healthy and alloc.cause == "updated"):
                continue
            specs = timeline.specs_seen(alloc.job, alloc.group, sight.t)
            if (
                alloc.status == "failed"
                or _may_be_a_revert(timeline, sight, alloc)
                or timeline.restored(0, sight.t)
            ):
                continue
            # The stop lies between the two reads, and so at most this long before the row's last change.
            doubt_s = sight.t - sight.after_t + timeline.prompt_s + timeline.trouble.clock_error_s(0)
            if not any(_may_be_open(spec, alloc.stopped_s - doubt_s, alloc.stopped_s) for spec in specs):
                text = f"{alloc} was replaced outside its site's update window"
                yield Violation("S6", sight.t, text, (alloc.node,))


def _may_be_a_revert(timeline: Timeline, sight: Sight, alloc: AllocRow) -> bool:
    """That mends a broken site at once."""
    current = sight.view.current(alloc.job)
    group = current and current.groups.get(alloc.group)
    specs = timeline.specs_seen(alloc.job, alloc.group, sight.t)
    return not group or int(group.release) < max(int(spec.release) for spec in specs)


def _may_be_open(spec: GroupSpec, start_s: float, end_s: float) -> bool:
    if not spec.window_every_s:
        return True
    return end_s - end_s % spec.window_every_s + spec.window_s >= start_s
