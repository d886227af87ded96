"""What the cluster signs and its nodes keep, so that a restore loses neither a join nor a revocation."""

import msgspec
from msgspec.structs import replace

from fsm.records.acl import NodeIdentity
from fsm.records.base import Record
from fsm.store import Store
from rpc.server.keyring import Keyring


class _Statement(Record, frozen=True):
    cluster_id: str
    identities: tuple[NodeIdentity, ...]


def endorse(keyring: Keyring, store: Store, identity: NodeIdentity) -> bytes:
    return keyring.sign(msgspec.msgpack.encode(_Statement(store.cluster.id, (identity,))))


def revocations(keyring: Keyring, store: Store) -> bytes:
    """Every node gets this, so it says no more of the others than it must."""
    revoked = (store.revoked_identities[node_id] for node_id in sorted(store.revoked_identities))
    brief = tuple(replace(identity, secret_hash="", claims=None) for identity in revoked)
    return keyring.sign(msgspec.msgpack.encode(_Statement(store.cluster.id, brief))) if brief else b""


def read(keyring: Keyring, store: Store, signed: bytes) -> tuple[NodeIdentity, ...]:
    """Nothing, unless this cluster signed it."""
    if (body := keyring.verify(signed)) is None:
        return ()
    statement = msgspec.msgpack.decode(body, type=_Statement)
    return statement.identities if statement.cluster_id == store.cluster.id else ()
