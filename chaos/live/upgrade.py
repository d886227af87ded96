"""A rolling upgrade under faults: every agent begins on an earlier release, and is restarted on this one."""

import os
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from chaos.history.events import Event, FaultBegan, Reached, Stage
from chaos.live.waiting import LiveError, until
from chaos.schedules.schedule import Schedule, Step
from fsm.records.levels import LEVEL
from rpc.api_client import ApiClient


def install(ref: str) -> Path:
    """The Python of an environment that holds a commit of the repository in the current folder."""
    commit = _run("git", "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "moorage" / f"ref-{commit}"
    if not (folder / "bin" / "moorage").exists():
        repository = Path(_run("git", "rev-parse", "--show-toplevel"))
        _run(sys.executable, "-m", "venv", "--clear", str(folder))
        _run(str(folder / "bin" / "pip"), "install", "--quiet", f"git+{repository.as_uri()}@{commit}")
    return folder / "bin" / "python"


def _run(*command: str) -> str:
    try:
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
    except OSError as error:
        raise LiveError(f"cannot run {command[0]}: {error.strerror}") from None
    except subprocess.CalledProcessError as error:
        raise LiveError(f"`{shlex.join(command)}` failed: {error.stderr.strip()}") from None


class RollingUpgrade:
    def __init__(self, old_python: Path, schedule: Schedule) -> None:
        self._old_python = old_python
        # The first node goes before the servers, so that each release meets the other on both ends of a link.
        setup = schedule.setup
        hosts = [*setup.node_names[:1], *setup.server_names, *setup.node_names[1:]]
        gap_s = schedule.duration_s / (len(hosts) + 1)
        self._due_s = {host: round(gap_s * turn, 2) for turn, host in enumerate(hosts, 1)}
        restarts = (Step(at_s, "kill", host, {"for": "0.1s"}) for host, at_s in self._due_s.items())
        steps = sorted((*schedule.steps, *restarts), key=lambda step: step.at_s)
        self.schedule = replace(schedule, steps=tuple(steps))
        self._scripts: dict[str, Path] = {}
        self._began_t = 0.0

    def program(self, folder: Path) -> tuple[str, ...]:
        """What the agent in `folder` is started with."""
        folder.mkdir(parents=True, exist_ok=True)
        self._scripts[folder.name] = folder / "moorage.sh"
        self._point(folder.name, self._old_python)
        return ("/bin/sh", str(self._scripts[folder.name]))

    def follow(self, event: Event) -> None:
        if isinstance(event, Reached) and event.stage is Stage.FAULTS:
            self._began_t = event.t
        elif isinstance(event, FaultBegan) and event.kind == "kill":
            for host in event.hosts:
                if event.t >= self._began_t + self._due_s[host] - 0.01:
                    self._point(host, Path(sys.executable))

    def check_complete(self, api: ApiClient) -> None:
        def complete() -> bool:
            levels = [node["Moorage"].get("FormatLevel") for node in api.get("/v1/nodes")]
            cluster = api.get("/v1/agent/members").get("Moorage", {})
            return {cluster.get("FormatLevel"), *levels} == {LEVEL}

        until(f"the cluster and every node to reach format level {LEVEL}", complete, 10)

    def _point(self, host: str, python: Path) -> None:
        self._scripts[host].write_text(f'exec {shlex.quote(str(python))} -P -m moorage "$@"\n')
