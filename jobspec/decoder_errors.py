"""msgspec's complaints about a value, in a user's words."""

import re

_TYPES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
}
_GIVEN = _TYPES | {"float": "a fraction or a number that large", "int": "a number"}
_LIMITS = {"<=": "at most", ">=": "at least", "<": "below", ">": "above"}
_PLACE = re.compile(r"(.*) - at (`key` in )?`\$\.?(.*)`", re.DOTALL)
_WRONG_TYPE = re.compile(r"Expected `(.*)`, got `(\w+)`")
_OUT_OF_RANGE = re.compile(r"Expected `(\w+)` (of length )?([<>]=?) (\S+)")
_MISSING = re.compile(r"Object missing required field `(.*)`")
_NO_CHOICE = re.compile(r"Invalid enum value (.*)", re.DOTALL)


def in_plain_words(error: Exception, whole: str) -> str:
    """`whole` names the value, for a complaint that is about no field of it."""
    text, name = str(error), whole
    if found := _PLACE.fullmatch(text):
        text, name = found[1], f"{'a key of ' if found[2] else ''}{found[3] or whole}"
    if found := _WRONG_TYPE.fullmatch(text):
        wanted = " or ".join(_TYPES.get(each, each) for each in found[1].split(" | ") if each != "null")
        return f"{name} must be {wanted}, not {_GIVEN.get(found[2], found[2])}"
    if found := _OUT_OF_RANGE.fullmatch(text):
        limit = f"{_LIMITS[found[3]]} {found[4]}"
        unit = "characters" if found[1] == "str" else "entries"
        return f"{name} must have {limit} {unit}" if found[2] else f"{name} must be {limit}"
    if found := _MISSING.fullmatch(text):
        return f"{name} lacks {found[1]}"
    if found := _NO_CHOICE.fullmatch(text):
        return f"{name} cannot be {found[1]}"
    return f"{name}: {text}"
