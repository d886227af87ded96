"""Describing a request for the history: who asked for what. Bodies are left out, since they hold secrets."""

from fsm.commands import Command, RegisterJob
from fsm.records.history import Event
from fsm.store import Store
from rpc.http.exchange import Exchange


def describe(call: Exchange, store: Store, command: Command | None = None) -> Event:
    path = call.path
    job_id = command.job.id if isinstance(command, RegisterJob) else path.get("job", "")
    node_id = path.get("node") or call.text("node_id")
    if alloc := store.allocs.get(path.get("alloc", "")):
        job_id, node_id = alloc.job_id, alloc.node_id
    elif deployment := store.deployments.get(path.get("deployment", "")):
        job_id = deployment.job_id
    kind, text = call.for_history()
    return Event(kind, text, call.actor, job_id[:256], node_id[:64])
