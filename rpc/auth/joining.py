"""How a node says who it is: in the headers that open its link, inside TLS to a server that it has checked.

The node makes its own secret. A server that has never heard of the node answers 401, and only then does
the node show its join token, which has the servers record the secret's hash against the node's id.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote

from rpc.auth.secrets import is_uuid, presented
from rpc.http.errors import ApiError

NOT_JOINED = 401
_NODE_ID, _NAME, _JOIN_TOKEN = "X-Moorage-Node", "X-Moorage-Node-Name", "X-Moorage-Join-Token"
_ENDORSEMENT = "X-Moorage-Endorsement"
_MAX_NAME_CHARACTERS = 128


@dataclass(frozen=True)
class NodePass:
    node_id: str
    secret: str = field(repr=False)
    name: str = ""
    join_token: str = field(default="", repr=False)
    # The cluster's word that it has joined, for servers that a restore has made forget.
    endorsement: bytes = b""

    def headers(self, *, joining: bool) -> dict[str, str]:
        headers = {_NODE_ID: self.node_id, "Authorization": f"Bearer {self.secret}"}
        if joining:
            headers |= {_NAME: quote(self.name[:_MAX_NAME_CHARACTERS]), _JOIN_TOKEN: quote(self.join_token)}
            headers[_ENDORSEMENT] = self.endorsement.hex()
        return headers

    @classmethod
    def read(cls, headers: Mapping[str, str]) -> Self:
        node_id, secret = headers.get(_NODE_ID, ""), presented(headers)
        if not (is_uuid(node_id) and is_uuid(secret)):
            raise ApiError(403, "a node must show its id and its credential")
        name = "".join(filter(str.isprintable, unquote(headers.get(_NAME, ""))))[:_MAX_NAME_CHARACTERS]
        try:
            endorsement = bytes.fromhex(headers.get(_ENDORSEMENT, ""))
        except ValueError:
            raise ApiError(403, "a node's endorsement must be in hexadecimal") from None
        return cls(node_id, secret, name, unquote(headers.get(_JOIN_TOKEN, "")), endorsement)


# Raises ApiError unless the node is who it says.
NodeCheck = Callable[[NodePass], Awaitable[None]]
