"""Functions that encode, decode and hash. Each imports its library when it is called."""

import base64
import io
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import orjson

from jobspec.gotext import json_text
from jobspec.hcl.functions.registry import function
from jobspec.hcl.numbers import format_number
from jobspec.hcl.values import Value, from_plain

_MAX_BCRYPT_COST = 12


@function()
def base64encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


@function()
def base64decode(text: str) -> str:
    return base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True).decode()


@function(steps_a_character=0.1)
def urlencode(text: str) -> str:
    from urllib.parse import quote_plus

    return quote_plus(text)


@function()
def jsonencode(value: Value) -> str:
    def exact(item: Value) -> Any:
        if isinstance(item, list):
            return [exact(each) for each in item]
        if isinstance(item, dict):
            return {key: exact(each) for key, each in item.items()}
        return orjson.Fragment(format_number(item)) if type(item) in (int, Fraction) else item

    return json_text(exact(value))


@function(steps_a_character=1)
def jsondecode(text: str) -> Value:
    return from_plain(orjson.loads(text))


@function()
def csvdecode(text: str) -> list[dict[str, str]]:
    import csv

    try:
        rows = [row for row in csv.reader(io.StringIO(text), strict=True) if row]
    except csv.Error as error:
        raise ValueError(str(error)) from None
    if not rows or len(set(rows[0])) < len(rows[0]) or any(len(row) != len(rows[0]) for row in rows):
        raise ValueError("it needs a header line with distinct names, and as many fields on every line")
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


@function(steps=100)
def yamlencode(value: Value) -> str:
    from jobspec.hcl.functions.yaml_values import encode

    return encode(value)


@function(steps=100, steps_a_character=4)
def yamldecode(text: str) -> Value:
    from jobspec.hcl.functions.yaml_values import decode

    return decode(text)


def _digest(algorithm: str) -> Callable[[str], str]:
    def digest(text: str) -> str:
        import hashlib

        return hashlib.new(algorithm, text.encode(), usedforsecurity=False).hexdigest()

    return digest


for _algorithm in ("md5", "sha1", "sha256", "sha512"):
    function(_algorithm)(_digest(_algorithm))


@function("bcrypt", steps=50_000)
def bcrypt_hash(text: str, *cost: int) -> str:
    import bcrypt

    rounds = cost[0] if cost and cost[0] >= 4 else 10
    if len(cost) > 1 or rounds > _MAX_BCRYPT_COST:
        raise ValueError(f"it takes one cost, of at most {_MAX_BCRYPT_COST}")
    return bcrypt.hashpw(text.encode(), bcrypt.gensalt(rounds, prefix=b"2a")).decode()


@function(steps=20_000)
def rsadecrypt(ciphertext: str, pem: str) -> str:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import padding, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        key = load_pem_private_key(pem[:4000].encode(), password=None)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, rsa.RSAPrivateKey):
        raise ValueError("it needs an RSA private key of up to 4096 bits, in PEM form, with no password")
    return key.decrypt(base64.b64decode(ciphertext), padding.PKCS1v15()).decode()


@function()
def uuidv4() -> str:
    import uuid

    return str(uuid.uuid4())


@function()
def uuidv5(namespace: str, name: str) -> str:
    import uuid

    known = {"dns": uuid.NAMESPACE_DNS, "url": uuid.NAMESPACE_URL, "oid": uuid.NAMESPACE_OID}
    known["x500"] = uuid.NAMESPACE_X500
    return str(uuid.uuid5(known.get(namespace) or uuid.UUID(namespace), name))
