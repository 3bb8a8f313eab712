"""An arm64 virtual machine with podman, under software emulation and with no network.

QEMU's user-mode emulator does not apply a program's seccomp filter, so trying the filter takes an arm64 kernel.
The machine's packages are only unpacked, and its init is a short script, so that it is built and booted quickly.
"""

import base64
import json
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.boxes import wait_for

PACKAGES = "linux-image-cloud-arm64,podman,crun,qemu-guest-agent,busybox,kmod,base-files"
_INIT = """\
#!/bin/busybox sh
/bin/busybox --install -s /bin 2>/dev/null
export PATH=/usr/sbin:/usr/bin HOME=/root
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev; mkdir /dev/shm /dev/pts; mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm; mount -t tmpfs tmpfs /run
echo root:x:0:0::/root:/bin/sh >/etc/passwd; echo root:x:0: >/etc/group; touch /etc/hosts
insmod /lib/modules/*/kernel/fs/overlayfs/overlay.ko*
qemu-ga --path /dev/vport* --statedir /run &
wait
"""


def _build_disk(folder, image):
    """Write a kernel and a disk into `folder`. The disk holds the archive `image` as /image.tar."""
    root = folder / "root"
    if not root.exists():
        flags = ["--quiet", "--variant=extract", "--architectures=arm64", f"--include={PACKAGES}"]
        shutil.rmtree(folder / "part", ignore_errors=True)
        subprocess.run(["mmdebstrap", *flags, "trixie", folder / "part"], check=True)
        (folder / "part").rename(root)
    (root / "init").write_text(_INIT)
    (root / "init").chmod(0o755)
    shutil.copy(image, root / "image.tar")
    (folder / "disk.raw").unlink(missing_ok=True)
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", root, folder / "disk.raw", "3G"], check=True)
    return next(root.glob("boot/vmlinuz-*")), folder / "disk.raw"


@contextmanager
def booted(folder: Path, image: Path):
    """Yields the machine's `GuestAgent`, once podman there has loaded the archive `image`."""
    kernel, disk = _build_disk(folder, image)
    with tempfile.TemporaryDirectory(dir="/tmp") as short, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{short}/agent")
        listener.listen()
        listener.settimeout(60)
        command = [
            *("qemu-system-aarch64", "-accel", "tcg", "-machine", "virt", "-cpu", "cortex-a72", "-smp", "1"),
            *("-m", "1536", "-nographic", "-nic", "none", "-no-reboot", "-kernel", kernel),
            *("-append", "root=/dev/nvme0n1 rootwait rw init=/init quiet panic=-1 mitigations=off"),
            *("-drive", f"file={disk},format=raw,if=none,id=disk,cache=unsafe", "-device", "nvme,drive=disk,serial=1"),
            *("-chardev", f"socket,id=agent,path={short}/agent", "-device", "virtio-serial-pci"),
            *("-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"),
        ]
        with (folder / "console.log").open("w") as log:
            qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            with listener.accept()[0] as connection:
                connection.settimeout(600)
                agent = GuestAgent(connection)
                agent.run("podman", "load", "--input", "/image.tar")
                yield agent
        finally:
            qemu.kill()
            qemu.wait()
            disk.unlink()


class GuestAgent:
    """Runs commands in the machine, through QEMU's guest agent."""

    def __init__(self, connection):
        self._connection, self._replies = connection, connection.makefile()

    def run(self, *words, stdin="", check=True):
        request = {"path": words[0], "arg": list(words[1:]), "capture-output": True}
        if stdin:
            request["input-data"] = base64.b64encode(stdin.encode()).decode()
        pid = self._call("guest-exec", request)["pid"]

        def ended():
            time.sleep(1)
            status = self._call("guest-exec-status", {"pid": pid})
            return status if status["exited"] else None

        status = wait_for(ended, " ".join(words), timeout=1800)
        streams = (base64.b64decode(status.get(name, "")).decode() for name in ("out-data", "err-data"))
        done = subprocess.CompletedProcess(words, status.get("exitcode", -1), *streams)
        assert not (check and done.returncode), done
        return done

    def _call(self, name, arguments):
        self._connection.sendall(json.dumps({"execute": name, "arguments": arguments}).encode() + b"\n")
        reply = json.loads(self._replies.readline())
        assert "return" in reply, reply
        return reply["return"]
