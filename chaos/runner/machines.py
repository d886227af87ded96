"""Machines that join with a token but run no agent, and what an operator does about them."""

import uuid
from collections.abc import Awaitable, Callable

from chaos.history.events import Answer, Request
from chaos.history.setup import to_ns
from chaos.schedules.schedule import Join, Rename


class Machines:
    def __init__(self, ask: Callable[[Request], Awaitable[Answer]]) -> None:
        self._ask = ask
        # The latest join token. Each is good for one machine.
        self._token = ""

    async def join(self, machine: str, settings: Join) -> None:
        if not settings.same_token:
            body = {"ExpirationTTL": to_ns(settings.ttl_s)}
            request = Request(
                "make-join-token",
                deadline_s=settings.ttl_s,
                method="PUT",
                path="acl/join-token",
                body=body,
                keeps="SecretID",
            )
            self._token = (await self._ask(request)).value
        if self._token:
            name = settings.as_ or machine.removeprefix("machine/")
            key = f"{machine} (impostor)" if settings.impostor else machine
            await self._ask(Request("join", key=key, node=name, node_uuid=_id_of(machine), value=self._token))

    async def revoke(self, machine: str) -> None:
        await self._ask(Request("revoke", key=machine, method="PUT", path=f"node/{_id_of(machine)}/revoke"))

    async def replace(self, machine: str) -> None:
        """As `node replace` does: it is revoked, and the new token is for a machine of its name alone."""
        path = f"node/{_id_of(machine)}/replace"
        answer = await self._ask(Request("revoke", key=machine, method="PUT", path=path, keeps="JoinToken"))
        self._token = answer.value or self._token

    async def rename(self, machine: str, settings: Rename) -> None:
        path, body = f"node/{_id_of(machine)}/claims", {"Name": settings.to}
        await self._ask(Request("rename", key=machine, node=settings.to, method="PUT", path=path, body=body))


def _id_of(machine: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, machine))
