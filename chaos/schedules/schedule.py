"""A run as plain data: a cluster, and steps at fixed times. Scenario files are its text form.

Any step may be left out and the rest still make sense, which is what lets a failure be shrunk.
"""

from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from chaos.history.rows import Json, in_namespace
from chaos.history.setup import Count, PositiveSeconds, Seconds, Setup
from chaos.schedules.jobs import Shape
from chaos.schedules.options import ScenarioError, format_seconds, parse_seconds, to_options, with_options
from chaos.schedules.profiles import PROFILES

SCENARIO_FORMAT = "1"
SUFFIX = ".scenario"


class Nothing(Struct, frozen=True):
    pass


class Run(Shape, frozen=True):
    # Ask for a plan first, and submit the job only if it has not changed since.
    planned: bool = False


class Update(Run, frozen=True):
    # Keep the release, and with it the processes.
    in_place: bool = False


class Scale(Struct, frozen=True):
    count: Count = 1


class Pick(Struct, frozen=True):
    """Which allocation, process, earlier version or record. It wraps around."""

    pick: Count = 0


class Stop(Pick, frozen=True):
    # Skip every shutdown_delay.
    hurry: bool = False


class Restart(Pick, frozen=True):
    all_tasks: bool = False
    # That task alone.
    task: str = ""


class Signal(Pick, frozen=True):
    # That task alone.
    task: str = ""


class Rebalance(Struct, frozen=True):
    # In place of the first by name, which moves it even if it is sticky.
    all_groups: bool = False


class SetHealth(Pick, frozen=True):
    unhealthy: bool = False


class Promote(Struct, frozen=True):
    first_group: bool = False


class PurgeNode(Struct, frozen=True):
    # As `node replace` does it, which vouches that nothing runs there.
    dead: bool = False


class Configure(Struct, frozen=True):
    spread: bool = False
    # For jobs of every type.
    preempt: bool = False


class Put(Struct, frozen=True):
    # For a variable: only if there is none.
    if_new: bool = False


class Join(Struct, frozen=True):
    # The name that it claims, in place of its own.
    as_: str = ""
    # With the latest join token, in place of a new one.
    same_token: bool = False
    # Of a new one. 0 leaves the default.
    ttl_s: Seconds = 0.0
    # With the machine's id, but a credential of its own.
    impostor: bool = False


class UseToken(Struct, frozen=True):
    # A token is made that lasts for a minute. It is used at once, and again after this long.
    after_s: Seconds = 70.0


class Rename(Struct, frozen=True):
    to: str = "renamed"


class Dispatch(Struct, frozen=True):
    # While a child has this idempotency token, no other is made.
    token: str = ""


class Drain(Struct, frozen=True):
    # 0 is none.
    deadline_s: Seconds = 0.0


class Lasting(Struct, frozen=True):
    # 0 lasts until the run heals.
    for_s: Seconds = 0.0


class OnLinks(Lasting, frozen=True):
    from_: str = "all"


class Latency(OnLinks, frozen=True):
    delay_s: Seconds = 0.2
    jitter_s: Seconds = 0.1


class Throttle(OnLinks, frozen=True):
    # Bytes a second.
    rate: Annotated[int, Meta(ge=1000)] = 20_000


class Flap(OnLinks, frozen=True):
    down_s: PositiveSeconds = 2.0
    up_s: PositiveSeconds = 2.0


class Reset(Struct, frozen=True):
    from_: str = "all"


class SlowDisk(Lasting, frozen=True):
    delay_s: Seconds = 0.2


class StepClock(Struct, frozen=True):
    by_s: float = 60.0


class Policy(Struct, frozen=True):
    """Restart a node's agent with another `shutdown_orphaned_tasks_timeout`. 0 turns the policy off."""

    after_s: Seconds = 0.0


# Each verb with its settings, grouped by what it is aimed at.
JOB_OPERATIONS: dict[str, Struct] = {
    "run": Run(),
    "update": Update(),
    "scale": Scale(),
    "dispatch": Dispatch(),
    "promote": Promote(),
    "restart": Restart(),
    "signal": Signal(),
    "rebalance": Rebalance(),
    "set-health": SetHealth(),
    **dict.fromkeys(("stop", "alloc-stop"), Stop()),
    **dict.fromkeys(("purge", "resubmit", "evaluate", "reschedule", "launch"), Nothing()),
    **dict.fromkeys(("fail", "pause-rollout", "resume-rollout", "stop-unclaimed"), Nothing()),
    **dict.fromkeys(("revert", "mark-stable", "inspect", "mistake"), Pick()),
    **dict.fromkeys(("local-stop", "local-start", "local-rollback", "local-collect"), Pick()),
}
NODE_OPERATIONS: dict[str, Struct] = {
    **dict.fromkeys(("drain", "local-drain"), Drain()),
    **dict.fromkeys(("undrain", "eligible", "ineligible", "local-gc", "inspect-fleet"), Nothing()),
    "node-purge": PurgeNode(),
}
CLUSTER_OPERATIONS: dict[str, Struct] = {
    **dict.fromkeys(("gc", "save", "restore", "begin-restore", "release-brake", "bootstrap"), Nothing()),
    "configure": Configure(),
    "use-token": UseToken(),
}
# A record is written KIND/NAME.
RECORD_OPERATIONS: dict[str, Struct] = {"put": Put(), "get": Nothing(), "delete": Nothing()}
# Of a machine that runs no agent, which is written machine/NAME.
MACHINE_OPERATIONS: dict[str, Struct] = {
    "join": Join(),
    "rename": Rename(),
    "revoke": Nothing(),
    "replace": Nothing(),
}
RECORD_KINDS = ("var", "namespace", "pool", "site", "policy", "role", "token", "join-token")
# Each is a `blackhole`: from the servers, and from all other nodes.
SITE_FAULTS = ("dark", "split")
HOST_FAULTS: dict[str, Struct] = {
    **dict.fromkeys(("blackhole", "refuse", "mute", "deafen", "slice", "garble", *PROFILES), OnLinks()),
    **dict.fromkeys(SITE_FAULTS, Lasting()),
    "latency": Latency(),
    "throttle": Throttle(),
    "flap": Flap(),
    "reset": Reset(),
    **dict.fromkeys(("kill", "freeze", "power-cut", "reboot", "full-disk"), Lasting()),
    **dict.fromkeys(("terminate", "upgrade", "remove-server", "lose-servers"), Lasting()),
    **dict.fromkeys(("site-release", "kill-supervisor", "readdress"), Nothing()),
    **dict.fromkeys(("takeover", "leave-site", "revoke-node"), Lasting()),
    "slow-disk": SlowDisk(),
    "step-clock": StepClock(),
    "set-policy": Policy(),
    "damage": Pick(),
}
FAULTS = HOST_FAULTS | {"kill-task": Pick()}
VERBS = (
    JOB_OPERATIONS | NODE_OPERATIONS | CLUSTER_OPERATIONS | RECORD_OPERATIONS | MACHINE_OPERATIONS | FAULTS
)
SIMULATED_ONLY = (
    *("reboot", "readdress", "slow-disk", "full-disk", "step-clock", "set-policy", "damage"),
    *("terminate", "upgrade", "remove-server", "takeover", "local-gc", "inspect-fleet", "join"),
    *("site-release", "signal", "local-collect", "bootstrap", "garble", "lose-servers"),
    *("leave-site", "revoke-node", "begin-restore", "use-token"),
)
_FAULTS_OF_NODES = (
    *("full-disk", "garble", "readdress", "takeover", "site-release", "leave-site", "revoke-node"),
)
_ROLES = ("all", "servers", "nodes", "leader", "follower")


def job_key(target: str) -> str:
    """A scenario writes a job outside the default namespace as `NAMESPACE::NAME`."""
    namespace, _, name = target.rpartition("::")
    return in_namespace(namespace, name)


@dataclass(frozen=True)
class Step:
    at_s: float
    verb: str
    target: str = ""
    options: dict[str, str] = field(default_factory=dict)

    @property
    def is_fault(self) -> bool:
        return self.verb in FAULTS

    def __str__(self) -> str:
        return " ".join(
            filter(None, (format_seconds(self.at_s), self.verb, self.target, _words(self.options)))
        )


def reshaped(shape: Shape, step: Step) -> Shape:
    """By a `run` or an `update`, less those of its settings that say how to submit the job."""
    return with_options(shape, {k: v for k, v in step.options.items() if k not in ("planned", "in_place")})


@dataclass(frozen=True)
class Schedule:
    name: str
    setup: Setup
    # In order of time.
    steps: tuple[Step, ...]
    # When every fault is healed.
    duration_s: float
    about: str = ""
    # Users' own jobs by id, which `run` and `update` submit in place of made-up ones.
    own_jobs: dict[str, Json] = field(default_factory=dict)

    def to_text(self) -> str:
        lines = [f"format {SCENARIO_FORMAT}", f"cluster {_words(to_options(self.setup, Setup()))}".strip()]
        return "\n".join([*lines, *map(str, self.steps), f"{format_seconds(self.duration_s)} heal", ""])


def _words(options: dict[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in options.items())


def built_in() -> dict[str, Schedule]:
    files = sorted(resources.files("chaos.scenarios").iterdir(), key=lambda file: file.name)
    schedules = [parse(file.read_text(), file.name) for file in files if file.name.endswith(SUFFIX)]
    return {schedule.name: schedule for schedule in schedules}


def find(name: str) -> Schedule:
    """A built-in scenario, or else a file."""
    if schedule := built_in().get(name):
        return schedule
    try:
        return parse(Path(name).read_text(), name)
    except FileNotFoundError:
        raise ScenarioError(f"no scenario or file is named {name!r}; see `moorage chaos list`") from None
    except (OSError, UnicodeDecodeError) as error:
        raise ScenarioError(f"cannot read {name}: {error}") from None


def parse(text: str, filename: str) -> Schedule:
    setup, steps = Setup(), list[Step]()
    for number, line in enumerate(text.splitlines(), 1):
        try:
            match line.partition("#")[0].split():
                case []:
                    pass
                case ["format", version]:
                    if version != SCENARIO_FORMAT:
                        raise ScenarioError(
                            f"it has format {version}, and this release reads {SCENARIO_FORMAT}"
                        )
                case ["cluster", *words] if not steps:
                    _check_setup(setup := with_options(setup, _options(words)))
                case [when, verb, *words] if when != "cluster":
                    steps.append(_step(parse_seconds(when), verb, words, setup, steps))
                case _:
                    raise ScenarioError(
                        "expected TIME VERB [TARGET] [NAME=VALUE...], after any `cluster` line"
                    )
        except ScenarioError as error:
            raise ScenarioError(f"{filename}:{number}: {error}") from None
    if not steps or steps[-1].verb != "heal":
        raise ScenarioError(f"{filename}: the last step must be `TIME heal`")
    about = text.partition("\n")[0].removeprefix("#").strip() if text.startswith("#") else ""
    return Schedule(Path(filename).stem, setup, tuple(steps[:-1]), steps[-1].at_s, about)


def _options(words: list[str]) -> dict[str, str]:
    options: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            raise ScenarioError(f"expected NAME=VALUE, not {word!r}")
        if name in options:
            raise ScenarioError(f"{name} is set twice")
        options[name] = value
    return options


def _step(at_s: float, verb: str, words: list[str], setup: Setup, earlier: list[Step]) -> Step:
    if earlier and earlier[-1].verb == "heal":
        raise ScenarioError("no step may follow `heal`")
    if at_s < (earlier[-1].at_s if earlier else 0):
        raise ScenarioError("times must not go backward")
    if verb != "heal" and verb not in VERBS:
        raise ScenarioError(f"unknown verb {verb!r}; there are: {', '.join(VERBS)}, heal")
    aimed = verb != "heal" and verb not in CLUSTER_OPERATIONS
    if aimed and (not words or "=" in words[0]):
        raise ScenarioError(f"`{verb}` needs a target")
    step = Step(at_s, verb, words[0] if aimed else "", _options(words[aimed:]))
    with_options(VERBS.get(verb, Nothing()), step.options)
    jobs = [other.target for other in (*earlier, step) if other.verb == "run"]
    if verb in HOST_FAULTS or verb in NODE_OPERATIONS:
        _check_hosts(f"{step.target},{step.options.get('from', 'all')}", setup, jobs)
    elif verb in RECORD_OPERATIONS:
        kind, _, name = step.target.partition("/")
        if kind not in RECORD_KINDS or not name:
            raise ScenarioError(f"`{verb}` needs KIND/NAME, where the kinds are: {', '.join(RECORD_KINDS)}")
    elif verb in MACHINE_OPERATIONS:
        if not (setup.acls and step.target.startswith("machine/")):
            raise ScenarioError(f"`{verb}` needs machine/NAME, and `acls=true` on the `cluster` line")
    elif aimed and step.target not in jobs:
        raise ScenarioError(f"no earlier step runs a job named {step.target!r}")
    _check_needs(step, setup, earlier)
    if verb in ("run", "update"):
        _check_job(reshaped(Shape(), step), setup)
    return step


def _check_setup(setup: Setup) -> None:
    if setup.bootstrap and not setup.acls:
        raise ScenarioError("`bootstrap` needs `acls=true`")


def _check_needs(step: Step, setup: Setup, earlier: list[Step]) -> None:
    verb, servers = step.verb, (*setup.server_names, "servers", "leader", "follower")
    if verb in (*SITE_FAULTS, "takeover", "site-release", "leave-site") and not setup.sites:
        raise ScenarioError(f"`{verb}` needs sites: add `sites=1` to the `cluster` line")
    if verb in ("revoke-node", "bootstrap") and not setup.acls:
        raise ScenarioError(f"`{verb}` needs `acls=true` on the `cluster` line")
    if verb == "lose-servers" and step.target != "servers":
        raise ScenarioError("`lose-servers` takes them all: its target must be `servers`")
    if verb == "lose-servers" and not any(other.verb == "save" for other in earlier):
        raise ScenarioError("`lose-servers` needs an earlier `save`")
    if "source" in step.options and not any(
        "download" in other.options for other in (*earlier, step) if other.target == step.target
    ):
        raise ScenarioError("`source` needs `download`")
    if verb in _FAULTS_OF_NODES and all(host in servers for host in step.target.split(",")):
        raise ScenarioError(f"`{verb}` strikes only nodes, and {step.target!r} names none")
    # The old machine would be back on the records, and the checkers know a node by its name.
    if verb in ("restore", "lose-servers") and any(other.verb == "revoke-node" for other in earlier):
        raise ScenarioError(f"the harness cannot judge `{verb}` after `revoke-node`")


def _check_job(shape: Shape, setup: Setup) -> None:
    if shape.image and not setup.docker_nodes:
        raise ScenarioError("`image` needs Docker: add `docker_nodes=1` to the `cluster` line")
    if shape.per_site and not setup.sites:
        raise ScenarioError("`per_site` needs sites: add `sites=1` to the `cluster` line")
    if shape.secret_of not in ("", *setup.site_names):
        raise ScenarioError(f"secret_of={shape.secret_of}: the `cluster` line makes no such site")


def _check_hosts(hosts: str, setup: Setup, jobs: list[str]) -> None:
    known = [
        *setup.server_names,
        *setup.node_names,
        *setup.site_names,
        *_ROLES,
        *(f"holder:{job}" for job in jobs),
    ]
    for host in hosts.split(","):
        if host not in known:
            raise ScenarioError(f"unknown host {host!r}; there are: {', '.join(known)}")
