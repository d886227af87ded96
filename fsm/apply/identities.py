"""The identities of nodes: joining, what each may claim to be, and revoking."""

from msgspec.structs import replace

from fsm import commands
from fsm.apply.liveness import evaluate_per_node_jobs
from fsm.apply.transaction import RefusedError, Transaction
from fsm.records.acl import Claims, JoinToken, NodeIdentity, expired
from fsm.records.cluster import Refusal
from fsm.store import Store

MAX_NODE_IDENTITIES = 100_000


def enrol(transaction: Transaction, command: commands.EnrolNode) -> None:
    store, now_ns = transaction.store, transaction.now_ns
    if known := store.identities.get(command.node_id):
        if known.secret_hash != command.secret_hash or known.revoked_ns:
            raise RefusedError(Refusal.CONFLICT, "this node id is taken")
        return
    token = store.join_tokens.get(command.join_token)
    if token is None or expired(token.expires_ns, now_ns):
        raise RefusedError(Refusal.INVALID, "the join token has expired or been deleted")
    if len(store.identities) >= MAX_NODE_IDENTITIES:
        raise RefusedError(Refusal.INVALID, f"{MAX_NODE_IDENTITIES} nodes have joined, which is the most")
    identity = NodeIdentity(command.node_id, command.secret_hash, command.name, token.accessor_id, now_ns)
    claims = _use(store, token, command.name) if command.fixes_name else None
    store.identities.put(replace(identity, claims=claims))


def _use(store: Store, token: JoinToken, name: str) -> Claims:
    claims = token.claims or Claims()
    if claims.name not in ("", name):
        raise RefusedError(Refusal.INVALID, f'the join token is only for a node named "{claims.name}"')
    _check_name_is_free(store, name)
    if token.max_uses and token.uses >= token.max_uses:
        raise RefusedError(Refusal.INVALID, f"the join token is used up: it was for {token.max_uses} node(s)")
    _count_use(store, token.accessor_id)
    return replace(claims, name=name)


def _count_use(store: Store, accessor_id: str) -> None:
    if (token := store.join_tokens.get(accessor_id)) and token.max_uses:
        store.join_tokens.put(replace(token, uses=token.uses + 1))


def _check_name_is_free(store: Store, name: str) -> None:
    if name in store.identities_by_name:
        remedy = "Give this node another name or, if that machine is dead, run `moorage node replace` on it"
        raise RefusedError(Refusal.CONFLICT, f'another node has joined as "{name}". {remedy}')


def fix_claims(transaction: Transaction, command: commands.FixClaims) -> None:
    store, name = transaction.store, command.claims.name
    identity = _identity(store, command.node_id)
    if identity.claims and name not in ("", identity.name):
        _check_name_is_free(store, name)
    store.identities.put(replace(identity, name=name or identity.name, claims=command.claims))


def merge(transaction: Transaction, command: commands.MergeIdentities) -> None:
    store = transaction.store
    for identity in command.identities:
        if identity.node_id not in store.identities:
            _count_use(store, identity.join_token)
            store.identities.put(replace(identity, revoked_ns=0))
        if identity.revoked_ns:
            revoke(transaction, commands.RevokeNode(identity.node_id))
    if command.complete:
        store.clusters.put(replace(store.cluster, awaits_revocations=False))


def _identity(store: Store, node_id: str) -> NodeIdentity:
    if (identity := store.identities.get(node_id)) is None:
        raise RefusedError(Refusal.NOT_FOUND, "no node with this id has joined with a join token")
    return identity


def keep_identities(restored: Store, replaced: Store) -> None:
    """A restore must neither lock out a node that has joined since, nor let in one revoked since."""
    is_same_cluster = restored.cluster.id == replaced.cluster.id
    for node_id in sorted(replaced.identities):
        identity, earlier = replaced.identities[node_id], restored.identities.get(node_id)
        if identity.claims and not (is_same_cluster or identity.revoked_ns):
            # Fresh servers honour their first join token anew, also from the disk of a revoked node.
            # A node that belongs here is in the snapshot, or has the cluster's signed word.
            continue
        if earlier is None:
            _count_use(restored, identity.join_token)
        if identity.revoked_ns or earlier is None:
            restored.identities.put(identity)
        elif identity.claims:
            restored.identities.put(replace(earlier, name=identity.name, claims=identity.claims))
        if identity.revoked_ns:
            restored.join_tokens.delete(identity.join_token)


def revoke(transaction: Transaction, command: commands.RevokeNode) -> None:
    """Its join token goes too: that is on the same disk, and would bring it back under another id."""
    store = transaction.store
    identity = _identity(store, command.node_id)
    if command.keeps_join_token:
        identity = replace(identity, join_token="")
    store.identities.put(replace(identity, revoked_ns=identity.revoked_ns or transaction.now_ns))
    if identity.join_token in store.join_tokens:
        store.join_tokens.delete(identity.join_token)
        transaction.warnings.append(
            f"Join token {identity.join_token[:8]}, which this node joined with, is deleted too. Nodes that "
            "have joined are not affected; `moorage acl join-token create` makes one for new nodes"
        )
    if (node := store.nodes.get(command.node_id)) and not identity.revoked_ns:
        transaction.change_node(node, ("Cluster", "Node identity revoked"), eligible=False)
        evaluate_per_node_jobs(transaction, node.id)
