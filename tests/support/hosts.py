"""A Debian host with real systemd, sshd and podman, in a container, reached on a loopback port."""

import functools
import subprocess
import tempfile
from pathlib import Path

from pigeon_deploy.ssh import public_key
from tests.support.boxes import wait_for
from tests.support.images import base_image, building, podman, podman_env
from tests.support.runners import free_port

IMAGE = "localhost/pigeon-test-host:latest"
_CONTAINERFILE = """\
FROM {base}
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \\
        systemd systemd-sysv dbus openssh-server sudo nftables podman runc unattended-upgrades \\
    && rm -rf /var/lib/apt/lists/* \\
    && systemctl mask systemd-sysctl systemd-binfmt getty.target apt-daily.timer apt-daily-upgrade.timer \\
        unattended-upgrades \\
    && useradd --create-home --password '*' owner && echo 'owner ALL=NOPASSWD: ALL' >/etc/sudoers.d/owner
"""
# podman inside needs to write to the container's own cgroups. The machine's sysctls stay out of its reach.
_BOOT = 'for folder in /sys/fs/cgroup/*/; do mount -o remount,bind,rw "$folder"; done; exec /sbin/init'


@functools.cache
def host_image():
    base = base_image()
    with building("host"), tempfile.TemporaryDirectory() as folder:
        Path(folder, "Containerfile").write_text(_CONTAINERFILE.format(base=base))
        podman("build", "--layers", "--pull=never", "--network=host", "--tag", IMAGE, folder)
    return IMAGE


class SystemdHost:
    """Both root and `owner`, who has sudo, log in with `key`."""

    def __init__(self, folder):
        self.port, self.key, self._forwarder = free_port(), folder / "key", None
        self._known_hosts = folder / f"known_hosts_{self.port}"

    def __enter__(self):
        self._id = podman(
            *("run", "--detach", "--systemd=false", "--cgroupns=private", "--tmpfs=/run", "--tmpfs=/run/lock"),
            *(
                "--network=slirp4netns",
                f"--publish=127.0.0.1:{self.port}:22",
                "--cap-add=NET_ADMIN,SYS_ADMIN,SYS_PTRACE",
            ),
            *(
                "--volume=/var/lib/containers",
                f"--volume={podman_env()['CONTAINERS_CONF']}:/etc/containers/containers.conf:ro",
            ),
            *(host_image(), "sh", "-c", _BOOT),
        ).stdout.strip()
        for user in ("root", "owner"):
            self.authorize(public_key(self.key), user)
        wait_for(lambda: not subprocess.run([*self._ssh(), "true"], capture_output=True).returncode, "sshd", 90)
        return self

    def __exit__(self, *_):
        if self._forwarder:
            self._forwarder.terminate()
            self._forwarder.wait()
        podman("rm", "--force", "--volumes", "--time=0", self._id)

    def _ssh(self, *flags):
        trust = [f"-oUserKnownHostsFile={self._known_hosts}", "-oStrictHostKeyChecking=accept-new", "-oBatchMode=yes"]
        return ["ssh", "-F", "none", *trust, "-i", self.key, "-p", str(self.port), *flags, "root@127.0.0.1"]

    def run(self, script):
        return podman("exec", "--interactive", self._id, "sh", "-e", stdin=script).stdout.strip()

    def authorize(self, key, user="root"):
        self.run(f"mkdir -p ~{user}/.ssh; echo '{key}' >>~{user}/.ssh/authorized_keys")

    def forward(self, *ports):
        """Make these loopback ports of this machine appear on the host's loopback."""
        flags = [f"-R{port}:127.0.0.1:{port}" for port in ports]
        command = [*self._ssh(*flags, "-oExitOnForwardFailure=yes"), "echo ready; exec cat"]
        self._forwarder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._forwarder.stdout.readline() == b"ready\n"

    def drop_logins(self, user):
        theirs = f"find /proc -maxdepth 1 -user {user} -printf '%f '"
        self.run(f"for process in $({theirs}); do kill -9 $process || true; done")

    def footprint(self):
        """Every file that a deploy might leave, and what podman, systemd and the firewall hold."""
        return self.run(
            "find /etc /var/lib /var/tmp /tmp /home /opt /usr/local -xdev -not -path '/var/lib/containers/*' "
            "-not -path '/var/lib/systemd/*' -not -path '/etc/cni*' -not -name 'systemd-private-*' "
            "-not -path '/var/lib/pigeon-appliance/state/*' | sort\n"
            "podman images --all --quiet; podman ps --all --quiet; podman volume ls --quiet\n"
            "systemctl list-units --all --plain --no-legend 'pigeon*'; nft list ruleset"
        ).splitlines()
