"""From any JSON to a job that fits the schema, holding only the fields that are set and that moorage runs."""

from typing import Any

from jobspec.admission.findings import Place
from jobspec.admission.support import FILLED_IN, REFUSED, WITHOUT_EFFECT
from jobspec.errors import SpecError, quote, suggestion
from jobspec.schema import JOB
from jobspec.shapes import Field, Kind, Shape

Json = dict[str, Any]

MAX_JOB_CHARACTERS = 4_000_000
MAX_JOB_VALUES = 200_000
MAX_CONFIG_DEPTH = 16
# Far above any count, size or port, and low enough that their sums and products stay inside 64 bits.
MAX_INTEGER = 2**31 - 1
MAX_DURATION_NS = 100 * 365 * 24 * 3600 * 10**9

_NOT_RUN = REFUSED.keys() | WITHOUT_EFFECT.keys()
_RENAMED = {
    ("disconnect", "stopafter"): "StopOnClientAfter",
    ("disconnect", "stop_after"): "StopOnClientAfter",
}


class _MisfitError(Exception):
    """A value is not what its field holds. The argument, if any, says what it should be."""


def read_job(raw: object, place: Place) -> Json:
    if not isinstance(raw, dict):
        raise SpecError("a job must be a JSON object")
    return _Reader().block(raw, JOB, place)


class _Reader:
    def __init__(self) -> None:
        self._characters = self._values = 0

    def block(self, raw: object, shape: Shape, place: Place) -> Json:
        if not isinstance(raw, dict):
            raise _MisfitError
        self._count(len(raw) // 4 + 1)
        read = {}
        for key, value in raw.items():
            if value is None:
                continue
            field = shape.fields.get(key)
            if field is None:
                # Like Nomad, take a key in any case.
                if (known := shape.by_lower_name.get(str(key).lower())) is None:
                    _refuse_unknown(str(key), value, shape, place)
                    continue
                key, field = known, shape.fields[known]
            try:
                value = self._value(value, field, place)
            except _MisfitError as misfit:
                place.refuse(f"{key} must be {misfit.args[0] if misfit.args else field.kind.value}")
                continue
            if value != field.unset and (
                (shape.name, key) not in _NOT_RUN or _report(value, shape, key, place)
            ):
                read[key] = value
        return read

    def _value(self, value: Any, field: Field, place: Place) -> Any:
        kind = field.kind
        if kind is Kind.TEXT:
            return self._text(value)
        if kind is Kind.INTEGER:
            return _integer(value, MAX_INTEGER, f"a whole number up to {MAX_INTEGER}")
        if kind is Kind.DURATION:
            return _integer(value, MAX_DURATION_NS, "a whole number of nanoseconds, up to 100 years")
        if kind is Kind.FLAG:
            if type(value) is not bool:
                raise _MisfitError
            return value
        if field.shape:
            return self._blocks(value, kind, field.shape, place)
        return None if kind is Kind.SERVER_SET else self._collection(value, kind)

    def _blocks(self, value: Any, kind: Kind, shape: Shape, place: Place) -> Any:
        if kind is Kind.BLOCK:
            return self.block(value, shape, place.at(shape.name))
        if kind is Kind.BLOCKS:
            return [self.block(item, shape, place.at(shape.name, _name(item))) for item in _list(value)]
        return {
            self._text(name): self.block(item, shape, place.at(shape.name, name))
            for name, item in _items(value)
        }

    def _collection(self, value: Any, kind: Kind) -> Any:
        if kind is Kind.TEXTS:
            return [self._text(item) for item in _list(value)]
        if kind is Kind.INTEGERS:
            return [_integer(item, MAX_INTEGER, kind.value) for item in _list(value)]
        if kind is Kind.TEXT_MAP:
            return {self._text(key): self._text("" if item is None else item) for key, item in _items(value)}
        if kind is Kind.TEXTS_MAP:
            return {self._text(key): self._collection(item, Kind.TEXTS) for key, item in _items(value)}
        return {self._text(key): self._free(item, 1) for key, item in _items(value)}

    def _free(self, value: Any, depth: int) -> Any:
        if depth > MAX_CONFIG_DEPTH:
            raise _MisfitError(f"nested no deeper than {MAX_CONFIG_DEPTH} levels")
        if isinstance(value, str):
            return self._text(value)
        self._count(1)
        if isinstance(value, dict):
            return {self._text(key): self._free(item, depth + 1) for key, item in _items(value)}
        if isinstance(value, list | tuple):
            return [self._free(item, depth + 1) for item in value]
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int | float) and abs(value) < 2**63:
            return int(value) if value == int(value) else value
        raise _MisfitError("a map whose numbers fit in 64 bits")

    def _text(self, value: object) -> str:
        if not isinstance(value, str):
            raise _MisfitError
        self._characters += len(value)
        self._count(1)
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:
                raise _MisfitError("valid Unicode") from None
        return value

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > MAX_JOB_VALUES or self._characters > MAX_JOB_CHARACTERS:
            raise SpecError(
                f"the job is too large: it may hold {MAX_JOB_VALUES:,} values "
                f"and {MAX_JOB_CHARACTERS:,} characters of text"
            )


def _integer(value: object, limit: int, wanted: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= limit or value % 1:
        raise _MisfitError(wanted)
    return int(value)


def _list(value: object) -> list[Any] | tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise _MisfitError
    return value


def _items(value: object) -> list[tuple[str, Any]]:
    """Sorted, so that equal jobs are stored as equal bytes."""
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        raise _MisfitError
    return sorted(value.items())


def _name(block: object) -> object:
    return (
        (block.get("Name") or block.get("Label") or block.get("DestPath"))
        if isinstance(block, dict)
        else None
    )


def _refuse_unknown(key: str, value: object, shape: Shape, place: Place) -> None:
    # Clients of other Nomad versions send every field they know, set or not.
    if not value or key == "Moorage" or (key == "Namespace" and value == "default"):
        return
    renamed = _RENAMED.get((shape.name, key.lower()))
    hint = f'; the name is "{renamed}"' if renamed else suggestion(key, shape.fields)
    place.refuse(f"unknown field {quote(key)}{hint}")


def _report(value: object, shape: Shape, key: str, place: Place) -> bool:
    """Refuse or warn of a field that moorage does not run, if it asks for anything. It is never kept."""
    entry = shape.name, key
    is_block = shape.fields[key].kind is Kind.BLOCK
    if (value or (is_block and key not in ("Consul", "Wait"))) and value != FILLED_IN.get(entry):
        if entry in REFUSED:
            place.refuse(f"{shape.hcl_name(key)}: {REFUSED[entry]}")
        else:
            place.warn(f"{shape.hcl_name(key)} has no effect: {WITHOUT_EFFECT[entry]}")
    return False
