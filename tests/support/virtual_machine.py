"""A Debian virtual machine under software emulation, for tests that need systemd, cgroup v2 or a reboot.

It can reach no network, and its disk forgets every write when it stops. Building the disk takes minutes and needs root.
The `machine` fixture keeps the disk between runs in the folder that VM_CACHE names, if that is set.
"""

import os
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

from tests.support.boxes import wait_for
from tests.support.runners import free_port

ROOT = Path(__file__).parents[2]
PROGRAMS = ("mmdebstrap", "mke2fs", "qemu-system-x86_64", "ssh")  # for `pytest.mark.needs`
PYTHON = "3.13"
MEMORY_MIB = 1536
PACKAGES = (
    "systemd,systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,openssh-server,linux-image-cloud-amd64,"
    "python3,bubblewrap,podman,runc,apparmor,procps"
)


def build_disk(folder: Path):
    """Put a kernel, a disk and the SSH key that opens it into `folder`, unless they are there."""
    if (folder / "disk.raw").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    root = folder / "root"
    subprocess.run(["mmdebstrap", "--variant=minbase", f"--include={PACKAGES}", "trixie", root], check=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    (root / "root/.ssh").mkdir(mode=0o700, exist_ok=True)
    shutil.copy(folder / "key.pub", root / "root/.ssh/authorized_keys")
    (root / "etc/systemd/network/dhcp.network").write_text("[Match]\nName=e*\n[Network]\nDHCP=yes\n")
    wanted = root / "etc/systemd/system/multi-user.target.wants/systemd-networkd.service"
    wanted.symlink_to("/usr/lib/systemd/system/systemd-networkd.service")
    shutil.copy(next(root.glob("boot/vmlinuz-*")), folder / "vmlinuz")
    shutil.copy(next(root.glob("boot/initrd.img-*")), folder / "initrd")
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk.part", "4G"], check=True)
    (folder / "disk.part").rename(folder / "disk.raw")
    shutil.rmtree(root)


def pack_product(folder: Path) -> Path:
    """An archive of the source, with the runner's libraries as built for the machine's Python."""
    libraries, archive = folder / "libraries", folder / "product.tar"
    if not libraries.exists():
        needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        platforms = [f"--platform=manylinux{tag}_x86_64" for tag in ("2014", "_2_28", "_2_34")]
        target = [f"--target={libraries}", f"--python-version={PYTHON}", "--only-binary=:all:", "--no-compile"]
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *target, *platforms, *needed], check=True)
    sources = ["-C", libraries, ".", "-C", ROOT / "appliance", "homing_pigeon"]
    subprocess.run(["tar", "cf", archive, "--exclude=__pycache__", *sources], check=True)
    return archive


class VirtualMachine:
    """Runs during a `with` block, from the disk in `folder`."""

    def __init__(self, folder: Path):
        self.folder, self.port = folder, free_port()

    def __enter__(self):
        folder = self.folder
        command = [
            *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", str(MEMORY_MIB), "-nographic"),
            *("-kernel", folder / "vmlinuz", "-initrd", folder / "initrd"),
            *("-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off"),
            *("-drive", f"file={folder}/disk.raw,format=raw,if=virtio,snapshot=on"),
            *("-nic", f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{self.port}-:22"),
        ]
        with (folder / "console.log").open("w") as log:
            self._qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            wait_for(self._answers, f"SSH; see {folder}/console.log", timeout=600)
            self.run("loginctl enable-linger root")  # or each command would start root's own systemd anew
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._qemu.kill()
        self._qemu.wait()

    def attempt(self, script, user="root", stdin=b"", timeout=900):
        options = {
            "BatchMode": "yes",
            "ConnectTimeout": 60,
            "ControlMaster": "auto",  # a login takes seconds under emulation
            "ControlPath": self.folder / "%r-%p",
            "ControlPersist": 300,
            "IdentitiesOnly": "yes",
            "LogLevel": "ERROR",
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": os.devnull,
        }
        ssh = ["ssh", "-F", "none", "-i", self.folder / "key", "-p", str(self.port)]
        ssh += [f"-o{name}={value}" for name, value in options.items()]
        return subprocess.run([*ssh, f"{user}@127.0.0.1", script], input=stdin, capture_output=True, timeout=timeout)

    def run(self, script, user="root", stdin=b""):
        """The output of a shell script that must succeed."""
        done = self.attempt(f"set -e\n{script}", user, stdin)
        assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
        return done.stdout.decode()

    def write(self, path, text, user="root"):
        self.run(f"mkdir -p $(dirname {path}); cat > {path}", user, text.encode())

    def add_user(self, name):
        """An ordinary user, whom the same key lets in, and whose own systemd runs without a login."""
        self.run(
            f"useradd -m {name}; cp -r /root/.ssh /home/{name}; chown -R {name} /home/{name}\n"
            f"loginctl enable-linger {name}"
        )

    def install_product(self):
        """Install the working tree for the system's Python, with `pigeon` on the PATH."""
        site = f"/usr/local/lib/python{PYTHON}/dist-packages"
        self.run(f"mkdir -p {site}; tar x --no-same-owner -C {site}", stdin=pack_product(self.folder).read_bytes())
        self.write("/usr/local/bin/pigeon", '#!/bin/sh\nexec /usr/bin/python3 -m homing_pigeon "$@"\n')
        self.run("chmod 755 /usr/local/bin/pigeon")

    def _answers(self):
        assert self._qemu.poll() is None, (self.folder / "console.log").read_text()
        time.sleep(2)
        return self.attempt("true").returncode == 0
