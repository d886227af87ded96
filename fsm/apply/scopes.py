"""Making and deleting namespaces and node pools."""

from msgspec.structs import replace

from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import DeleteNamespace, DeleteNodePool, PutNamespace, PutNodePool
from fsm.records.cluster import Refusal
from fsm.records.scopes import Scope, name_of, namespace_of
from fsm.store import Table


def require_namespace(transaction: Transaction, key: str) -> None:
    if not transaction.store.has_namespace(namespace := namespace_of(key)):
        raise RefusedError(Refusal.INVALID, f'the namespace "{namespace}" does not exist')


def put_namespace(transaction: Transaction, command: PutNamespace) -> None:
    _put(transaction, transaction.store.namespaces, command.namespace)


def put_pool(transaction: Transaction, command: PutNodePool) -> None:
    _put(transaction, transaction.store.node_pools, command.pool)


def delete_namespace(transaction: Transaction, command: DeleteNamespace) -> None:
    store = transaction.store
    jobs = [
        key for key in store.jobs if namespace_of(key) == command.name and store.job_status(key) != "dead"
    ]
    variables = [key for key in store.variables if namespace_of(key) == command.name]
    _delete(store.namespaces, command.name, "namespace", job=jobs, variable=variables)


def delete_pool(transaction: Transaction, command: DeleteNodePool) -> None:
    store = transaction.store
    pooled = (key for key in store.jobs if transaction.job(key).job.node_pool == command.name)
    jobs = [key for key in pooled if store.job_status(key) != "dead"]
    nodes = [node.info.name for node in store.nodes.values() if node.info.pool == command.name]
    _delete(store.node_pools, command.name, "node pool", node=nodes, job=jobs)


def _put(transaction: Transaction, table: Table[str, Scope], scope: Scope) -> None:
    old, index = table.get(scope.name), transaction.index
    table.put(replace(scope, create_index=old.create_index if old else index, modify_index=index))


def _delete(table: Table[str, Scope], name: str, noun: str, **users: list[str]) -> None:
    for kind, keys in users.items():
        if keys:
            raise RefusedError(
                Refusal.CONFLICT, f'the {noun} "{name}" still has the {kind} "{name_of(min(keys))}"'
            )
    if name not in table:
        raise RefusedError(Refusal.NOT_FOUND, f"{noun} not found")
    table.delete(name)
