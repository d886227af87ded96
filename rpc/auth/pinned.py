"""TLS between holders of self-signed certificates, each of which has been given the other's.

Run as a program, it writes a new private key in PEM, a zero byte, and its certificate in DER.
"""

import contextlib
import ctypes
import os
import ssl
import sys
from collections.abc import Sequence
from typing import NamedTuple

from rpc.auth.tls import IGNORE_DATES

_MFD_CLOEXEC = 1


class PinnedTls(NamedTuple):
    dialing: ssl.SSLContext
    listening: ssl.SSLContext


def pinned_tls(certificate: bytes, private_key: bytes, trusted: Sequence[bytes]) -> PinnedTls:
    """The caller still checks which of the `trusted` a peer has shown."""
    contexts = PinnedTls(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    # OpenSSL takes a key only from a file, and the one on disk may be encrypted.
    with open(_memory_file(), "wb", buffering=0) as file:
        file.write(private_key + ssl.DER_cert_to_PEM_cert(certificate).encode())
        for context in contexts:
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    for context in contexts:
        context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.verify_flags |= IGNORE_DATES
        for each in trusted:
            # One node's bad certificate must not part the others.
            with contextlib.suppress(ssl.SSLError, ValueError):
                context.load_verify_locations(cadata=each)
    contexts.listening.num_tickets = 0
    return contexts


def _memory_file() -> int:
    """Portable builds of Python, such as conda's, have no `os.memfd_create`."""
    fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"key", _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


if __name__ == "__main__":
    from rpc.auth.certificates import self_signed

    pair = self_signed()
    sys.stdout.buffer.write(pair.key + b"\0" + ssl.PEM_cert_to_DER_cert(pair.certificate.decode()))
