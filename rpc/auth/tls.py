"""TLS contexts from an agent's `tls` block. Certificates are named as Nomad names them."""

import ssl
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jobspec.config import AgentConfig, TlsConfig
from rpc.auth.trust import Learned, certificates_in, trusted

_VERSIONS = {"tls12": ssl.TLSVersion.TLSv1_2, "tls13": ssl.TLSVersion.TLSv1_3}
# OpenSSL's X509_V_FLAG_NO_CHECK_TIME, which Python does not name.
IGNORE_DATES = 0x200000


class TlsError(Exception):
    """The `tls` block cannot be used. The message is one line that says why."""


def server_name(region: str) -> str:
    return f"server.{region}.nomad"


class ResumingContext(ssl.SSLContext):
    """Offers the session that it was last given, which asyncio has no way to pass on."""

    _base: ssl.SSLContext
    _session: ssl.SSLSession | None = None

    def remember(self, connection: ssl.SSLObject) -> None:
        if (session := connection.session) and session.has_ticket:
            self._session = session

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        options["session"] = self._session
        return self._base.wrap_bio(*args, **options)


@dataclass(frozen=True)
class LinkTls:
    # Whoever holds a certificate with this name is a server.
    server_name: str
    dialing: ssl.SSLContext
    # None on a node that is no server.
    listening: ssl.SSLContext | None
    # The `ca_file`, in PEM.
    authorities: str

    _as_node: dict[tuple[str, str], ResumingContext] = field(default_factory=dict)

    def as_node(self, address: str, learned: Learned) -> ResumingContext:
        """One for each server, since only the process that issued a ticket can read it.

        A node's clock may be years out, so `check_expiry` judges the dates, and OpenSSL does not.
        """
        if (key := (address, learned.authorities)) not in self._as_node:
            base = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            base.load_verify_locations(cadata=trusted(self.authorities, learned.authorities))
            base.hostname_checks_common_name, base.minimum_version = False, ssl.TLSVersion.TLSv1_3
            base.verify_flags |= IGNORE_DATES
            self._as_node[key] = ResumingContext(ssl.PROTOCOL_TLS_CLIENT)
            self._as_node[key]._base = base
        return self._as_node[key]

    def is_server(self, certificate: dict[str, Any] | None) -> bool:
        """`certificate` is one that the handshake has verified."""
        return ("DNS", self.server_name) in (certificate or {}).get("subjectAltName", ())


def check_expiry(connection: ssl.SSLObject, learned: Learned) -> None:
    """Expired by this clock and by the servers' last word, so that no one wrong clock shuts a node out."""
    expiry = str((connection.getpeercert() or {})["notAfter"])
    if ssl.cert_time_to_seconds(expiry) < min(time.time(), learned.cluster_time_ns / 1e9):
        error = ssl.SSLCertVerificationError()
        error.verify_message = f"the server's certificate expired on {expiry}"
        raise error


def link_tls(config: AgentConfig) -> LinkTls | None:
    if not (tls := config.tls).rpc:
        return None
    dialing, listening = _trusting(tls, ssl.PROTOCOL_TLS_CLIENT), None
    dialing.hostname_checks_common_name = False
    if config.server:
        listening = _trusting(tls, ssl.PROTOCOL_TLS_SERVER)
        # Nodes have no certificate: they show their credential once they have checked the server's.
        listening.verify_mode = ssl.CERT_OPTIONAL
        listening.num_tickets = 1
        for context in (dialing, listening):
            _load_own_certificate(context, tls)
    for each in (dialing, listening or dialing):
        each.minimum_version = ssl.TLSVersion.TLSv1_3
    authorities = certificates_in(Path(tls.ca_file).read_text(errors="replace"))
    link = LinkTls(server_name(config.region), dialing, listening, authorities)
    _rehearse(link, tls)
    return link


def http_tls(tls: TlsConfig) -> ssl.SSLContext | None:
    if not tls.http:
        return None
    if tls.verify_https_client:
        context = _trusting(tls, ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = ssl.CERT_REQUIRED
    else:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = _VERSIONS[tls.tls_min_version.lower()]
    _load_own_certificate(context, tls)
    return context


def explain(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return str(getattr(error, "verify_message", None) or (error.reason or "").lower() or "it is not PEM")
    return error.strerror or str(error)


def _trusting(tls: TlsConfig, protocol: int) -> ssl.SSLContext:
    """The cluster's CA alone, and none of the system's."""
    if not tls.ca_file:
        raise TlsError("the tls block needs a ca_file")
    context = ssl.SSLContext(protocol)
    try:
        context.load_verify_locations(tls.ca_file)
    except OSError as error:
        raise TlsError(f"cannot read tls.ca_file {tls.ca_file}: {explain(error)}") from None
    return context


def _load_own_certificate(context: ssl.SSLContext, tls: TlsConfig) -> None:
    if not (tls.cert_file and tls.key_file):
        raise TlsError("the tls block needs a cert_file and a key_file")
    try:
        # With no password given, OpenSSL would ask the terminal for one.
        context.load_cert_chain(tls.cert_file, tls.key_file, password="")
    except OSError as error:
        raise TlsError(f"cannot use {tls.cert_file} with the key {tls.key_file}: {explain(error)}") from None


def _rehearse(link: LinkTls, tls: TlsConfig) -> None:
    """A server that would not trust itself is told so now, rather than by peers that never join."""
    if link.listening is None:
        return
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = link.dialing.wrap_bio(down, up, server_hostname=link.server_name)
    server = link.listening.wrap_bio(up, down, server_side=True)
    for side in (client, server) * 3:
        try:
            side.do_handshake()
        except ssl.SSLWantReadError:
            continue
        except ssl.SSLError as error:
            raise TlsError(
                f"{tls.cert_file} is not a certificate for {link.server_name}, as server and as client, "
                f"from the CA in {tls.ca_file}: {explain(error)}"
            ) from None
