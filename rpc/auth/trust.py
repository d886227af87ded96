"""Which CAs a node trusts: those in its `ca_file`, brought up to date by what the servers have told it."""

import re
import ssl
from typing import NamedTuple

_PEM_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----")


class Learned(NamedTuple):
    """What a node last heard from its servers. Blank and 0 before it has."""

    authorities: str = ""
    cluster_time_ns: int = 0


class _Authority(NamedTuple):
    pem: str
    subject: object
    expires_s: int


def certificates_in(text: str) -> str:
    """And nothing else that the file may hold, such as a key."""
    return "\n".join(_PEM_CERTIFICATE.findall(text))


def trusted(configured: str, learned: str) -> str:
    """A CA's successor has its name and outlives it. The old one counts only while the servers list it."""
    listed = _authorities(learned)

    def is_superseded(old: _Authority) -> bool:
        return any(new.subject == old.subject and new.expires_s > old.expires_s for new in listed)

    superseded = {each.pem for each in _authorities(configured) if is_superseded(each)}
    kept = [pem for pem in _PEM_CERTIFICATE.findall(configured) if pem not in superseded]
    return "\n".join(kept + [each.pem for each in listed])


def _authorities(text: str) -> list[_Authority]:
    found = []
    for pem in _PEM_CERTIFICATE.findall(text):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            context.load_verify_locations(cadata=pem)
        except ssl.SSLError:
            continue
        for each in context.get_ca_certs():
            found.append(_Authority(pem, each["subject"], ssl.cert_time_to_seconds(str(each["notAfter"]))))
    return found
