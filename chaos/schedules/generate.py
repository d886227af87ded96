"""Random schedules. Each seed draws its own cluster, jobs and mix, because a run with few kinds of
step goes deeper into those than a run with all of them."""

import math
import random
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from chaos.history.setup import Setup
from chaos.history.view import Json
from chaos.schedules.adapt import with_room_for
from chaos.schedules.dark_jobs import reverting_job, timed_job
from chaos.schedules.extra_jobs import periodic_job, urgent_job
from chaos.schedules.failover_jobs import failover_job
from chaos.schedules.jobs import Shape
from chaos.schedules.options import format_seconds, parse_seconds, to_options
from chaos.schedules.profiles import PROFILES
from chaos.schedules.rollouts import slow_downloads, sticky_disks, troubled_rollouts
from chaos.schedules.schedule import SIMULATED_ONLY, Schedule, Step
from chaos.schedules.site_jobs import counted_per_site, staged_rollouts
from chaos.schedules.sites import catalog_reader, in_sites, site_faults

T = TypeVar("T")

ABOUT = "Jobs of every kind, operations and faults, all drawn from the seed."

_OPERATIONS = {
    "update": 10, "scale": 5, "promote": 5, "stop": 2, "purge": 2, "resubmit": 2, "revert": 2,
    "alloc-stop": 3, "evaluate": 1, "fail": 1, "pause-rollout": 1, "local-stop": 1, "restart": 1, "drain": 3,
    "local-drain": 1, "ineligible": 1, "node-purge": 1, "gc": 3,
}  # fmt: skip
_FAULTS = {
    "blackhole": 12, "refuse": 3, "mute": 2, "deafen": 2, "latency": 2, "throttle": 1, "slice": 1, "flap": 2,
    "reset": 2, "kill": 4, "freeze": 4, "power-cut": 4, "kill-task": 6, "kill-supervisor": 1, "slow-disk": 1,
    "step-clock": 2, "set-policy": 2, "damage": 1,
    **dict.fromkeys(PROFILES, 1),
}  # fmt: skip
_ALWAYS = {verb: _FAULTS[verb] for verb in ("blackhole", "kill-task")}
# What an operator does some while after each of these.
_SEQUELS = {
    "stop": "resubmit", "purge": "resubmit", "pause-rollout": "resume-rollout", "drain": "undrain",
    "local-drain": "undrain", "ineligible": "undrain",
}  # fmt: skip
_STATIC_PORTS = (18610, 18620)
_DOWNLOADS_SHARE, _STICKY_SHARE = 0.3, 0.3
_PERIODIC_SHARE, _URGENT_SHARE = 0.1, 0.15
_SITES_SHARE, _STAGED_SHARE, _FAILOVER_SHARE = 0.3, 0.6, 0.6
_LONG_SHARE, _RESTORE_SHARE, _ROLLOUTS_SHARE = 0.04, 0.08, 0.35
# Of each job that nodes see to alone. It is twice this where there are sites.
_ALONE_SHARE = 0.15


def generate(
    seed: int, *, simulated: bool, duration_s: float = 0.0, own_job: Json | None = None, sites: bool = True
) -> Schedule:
    """With no `duration_s`, the seed draws that too. Without `sites`, it draws none."""
    return _Draw(seed, simulated, duration_s).schedule(own_job, sites)


class _Draw:
    def __init__(self, seed: int, simulated: bool, duration_s: float) -> None:
        self._chance, self._simulated = random.Random(seed), simulated
        # For choices between variants of a step, which so leave the rest of a seed's schedule as it is.
        self._variants = random.Random(f"variants {seed}")
        self._rollouts = random.Random(f"rollouts {seed}")
        self._sites = random.Random(f"sites {seed}")
        self._alone = random.Random(f"alone {seed}")
        self._long = simulated and not duration_s and self._chance.random() < _LONG_SHARE
        self._setup = self._draw_setup()
        # How long it takes to notice a silent node: the scale of all other times.
        self._beat_s = 2 * self._setup.heartbeat_s + self._setup.grace_s
        self._duration_s = duration_s or self._chance.randint(15, 40) * min(self._beat_s, 8.0)
        if self._long:
            self._duration_s = self._chance.randint(2, 4) * 3600.0
        self._size = max(3, round(min(self._duration_s / self._beat_s, 40)))
        self._steps: list[Step] = []
        self._shapes: dict[str, Shape] = {}
        self._own = ""

    def schedule(self, own_job: Json | None, sites: bool) -> Schedule:
        self._own = own_job["ID"] if own_job else ""
        bite_s = round(self._chance.uniform(0.2, 0.5) * self._duration_s, 2)
        self._add_jobs()
        self._add_faults(bite_s)
        self._add_operations(bite_s)
        if self._simulated and self._chance.random() < _RESTORE_SHARE:
            self._steps += map(Step, self._times(2), ("save", "restore"))
        if not (own_job or self._long) and self._rollouts.random() < _ROLLOUTS_SHARE:
            self._steps += troubled_rollouts(self._rollouts, self._setup, self._duration_s)
        if self._simulated and not (own_job or self._long) and self._rollouts.random() < _DOWNLOADS_SHARE:
            self._steps += slow_downloads(self._rollouts, self._duration_s)
        if self._simulated and not (own_job or self._long) and self._rollouts.random() < _STICKY_SHARE:
            self._steps += sticky_disks(self._rollouts, self._setup, self._duration_s)
        if self._simulated and not (own_job or self._long) and self._rollouts.random() < _PERIODIC_SHARE:
            self._steps += periodic_job(self._rollouts, self._duration_s)
        if self._simulated and not (own_job or self._long) and self._rollouts.random() < _URGENT_SHARE:
            self._steps += urgent_job(self._rollouts, self._setup, self._duration_s)
        if sites and not self._long and self._sites.random() < _SITES_SHARE:
            self._setup = in_sites(self._sites, self._setup)
            self._steps += site_faults(self._sites, self._setup, self._duration_s)
            self._steps += catalog_reader(self._sites) if self._simulated and not own_job else []
            self._steps = counted_per_site(self._sites, self._steps, spared=self._own)
            if not own_job and self._sites.random() < _STAGED_SHARE:
                self._steps += staged_rollouts(self._sites, self._duration_s, simulated=self._simulated)
            if not own_job and self._sites.random() < _FAILOVER_SHARE:
                self._steps += failover_job(
                    self._sites, self._setup, self._duration_s, simulated=self._simulated
                )
        for add_job in (timed_job, reverting_job) if sites and not (own_job or self._long) else ():
            if self._alone.random() < _ALONE_SHARE * (2 if self._setup.sites else 1):
                self._steps += add_job(self._alone, self._setup, self._duration_s, simulated=self._simulated)
        steps = sorted((step for step in self._steps if step.at_s < self._duration_s), key=lambda s: s.at_s)
        own_jobs = {self._own: own_job} if own_job else {}
        setup = with_room_for(self._setup, own_job) if own_job else self._setup
        return Schedule("random", setup, tuple(steps), self._duration_s, ABOUT, own_jobs)

    def _add_jobs(self) -> None:
        for number in range(self._chance.randint(1, 4)):
            name = self._own if number == 0 and self._own else f"job{number + 1}"
            shape = self._shapes[name] = Shape() if name == self._own else self._draw_shape()
            self._steps.append(Step(round(0.3 * number, 1), "run", name, to_options(shape, Shape())))

    def _add_faults(self, bite_s: float) -> None:
        # One sure bite, so that few runs are inconclusive.
        cut = {"for": format_seconds(round(self._beat_s * self._chance.uniform(2, 5), 1))}
        self._steps.append(Step(bite_s, "blackhole", f"holder:{self._steps[0].target}", cut))
        self._steps.append(Step(round(1.5 * bite_s, 2), "blackhole", "n1", cut))
        possible = {verb: n for verb, n in _FAULTS.items() if self._simulated or verb not in SIMULATED_ONLY}
        mix = self._some(possible) | _ALWAYS
        for _ in range(self._chance.randint(self._size // 4, self._size * 2 // 3)):
            self._steps.append(self._fault(self._moment(), self._weighted(mix)))

    def _add_operations(self, bite_s: float) -> None:
        chance, mix, jobs = self._chance, self._some(_OPERATIONS), list(self._shapes)
        count = chance.randint(self._size // 4, self._size)
        planned = [(self._moment(), self._weighted(mix), chance.choice(jobs)) for _ in range(count)]
        for job, shape in self._shapes.items():
            # Canaries show nothing until there is an update for them to try.
            if shape.canary:
                planned.append((round(bite_s * chance.uniform(0.4, 1), 2), "update", job))
        for at_s, verb, job in sorted(planned):
            self._steps += self._operation(at_s, verb, job)

    def _one_of(self, *choices: T) -> T:
        return self._chance.choice(choices)

    def _some(self, weights: dict[str, int]) -> dict[str, int]:
        share = self._one_of(0.3, 0.6, 1.0)
        return {verb: n for verb, n in weights.items() if self._chance.random() < share} or weights

    def _weighted(self, weights: dict[str, int]) -> str:
        return self._chance.choices(list(weights), list(weights.values()))[0]

    def _times(self, count: int) -> list[float]:
        return sorted(round(self._chance.uniform(3.0, max(self._duration_s, 3.0)), 2) for _ in range(count))

    def _moment(self) -> float:
        """Races are close to other steps: as a fault begins, as the servers notice it, and as it ends."""
        if self._chance.random() < 0.5:
            return self._times(1)[0]
        near = self._chance.choice(self._steps)
        after_s = self._one_of(0.0, self._beat_s, parse_seconds(near.options.get("for", "0")))
        return round(max(1.0, near.at_s + after_s + self._one_of(-1, 1, 1) * self._between(0.01, 2)), 2)

    def _between(self, low: float, high: float) -> float:
        """As likely in any order of magnitude as in another."""
        return round(math.exp(self._chance.uniform(math.log(low), math.log(high))), 2)

    def _draw_setup(self) -> Setup:
        one_of = self._one_of
        setup = Setup(
            nodes=one_of(2, 3, 3, 4),
            node_cpu=one_of(400, 1000, 4000),
            policy_nodes=one_of(0, 0, 0, 1, 2),
            policy_s=one_of(5.0, 10.0, 20.0),
            snapshot_threshold=one_of(20, 100, 8192),
            collect_after_s=one_of(0.0, 0.0, 20.0),
        )
        if self._long:
            slow = {"heartbeat_s": 30.0, "grace_s": 30.0, "raft_multiplier": 10.0, "policy_s": 600.0}
            return replace(setup, servers=one_of(1, 1, 3), drift=0.024, collect_after_s=0.0, **slow)
        if not self._simulated:
            return setup
        return replace(
            setup,
            servers=one_of(1, 3, 3, 3, 5),
            nodes=one_of(1, 2, 3, 3, 4, 5),
            heartbeat_s=one_of(1.0, 1.0, 2.0, 10.0),
            grace_s=one_of(1.0, 2.0, 5.0, 10.0),
            drift=one_of(0.0, 0.001, 0.024),
            latency_s=one_of(0.0005, 0.002, 0.02),
            disk_latency_s=one_of(0.0005, 0.002, 0.02),
        )

    def _draw_shape(self) -> Shape:
        shape = Shape(
            type=self._one_of(
                "service", "service", "service", "service", "batch", "batch", "system", "sysbatch"
            ),
            count=self._one_of(1, 1, 2, 3, 4),
            groups=self._one_of(1, 1, 1, 2),
            distinct_hosts=self._chance.random() < 0.1,
        )
        for redraw in (self._disconnect, self._reschedule, self._rollout, self._tasks):
            shape = redraw(shape)
        return replace(shape, fail_s=0.0)

    def _disconnect(self, shape: Shape) -> Shape:
        kind = self._one_of("plain", "window", "window", "window", "fence", "fence")
        window_s = self._one_of(self._between(self._beat_s, 10 * self._beat_s), 3600.0)
        fence_s = self._between(60, 1800) if self._long else self._between(3, 5 * self._beat_s)
        return replace(
            shape,
            lost_after_s=window_s if kind == "window" else 0.0,
            fence_s=fence_s if kind == "fence" else 0.0,
            replace=self._chance.random() > 0.2,
            reconcile=self._one_of("best_score", "keep_original", "keep_replacement", "longest_running"),
        )

    def _reschedule(self, shape: Shape) -> Shape:
        return replace(
            shape,
            attempts=self._one_of(-1, -1, -1, 0, 1, 2),
            interval_s=7200.0 if self._long else self._one_of(60.0, 600.0),
            delay_s=300.0 if self._long else self._one_of(5.0, 8.0),
            delay_function=self._one_of("constant", "exponential", "fibonacci"),
        )

    def _rollout(self, shape: Shape) -> Shape:
        max_parallel = self._one_of(0, 1, 1, 1, 2)
        canary = self._one_of(0, 0, 1, 2) if max_parallel else 0
        return replace(
            shape,
            max_parallel=max_parallel,
            canary=canary * 30 if shape.per_node else canary,
            auto_promote=self._chance.random() < 0.3,
            auto_revert=self._chance.random() < 0.3,
            min_healthy_s=self._one_of(0.5, 1.0, 3.0),
            progress_deadline_s=self._one_of(15.0, 30.0, 60.0 if self._simulated else 30.0),
        )

    def _tasks(self, shape: Shape) -> Shape:
        one_of = self._one_of
        return replace(
            shape,
            cpu=one_of(50, 100, 100, 200),
            port=one_of(0, 0, 0, 0, *_STATIC_PORTS),
            service=one_of(False, False, True),
            peers=self._simulated and not shape.finishes and self._variants.random() < 0.5,
            helper=one_of("none", "none", "none", "prestart", "sidecar", "poststart", "poststop"),
            restarts=one_of(0, 0, 1),
            padding=one_of(0, 0, 4000, 30_000),
            kill_timeout_s=one_of(1.0, 2.0, 5.0),
            shutdown_delay_s=one_of(0.0, 0.0, 0.0, 3.0),
            run_s=self._between(1, self._duration_s / 3),
            fail_s=one_of(0.0, 0.0, 0.0, 0.0, self._between(0.2, 10)),
            linger_s=one_of(0.0, 0.0, 0.5, 3600.0),
        )

    def _operation(self, at_s: float, verb: str, target: str) -> list[Step]:
        chance, options = self._chance, {}
        if verb in ("drain", "local-drain", "ineligible", "node-purge"):
            target = chance.choice(self._setup.node_names)
        if verb in ("drain", "local-drain"):
            options = {"deadline": self._one_of("0s", "5s", "30s")}
        elif verb == "update":
            options = self._update(target)
        elif verb == "scale":
            options = {"count": str(chance.randint(0, 1 if self._shapes[target].per_node else 5))}
        elif verb in ("revert", "alloc-stop", "local-stop", "restart"):
            options = {"pick": str(chance.randrange(4))}
        steps = [Step(at_s, verb, "" if verb == "gc" else target, options)]
        if verb in _SEQUELS and chance.random() < 0.85:
            steps.append(Step(round(at_s + self._between(0.1, 6 * self._beat_s), 2), _SEQUELS[verb], target))
        return steps

    def _update(self, job: str) -> dict[str, str]:
        if job == self._own:
            return {}
        in_place = self._chance.random() < 0.35
        settings: list[Callable[[Shape], Shape]] = [self._disconnect, self._reschedule, self._rollout]
        old = self._shapes[job]
        new = self._chance.choice(settings)(old) if in_place or self._chance.random() < 0.3 else old
        if not in_place:
            new = self._tasks(new) if self._chance.random() < 0.5 else replace(new, fail_s=0.0)
            new = replace(new, groups=3 - new.groups) if self._chance.random() < 0.05 else new
        self._shapes[job] = new
        options = to_options(new, old)
        if "lost_after" in options or "fence" in options:
            # Both, so that they cannot end up set together when an earlier step is left out.
            options |= {"lost_after": format_seconds(new.lost_after_s), "fence": format_seconds(new.fence_s)}
        return options | ({"in_place": "true"} if in_place else {})

    def _fault(self, at_s: float, verb: str) -> Step:
        chance, one_of = self._chance, self._one_of
        if verb == "kill-task":
            return Step(at_s, verb, chance.choice(list(self._shapes)), {"pick": str(chance.randrange(4))})
        target, from_ = self._victims(
            nodes_only=verb in (*PROFILES, "kill-supervisor", "set-policy", "damage")
        )
        longest_s = self._duration_s / 2 if target.startswith(("n", "holder")) else 5 * self._beat_s
        lasting = {"for": format_seconds(self._between(self._beat_s / 8, max(longest_s, self._beat_s)))}
        on_links = lasting | ({"from": from_} if from_ != "all" else {})
        extra: dict[str, Callable[[], dict[str, str]]] = {
            "latency": lambda: {"delay": one_of("50ms", "200ms", "1s"), "jitter": one_of("0s", "200ms")},
            "throttle": lambda: {"rate": one_of("2000", "20000")},
            "flap": lambda: {
                name: format_seconds(self._between(0.3, 2 * self._beat_s)) for name in ("down", "up")
            },
        }
        if verb == "power-cut" and self._simulated and self._variants.random() < 0.5:
            return Step(at_s, "reboot", target, lasting)
        if verb == "kill-supervisor" and self._simulated and self._variants.random() < 0.8:
            return Step(at_s, "full-disk", target, lasting)
        if verb in ("kill", "freeze", "power-cut"):
            return Step(at_s, verb, target, lasting)
        if verb == "slow-disk":
            return Step(at_s, verb, target, lasting | {"delay": one_of("100ms", "1s")})
        if verb == "step-clock":
            return Step(at_s, verb, target, {"by": format_seconds(one_of(-1, 1) * self._between(1, 120))})
        if verb == "set-policy":
            return Step(at_s, verb, target, {"after": format_seconds(one_of(0, 1, 3) * self._setup.policy_s)})
        if verb == "damage":
            return Step(at_s, verb, target, {"pick": str(chance.randrange(4))})
        # A simulated supervisor cannot die, and a new address is a reset too.
        if self._simulated and (
            verb == "kill-supervisor" or (verb == "reset" and target.startswith(("n", "holder")))
        ):
            return Step(at_s, "readdress", target)
        if verb in ("reset", "kill-supervisor"):
            return Step(at_s, verb, target)
        return Step(at_s, verb, target, on_links | extra.get(verb, dict)())

    def _victims(self, *, nodes_only: bool) -> tuple[str, str]:
        """Whom a fault strikes and, if it is one of the network, from whom it parts them."""
        chance, nodes, servers = self._chance, self._setup.node_names, self._setup.server_names
        node = self._one_of(chance.choice(nodes), f"holder:{chance.choice(list(self._shapes))}")
        if nodes_only or chance.random() < 0.65:
            several = ",".join(chance.sample(nodes, chance.randint(1, len(nodes))))
            return self._one_of(*[(node, "all")] * 5, (several, "all"), (node, "leader"))
        return self._one_of(
            ("leader", "all"),
            ("leader", "all"),
            ("leader", "servers"),
            ("leader", "follower"),
            (chance.choice(servers), "all"),
            (chance.choice(servers), "all"),
            ("servers", "servers"),
        )
