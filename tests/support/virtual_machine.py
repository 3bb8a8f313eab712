"""A Debian virtual machine under software emulation, for tests that need systemd, cgroup v2 or a reboot.

It can reach no network, and its disk forgets every write when it stops. Building the disk takes minutes and needs root.
Set PIGEON_VM_CACHE to a folder to keep the disk between runs.
"""

import shutil
import subprocess
from pathlib import Path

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
