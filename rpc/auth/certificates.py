"""A cluster's own certificate authority."""

import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CA_LIFE = timedelta(days=20 * 365)
SERVER_LIFE = timedelta(days=5 * 365)
# A board with no battery wakes in 1970, and must still be able to reach its servers.
_VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)


class KeyPair(NamedTuple):
    """In PEM."""

    certificate: bytes
    key: bytes


def new_authority() -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"moorage CA {x509.random_serial_number() % 16**8:08x}")
    return _pair(_authority(name, key, CA_LIFE).sign(key, hashes.SHA256()), key)


def roll_over(authority: KeyPair) -> tuple[KeyPair, bytes]:
    """A successor, and the link certificate in which the old key vouches for it. Raises ValueError.

    The successor keeps the name, so that the link adds nothing to a path's length (RFC 5280, 6.1).
    """
    signer, old = _signer(authority)
    key = ec.generate_private_key(ec.SECP256R1())
    life = max(CA_LIFE, old.not_valid_after_utc - datetime.now(UTC) + timedelta(days=1))
    link = _authority(old.subject, key, life).add_extension(_signed_by(signer), critical=False)
    successor = _pair(_authority(old.subject, key, life).sign(key, hashes.SHA256()), key)
    return successor, link.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def own_certificate(authority: KeyPair) -> bytes:
    """Of those that it lists, the one that its key is for. Raises ValueError."""
    return _signer(authority)[1].public_bytes(serialization.Encoding.PEM)


def issue(authority: KeyPair, name: str, hosts: Iterable[str] = (), life: timedelta = SERVER_LIFE) -> KeyPair:
    """For both ends of a connection. Raises ValueError if `authority` is not a CA's certificate and key."""
    signer, issuer = _signer(authority)
    key = ec.generate_private_key(ec.SECP256R1())
    purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    builder = (
        _builder(_name(name), issuer.subject, key, life)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
        .add_extension(_signed_by(signer), critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_host, dict.fromkeys([name, *hosts]))), critical=False)
    )
    return _pair(builder.sign(signer, hashes.SHA256()), key)


def self_signed() -> KeyPair:
    """For a peer that is given this very certificate, and goes by no date."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"{x509.random_serial_number() % 16**16:016x}")
    return _pair(_builder(name, name, key, CA_LIFE).sign(key, hashes.SHA256()), key)


def first_expiry(pem: bytes) -> datetime:
    """Raises ValueError."""
    return min(certificate.not_valid_after_utc for certificate in x509.load_pem_x509_certificates(pem))


def _signer(authority: KeyPair) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    key = serialization.load_pem_private_key(authority.key, None)
    listed = x509.load_pem_x509_certificates(authority.certificate)
    own = next((each for each in listed if each.public_key() == key.public_key()), None)
    if own is None or not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("the key is not the elliptic-curve key of that certificate")
    return key, own


def _signed_by(key: ec.EllipticCurvePrivateKey) -> x509.AuthorityKeyIdentifier:
    return x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())


def _authority(name: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta) -> x509.CertificateBuilder:
    return (
        _builder(name, name, key, life)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_usage(signs_certificates=True), critical=True)
    )


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), _VALID_FROM, datetime.now(UTC) + life
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _usage(*, signs_certificates: bool) -> x509.KeyUsage:
    unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement")
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        **dict.fromkeys((*unused, "encipher_only", "decipher_only"), False),
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


def _pair(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> KeyPair:
    pem, unencrypted = serialization.Encoding.PEM, serialization.NoEncryption()
    return KeyPair(
        certificate.public_bytes(pem), key.private_bytes(pem, serialization.PrivateFormat.PKCS8, unencrypted)
    )
