"""A private Sigstore (a CA, a certificate log and a transparency log), and releases signed by it."""

import base64
import hashlib
import io
import json
import subprocess
import sys
import tarfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

REPOSITORY = "example/homing-pigeon"
GITHUB = "https://token.actions.githubusercontent.com"
IN_TOTO = "application/vnd.in-toto+json"
WRITE_MANIFEST = Path(__file__).parents[2] / ".github/write_manifest.py"


def identity_for(version, repository=REPOSITORY):
    return f"https://github.com/{repository}/.github/workflows/release.yml@refs/tags/v{version}"


def _text(data):
    return base64.b64encode(data).decode()


def _hash(data):
    return hashlib.sha256(data).digest()


def _canonical(value):
    return json.dumps(value, separators=(",", ":"), sort_keys=True).encode()


def _sized(data, width=2):
    return len(data).to_bytes(width) + data


class _Key:
    def __init__(self):
        self.private = ec.generate_private_key(ec.SECP256R1())
        self.der = self.private.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        self.id = _hash(self.der)

    def sign(self, data):
        return self.private.sign(data, ec.ECDSA(hashes.SHA256()))


class PrivateSigstore:
    def __init__(self, folder):
        self._authority, self._certificate_log, self._log = _Key(), _Key(), _Key()
        self._name = x509.Name.from_rfc4514_string("CN=private sigstore")
        root = self._draft(self._name, self._authority, is_ca=True).add_extension(x509.BasicConstraints(True, 0), True)
        valid = {"validFor": {"start": "2024-01-01T00:00:00Z"}}

        def log(key):
            public = {"rawBytes": _text(key.der), "keyDetails": "PKIX_ECDSA_P256_SHA_256", **valid}
            where = {"baseUrl": "https://log.invalid", "hashAlgorithm": "SHA2_256"}
            return [{"publicKey": public, "logId": {"keyId": _text(key.id)}, **where}]

        chain = {"certificates": [{"rawBytes": _text(self._issue(root).public_bytes(Encoding.DER))}]}
        subject = {"organization": "tests", "commonName": "private sigstore"}
        trusted = {
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "certificateAuthorities": [{"uri": "https://ca.invalid", "subject": subject, "certChain": chain, **valid}],
            "ctlogs": log(self._certificate_log),
            "tlogs": log(self._log),
            "timestampAuthorities": [],
        }
        self.trusted_root = folder / "trusted_root.json"
        self.trusted_root.write_text(json.dumps(trusted))

    def _draft(self, subject, key, is_ca):
        public, now, hour = key.private.public_key(), datetime.now(UTC), timedelta(hours=1)
        draft = x509.CertificateBuilder(
            self._name, subject, public, x509.random_serial_number(), now - hour, now + hour
        )
        usage = x509.KeyUsage(not is_ca, *[False] * 4, is_ca, is_ca, False, False)
        return draft.add_extension(usage, True).add_extension(x509.SubjectKeyIdentifier.from_public_key(public), False)

    def _issue(self, draft):
        return draft.sign(self._authority.private, hashes.SHA256())

    def _certify(self, key, identity, issuer):
        """A signing certificate with its proof of logging (RFC 6962, 3.2 and 3.3)."""
        draft = self._draft(x509.Name([]), key, is_ca=False)
        for extension, critical in (
            (x509.SubjectAlternativeName([x509.UniformResourceIdentifier(identity)]), True),
            (x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.CODE_SIGNING]), False),
            (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._authority.private.public_key()), False),
            (x509.UnrecognizedExtension(x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.1"), issuer.encode()), False),
        ):
            draft = draft.add_extension(extension, critical)
        when, no_extensions = int(time.time() * 1000).to_bytes(8), _sized(b"")
        precertificate = b"\0\1" + self._authority.id + _sized(self._issue(draft).tbs_certificate_bytes, 3)
        signature = self._certificate_log.sign(b"\0\0" + when + precertificate + no_extensions)
        stamps = _sized(_sized(b"\0" + self._certificate_log.id + when + no_extensions + b"\4\3" + _sized(signature)))
        octet_string = b"\4" + _sized(stamps, 1)
        logged = x509.UnrecognizedExtension(x509.ExtensionOID.PRECERT_SIGNED_CERTIFICATE_TIMESTAMPS, octet_string)
        return self._issue(draft.add_extension(logged, False))

    def _bundle(self, certificate, kind, spec, content):
        """The entry is the only leaf of its log, so its hash is the root."""
        body, now = _canonical({"apiVersion": "0.0.1", "kind": kind, "spec": spec}), int(time.time())
        root = _text(_hash(b"\0" + body))
        head = f"log.invalid - 1\n1\n{root}\n"
        checkpoint = f"{head}\n\N{EM DASH} log.invalid {_text(self._log.id[:4] + self._log.sign(head.encode()))}\n"
        promised = {"body": _text(body), "integratedTime": now, "logID": self._log.id.hex(), "logIndex": 0}
        proof = {
            "logIndex": "0",
            "treeSize": "1",
            "rootHash": root,
            "hashes": [],
            "checkpoint": {"envelope": checkpoint},
        }
        entry = {
            "canonicalizedBody": _text(body),
            "kindVersion": {"kind": kind, "version": "0.0.1"},
            "logId": {"keyId": _text(self._log.id)},
            "logIndex": "0",
            "integratedTime": str(now),
            "inclusionPromise": {"signedEntryTimestamp": _text(self._log.sign(_canonical(promised)))},
            "inclusionProof": proof,
        }
        material = {"certificate": {"rawBytes": _text(certificate.public_bytes(Encoding.DER))}, "tlogEntries": [entry]}
        media_type = "application/vnd.dev.sigstore.bundle.v0.3+json"
        return json.dumps({"mediaType": media_type, "verificationMaterial": material, **content})

    def sign(self, file, identity, issuer=GITHUB):
        """A plain bundle."""
        key, data = _Key(), file.read_bytes()
        certificate, signature = self._certify(key, identity, issuer), _text(key.sign(data))
        signer = {"content": _text(certificate.public_bytes(Encoding.PEM))}
        spec = {"data": {"hash": _named_hash(data)}, "signature": {"content": signature, "publicKey": signer}}
        signed = {"messageDigest": {"algorithm": "SHA2_256", "digest": _text(_hash(data))}, "signature": signature}
        return self._bundle(certificate, "hashedrekord", spec, {"messageSignature": signed})

    def attest(self, files, identity, issuer=GITHUB, payload_type=IN_TOTO):
        """A DSSE bundle, as GitHub's provenance action makes."""
        subjects = [{"name": file.name, "digest": {"sha256": _hash(file.read_bytes()).hex()}} for file in files]
        statement = {"_type": "https://in-toto.io/Statement/v1", "predicateType": "https://slsa.dev/provenance/v1"}
        key, payload = _Key(), _canonical(statement | {"subject": subjects, "predicate": {}})
        certificate = self._certify(key, identity, issuer)
        signature = _text(key.sign(f"DSSEv1 {len(payload_type)} {payload_type} {len(payload)} ".encode() + payload))
        envelope = {"payloadType": payload_type, "payload": _text(payload), "signatures": [{"sig": signature}]}
        spec = {
            "payloadHash": _named_hash(payload),
            "envelopeHash": _named_hash(_canonical(envelope)),
            "signatures": [{"signature": signature, "verifier": _text(certificate.public_bytes(Encoding.PEM))}],
        }
        return self._bundle(certificate, "dsse", spec, {"dsseEnvelope": envelope})

    def release(self, folder, version, archives=None):
        """Lay out and sign a release as the workflow does. Returns the flags that deploy it."""
        folder.mkdir()
        for architecture, archive in (archives or {"amd64": None, "arm64": None}).items():
            target = folder / f"image-{architecture}.tar.gz"
            target.hardlink_to(archive) if archive else _write_empty_image(target, f"{version} {architecture}")
            target.with_name(f"image-{architecture}.ref").write_text(reference_for(version, architecture))
        subprocess.run([sys.executable, WRITE_MANIFEST, folder, version], check=True)
        bundle = self.attest([folder / "release.json"], identity_for(version))
        (folder / "release.sigstore.json").write_text(bundle)
        return ["--releases", REPOSITORY, "--mirror", str(folder), "--trusted-root", str(self.trusted_root)]


def reference_for(version, architecture="amd64"):
    return f"registry.invalid/{REPOSITORY}@sha256:{_hash(f'{version} {architecture}'.encode()).hex()}"


def _named_hash(data):
    return {"algorithm": "sha256", "value": _hash(data).hex()}


def _write_empty_image(path, comment):
    with tarfile.open(path, "w:gz") as tar:
        for name, value in {"manifest.json": [{"Config": "config.json"}], "config.json": {"comment": comment}}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content := _canonical(value))
            tar.addfile(member, io.BytesIO(content))
