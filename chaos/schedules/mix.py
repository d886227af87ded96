"""What every random schedule has: a cluster, a few jobs, and a random subset of the operations and faults."""

import math
import random
from collections.abc import Callable
from typing import Literal, TypeVar

from msgspec.structs import replace

from chaos.history.setup import Setup
from chaos.schedules.draft import Draft
from chaos.schedules.jobs import Shape, Trait
from chaos.schedules.options import format_seconds, parse_seconds, to_options
from chaos.schedules.profiles import PROFILES
from chaos.schedules.schedule import CLUSTER_OPERATIONS, NODE_OPERATIONS, SIMULATED_ONLY, Step

T = TypeVar("T")
Size = Literal["small", "large", "long", "wide"]

_OPERATIONS = {
    "update": 10, "scale": 5, "promote": 5, "stop": 2, "purge": 2, "resubmit": 2, "revert": 2,
    "alloc-stop": 3, "evaluate": 1, "fail": 1, "pause-rollout": 1, "local-stop": 1, "restart": 1, "drain": 3,
    "local-drain": 1, "ineligible": 1, "node-purge": 1, "gc": 3,
}  # fmt: skip
_SIMULATED_OPERATIONS = {
    "reschedule": 2,
    "mark-stable": 1,
    "set-health": 2,
    "release-brake": 1,
    "rebalance": 2,
    "local-rollback": 1,
    "local-start": 1,
    "local-gc": 1,
}
_FAULTS = {
    "blackhole": 12, "refuse": 3, "mute": 2, "deafen": 2, "latency": 2, "throttle": 1, "slice": 1, "flap": 2,
    "reset": 2, "kill": 4, "freeze": 4, "power-cut": 3, "kill-task": 6, "kill-supervisor": 1, "slow-disk": 1,
    "step-clock": 2, "set-policy": 2, "damage": 1, "reboot": 2, "terminate": 2, "full-disk": 1,
    "readdress": 1, **dict.fromkeys(PROFILES, 1),
}  # fmt: skip
_ALWAYS = {verb: _FAULTS[verb] for verb in ("blackhole", "kill-task")}
# What an operator does some while after each of these.
_SEQUELS = {
    "stop": "resubmit", "purge": "resubmit", "pause-rollout": "resume-rollout", "drain": "undrain",
    "local-drain": "undrain", "ineligible": "undrain",
}  # fmt: skip
# A setting that each sometimes has.
_VARIANTS = {
    "update": "planned", "stop": "hurry", "alloc-stop": "hurry", "promote": "first_group",
    "node-purge": "dead", "set-health": "unhealthy", "restart": "all_tasks",
}  # fmt: skip
_TRAITS: tuple[Trait, ...] = ("leader", "meta", "group-delay", "scaling", "keeps-trying")
_STATIC_PORTS = (18610, 18620)
# They have no effect in the simulator.
_LIVE_ONLY = ("slice", "kill-supervisor")
# More nodes than the scheduler scores at once.
_WIDE = Setup(servers=1, nodes=40, node_cpu=4000, heartbeat_s=10.0, grace_s=2.0)
_OF_NODES = (*PROFILES, "kill-supervisor", "set-policy", "damage", "full-disk", "readdress")


class Mix:
    def __init__(
        self, chance: random.Random, size: Size, duration_s: float, own_job: str, *, simulated: bool
    ) -> None:
        self._chance, self._own, self._simulated = chance, own_job, simulated
        self._small, self._long = size == "small", size == "long"
        self._small |= size == "wide"
        self._setup = _WIDE if size == "wide" else self._draw_setup()
        # How long it takes to notice a silent node: the scale of all other times.
        self._beat_s = 2 * self._setup.heartbeat_s + self._setup.grace_s
        self._duration_s = duration_s or self._draw_duration_s()
        # About how many operations there may be, and faults.
        self._size = max(3, round(min(self._duration_s / self._beat_s, 40)), 10 * self._small)
        self._steps: list[Step] = []
        self._shapes: dict[str, Shape] = {}

    def draft(self) -> Draft:
        bite_s = round(self._chance.uniform(0.2, 0.5) * self._duration_s, 2)
        self._add_jobs()
        self._add_faults(bite_s)
        self._add_operations(bite_s)
        return Draft(self._setup, self._duration_s, self._simulated, self._own, self._steps)

    def _draw_duration_s(self) -> float:
        if self._long:
            return self._chance.randint(1, 2) * 3600.0
        if self._small:
            return min(max(self._chance.randint(6, 10) * self._beat_s, 40.0), 120.0)
        return self._chance.randint(15, 30) * min(self._beat_s, 8.0)

    def _add_jobs(self) -> None:
        for number in range(self._one_of(1, 1, 2) if self._small else self._chance.randint(1, 4)):
            name = self._own if number == 0 and self._own else f"job{number + 1}"
            shape = self._shapes[name] = Shape() if name == self._own else self._draw_shape()
            self._steps.append(Step(round(0.3 * number, 1), "run", name, to_options(shape, Shape())))

    def _add_faults(self, bite_s: float) -> None:
        # One sure bite, so that few runs are inconclusive.
        cut = {"for": format_seconds(round(self._beat_s * self._chance.uniform(2, 5), 1))}
        self._steps.append(Step(bite_s, "blackhole", f"holder:{self._steps[0].target}", cut))
        self._steps.append(Step(round(1.5 * bite_s, 2), "blackhole", "n1", cut))
        barred = _LIVE_ONLY if self._simulated else SIMULATED_ONLY
        possible = {verb: n for verb, n in _FAULTS.items() if verb not in barred}
        mix = self._some(possible) | _ALWAYS
        for _ in range(self._chance.randint(self._size // 4, self._size * 2 // 3)):
            self._steps.append(self._fault(self._moment(), self._weighted(mix)))

    def _add_operations(self, bite_s: float) -> None:
        mix = self._some(_OPERATIONS | _SIMULATED_OPERATIONS if self._simulated else _OPERATIONS)
        chance, jobs = self._chance, list(self._shapes)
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
            servers=one_of(1, 1, 1, 3, 3) if self._small else one_of(3, 3, 5),
            nodes=one_of(1, 2, 2, 3, 3, 3, 4) if self._small else one_of(3, 4, 5),
            heartbeat_s=one_of(1.0, 2.0, 2.0, 4.0, 4.0, 10.0),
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
            reconcile=self._one_of("", "best_score", "keep_original", "keep_replacement", "longest_running"),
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
            dynamic_port=self._simulated and self._chance.random() < 0.15,
            service=one_of(False, False, True),
            peers=self._simulated and not shape.finishes and self._chance.random() < 0.5,
            helper=one_of("none", "none", "none", "prestart", "sidecar", "poststart", "poststop"),
            restarts=one_of(0, 0, 1),
            trait=self._chance.choice(_TRAITS)
            if self._simulated and self._chance.random() < 0.25
            else "none",
            padding=one_of(0, 0, 4000, 30_000),
            kill_timeout_s=one_of(1.0, 2.0, 5.0),
            shutdown_delay_s=one_of(0.0, 0.0, 0.0, 3.0),
            run_s=self._between(1, self._duration_s / 3),
            fail_s=one_of(0.0, 0.0, 0.0, 0.0, self._between(0.2, 10)),
            linger_s=one_of(0.0, 0.0, 0.5, 3600.0),
        )

    def _operation(self, at_s: float, verb: str, target: str) -> list[Step]:
        chance, options = self._chance, {}
        if verb in NODE_OPERATIONS:
            target = chance.choice(self._setup.node_names)
        if verb in ("drain", "local-drain"):
            options = {"deadline": self._one_of("0s", "5s", "30s")}
        elif verb == "update":
            options = self._update(target)
        elif verb == "scale":
            options = {"count": str(chance.randint(0, 1 if self._shapes[target].per_node else 5))}
        elif verb in ("revert", "alloc-stop", "local-stop", "restart", "mark-stable", "set-health"):
            options = {"pick": str(chance.randrange(4))}
        if verb in _VARIANTS and self._simulated and chance.random() < 0.3:
            options |= {_VARIANTS[verb]: "true"}
        steps = [Step(at_s, verb, "" if verb in CLUSTER_OPERATIONS else target, options)]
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
        target, from_ = self._victims(nodes_only=verb in _OF_NODES)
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
        if verb in ("kill", "freeze", "power-cut", "reboot", "terminate", "full-disk"):
            return Step(at_s, verb, target, lasting)
        if verb == "slow-disk":
            return Step(at_s, verb, target, lasting | {"delay": one_of("100ms", "1s")})
        if verb == "step-clock":
            return Step(at_s, verb, target, {"by": format_seconds(one_of(-1, 1) * self._between(1, 120))})
        if verb == "set-policy":
            return Step(at_s, verb, target, {"after": format_seconds(one_of(0, 1, 3) * self._setup.policy_s)})
        if verb == "damage":
            return Step(at_s, verb, target, {"pick": str(chance.randrange(4))})
        if verb == "reset":
            return Step(at_s, verb, target, {"from": from_})
        if verb in ("kill-supervisor", "readdress"):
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
