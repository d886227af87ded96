"""Join tokens, and the identities that nodes take with them."""

from fsm.commands import CreateJoinToken, DeleteJoinToken, RevokeNode
from fsm.records.acl import JoinToken
from fsm.records.base import HOUR, SECOND
from rpc.api.call import Call, Routes, written
from rpc.api.expiry import Expiring, expiry_ns
from rpc.auth.secrets import hashed, new_secret
from rpc.http.bodies import Name
from rpc.http.lists import send_page, with_prefix
from rpc.views.acl import identity_view, join_token_view

routes = Routes()

DEFAULT_JOIN_TTL_NS = 24 * HOUR
MAX_JOIN_TTL_NS = 366 * 24 * HOUR


class JoinTokenBody(Expiring, frozen=True):
    name: Name = ""


@routes.put("/v1/acl/join-token", needs="management")
async def create_join_token(call: Call) -> object:
    body, secret, now_ns = await call.body(JoinTokenBody), new_secret(), call.server.now_ns()
    expires_ns = expiry_ns(body, now_ns, SECOND, MAX_JOIN_TTL_NS) or now_ns + DEFAULT_JOIN_TTL_NS
    token = JoinToken(new_secret(), hashed(secret), expires_ns, body.name, now_ns)
    await call.submit(CreateJoinToken(token))
    return join_token_view(token) | {"SecretID": secret}


@routes.get("/v1/acl/join-tokens", needs="management")
async def list_join_tokens(call: Call) -> object:
    tokens = with_prefix(call, (await call.read(("join_tokens", ""))).join_tokens)
    return await send_page(call, tokens, lambda token: token.accessor_id, join_token_view)


@routes.delete("/v1/acl/join-token/{accessor}", needs="management")
async def delete_join_token(call: Call) -> object:
    await call.submit(DeleteJoinToken(call.path["accessor"]))
    return call.empty()


@routes.get("/v1/acl/nodes", needs="management")
async def list_identities(call: Call) -> object:
    identities = with_prefix(call, (await call.read(("identities", ""))).identities)
    return await send_page(call, identities, lambda identity: identity.node_id, identity_view)


@routes.put("/v1/node/{node}/revoke", needs="management")
async def revoke(call: Call) -> object:
    return written(await call.submit(RevokeNode(call.path["node"])))
