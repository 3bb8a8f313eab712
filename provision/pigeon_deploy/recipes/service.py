"""The appliance as a systemd service under podman."""

import hashlib
import json

from pyinfra.context import host
from pyinfra.operations import files

from pigeon_deploy import signatures
from pigeon_deploy.images import Image
from pigeon_deploy.recipes import layout
from pigeon_deploy.recipes.layout import (
    APPARMOR_FILE,
    CONTAINER_USER,
    DATA,
    NAME,
    REPOSITORY,
    SETTINGS,
    UNIT,
    UNIT_FILE,
)
from pigeon_deploy.recipes.operations import after, holds, install_missing, template, unless, written
from pigeon_deploy.record import Config


def install(deployment: str, image: Image, config: Config) -> None:
    """Stage a generation beside the running one, then switch to it. If it is not healthy the host switches back."""
    machine = layout.inspect(host, deployment)
    # runc, because with no-new-privileges crun stacks its own AppArmor profile on the container's.
    install_missing({"podman": "podman", "runc": "runc"})
    if machine.apparmor_abi:
        _allow_sandbox(machine.apparmor_abi)

    settings = json.dumps(config, indent=2, sort_keys=True) + "\n"
    confinement = f"--security-opt apparmor={NAME}" if machine.apparmor_abi else ""

    def unit(folder: str) -> str:
        return template(UNIT, name=NAME, folder=folder, data=DATA, image=image.id, confinement=confinement)

    about = json.dumps({"name": deployment, "version": image.version, "image": image.id}) + "\n"
    folder = f"{SETTINGS}/{hashlib.sha256((about + settings + unit('')).encode()).hexdigest()[:16]}"
    # The private parents keep a host user who happens to have the container's uid away from the secrets.
    unless(
        "Make the folders",
        f'[ -d {folder} -a -d {DATA}/state -a "$(stat -c %a {SETTINGS})$(stat -c %a {DATA})" = 700700 ]',
        f"install -d -m 700 {SETTINGS} {folder} {DATA} {DATA}/state && chown {CONTAINER_USER} {DATA}/state",
    )
    _load(image)
    written("Write the settings", f"{folder}/config.json", settings, mode="600", owner=CONTAINER_USER)
    written("Write the unit", f"{folder}/{UNIT}", unit(folder))
    written("Note the version", f"{folder}/about.json", about)
    unless(
        "Start it and wait until it is healthy",
        f"[ {SETTINGS}/good -ef {folder} ] && cmp {folder}/{UNIT} {UNIT_FILE} "
        f"&& systemctl is-enabled {UNIT} && {layout.HEALTH_COMMAND}",
        template("switch.sh", name=NAME, settings=SETTINGS, new=folder, repository=REPOSITORY),
    )


def _allow_sandbox(abi: int) -> None:
    """podman's own profile forbids mounts, and Ubuntu forbids user namespaces to programs without a profile."""
    rules = template("apparmor", name=NAME, abi=abi, userns="userns," if abi >= 4 else "")
    profile = written("Write the AppArmor profile", APPARMOR_FILE, rules)
    loaded = f"grep -q '^{NAME} ' /sys/kernel/security/apparmor/profiles"
    load = f"apparmor_parser --replace --skip-cache {APPARMOR_FILE}"
    after("Reload the AppArmor profile", profile, load)
    unless("Load the AppArmor profile", loaded, load)


def _load(image: Image) -> None:
    tag = f"{REPOSITORY}:{image.id}"
    if holds(f"podman image exists {tag}") or not image.archive:
        return
    upload = f"{DATA}/image.tar"
    # Not through /tmp, which may be in the memory of a 512 MB machine.
    files.put(src=str(image.archive), dest=upload, add_deploy_dir=False, name="Upload the image", _temp_dir="/var/tmp")
    unless(
        "Check and load the image",
        f"podman image exists {tag}",
        f"echo '{signatures.sha256_of(image.archive)}  {upload}' | sha256sum --check --quiet "
        f"&& podman load --quiet --input {upload} && podman tag {image.id} {tag} && rm {upload}",
    )


def remove() -> None:
    """Leaves podman itself, which other things may have come to use."""
    unless(
        "Stop and remove the service",
        f"[ ! -e {UNIT_FILE} ]",
        f"systemctl disable --now {UNIT} && rm {UNIT_FILE} && systemctl daemon-reload "
        f"&& {{ systemctl reset-failed {UNIT} 2>/dev/null || true; }}",
    )
    unless(
        "Remove the images",
        "! command -v podman",
        f"podman rm --force --ignore {NAME} && podman images --format '{{{{.Repository}}}}:{{{{.Tag}}}}' "
        f"| grep '^{REPOSITORY}:' | xargs --no-run-if-empty podman rmi",
    )
    unless(
        "Remove the AppArmor profile",
        f"[ ! -e {APPARMOR_FILE} ]",
        f"apparmor_parser --remove {APPARMOR_FILE}; rm {APPARMOR_FILE}",
    )
    unless("Delete the settings and the state", f"[ ! -e {SETTINGS} -a ! -e {DATA} ]", f"rm -rf {DATA} {SETTINGS}")
