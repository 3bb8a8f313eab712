"""Building the arm64 image on another kind of machine, with QEMU's user-mode emulator.

The emulator is registered in a private user namespace, which has a binfmt_misc of its own since Linux 6.7.
Nothing is registered for the machine. On an older kernel the mount is refused, and the build stops.
"""

import subprocess
import tempfile
from pathlib import Path

from tests.support.images import CHECKOUT, base_command, podman_env, trust_flags

IMAGE = "localhost/homing-pigeon"
_BASE = "localhost/base"
_ELF_MAGIC = r"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00"
_ELF_MASK = r"\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff"
_REGISTER = """
echo ready; read mapped
exec sh -ec '
    mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
    printf %s "$0" >/proc/sys/fs/binfmt_misc/register
    exec "$@"' "$@"
"""


def build_image(folder: Path) -> Path:
    """Build the Containerfile for arm64, without the tools for jobs, and return an archive of the image.

    The base and podman's layers stay in `folder`, so a second build redoes only what a change touches.
    """
    base, archive = folder / "base.tar", folder / "image.tar"
    if not base.exists():
        command = base_command("bookworm", folder / "part.tar")
        _emulated(
            folder,
            *command,
            "--architectures=arm64",
            "--mode=root",
            "--skip=check/qemu,chroot/mount/proc,chroot/mount/sys",
        )
        (folder / "part.tar").rename(base)
    podman = ["podman", f"--root={folder}/storage", f"--runroot={folder}/run", f"--tmpdir={folder}/tmp"]
    podman += ["--storage-driver=overlay", "--events-backend=none", "--cgroup-manager=cgroupfs"]
    if _emulated(folder, *podman, "image", "exists", _BASE, check=False):
        _emulated(folder, *podman, "import", "--arch=arm64", base, _BASE)
    flags = ["--platform=linux/arm64", "--isolation=chroot", "--layers", "--pull=never", "--format=docker"]
    flags += [*trust_flags(), f"--build-arg=BASE_IMAGE={_BASE}", "--build-arg=TOOLS="]
    _emulated(folder, *podman, "build", *flags, "--tag", IMAGE, CHECKOUT)
    archive.unlink(missing_ok=True)
    _emulated(folder, *podman, "save", "--output", archive, IMAGE)
    return archive


def _emulator(folder):
    """Debian's emulator, unpacked into `folder`. Installing the package would register it for the whole machine."""
    program = folder / "qemu-aarch64-static"
    if not program.exists():
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(["apt-get", "download", "-qq", "qemu-user-static"], cwd=scratch, check=True)
            subprocess.run(["dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), scratch], check=True)
            program.write_bytes(Path(scratch, "usr/bin", program.name).read_bytes())
        program.chmod(0o755)
    return program


def _emulated(folder, *command, check=True):
    """Run a command in namespaces in which arm64 programs can be started, and return its exit code."""
    rule = f":arm64:M::{_ELF_MAGIC}:{_ELF_MASK}:{_emulator(folder)}:F"
    unshare = ["unshare", "--user", "--mount", "sh", "-c", _REGISTER, "-", rule, *command]
    with subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=podman_env(), text=True) as child:
        assert child.stdout.readline() == "ready\n"
        # Packages own files as many users, and unshare can map only one without entries in /etc/subuid.
        for ids in ("uid_map", "gid_map"):
            Path(f"/proc/{child.pid}/{ids}").write_text("0 0 65536")
        print("mapped", file=child.stdin)
        child.stdin.close()
        for line in child.stdout:
            print(line, end="", flush=True)
    assert not (check and child.returncode), command
    return child.returncode
