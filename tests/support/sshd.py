"""A real sshd on loopback, which runs commands on this machine in a given environment. It needs root."""

import shlex
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from pigeon_deploy.ssh import Login, public_key
from tests.support.boxes import wait_for
from tests.support.runners import free_port


@contextmanager
def sshd(folder, environment):
    """Yields a pinned login to it."""
    port, key = free_port(), folder / "key"
    (folder / "authorized_keys").write_text(public_key(key) + "\n")
    known_host = f"[127.0.0.1]:{port} {public_key(folder / 'host_key')}"
    variables = shlex.join(f"{name}={value}" for name, value in environment.items())
    (folder / "shell").write_text(f'cd {folder} && exec env {variables} sh -c "$SSH_ORIGINAL_COMMAND"\n')
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nAuthorizedKeysFile {folder}/authorized_keys\n"
        f"PidFile none\nStrictModes no\nUsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        f"KexAlgorithms curve25519-sha256\nLogLevel ERROR\nForceCommand exec sh {folder}/shell\n"
    )
    Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen(["/usr/sbin/sshd", "-D", "-e", "-f", folder / "sshd_config"]) as server:
        try:
            with socket.socket() as probe:
                wait_for(lambda: not probe.connect_ex(("127.0.0.1", port)), "sshd")
            yield Login(host="127.0.0.1", user="root", port=port, key=key, known_host=known_host)
        finally:
            server.terminate()
