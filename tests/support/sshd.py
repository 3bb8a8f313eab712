"""A real sshd on loopback, which runs commands on this machine in a given environment. It needs root."""

import shlex
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from pigeon_deploy.ssh import Login, public_key
from tests.support.boxes import wait_for
from tests.support.runners import free_port


def write_script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@contextmanager
def sshd(folder, environment, through=()):
    """Yields a pinned login to it. `through` is a command that runs each command."""
    port, key = free_port(), folder / "key"
    (folder / "authorized_keys").write_text(public_key(key) + "\n")
    known_host = f"[127.0.0.1]:{port} {public_key(folder / 'host_key')}"
    start = shlex.join([*map(str, through), "env", *(f"{name}={value}" for name, value in environment.items())])
    (folder / "shell").write_text(f'cd {folder} && exec {start} sh -c "$SSH_ORIGINAL_COMMAND"\n')
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nAuthorizedKeysFile {folder}/authorized_keys\n"
        f"PidFile none\nStrictModes no\nUsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        f"KexAlgorithms curve25519-sha256@libssh.org\nLogLevel ERROR\nForceCommand exec sh {folder}/shell\n"
    )
    Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen(["/usr/sbin/sshd", "-D", "-e", "-f", folder / "sshd_config"]) as server:
        try:
            with socket.socket() as probe:
                wait_for(lambda: not probe.connect_ex(("127.0.0.1", port)), "sshd")
            yield Login(host="127.0.0.1", user="root", port=port, key=key, known_host=known_host)
        finally:
            server.terminate()
