"""Functions of numbers."""

import math
import re
from fractions import Fraction

from jobspec.errors import quote
from jobspec.hcl.functions.registry import function
from jobspec.hcl.numbers import Number, parse_number, rounded
from jobspec.hcl.values import Value

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"


@function("abs")
def absolute(number: Number) -> Number:
    return max(number, -number)


@function()
def ceil(number: Number) -> int:
    return math.ceil(number)


@function()
def floor(number: Number) -> int:
    return math.floor(number)


@function()
def log(number: Number, base: Number) -> Number:
    return parse_number(repr(math.log(number) / math.log(base)))


@function("pow")
def power(number: Number, exponent: Number) -> Number:
    return parse_number(repr(math.pow(number, exponent)))


@function("max")
def largest(first: Number, *others: Number) -> Number:
    return max((first, *others))


@function("min")
def smallest(first: Number, *others: Number) -> Number:
    return min((first, *others))


@function()
def signum(number: int) -> int:
    return (number > 0) - (number < 0)


@function()
def parseint(text: Value, base: int) -> Number:
    if not isinstance(text, str) or not 2 <= base <= len(_DIGITS):
        raise ValueError("it takes a string and a base from 2 to 62")
    digits = text if base > 36 else text.lower()
    if not re.fullmatch(f"[+-]?[{_DIGITS[:base]}]{{1,600}}", digits):
        raise ValueError(f"{quote(text)} is not a whole number in base {base}")
    number = 0
    for digit in digits.lstrip("+-"):
        number = number * base + _DIGITS.index(digit)
    return rounded(Fraction(-number if text[0] == "-" else number))
