"""Sorting names as people read them, with shop-2 before shop-10."""

import re

_DIGITS = re.compile(r"[0-9]+")


def natural(name: str) -> str:
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name)
