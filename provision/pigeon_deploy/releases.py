"""Signed releases. The signature covers `release.json`, and that file holds the digest of every image."""

import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import platformdirs
import requests
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from homing_pigeon.errors import Unavailable, UsageError
from homing_pigeon.system.home import expand_home
from pigeon_deploy import signatures
from pigeon_deploy.images import VERSION, Architecture, Image, Sha256
from pigeon_deploy.signatures import BadSignature

ISSUER = "https://token.actions.githubusercontent.com"
WORKFLOW = ".github/workflows/release.yml"
MANIFEST = "release.json"
BUNDLE = "release.sigstore.json"
MAX_MANIFEST_BYTES = 1 << 20
KEPT_IMAGES = 3
_REPOSITORY = re.compile(r"(?:https://github\.com/)?([\w-]+/[\w.-]+?)(?:\.git)?/?", re.ASCII | re.IGNORECASE)


class ReleaseSource(BaseModel):
    """The repository whose signature a release must carry, and optionally a mirror to download it from."""

    model_config = ConfigDict(frozen=True)

    repository: str
    mirror: str | None = None
    trusted_root: Path | None = None

    @classmethod
    def parse(cls, repository: str, mirror: str | None = None, trusted_root: Path | None = None) -> "ReleaseSource":
        found = _REPOSITORY.fullmatch(repository.strip())
        if not found:
            raise UsageError(f"--releases takes a GitHub repository as OWNER/NAME, not {repository!r}.")
        if mirror and not _is_url(mirror):
            mirror = str(expand_home(mirror).resolve())
        return cls(repository=found[1], mirror=mirror, trusted_root=trusted_root and trusted_root.resolve())

    def identity(self, version: str) -> str:
        """The signer of a release. It includes the tag, so one version's signature does not verify another."""
        return f"https://github.com/{self.repository}/{WORKFLOW}@refs/tags/v{version}"

    def location(self, version: str | None, name: str) -> str:
        if self.mirror:
            return f"{self.mirror.rstrip('/')}/{name}"
        folder = f"download/v{version}" if version else "latest/download"
        return f"https://github.com/{self.repository}/releases/{folder}/{name}"


class Published(BaseModel):
    id: Sha256
    reference: str = Field(pattern=r"^[a-z0-9][a-z0-9._:/-]*@sha256:[0-9a-f]{64}$")
    archive: str = Field(pattern=r"^[a-z0-9][a-z0-9._-]*$")
    archive_sha256: Sha256
    archive_bytes: int


class ReleaseManifest(BaseModel):
    format: Literal[1]
    version: str = Field(pattern=f"^{VERSION}$")
    images: dict[str, Published]


@dataclass(frozen=True)
class Release:
    """A release whose signature has been verified. Only `fetch` makes one."""

    source: ReleaseSource
    manifest: ReleaseManifest

    def image(self, architecture: Architecture, *, with_archive: bool) -> Image:
        version = self.manifest.version
        if not (published := self.manifest.images.get(architecture)):
            raise Unavailable(f"Release {version} has no image for {architecture}. Use --build.")
        archive = self._archive(published) if with_archive else None
        return Image(version=version, signed=True, id=published.id, reference=published.reference, archive=archive)

    def _archive(self, published: Published) -> Path:
        cache = platformdirs.user_cache_path("pigeon-deploy", ensure_exists=True)
        kept = cache / f"{published.archive_sha256}.image"
        if kept.is_file() and signatures.sha256_of(kept) == published.archive_sha256:
            return kept
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            fresh = Path(scratch, published.archive)
            _download(self.source.location(self.manifest.version, fresh.name), fresh, published.archive_bytes)
            if (digest := signatures.sha256_of(fresh)) != published.archive_sha256:
                raise BadSignature(
                    f"{fresh.name} is not verified: its digest is {digest}, "
                    f"but the signed release says {published.archive_sha256}."
                )
            for old in sorted(cache.glob("*.image"), key=os.path.getmtime)[:-KEPT_IMAGES]:
                old.unlink(missing_ok=True)
            return fresh.replace(kept)


def fetch(source: ReleaseSource, version: str | None = None, *, offline: bool = False) -> Release:
    """The verified release `version`, or the latest."""
    version = version and version.strip().lower().removeprefix("v")
    if version and not re.fullmatch(VERSION, version):
        raise UsageError(f"A version looks like 1.2.3, not {version!r}.")
    with tempfile.TemporaryDirectory() as scratch:
        manifest_file, bundle = Path(scratch, MANIFEST), Path(scratch, BUNDLE)
        _download(source.location(version, MANIFEST), manifest_file, MAX_MANIFEST_BYTES)
        manifest = _parse(manifest_file)
        if version and manifest.version != version:
            raise BadSignature(f"Asked for release {version}, but was given {manifest.version}.")
        _download(source.location(manifest.version, BUNDLE), bundle, signatures.MAX_BUNDLE_BYTES)
        verifier = signatures.trust(source.trusted_root, offline=offline)
        identity = source.identity(manifest.version)
        signatures.verify(manifest_file, bundle, identity=identity, issuer=ISSUER, verifier=verifier)
    return Release(source, manifest)


def _parse(manifest_file: Path) -> ReleaseManifest:
    try:
        return ReleaseManifest.model_validate_json(manifest_file.read_bytes())
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "its text"
        raise BadSignature(
            f"Cannot read {MANIFEST} ({where}: {fault['msg']}). It is damaged, or needs a newer pigeon-deploy."
        ) from error


def _is_url(location: str) -> bool:
    return location.startswith(("https://", "http://"))


def _download(location: str, target: Path, limit: int) -> None:
    missing = BadSignature(f"{location} is missing, so there is no verified release. Check --releases and --version.")
    too_big = BadSignature(f"{target.name} is not verified: it is larger than the {limit} bytes that it may be.")
    if not _is_url(location):
        if not Path(location).is_file():
            raise missing
        if Path(location).stat().st_size > limit:
            raise too_big
        shutil.copyfile(location, target)
        return
    try:
        with requests.get(location, stream=True, timeout=60) as reply, target.open("wb") as file:
            if reply.status_code == 404:
                raise missing
            reply.raise_for_status()
            for chunk in reply.iter_content(1 << 20):
                if file.tell() + len(chunk) > limit:
                    raise too_big
                file.write(chunk)
    except requests.RequestException as error:
        raise Unavailable(f"Cannot download {location}: {error}") from error
