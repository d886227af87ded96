"""HCL's numbers, which are binary floats with 512 bits. Whole ones are ints here, and the rest Fractions."""

import re
from decimal import Context, Decimal
from fractions import Fraction

Number = int | Fraction

_BITS = 512
_MAX_EXPONENT = 400
_MAX_BITS = 4096
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE]([+-]?[0-9]+))?")


def parse_number(text: str) -> Number:
    if len(text) > _MAX_EXPONENT or not (match := _NUMBER.fullmatch(text)):
        raise ValueError("a number is required")
    if abs(int(match[1] or 0)) > _MAX_EXPONENT:
        raise ValueError("this number is out of range")
    return int(text) if text.isdigit() else rounded(Fraction(text))


def rounded(number: Number) -> Number:
    """The nearest number that fits in 512 bits."""
    magnitude = number.numerator.bit_length() - number.denominator.bit_length()
    if abs(magnitude) > _MAX_BITS:
        raise ValueError("this number is out of range")
    if number.denominator != 1:
        magnitude += abs(Fraction(number)) >= Fraction(2) ** magnitude
        scale = Fraction(2) ** (_BITS - magnitude)
        number = round(number * scale) / scale
    return number.numerator if number.denominator == 1 else number


def format_number(number: Number) -> str:
    """The shortest decimal that reads back as the same number."""
    if isinstance(number, int):
        return str(number)

    def to_digits(digits: int) -> Decimal:
        return Context(prec=digits).divide(Decimal(number.numerator), Decimal(number.denominator))

    low, high = 1, 160
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if rounded(Fraction(to_digits(middle))) == number else (middle + 1, high)
    return f"{to_digits(low):f}"
