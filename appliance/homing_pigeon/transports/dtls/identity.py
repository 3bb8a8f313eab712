"""Who each end is. Both derive the same two Ed25519 keys from a signing key, and each accepts only the other's."""

import hmac
from datetime import UTC, datetime
from typing import Literal

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from OpenSSL import SSL, crypto

PURPOSE = "dtls"
DTLS_1_2 = 0xFEFD  # OpenSSL's stateless cookie exchange, which is what rules out amplification, needs this version
MTU = 1200

Role = Literal["runner", "sender"]


def new_context() -> SSL.Context:
    context = SSL.Context(SSL.DTLS_METHOD)
    context.set_min_proto_version(DTLS_1_2)
    context.set_max_proto_version(DTLS_1_2)
    context.set_cipher_list(b"ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-ECDSA-CHACHA20-POLY1305")
    context.set_options(SSL.OP_NO_QUERY_MTU | SSL.OP_NO_TICKET | SSL.OP_NO_RENEGOTIATION)
    context.set_session_cache_mode(SSL.SESS_CACHE_OFF)
    context.set_verify(SSL.VERIFY_PEER | SSL.VERIFY_FAIL_IF_NO_PEER_CERT)  # trusts nobody until `set_identity`
    return context


def server_name(seed: bytes) -> bytes:
    """The TLS server name for a key. It is sent in clear, to tell the runner which of its keys is meant."""
    return hmac.digest(seed, b"name", "sha256")[:16].hex().encode() + b".v1.homing-pigeon.invalid"


def set_identity(connection: SSL.Connection, seed: bytes, role: Role) -> None:
    """Give a connection the certificate of this role, and make it accept only the other role's."""
    own, other = _key(seed, role), _key(seed, "sender" if role == "runner" else "runner").public_key()

    def is_the_other_end(_tls: SSL.Connection, presented: crypto.X509, _error: int, depth: int, _ok: int) -> bool:
        try:
            return depth == 0 and presented.get_pubkey().to_cryptography_key() == other
        except (crypto.Error, UnsupportedAlgorithm, ValueError):  # a key that cannot even be read
            return False

    name = x509.Name.from_rfc4514_string(f"CN={role}")
    # Only the key is checked, so the dates are fixed and a wrong clock does no harm.
    builder = x509.CertificateBuilder(
        name, name, own.public_key(), 1, datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    )
    connection.use_certificate(builder.sign(own, None))
    connection.use_privatekey(own)
    connection.set_verify(SSL.VERIFY_PEER | SSL.VERIFY_FAIL_IF_NO_PEER_CERT, is_the_other_end)


def _key(seed: bytes, role: Role) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(hmac.digest(seed, role.encode(), "sha256"))
