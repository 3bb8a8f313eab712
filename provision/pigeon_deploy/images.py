"""The image that gets deployed, and building an unsigned one from a checkout."""

import re
import tempfile
from pathlib import Path
from typing import Annotated, Literal

from packaging.version import Version
from pydantic import BaseModel, ConfigDict, Field

from homing_pigeon.errors import Unavailable, UsageError
from pigeon_deploy import console, programs

Architecture = Literal["amd64", "arm64"]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
VERSION = r"[0-9]+\.[0-9]+\.[0-9]+(?:(?:a|b|rc)[0-9]+)?"
VERSION_FILE = "appliance/homing_pigeon/__init__.py"


class Image(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: str = Field(pattern=f"^{VERSION}$")
    signed: bool
    id: Sha256  # of the image's config, which holds the digest of every layer
    reference: str | None = None  # by digest, in a registry
    archive: Path | None = Field(default=None, exclude=True)  # on this computer; a host that has run it needs none

    def __str__(self) -> str:
        return f"{self.version} ({'signed release' if self.signed else 'UNSIGNED build'}, image {self.id[:12]})"


def refuse_downgrade(version: str, running: str | None) -> None:
    """Raise if `version` is older than the running one. An old release stays validly signed after a security fix."""
    if running and Version(version) < Version(running):
        raise UsageError(
            f"Version {version} is older than {running}, which is running. "
            "If you mean to go back, pass --allow-downgrade."
        )


def find_checkout() -> Path:
    for folder in (Path.cwd(), Path(__file__).parents[2]):
        if (folder / "Containerfile").is_file() and (folder / VERSION_FILE).is_file():
            return folder
    raise UsageError("--build needs the source. Run it from the top folder of a Homing Pigeon checkout.")


def checkout_version() -> str:
    checkout = find_checkout()
    if found := re.search(rf'__version__ = "({VERSION})"', (checkout / VERSION_FILE).read_text()):
        return found[1]
    raise UsageError(f"{checkout / VERSION_FILE} holds no version of the form 1.2.3.")


def require_podman() -> None:
    """Raise unless podman is installed and answers. On macOS it answers only while its virtual machine runs."""
    if (tried := programs.attempt("podman", "info")).returncode:
        raise Unavailable(
            f"--build needs podman, and `podman info` failed: {tried.stderr.strip()[-500:]}\n"
            "On macOS, run `podman machine init` once, and then `podman machine start`."
        )


def build(architecture: Architecture, *, save_in: Path | None) -> Image:
    checkout = find_checkout()
    console.step(f"Building an UNSIGNED image for {architecture} from {checkout}; the first build takes minutes")
    with tempfile.NamedTemporaryFile() as id_file:
        flags = ["--layers", "--format=docker", f"--platform=linux/{architecture}", f"--iidfile={id_file.name}"]
        programs.output("podman", "build", *flags, f"--build-arg=VERSION={checkout_version()}", checkout)
        image_id = Path(id_file.name).read_text().strip().removeprefix("sha256:")
    archive = save_in / "image.tar" if save_in else None
    if archive:
        programs.output("podman", "save", "--output", archive, image_id)
    return Image(version=checkout_version(), signed=False, id=image_id, archive=archive)
