"""What is put in a task's folder before it starts: artifacts, then templates."""

from client.host import TaskHandle
from jobspec.config import ClientConfig


class TaskFiles:
    """A `client.host.TaskHook`. It loads each part only for a task that uses it, to keep idle nodes small."""

    def __init__(self, config: ClientConfig) -> None:
        self._config = config

    async def prestart(self, task: TaskHandle) -> None:
        if task.task.templates:
            from client.hooks.templates import Templates

            await Templates(task).render_all()

    async def running(self, task: TaskHandle) -> None:
        if task.task.templates:
            from client.hooks.templates import Templates

            await Templates(task).follow()
