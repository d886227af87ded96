"""Knowing a node when it dials. Any server can, so a follower relays for no stranger."""

import hmac
import logging

from fsm.commands import EnrolNode, MergeIdentities
from fsm.records.acl import JoinToken, expired
from fsm.records.history import Event
from rpc.auth.joining import NOT_JOINED, NodePass
from rpc.auth.secrets import hashed
from rpc.http.errors import NOTHING_DONE, ApiError
from rpc.server import endorsements
from rpc.server.errors import UnavailableError, UncertainError
from rpc.server.server import Server

_GET_A_TOKEN = "`moorage acl join-token create` makes one, for `join_token` in the client block"
_START_AFRESH = "to join as a new node, stop its tasks and empty its data folder"

_log = logging.getLogger("moorage.server")


async def check_node(server: Server, node: NodePass) -> None:
    """A revocation that this server has yet to hear of is caught by the leader, which checks again."""
    if node.node_id not in server.store.identities:
        if not (node.join_token or node.endorsement):
            raise ApiError(NOT_JOINED, f"this node has not joined, and needs a join token: {_GET_A_TOKEN}")
        try:
            await _enrol(server, node)
        except (UnavailableError, UncertainError):
            raise ApiError(NOTHING_DONE, "a node cannot join until the servers have a leader") from None
    if (identity := server.store.identities.get(node.node_id)) is None:
        raise ApiError(NOTHING_DONE, "this server is behind the leader")
    if not hmac.compare_digest(identity.secret_hash, hashed(node.secret)):
        raise ApiError(403, f"this node's id has joined with another credential: {_START_AFRESH}")
    if identity.revoked_ns:
        raise ApiError(403, f"this node's identity has been revoked: {_START_AFRESH}")


async def _enrol(server: Server, node: NodePass) -> None:
    signed = endorsements.read(server.keys.keyring, server.store, node.endorsement)
    if own := tuple(
        it for it in signed if (it.node_id, it.secret_hash) == (node.node_id, hashed(node.secret))
    ):
        _log.warning("node %s joined after the snapshot that was restored, and is taken back", own[0].name)
        await server.submit(MergeIdentities(own))
        return
    if server.store.cluster.awaits_revocations:
        raise ApiError(NOTHING_DONE, "after a restore, no node joins until it is known which were revoked")
    if _join_token(server, node) is None:
        await server.catch_up()
    if (token := _join_token(server, node)) is None:
        if node.endorsement:
            _log.warning(
                "turned away node %s: this server has neither its record nor the key that signed for it",
                node.name,
            )
        raise ApiError(403, f"the join token is unknown, expired or deleted: {_GET_A_TOKEN}")
    outcome = await server.submit(
        EnrolNode(node.node_id, hashed(node.secret), node.name, token.accessor_id, fixes_name=True),
        Event("write", f"Joined as {node.name}", f"join token {token.accessor_id[:8]}", node_id=node.node_id),
    )
    if outcome.refusal is not None:
        raise ApiError(403, outcome.message)


def _join_token(server: Server, node: NodePass) -> JoinToken | None:
    tokens = server.store.join_tokens_by_hash[hashed(node.join_token)].values()
    return next((token for token in tokens if not expired(token.expires_ns, server.now_ns())), None)
