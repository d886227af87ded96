"""Request bodies, checked for type and range before a handler sees them."""

import functools
from typing import Annotated, Any, ClassVar, TypeVar, get_args

import msgspec
import orjson

from fsm.records.base import HOUR
from fsm.records.node import DrainSpec
from jobspec.decoder_errors import in_plain_words
from rpc.http.errors import ApiError

# Decoding a body holds up the loop, so only those that carry a job may be larger.
SMALL_BODY_BYTES = 512 * 1024
# For those that need no token.
PUBLIC_BODY_BYTES = 16 * 1024

Index = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Name = Annotated[str, msgspec.Meta(max_length=512)]
_Label = Annotated[str, msgspec.Meta(max_length=4096)]
_FEW = msgspec.Meta(max_length=256)

_CENTURY_NS = 100 * 365 * 24 * HOUR
_CAPITALS = {"id": "ID", "hcl": "HCL", "acl": "ACL", "ttl": "TTL"}


def _nomad_name(name: str) -> str:
    return "".join(_CAPITALS.get(word, word.title()) for word in name.split("_"))


class Body(msgspec.Struct, frozen=True, rename=_nomad_name):
    """As Nomad reads JSON: names in any case, null for a field's default, unknown fields skipped."""

    most_bytes: ClassVar[int] = SMALL_BODY_BYTES


class DrainSpecBody(Body, frozen=True):
    deadline: Annotated[int, msgspec.Meta(ge=-_CENTURY_NS, le=_CENTURY_NS)] = 0
    ignore_system_jobs: bool = False


class DrainBody(Body, frozen=True):
    drain_spec: DrainSpecBody | None = None
    mark_eligible: bool = False
    meta: Annotated[dict[Name, _Label], _FEW] = {}

    @property
    def spec(self) -> DrainSpec | None:
        given = self.drain_spec
        return None if given is None else DrainSpec(given.deadline, given.ignore_system_jobs)


class NodeMetaBody(Body, frozen=True):
    node_id: str = ""
    # Null removes a key.
    meta: Annotated[dict[Name, _Label | None], _FEW] = {}


AnyBody = TypeVar("AnyBody", bound=Body)


def parse_body(data: bytes, kind: type[AnyBody]) -> AnyBody:
    try:
        fields = orjson.loads(data) if data else None
        return msgspec.convert(_as_declared({} if fields is None else fields, kind), kind)
    except orjson.JSONDecodeError as error:
        raise ApiError(400, f"The request body is not valid JSON: {error}") from None
    except msgspec.ValidationError as error:
        raise ApiError(400, f"Invalid request body: {in_plain_words(error, 'it')}") from None


@functools.cache
def _fields(kind: type[Body]) -> dict[str, tuple[str, type[Body] | None]]:
    """By lower-case name: a field's declared name, and the body that it holds, if any."""
    fields = {}
    for field in msgspec.structs.fields(kind):
        choices = get_args(field.type) or (field.type,)
        inner = next(
            (choice for choice in choices if isinstance(choice, type) and issubclass(choice, Body)), None
        )
        fields[field.encode_name.lower()] = (field.encode_name, inner)
    return fields


def _as_declared(value: Any, kind: type[Body] | None) -> Any:
    if kind is None or not isinstance(value, dict):
        return value
    fields, declared = _fields(kind), {}
    for key, item in value.items():
        if item is not None and (field := fields.get(key.lower())):
            declared[field[0]] = _as_declared(item, field[1])
    return declared
