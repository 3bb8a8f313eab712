"""The machine as a rented server, which Hetzner's fake hands out, and as a host whose sudo wants a password."""

import re
from contextlib import closing

from pigeon_deploy import console
from pigeon_deploy.recipes import hardening, service
from pigeon_deploy.recipes.session import connect
from pigeon_deploy.ssh import Login
from tests.support.clouds.hetzner import FakeHetzner
from tests.support.mail import PASSWORD
from tests.support.stand_in_image import WITHOUT_MAIL, stand_in_checkout
from tests.vm.marks import IN_THE_MACHINE

pytestmark = IN_THE_MACHINE


def test_a_rented_server_is_hardened_pinned_and_given_a_build(machine, computer, tmp_path):
    nearby = f"from pigeon_deploy.providers import rented; rented.SSH_PORT = {machine.port}"
    words = ("hetzner", "--mailbox", "a@gmail.com", "--build", "--yes")
    how = {"setup": f"{nearby}; {WITHOUT_MAIL}", "cwd": stand_in_checkout(tmp_path)}
    with closing(FakeHetzner()) as cloud:
        cloud.on_create = lambda key: machine.run(f"echo '{key}' >>.ssh/authorized_keys")
        computer.environment |= cloud.environment | {"HCLOUD_TOKEN": cloud.token, "PIGEON_MAILBOX_PASSWORD": PASSWORD}
        assert "3.0.0 (UNSIGNED build" in computer.deploy(*words, **how)
        assert "passwordauthentication no" in machine.run("sshd -T")
        assert re.search(r"policy drop;.*tcp dport 22 accept", machine.run("nft list table inet pigeon"), re.S)
        assert 'Unattended-Upgrade "1"' in machine.run("apt-config dump")
        steps = [line for line in computer.deploy(*words, **how).splitlines() if line.startswith("==>")]
        assert len(steps) == 1 and "Building" in steps[0]

        machine.run("rm /etc/ssh/ssh_host_*; ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key")
        machine.run("systemctl restart ssh")
        assert "does not show the pinned host key" in computer.deploy("status", code=1)
        assert "verification failed" in computer.deploy("logs", code=255)
        computer.deploy("destroy", "--yes", **how)
        assert not cloud.machines()


def test_a_sudo_password_is_asked_for_once_and_leaves_no_trace(machine, monkeypatch):
    """This also clears the rented server, which the fake could not take away."""
    password, asked = "it's $" + "mine", []
    machine.add_user("careful")
    machine.run("echo 'careful ALL=ALL' >/etc/sudoers.d/careful; chpasswd", stdin=f"careful:{password}\n".encode())
    monkeypatch.setattr(console, "ask", lambda question, **_: asked.append(question) or password)
    login = Login(host="127.0.0.1", user="careful", port=machine.port, key=machine.key).pinned()
    for recipe, hardened in ((hardening.harden, True), (service.remove, True), (hardening.undo, False)):
        with connect(login) as session:
            session.apply(recipe)
            assert session.inspect("pigeon").hardened == hardened
    assert len(asked) == 1 and machine.run("find /tmp /var/tmp -name 'pyinfra*'; nft list ruleset") == ""
