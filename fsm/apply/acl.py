"""Policies, tokens and join tokens."""

from msgspec.structs import replace

from fsm import commands
from fsm.apply.transaction import RefusedError, Transaction
from fsm.records.acl import AclHistory, JoinToken, Token, expired
from fsm.records.base import HOUR
from fsm.records.cluster import Refusal
from fsm.store import Store

INITIAL_JOIN_TOKEN_TTL_NS = 30 * 24 * HOUR


def history(store: Store) -> AclHistory:
    return store.acl_history.get("") or AclHistory()


def seed(transaction: Transaction, command: commands.SeedSecrets) -> None:
    store, now_ns = transaction.store, transaction.now_ns
    seeded = history(store).seeded
    if (secret_hash := command.management_hash) and secret_hash not in seeded:
        if secret_hash not in store.tokens_by_hash:
            _add_first_token(transaction, transaction.new_id(), secret_hash, "Initial Token")
        seeded += (secret_hash,)
    if (secret_hash := command.join_hash) and secret_hash not in seeded:
        expires_ns = now_ns + INITIAL_JOIN_TOKEN_TTL_NS
        limits = (command.join_claims, command.join_uses)
        store.join_tokens.put(
            JoinToken(transaction.new_id(), secret_hash, expires_ns, "initial", now_ns, *limits)
        )
        seeded += (secret_hash,)
    store.acl_history.put(replace(history(store), seeded=seeded))


def bootstrap(transaction: Transaction, command: commands.BootstrapAcl) -> None:
    if (index := history(transaction.store).bootstrap_index) not in (0, command.reset_index):
        raise RefusedError(Refusal.INVALID, f"ACL bootstrap already done (reset index: {index})")
    _add_first_token(transaction, command.accessor_id, command.secret_hash, "Bootstrap Token")


def _add_first_token(transaction: Transaction, accessor_id: str, secret_hash: str, name: str) -> None:
    store = transaction.store
    _add_token(transaction, Token(accessor_id, secret_hash, name, management=True, is_global=True))
    store.acl_history.put(replace(history(store), bootstrap_index=transaction.index))


def put_policy(transaction: Transaction, command: commands.PutPolicy) -> None:
    policies, index = transaction.store.policies, transaction.index
    old = policies.get(command.policy.name)
    policies.put(replace(command.policy, create_index=old.create_index if old else index, modify_index=index))


def delete_policy(transaction: Transaction, command: commands.DeletePolicy) -> None:
    transaction.store.policies.delete(command.name)


def put_role(transaction: Transaction, command: commands.PutRole) -> None:
    store, role, index = transaction.store, command.role, transaction.index
    if any(other != role.id for other in store.roles_by_name[role.name]):
        raise RefusedError(Refusal.CONFLICT, f"role with name {role.name} already exists")
    old = store.roles.get(role.id)
    store.roles.put(replace(role, create_index=old.create_index if old else index, modify_index=index))


def delete_role(transaction: Transaction, command: commands.DeleteRole) -> None:
    if command.role_id not in transaction.store.roles:
        raise RefusedError(Refusal.NOT_FOUND, "ACL role not found")
    transaction.store.roles.delete(command.role_id)


def create_token(transaction: Transaction, command: commands.CreateToken) -> None:
    tokens, long_ago_ns = (
        transaction.store.tokens,
        _certain_ns(transaction) - transaction.retention.expired_tokens_ns,
    )
    for accessor_id in sorted(key for key, token in tokens.items() if expired(token.expires_ns, long_ago_ns)):
        tokens.delete(accessor_id)
    _add_token(transaction, command.token)


def _add_token(transaction: Transaction, token: Token) -> None:
    store, index = transaction.store, transaction.index
    if token.accessor_id in store.tokens or token.secret_hash in store.tokens_by_hash:
        raise RefusedError(Refusal.CONFLICT, "a token with this secret exists")
    create_ns = token.create_ns or transaction.now_ns
    store.tokens.put(replace(token, create_ns=create_ns, create_index=index, modify_index=index))


def update_token(transaction: Transaction, command: commands.UpdateToken) -> None:
    if (token := transaction.store.tokens.get(command.accessor_id)) is None:
        raise RefusedError(Refusal.NOT_FOUND, "ACL token not found")
    transaction.store.tokens.put(
        replace(
            token,
            name=command.name,
            management=command.management,
            policies=command.policies,
            roles=command.roles,
            modify_index=transaction.index,
        )
    )


def delete_token(transaction: Transaction, command: commands.DeleteToken) -> None:
    if command.accessor_id not in transaction.store.tokens:
        raise RefusedError(Refusal.INVALID, "Cannot delete nonexistent tokens: none has this accessor ID")
    transaction.store.tokens.delete(command.accessor_id)


def create_join_token(transaction: Transaction, command: commands.CreateJoinToken) -> None:
    tokens, now_ns = transaction.store.join_tokens, _certain_ns(transaction)
    for accessor_id in sorted(key for key, token in tokens.items() if expired(token.expires_ns, now_ns)):
        tokens.delete(accessor_id)
    tokens.put(command.token)


def delete_join_token(transaction: Transaction, command: commands.DeleteJoinToken) -> None:
    if command.accessor_id not in transaction.store.join_tokens:
        raise RefusedError(Refusal.NOT_FOUND, "join token not found")
    transaction.store.join_tokens.delete(command.accessor_id)


def _certain_ns(transaction: Transaction) -> int:
    """A token that only a wrong clock has ended must work again once the clock is right."""
    return transaction.now_ns - transaction.store.cluster.doubt_ns(transaction.now_ns)
