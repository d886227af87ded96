"""A node that asks for more than it may have, as one that a thief has tampered with would."""

from chaos.history.events import History, VariableSent
from chaos.sim.templates import has_workload_template
from client.interfaces.host import TaskHandle, TaskHook
from rpc.link.protocol import Watch


class GreedyWatch(TaskHook):
    """Each task with no template asks for a variable of every site. That there is none is an answer too."""

    def __init__(self, history: History, node: str) -> None:
        self._history, self._node = history, node
        self._paths = tuple(f"sites/{site}/secret" for site in history.began.setup.site_names)
        self._recorded: set[str] = set()

    async def running(self, task: TaskHandle) -> None:
        if not self._paths or has_workload_template(task):
            return
        task.watch(Watch(self._paths))
        while True:
            for path in sorted(task.template_data.variables.keys() - self._recorded):
                self._recorded.add(path)
                self._history.add(VariableSent(self._history.now(), self._node, path))
            await task.template_data_changed()
