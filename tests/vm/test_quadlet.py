"""The Quadlet unit, installed as docs/appliance.md says, by root and by an ordinary user."""

import json

import pytest

from homing_pigeon.config.file import write_config
from homing_pigeon.config.secrets import new_secret
from tests.support.mail import PASSWORD
from tests.support.virtual_machine import ROOT
from tests.vm.marks import IN_THE_MACHINE

pytestmark = IN_THE_MACHINE

IMAGE = "localhost/homing-pigeon"
MIB = 1024**2


@pytest.fixture(scope="module")
def image(machine, publisher, user):
    loaded = machine.run("podman load --quiet", stdin=publisher.archive("quadlet").read_bytes())
    machine.run(f"podman tag {loaded.split()[-1]} {IMAGE}")


def unit_for(mailbox, rootless):
    """The unit, with the additions that let it reach our mail server, and a limit that needs a cgroup."""
    settings = {name: value for name, value in mailbox.settings.items() if name.endswith(("_host", "_port"))}
    if not rootless:  # on the host's network, which our mail server needs, rootless podman hands over no cgroup
        settings["security__confinement__max_job_memory_bytes"] = 100 * MIB
    added = ["Network=host", *(f"Environment=PIGEON_{name.upper()}={value}" for name, value in settings.items())]
    added += [] if rootless else ["PodmanArgs=--security-opt apparmor=unconfined"]
    unit = (ROOT / "appliance/image/pigeon.container").read_text().replace("you@gmail.com", mailbox.address)
    return unit.replace("[Container]", "\n".join(["[Container]", *added]))


@pytest.mark.parametrize("rootless", [False, True], ids=["root", "rootless"])
def test_the_unit_runs_jobs_within_their_limits_and_restarts(machine, image, user, computer, mailbox, rootless):
    who, systemctl = (user, "systemctl --user") if rootless else ("root", "systemctl")
    unit_file = f"{'.config' if rootless else '/etc'}/containers/systemd/pigeon.container"
    if rootless:
        machine.run(f"podman save --output /var/tmp/image.tar {IMAGE}; chmod 644 /var/tmp/image.tar")
        machine.run("podman load --quiet --input /var/tmp/image.tar", user)
        machine.run("rm /var/tmp/image.tar")
    secret = new_secret()
    write_config(sender := computer.folder / f"{who}.json", mailbox.settings | {"shared_secret": secret})
    for name, value in {"pigeon-signing": secret, "pigeon-mailbox": PASSWORD}.items():
        machine.run(f"podman secret create {name} -", who, value.encode())
    machine.write(unit_file, unit_for(mailbox, rootless), who)
    try:
        machine.run(f"{systemctl} daemon-reload; {systemctl} start pigeon", who)
        machine.wait_until(f"podman logs pigeon 2>&1 | grep 'ready on' || ! {systemctl} is-active pigeon", who)
        machine.run(f"{systemctl} is-active pigeon || {systemctl} status pigeon", who)
        assert "pigeon.service" in machine.run(f"{systemctl} show --value -p Wants default.target", who)
        assert computer.run_job("echo kept >note", sender, workspace="notes").ok
        if not rootless:
            greedy = computer.run_job("dd if=/dev/zero of=/dev/null bs=200M count=1", sender)
            assert "max_job_memory_bytes" in greedy.members["reason"], json.dumps(greedy.members)

        machine.run("podman kill pigeon", who)
        assert computer.run_job("cat note", sender, workspace="notes").stdout == "kept\n"
    finally:
        machine.run(f"{systemctl} stop pigeon; rm {unit_file}; {systemctl} daemon-reload", who)
        machine.run("podman secret rm --all; podman volume rm --all", who)
