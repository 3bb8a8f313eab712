"""Privately signed releases of real images, for the machine."""

import json
import subprocess
import tarfile

import trustme

from tests.support.images import CHECKOUT, appliance_image, build_flags, podman
from tests.support.signing import PrivateSigstore

RELEASED_COMMIT = "d8cc1b7785ab3de8f54e8bbcf3dd04c2454d3d9f"  # 1.0.0
_RELEASED = "localhost/pigeon-test-released"


class Publisher:
    """Its images trust the authorities in `ca_file`: the mail server's, and `site_authority` for a gateway."""

    def __init__(self, folder, machine, mail_ca_file):
        self._folder, self._machine = folder, machine
        self.site_authority, self.ca_file = trustme.CA(), folder / "ca.pem"
        self.ca_file.write_bytes(mail_ca_file.read_bytes() + self.site_authority.cert_pem.bytes())

    def released(self):
        """The checkout of release 1.0.0, and an image with its runner and scripts.

        The system and the libraries below them are today's, since loading another set would take minutes.
        """
        (checkout := self._folder / "released").mkdir(exist_ok=True)
        files = subprocess.run(["git", "archive", RELEASED_COMMIT], cwd=CHECKOUT, capture_output=True, check=True)
        subprocess.run(["tar", "x"], cwd=checkout, input=files.stdout, check=True)
        podman("build", *build_flags(), "--format=docker", "--target=runner", f"--tag={_RELEASED}:runner", checkout)
        (checkout / "Containerfile.today").write_text(
            f"FROM {appliance_image()}\nUSER 0\nRUN rm -r /opt/pigeon/lib/*/site-packages/homing_pigeon*\n"
            f"COPY --from={_RELEASED}:runner /layer /\nUSER 10001:10001\n"
        )
        recipe = f"--file={checkout}/Containerfile.today"
        podman("build", *build_flags(), "--format=docker", recipe, f"--tag={_RELEASED}", checkout)
        return checkout, _RELEASED

    def release(self, version, image=None, programs=None):
        """The flags that deploy `image`, or the working tree's, with these scripts put into its /usr/local/bin."""
        archive = self.archive(version, image, programs)
        sigstore = PrivateSigstore(archive.parent)  # a new one each time, since one can sign for only an hour
        return sigstore.release(archive.parent / "release", version, {"amd64": archive})

    def archive(self, name, image=None, programs=None):
        """An image's archive. The layers that root's podman on the machine has are left empty, which saves minutes."""
        folder = self._folder / f"{name}-{len(list(self._folder.iterdir()))}"
        (files := folder / "context/files").mkdir(parents=True)
        (files / "ca.pem").write_bytes(self.ca_file.read_bytes())
        for program, text in (programs or {}).items():
            (path := files / "usr/local/bin" / program).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o755)
        recipe = f"FROM {image or appliance_image()}\nCOPY files /\nENV SSL_CERT_FILE=/ca.pem\nLABEL test={name}\n"
        recipe += "HEALTHCHECK NONE\n"  # a check each minute would take much of the emulated processor
        (files.parent / "Containerfile").write_text(recipe)
        built = podman("build", "--quiet", "--pull=never", "--layers=false", "--format=docker", files.parent)
        podman("save", "--output", folder / "whole.tar", image_id := built.stdout.split()[-1])
        podman("rmi", "--no-prune", image_id)
        _empty_layers(folder / "whole.tar", folder / "image.tar", self._keep_layers())
        (folder / "whole.tar").unlink()
        return folder / "image.tar"

    def keep_images(self):
        """Give each image on the machine a second name, so that its layers outlast the deployment."""
        self._machine.run("for id in $(podman images --quiet); do podman tag $id localhost/kept:$id; done")

    def _keep_layers(self):
        self.keep_images()
        listed = self._machine.run("podman images --quiet | xargs --no-run-if-empty podman image inspect")
        return {layer for image in json.loads(listed or "[]") for layer in image["RootFS"]["Layers"]}


def _empty_layers(source, target, layers):
    with tarfile.open(source) as whole, tarfile.open(target, "w") as thin:
        for member in whole:
            if f"sha256:{member.name.removesuffix('.tar')}" in layers:
                member.size = 0
            thin.addfile(member, whole.extractfile(member) if member.isfile() else None)
