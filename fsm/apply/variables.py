"""Variables, with check-and-set."""

from msgspec.structs import replace

from fsm.apply.scopes import require_namespace
from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import DeleteVariable, PutDataKey, PutVariable, ResealVariables
from fsm.records.cluster import Refusal
from fsm.records.variable import Variable


def put(transaction: Transaction, command: PutVariable) -> None:
    now_ns, index = transaction.now_ns, transaction.index
    if command.variable.key_id not in transaction.store.data_keys:
        raise RefusedError(Refusal.INVALID, "the state was restored while the variable was being written")
    require_namespace(transaction, command.variable.path)
    old = _checked(transaction, command.variable.path, command.check_index)
    transaction.store.variables.put(
        replace(
            command.variable,
            create_ns=old.create_ns if old else now_ns,
            create_index=old.create_index if old else index,
            modify_ns=now_ns,
            modify_index=index,
        )
    )


def delete(transaction: Transaction, command: DeleteVariable) -> None:
    _checked(transaction, command.path, command.check_index)
    transaction.store.variables.delete(command.path)


def put_key(transaction: Transaction, command: PutDataKey) -> None:
    transaction.store.data_keys.put(command.key)


def reseal(transaction: Transaction, command: ResealVariables) -> None:
    store = transaction.store
    for variable in command.variables:
        if (now := store.variables.get(variable.path)) and now.modify_index == variable.modify_index:
            store.variables.put(variable)
    if not any(variable.key_id == command.old_key_id for variable in store.variables.values()):
        store.data_keys.delete(command.old_key_id)


def _checked(transaction: Transaction, path: str, check_index: int | None) -> Variable | None:
    old = transaction.store.variables.get(path)
    if check_index not in (None, old.modify_index if old else 0):
        raise RefusedError(Refusal.CONFLICT, "the variable has changed")
    return old
