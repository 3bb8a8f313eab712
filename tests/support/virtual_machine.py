"""A Debian virtual machine under software emulation, for tests that need systemd, cgroup v2, a reboot or a power cut.

It can reach no network. It runs on a copy of a disk whose building takes minutes and needs root; the `machine` fixture
keeps that disk between runs in the folder that VM_CACHE names, if that is set.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from tests.support.boxes import wait_for
from tests.support.runners import free_port

ROOT = Path(__file__).parents[2]
PROGRAMS = ("mmdebstrap", "mke2fs", "qemu-system-x86_64", "ssh")  # for `pytest.mark.needs`
PYTHON = "3.13"
MEMORY_MIB = 1536
PATIENCE_SEC = 900  # for anything that takes a real machine a few seconds
SECOND_DISK = "/dev/vdb"
PACKAGES = (
    "systemd,systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,openssh-server,linux-image-cloud-amd64,"
    "python3,bubblewrap,podman,crun,runc,uidmap,apparmor,procps,sudo,nftables,unattended-upgrades,ca-certificates,"
    "iproute2"
)
# The machine's only source of packages is a folder that holds Caddy, so that a deploy can really install it.
_FINISH = """
apt-get update
mkdir /srv/packages; cd /srv/packages
apt-get install --yes --download-only --no-install-recommends -o Dir::Cache::archives=/srv/packages caddy
for file in *.deb; do
    dpkg-deb --field $file
    printf 'Filename: ./%s\\nSize: %s\\nSHA256: %.64s\\n\\n' $file $(stat -c %s $file) "$(sha256sum <$file)"
done >Packages
echo 'deb [trusted=yes] file:/srv/packages ./' >/etc/apt/sources.list
rm -rf /var/lib/apt/lists/*
echo guest >/etc/hostname
echo '127.0.0.1 localhost guest pigeon.localhost' >/etc/hosts
printf '[Match]\\nName=e*\\n[Network]\\nDHCP=ipv4\\n' >/etc/systemd/network/dhcp.network
systemctl enable systemd-networkd
systemctl mask apt-daily.timer apt-daily-upgrade.timer unattended-upgrades getty.target
mkdir -p /var/lib/systemd/linger /root/.ssh
touch /var/lib/systemd/linger/root  # or each login would start root's own systemd anew
"""


def build_disk(cache: Path) -> Path:
    """The folder in `cache` with a kernel, a disk and the SSH key that opens it. It is built if it is missing."""
    folder = cache / hashlib.sha256((PACKAGES + _FINISH).encode()).hexdigest()[:12]
    if (folder / "disk.raw").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    root = folder / "root"
    flags = ["--variant=minbase", "--dpkgopt=force-unsafe-io", f"--include={PACKAGES}"]
    subprocess.run(["mmdebstrap", *flags, "trixie", root], check=True)
    subprocess.run(["chroot", root, "sh", "-ec", _FINISH], check=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    shutil.copy(folder / "key.pub", root / "root/.ssh/authorized_keys")
    shutil.copy(next(root.glob("boot/vmlinuz-*")), folder / "vmlinuz")
    shutil.copy(next(root.glob("boot/initrd.img-*")), folder / "initrd")
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk.part", "8G"], check=True)
    (folder / "disk.part").rename(folder / "disk.raw")
    shutil.rmtree(root)
    return folder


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
    """Runs during a `with` block, on a copy of the disk in `folder`, and with an empty second disk."""

    def __init__(self, folder: Path):
        self.folder, self.key = folder, folder / "key"
        self.port, self.https_port = free_port(), free_port()  # here, for its ports 22 and 443
        self._qemu, self._forwarded = None, []

    def __enter__(self):
        self._scratch = Path(tempfile.mkdtemp(prefix="pigeon-vm-"))
        try:
            subprocess.run(["cp", "--sparse=always", self.folder / "disk.raw", self._scratch], check=True)
            subprocess.run(["mke2fs", "-q", "-t", "ext4", self._scratch / "second.raw", "16M"], check=True)
            self.power_on()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._qemu:
            self.cut_power()
        shutil.rmtree(self._scratch, ignore_errors=True)  # ssh removes its own sockets meanwhile

    def power_on(self):
        ports = f"hostfwd=tcp:127.0.0.1:{self.port}-:22,hostfwd=tcp:127.0.0.1:{self.https_port}-:443"
        disk = "format=raw,if=virtio,cache=unsafe"  # this computer stays on, so its own cache is as good as a disk
        command = [
            *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "Westmere", "-m", str(MEMORY_MIB), "-nographic"),
            *("-no-reboot", "-kernel", self.folder / "vmlinuz", "-initrd", self.folder / "initrd"),
            *("-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off systemd.default_timeout_start_sec=600"),
            *("-drive", f"file={self._scratch}/disk.raw,{disk}", "-drive", f"file={self._scratch}/second.raw,{disk}"),
            *("-nic", f"user,model=virtio-net-pci,restrict=on,{ports}", "-device", "virtio-rng-pci"),
        ]
        with (self.folder / "console.log").open("w") as log:
            self._qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        wait_for(self._answers, f"SSH; see {self.folder}/console.log", PATIENCE_SEC)
        self._forward(self._forwarded)

    def cut_power(self):
        """Whatever the machine's kernel has not written to its disks is lost."""
        self._qemu.kill()
        self._qemu.wait()

    def reboot(self):
        self.attempt("systemctl reboot")
        self._qemu.wait(PATIENCE_SEC)
        self.power_on()

    def forward(self, *ports):
        """Make these loopback ports of this computer appear on the machine's loopback, now and after each boot."""
        self._forward(ports)
        self._forwarded += ports

    def _forward(self, ports):
        for port in ports:
            subprocess.run(self._ssh("root", "-Oforward", f"-R127.0.0.1:{port}:127.0.0.1:{port}"), check=True)

    def _ssh(self, user, *flags):
        options = {
            "BatchMode": "yes",
            "ConnectTimeout": 60,
            "ControlMaster": "auto",  # a login takes seconds under emulation
            "ControlPath": self._scratch / "%r",
            "ControlPersist": "yes",  # until the machine stops
            "IdentitiesOnly": "yes",
            "KexAlgorithms": "curve25519-sha256",
            "LogLevel": "ERROR",
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": os.devnull,
        }
        settings = [f"-o{name}={value}" for name, value in options.items()]
        return ["ssh", "-F", "none", "-i", self.key, "-p", str(self.port), *settings, *flags, f"{user}@127.0.0.1"]

    def attempt(self, script, user="root", stdin=b""):
        return subprocess.run([*self._ssh(user), script], input=stdin, capture_output=True, timeout=2 * PATIENCE_SEC)

    def wait_until(self, script, user="root"):
        """Repeat a shell script until it succeeds, with pauses that leave the one processor to others."""
        deadline = time.monotonic() + PATIENCE_SEC
        while (done := self.attempt(script, user)).returncode:
            assert time.monotonic() < deadline, f"{script}\n{done.stdout}{done.stderr}"
            time.sleep(5)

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
        # Only root can store the compiled modules.
        self.run("python3 -c 'import homing_pigeon.cli.service, homing_pigeon.runner.start, homing_pigeon.sender'")

    def _answers(self):
        assert self._qemu.poll() is None, (self.folder / "console.log").read_text()
        time.sleep(2)
        return self.attempt("true").returncode == 0
