"""One machine serves all these tests. Each module leaves no runner on it.

Where a module's tests are the steps of one story, each needs those before it, because a step takes minutes.
"""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.virtual_machine import VirtualMachine, build_disk
from tests.vm.owner import OwnersComputer
from tests.vm.releases import Publisher


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    kept = os.environ.get("VM_CACHE")
    cache = Path(kept).resolve() if kept else tmp_path_factory.mktemp("vm")
    try:
        with VirtualMachine(build_disk(cache)) as running:
            yield running
    finally:
        if not kept:
            shutil.rmtree(cache)


@pytest.fixture(scope="session")
def product(machine):
    """The working tree is installed for the machine's own Python."""
    machine.install_product()


@pytest.fixture(scope="session")
def user(machine):
    """The name of an ordinary user, who has no sudo."""
    machine.add_user("owner")
    machine.run("usermod -aG systemd-journal owner")
    return "owner"


@pytest.fixture(scope="session")
def admin(machine):
    """The words that name the machine to `pigeon-deploy`, as a user who has sudo."""
    machine.add_user("admin")
    machine.write("/etc/sudoers.d/admin", "admin ALL=NOPASSWD: ALL\n")
    return [f"admin@127.0.0.1:{machine.port}", "--ssh-key", machine.key]


@pytest.fixture(scope="session")
def mail_server(machine, dovecot):
    """Dovecot and its relay, on the machine's loopback as on ours. The machine trusts their authority."""
    machine.forward(dovecot.imap_port, dovecot.smtp_port)
    machine.run("cat >>/etc/ssl/certs/ca-certificates.crt", stdin=dovecot.ca_file.read_bytes())
    return dovecot


@pytest.fixture(scope="session")
def publisher(machine, mail_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    yield Publisher(folder, machine, mail_server.ca_file)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def mailbox(mail_server):
    return mail_server.fresh_mailbox()


@pytest.fixture(scope="module")
def computer(publisher, mailbox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("computer")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(publisher.ca_file))
        yield OwnersComputer(folder, mailbox)
    shutil.rmtree(folder)
