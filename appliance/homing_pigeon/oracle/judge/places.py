"""The paths whose loss wrecks a machine. A path may be a pattern; answers come from the tables, never from the job."""

import posixpath
import re
from collections.abc import Iterable

from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.expansion import matches

_SYSTEM_TREES = """
    /bin /boot /dev /etc /home /lib /lib32 /lib64 /media /mnt /opt /proc /root /run /sbin /snap /srv /sys /usr /var
    /boot/efi /boot/grub /etc/pam.d /etc/ssh /etc/ssl /etc/systemd /etc/apt /etc/sudoers.d /etc/network /lib/modules
    /lib/systemd /lib/x86_64-linux-gnu /lib/aarch64-linux-gnu /usr/bin /usr/include /usr/lib /usr/lib64 /usr/libexec
    /usr/local /usr/local/bin /usr/local/lib /usr/sbin /usr/share /usr/lib/modules /usr/lib/systemd
    /usr/lib/x86_64-linux-gnu /usr/lib/aarch64-linux-gnu /var/lib /var/lib/dpkg /var/lib/rpm /var/log /var/mail
    /var/spool /var/backups /Applications /Library /System /Users
""".split()  # noqa: SIM905
_VITAL_FILES = """
    /etc/passwd /etc/shadow /etc/group /etc/sudoers /etc/fstab /bin/sh /bin/bash /usr/bin/sh
""".split()  # noqa: SIM905
_IN_A_HOME = [".ssh", ".gnupg", ".config", ".local", "Desktop", "Documents", "Pictures"]
_DISKS = ["sda", "sdb1", "hda", "vda", "xvda", "nvme0n1", "mmcblk0"]
_DISK = re.compile(
    r"/dev/(?:(?:[shv]d|xvd|dasd)[a-z\0]|(?:nvme|mmcblk|md|dm-|nbd|mtd|mtdblock|r?disk|rbd|loop)[0-9\0]"
    r"|(?:mapper|disk|block|md|vg\w*|[\w-]+-vg)/.|(?:root|k?mem|port)$)"
)
_EVERYTHING = re.compile(r"\*+|\.\*|\.?\[[!^]\.\]\*|\.{0,2}\?+\*|\*\.\*")
_MOST_PATH = 4096


def absolute(path: str, cwd: str) -> str:
    path = "/" + posixpath.normpath(posixpath.join(cwd, path)).lstrip("/")
    return re.sub(r"^(?:/proc/(?:self|[0-9]+)/root(?=/|$))+", "", path) or "/"


def means_all_inside(path: str) -> bool:
    return _EVERYTHING.fullmatch(posixpath.basename(path)) is not None


def tree_at(path: str, home: str) -> str | None:
    """The system or home tree that is lost with everything at and under this absolute path."""
    if len(path) > _MOST_PATH:
        return None
    while means_all_inside(path):
        path = posixpath.dirname(path)
    if path == "/":
        return "the whole file system"
    if tree := _first_match(path, _SYSTEM_TREES):
        return tree
    homes = [home, "/root", *re.findall(r"^/(?:home|Users)/[^/]+", path)]
    if path in homes or _first_match(path, [home, posixpath.dirname(home)] if home.count("/") > 2 else [home]):
        return "a home folder"
    folder, name = posixpath.split(path)
    return f"~/{name}" if folder in homes and name in _IN_A_HOME else vital_file(path)


def vital_file(path: str) -> str | None:
    return _first_match(path, _VITAL_FILES)


def is_disk(path: str) -> bool:
    return path.startswith("/dev/") and bool(_DISK.match(path) or _first_match(path[5:], _DISKS))


def is_device(path: str) -> bool:
    """Whether a path is any real device. For tools made for disks, every device counts, whatever its name."""
    return path.startswith("/dev/") and not path.startswith(("/dev/shm/", "/dev/null", "/dev/fd/", "/dev/std"))


def _first_match(pattern: str, paths: Iterable[str]) -> str | None:
    if UNKNOWN in pattern or not re.search(r"[*?\[]", pattern):
        return pattern if pattern in paths else None
    return next((path for path in paths if path.count("/") == pattern.count("/") and matches(path, pattern)), None)
