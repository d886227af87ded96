"""Making secrets, hashing them, and finding one in a request."""

import hashlib
import secrets
import uuid
from collections.abc import Mapping


def new_secret() -> str:
    """128 random bits, in the shape of a UUID because Nomad's tools expect that."""
    return str(uuid.UUID(bytes=secrets.token_bytes(16)))


def hashed(secret: str) -> str:
    """A fast hash is enough: a random secret cannot be found by trying likely ones."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def is_uuid(text: str) -> bool:
    try:
        return str(uuid.UUID(text)) == text
    except ValueError:
        return False


def presented(headers: Mapping[str, str]) -> str:
    """The secret in a request's headers, or ""."""
    scheme, _, bearer = headers.get("Authorization", "").partition(" ")
    return (headers.get("X-Nomad-Token") or (bearer if scheme.lower() == "bearer" else "")).strip()
