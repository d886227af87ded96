"""Run-time interpolation: the `${...}` references that a job file leaves for the node."""

import re
from collections.abc import Mapping
from typing import Any

_REFERENCE = r'\$\{\s*(?:env\["(?P<quoted>[^"{}$]+)"\]|(?P<name>[\w.-]+))\s*\}'
_PLAIN = re.compile(_REFERENCE)
_ESCAPABLE = re.compile(r"\$(?P<dollar>\$\{)|%(?P<percent>%\{)|" + _REFERENCE)


def interpolate(text: str, values: Mapping[str, str]) -> str:
    """Replace `${name}` and `${env["name"]}`. An unknown name stays as written: a shell may know it."""
    if "${" not in text:
        return text
    return _PLAIN.sub(lambda match: _value(match, values), text)


def interpolate_config(config: Any, values: Mapping[str, str]) -> Any:
    """Interpolate every string of a driver's config. Only here does `$${` stand for a literal `${`."""
    if isinstance(config, str):
        return _ESCAPABLE.sub(
            lambda match: match["dollar"] or match["percent"] or _value(match, values), config
        )
    if isinstance(config, dict):
        return {key: interpolate_config(item, values) for key, item in config.items()}
    if isinstance(config, list | tuple):
        return [interpolate_config(item, values) for item in config]
    return config


def _value(match: re.Match[str], values: Mapping[str, str]) -> str:
    return values.get(match["quoted"] or match["name"], match[0])
