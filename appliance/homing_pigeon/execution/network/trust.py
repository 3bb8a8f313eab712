"""Make one job trust its own authority, beside those that the system trusts."""

import hashlib
import ssl
import struct
from dataclasses import replace
from pathlib import Path

from homing_pigeon.execution.environment import JobEnvironment, Mount
from homing_pigeon.execution.network.variables import TRUST_FILE

_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
_JAVA_STORE = "/etc/ssl/certs/java/cacerts"
_MOST_BYTES = 8 * 1024 * 1024

_JKS_START = bytes.fromhex("feedfeed00000002")
_JKS_CERTIFICATE = 2
# A JKS file ends in a SHA-1 of its password, a fixed phrase and its content. The system's has the default password.
_JKS_CHECKSUM_START = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"
_JKS_CHECKSUM_BYTES = 20


def trusting(environment: JobEnvironment, authority_pem: bytes, folder: Path) -> JobEnvironment:
    """The environment with the authority added to the system's lists. The longer lists are written into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    bundle = folder / "authorities.pem"
    system = next((path for path in _SYSTEM_BUNDLES if environment.status(path)), None)
    known = environment.read(system, _MOST_BYTES) if system else None
    bundle.write_bytes(authority_pem + (known or b""))
    mounts = [Mount(environment.resolve(target), bundle) for target in (TRUST_FILE, system) if target]
    if (java := environment.read(_JAVA_STORE, _MOST_BYTES)) and java.startswith(_JKS_START):
        (folder / "cacerts").write_bytes(_with_jks_entry(java, ssl.PEM_cert_to_DER_cert(authority_pem.decode())))
        mounts.append(Mount(environment.resolve(_JAVA_STORE), folder / "cacerts"))
    return replace(environment, mounts=(*environment.mounts, *mounts))


def _with_jks_entry(store: bytes, certificate: bytes) -> bytes:
    """Add a certificate to a Java key store. The entries that it has are copied unread."""
    count, entries = int.from_bytes(store[8:12]), store[12:-_JKS_CHECKSUM_BYTES]
    alias, kind = b"pigeon-job", b"X.509"
    entry = struct.pack(">IH", _JKS_CERTIFICATE, len(alias)) + alias + struct.pack(">QH", 0, len(kind)) + kind
    content = _JKS_START + (count + 1).to_bytes(4) + entries + entry + len(certificate).to_bytes(4) + certificate
    return content + hashlib.sha1(_JKS_CHECKSUM_START + content, usedforsecurity=False).digest()
