"""The `raw_exec` driver: a plain process, with limits but no isolation."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from client.interfaces.host import ExecSession, Supervisor, TaskError, TaskHandle
from client.interfaces.supervisor import Exit, Limits, Run
from fsm.records.node import DriverInfo


def limits_of(task: TaskHandle) -> Limits:
    resources = task.task.resources
    memory_mb = max(0, resources.memory_max_mb or resources.memory_mb)
    return Limits(resources.cpu_on(task.node.core_mhz), memory_mb << 20)


class RawExec:
    """`base_env` is what every task inherits from the machine."""

    def __init__(self, supervisor: Supervisor, base_env: Mapping[str, str] | None = None) -> None:
        self._supervisor, self._base_env = supervisor, dict(base_env or {})
        self.info = DriverInfo(healthy=True, description="Healthy", attributes={"driver.raw_exec": "true"})

    async def monitor(self, changed: Callable[[], None]) -> None:
        """It depends on nothing that could come or go."""

    async def prepare(self, task: TaskHandle) -> None:
        if not task.task.config.get("command"):
            raise TaskError("the raw_exec driver needs a `command`", event="Failed Validation")

    async def start(self, task: TaskHandle) -> Run:
        config = task.config()
        words = [config["command"], *(config.get("args") or ())]
        return await self._supervisor.start(
            replace(
                task.launch(),
                argv=tuple(map(str, words)),
                env=self._base_env | task.environment(),
                work_dir=config.get("work_dir") or "",
                limits=limits_of(task),
            )
        )

    async def finish(self, task: TaskHandle, run: Run, exit: Exit) -> Exit:
        return exit

    async def release(self, alloc_id: str) -> None:
        """Its tasks share nothing but their folder."""

    async def exec(self, task: TaskHandle, run: Run, argv: Sequence[str], tty: bool) -> ExecSession:
        return await self._supervisor.exec(run.key, argv, tty, self._base_env | task.environment())
