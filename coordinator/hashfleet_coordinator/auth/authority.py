"""The fleet's CA, and the server certificates that it signs."""

import hmac
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hashfleet_proto.channels import SERVER_NAME

SigningKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

CERTIFICATE_LIFE = timedelta(days=90)
RENEWAL_AGE = timedelta(days=30)
# Certificates are backdated, so that a host whose clock is behind still accepts them.
_BACKDATING = timedelta(days=365)
# The CA must never expire, because every token contains it. In RFC 5280 this date means "no expiry".
_NO_EXPIRY = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_SINCE_ALWAYS = datetime(1970, 1, 1, tzinfo=UTC)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _key_pem(key: SigningKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


@dataclass(frozen=True, slots=True)
class Authority:
    certificate: x509.Certificate
    key: SigningKey

    @classmethod
    def generate(cls) -> Self:
        key, name = ec.generate_private_key(ec.SECP256R1()), _name("Hashfleet CA")
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(name, name, key.public_key(), serial, _SINCE_ALWAYS, _NO_EXPIRY)
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        return cls(builder.sign(key, hashes.SHA256()), key)

    @classmethod
    def from_pem(cls, certificate_and_key: bytes) -> Self:
        """Load a certificate and its key. Raises ValueError if either is unusable."""
        certificate = x509.load_pem_x509_certificate(certificate_and_key)
        key = load_pem_private_key(certificate_and_key, password=None)
        if not isinstance(key, SigningKey) or key.public_key() != certificate.public_key():
            raise ValueError("the key is not the certificate's, or is neither RSA nor ECDSA")
        return cls(certificate, key)

    def to_pem(self) -> bytes:
        return self.certificate.public_bytes(Encoding.PEM) + _key_pem(self.key)

    @property
    def certificate_der(self) -> bytes:
        return self.certificate.public_bytes(Encoding.DER)

    def derive_secret(self, purpose: str) -> str:
        """Return 64 hex digits derived from the CA's key, so only this fleet's coordinators know them."""
        return hmac.digest(_key_pem(self.key), purpose.encode(), "sha256").hex()

    def issue(
        self, now: datetime, names: Sequence[x509.GeneralName] = (), life: timedelta = CERTIFICATE_LIFE
    ) -> tuple[bytes, bytes]:
        """Return a new server key and its certificate, as PEM. With no `names`, it is for gRPC."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            x509.CertificateBuilder(
                self.certificate.subject,
                _name("Hashfleet pages" if names else SERVER_NAME),
                key.public_key(),
                x509.random_serial_number(),
                now - _BACKDATING,
                now + life,
            )
            .add_extension(x509.SubjectAlternativeName(names or [x509.DNSName(SERVER_NAME)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(self.key, hashes.SHA256())
        )
        return _key_pem(key), certificate.public_bytes(Encoding.PEM)


def server_credentials(
    authority: Authority, clock: Callable[[], datetime] = lambda: datetime.now(UTC)
) -> grpc.ServerCredentials:
    """Return credentials that renew their certificate at the first handshake after it is due."""
    issued_at = clock()

    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([authority.issue(issued_at)])

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal issued_at
        if abs(clock() - issued_at) < RENEWAL_AGE:
            return None
        issued_at = clock()
        return configuration()

    return grpc.dynamic_ssl_server_credentials(configuration(), renewed)  # type: ignore[arg-type]
