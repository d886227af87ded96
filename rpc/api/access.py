"""Authorising a request on a server, from its own copy of the tokens and policies."""

from collections.abc import Awaitable, Callable

from fsm.records.acl import Token
from fsm.store import Change, Store
from rpc.api.call import Call
from rpc.auth.authorizer import Authorizer
from rpc.auth.grants import EVERYTHING, Grants, capability, merged
from rpc.auth.secrets import hashed
from rpc.server.server import Server

# The policy of this name applies to requests that carry no token.
ANONYMOUS = Token("anonymous", hashed(""), "Anonymous Token", policies=("anonymous",))


def find_token(store: Store, secret_hash: str) -> Token | None:
    if secret_hash == ANONYMOUS.secret_hash:
        return ANONYMOUS
    return next(iter(store.tokens_by_hash[secret_hash].values()), None)


def grants_of(store: Store, token: Token) -> Grants:
    rules = merged(store.policies[name].rules for name in policies_of(store, token) if name in store.policies)
    holder = "anonymous" if token is ANONYMOUS else f"{token.name or 'token'} ({token.accessor_id[:8]})"
    return Grants(token.management, rules, token.expires_ns, holder)


def policies_of(store: Store, token: Token) -> tuple[str, ...]:
    roles = (store.roles[role_id] for role_id in token.roles if role_id in store.roles)
    return token.policies + tuple(name for role in roles for name in role.policies)


class Access:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._by_hash: dict[str, Grants] = {}
        self._authorizer = Authorizer(self._grants, server.now_ns)
        if server.config.acl.enabled:
            server.watch(self._note)

    async def run(self, call: Call, needs: str, handler: Callable[[Call], Awaitable[object]]) -> object:
        if not self._server.config.acl.enabled:
            call.grants = EVERYTHING
        if needs == "none" or not self._server.config.acl.enabled:
            return await handler(call)
        call.needs.append(capability(needs))
        # This copy may lag. That must neither turn a new token away nor let a deleted one write.
        if call.request.method != "GET" or self._authorizer.objection(call):
            await self._server.catch_up()
        return await self._authorizer.run(call, lambda: handler(call))

    def _grants(self, secret_hash: str) -> Grants | None:
        store = self._server.store
        if secret_hash not in self._by_hash and (token := find_token(store, secret_hash)):
            self._by_hash[secret_hash] = grants_of(store, token)
        return self._by_hash.get(secret_hash)

    def _note(self, changes: list[Change] | None) -> None:
        if changes is None or any(c.table.name in ("tokens", "policies", "roles") for c in changes):
            self._by_hash.clear()
            self._authorizer.review()
