"""Sigstore verification. Every function here either returns or raises `BadSignature`."""

import hashlib
import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from pydantic import BaseModel, ValidationError
from sigstore.errors import Error as SigstoreError
from sigstore.errors import TUFError
from sigstore.hashes import Hashed
from sigstore.models import Bundle, TrustedRoot
from sigstore.verify import Verifier
from sigstore.verify.policy import Identity
from sigstore_models.common.v1 import HashAlgorithm

from homing_pigeon.errors import PigeonError

IN_TOTO = "application/vnd.in-toto+json"
MAX_BUNDLE_BYTES = 16 << 20
_GITHUB_REPOSITORY = re.compile(r"^https://github\.com/[\w-]+/[\w.-]+/", re.ASCII)


class BadSignature(PigeonError):
    """An artifact is not what its signer published, or we cannot tell that it is."""


class _Subject(BaseModel):
    digest: dict[str, str]


class _Statement(BaseModel):
    subject: list[_Subject]


@dataclass(frozen=True)
class _Signer:
    """Sigstore's identity policy, but a GitHub repository's name may be in any letter case, as on GitHub itself.

    The workflow's path and the tag must match exactly, because git tells their cases apart.
    """

    identity: str
    issuer: str

    def verify(self, cert: x509.Certificate) -> None:
        names = cert.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        addresses = names.get_values_for_type(x509.UniformResourceIdentifier)
        same = (address for address in addresses if _lower_repository(address) == _lower_repository(self.identity))
        Identity(identity=next(same, self.identity), issuer=self.issuer).verify(cert)


def _lower_repository(identity: str) -> str:
    return _GITHUB_REPOSITORY.sub(lambda found: found[0].lower(), identity)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def trust(trusted_root: Path | None, *, offline: bool) -> Verifier:
    """A verifier for the public Sigstore, or for the private one that `trusted_root` describes."""
    logging.getLogger("sigstore").setLevel(logging.ERROR)
    try:
        if trusted_root:
            return Verifier(trusted_root=TrustedRoot.from_file(str(trusted_root)))
        return Verifier.production(offline=offline)
    except TUFError as error:
        raise BadSignature(f"Cannot refresh Sigstore's trust root: {error}. --offline uses the stored one.") from error
    except (SigstoreError, ValueError, OSError) as error:
        raise BadSignature(f"Cannot use {trusted_root or 'the stored file'} as a trust root: {_gist(error)}") from error


def verify(artifact: Path, bundle_file: Path, *, identity: str, issuer: str, verifier: Verifier) -> None:
    """Check that `identity`, vouched for by `issuer`, signed exactly the bytes of `artifact`."""
    if not identity.strip() or not issuer.strip():  # the library reads an empty issuer as "any issuer"
        raise BadSignature("Both the signer's identity and its issuer must be given.")
    policy = _Signer(identity.strip(), issuer.strip())
    bundle, digest = _load(bundle_file), sha256_of(artifact)
    try:
        if "dsseEnvelope" in json.loads(bundle.to_json()):
            _require_subject(*verifier.verify_dsse(bundle, policy), digest)
        else:
            hashed = Hashed(algorithm=HashAlgorithm.SHA2_256, digest=bytes.fromhex(digest))
            verifier.verify_artifact(hashed, bundle, policy)
    except (SigstoreError, ValueError, BadSignature) as error:
        raise BadSignature(f"{artifact.name} is not verified: {_gist(error)}") from error


def _load(bundle_file: Path) -> Bundle:
    if not bundle_file.is_file():
        raise BadSignature(f"The signature bundle {bundle_file} is missing.")
    if bundle_file.stat().st_size > MAX_BUNDLE_BYTES:
        raise BadSignature(f"{bundle_file} is over {MAX_BUNDLE_BYTES >> 20} MiB, so it is not a Sigstore bundle.")
    try:
        return Bundle.from_json(bundle_file.read_text("utf-8-sig"))
    except (SigstoreError, ValueError) as error:
        raise BadSignature(f"{bundle_file.name} is not a Sigstore bundle: {_gist(error)}") from error


def _require_subject(payload_type: str, payload: bytes, digest: str) -> None:
    """Check that a signed statement is about this artifact. The library verifies only the envelope's signature."""
    if payload_type != IN_TOTO:
        raise BadSignature(f"the bundle holds {payload_type!r}, not an in-toto statement")
    try:
        subjects = _Statement.model_validate_json(payload).subject
    except ValidationError as error:
        raise BadSignature("the signed statement names no subject") from error
    if not any(subject.digest.get("sha256", "").lower() == digest for subject in subjects):
        raise BadSignature(f"its digest, sha256:{digest}, was not signed. It was changed, or the bundle is another's")


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[:500]
