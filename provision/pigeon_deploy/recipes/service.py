"""The image as a systemd service under podman, running either the box or the gateway."""

import hashlib
import json

from pyinfra.context import host
from pyinfra.operations import files

from pigeon_deploy import signatures
from pigeon_deploy.images import Image
from pigeon_deploy.recipes.layout import APPARMOR_FILE, BOX, CONTAINER_USER, GATEWAY, Layout, inspect
from pigeon_deploy.recipes.operations import after, holds, install_missing, template, unless, written
from pigeon_deploy.record import Config

# runc, because with no-new-privileges crun stacks its own AppArmor profile on the container's.
_PACKAGES = {"podman": "podman", "runc": "runc"}


def install(deployment: str, image: Image, config: Config, *, is_rollback: bool = False) -> None:
    """Run the box, with `config` as the seed of the config that it keeps on its volume.

    In a rollback, the image gets back the ledger that it left, if the failed one has migrated that.
    """
    abi = inspect(host, deployment).apparmor_abi
    install_missing(_PACKAGES)
    if abi:
        _allow_sandbox(abi)
    _switch(BOX, deployment, image, config, box_arguments(image.id, apparmor=bool(abi)), is_rollback=is_rollback)


def delete_ledger_copies() -> None:
    """For after an upgrade that works. The copies would keep jobs' texts for longer than the settings allow."""
    unless("Delete the copy of the old ledger", f"[ ! -e {BOX.ledger_copies} ]", f"rm -rf {BOX.ledger_copies}")


def install_gateway(deployment: str, image: Image, config: Config, command: list[str]) -> None:
    install_missing(_PACKAGES)
    _switch(GATEWAY, deployment, image, config, gateway_arguments(image.id, command))


def box_arguments(image_id: str, *, apparmor: bool) -> str:
    """The end of the box's `podman run` line."""
    profile = f" --security-opt apparmor={BOX.name}" if apparmor else ""
    variables = "--env PIGEON_SEED=/etc/pigeon/config.json --env PIGEON_WAIT_ON_BAD_CONFIG=1"
    # With its cgroup writable, runc hands that to the container's user, and the runner can give each job one.
    return f"--security-opt unmask=/proc/* --security-opt unmask=/sys/fs/cgroup{profile} {variables} {image_id}"


def gateway_arguments(image_id: str, command: list[str]) -> str:
    """The end of the gateway's `podman run` line, with the command quoted as systemd wants it."""
    words = (json.dumps(word, ensure_ascii=False).replace("%", "%%").replace("$", "$$") for word in command)
    return f"--no-healthcheck {image_id} {' '.join(words)}"  # the image's health check is the box's


def unit_text(layout: Layout, folder: str, arguments: str) -> str:
    names = {"name": layout.name, "description": f"Homing Pigeon {layout.name.removeprefix('pigeon-')}"}
    return template("container.service", **names, folder=folder, data=layout.data, arguments=arguments)


def switch_script(layout: Layout, folder: str, *, is_rollback: bool) -> str:
    return template(
        "switch.sh",
        name=layout.name,
        repository=layout.repository,
        health=layout.health_command,
        settings=layout.settings,
        data=layout.data,
        copies=layout.ledger_copies,
        user=CONTAINER_USER.partition(":")[0],
        new=folder,
        is_rollback=str(is_rollback).lower(),
        restore_script=template("restore_ledger.py"),
    )


def _switch(
    layout: Layout, deployment: str, image: Image, config: Config, arguments: str, *, is_rollback: bool = False
) -> None:
    """Stage a generation beside the running one, then switch to it. If it is not healthy the host switches back."""
    root, data, unit = layout.settings, layout.data, layout.unit
    settings = json.dumps(config, indent=2, sort_keys=True) + "\n"
    about = json.dumps({"name": deployment, "version": image.version, "image": image.id}) + "\n"
    digest = hashlib.sha256((about + settings + unit_text(layout, "", arguments)).encode()).hexdigest()
    folder = f"{root}/{digest[:16]}"
    # The private parents keep a host user who happens to have the container's uid away from the secrets.
    unless(
        "Make the folders",
        f'[ -d {folder} -a -d {data}/state -a "$(stat -c %a {root})$(stat -c %a {data})" = 700700 ]',
        f"install -d -m 700 {root} {folder} {data} {data}/state && chown {CONTAINER_USER} {data}/state",
    )
    _load(layout, image)
    written("Write the settings", f"{folder}/config.json", settings, mode="600", owner=CONTAINER_USER)
    written("Write the unit", f"{folder}/{unit}", unit_text(layout, folder, arguments))
    written("Note the version", f"{folder}/about.json", about)
    unless(
        "Start it and wait until it is healthy",
        f"[ {root}/good -ef {folder} ] && cmp {folder}/{unit} {layout.unit_file} "
        f"&& systemctl is-enabled {unit} && {layout.health_command}",
        switch_script(layout, folder, is_rollback=is_rollback),
    )


def _allow_sandbox(abi: int) -> None:
    """Load an AppArmor profile that allows mounts and user namespaces, which podman's and Ubuntu's do not."""
    rules = template("apparmor", name=BOX.name, abi=abi, userns="userns," if abi >= 4 else "")
    profile = written("Write the AppArmor profile", APPARMOR_FILE, rules)
    loaded = f"grep -q '^{BOX.name} ' /sys/kernel/security/apparmor/profiles"
    load = f"apparmor_parser --replace --skip-cache {APPARMOR_FILE}"
    after("Reload the AppArmor profile", profile, load)
    unless("Load the AppArmor profile", loaded, load)


def _load(layout: Layout, image: Image) -> None:
    tag = f"{layout.repository}:{image.id}"
    if holds(f"podman image exists {image.id}"):  # perhaps as the box's, on a host that also gets a gateway
        unless("Use the image that is there", f"podman image exists {tag}", f"podman tag {image.id} {tag}")
        return
    if not image.archive:
        return
    upload = f"{layout.data}/image.tar"
    # Not through /tmp, which may be in the memory of a 512 MB machine.
    files.put(src=str(image.archive), dest=upload, add_deploy_dir=False, name="Upload the image", _temp_dir="/var/tmp")
    unless(
        "Check and load the image",
        f"podman image exists {tag}",
        f"echo '{signatures.sha256_of(image.archive)}  {upload}' | sha256sum --check --quiet "
        f"&& podman load --quiet --input {upload} && podman tag {image.id} {tag} && rm {upload}",
    )


def remove(layout: Layout = BOX) -> None:
    """Remove the service, its images, settings and state. podman stays, since other things may use it now."""
    unless(
        "Stop and remove the service",
        f"[ ! -e {layout.unit_file} ]",
        f"systemctl disable --now {layout.unit} && rm {layout.unit_file} && systemctl daemon-reload "
        f"&& {{ systemctl reset-failed {layout.unit} 2>/dev/null || true; }}",
    )
    unless(
        "Remove the images",
        "! command -v podman",
        f"podman rm --force --ignore {layout.name} && podman images --format '{{{{.Repository}}}}:{{{{.Tag}}}}' "
        f"| grep '^{layout.repository}:' | xargs --no-run-if-empty podman rmi",
    )
    if layout is BOX:
        unless(
            "Remove the AppArmor profile",
            f"[ ! -e {APPARMOR_FILE} ]",
            f"apparmor_parser --remove {APPARMOR_FILE}; rm {APPARMOR_FILE}",
        )
    unless(
        "Delete the settings and the state",
        f"[ ! -e {layout.settings} -a ! -e {layout.data} ]",
        f"rm -rf {layout.data} {layout.settings}",
    )
