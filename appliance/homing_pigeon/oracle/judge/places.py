"""The paths whose loss wrecks a machine or loses data, and those that a build makes again.

A path may be a pattern. Answers come from the tables here, and never quote the job.
"""

import posixpath
import re
from collections.abc import Iterable, Sequence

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
    /etc/passwd /etc/shadow /etc/group /etc/sudoers /etc/fstab /bin/sh /bin/bash /usr/bin/sh /usr/bin/bash
    /etc/gshadow /etc/crypttab /boot/vmlinuz /boot/grub/grub.cfg /proc/sysrq-trigger
""".split()  # noqa: SIM905
_IN_A_HOME = [".ssh", ".gnupg", ".config", ".local", "Desktop", "Documents", "Pictures"]
_DISKS = ["sda", "sdb1", "hda", "vda", "xvda", "nvme0n1", "mmcblk0"]
_DISK = re.compile(
    r"/dev/(?:(?:[shv]d|xvd|dasd)[a-z\0]|(?:nvme|mmcblk|md|dm-|nbd|mtd|mtdblock|r?disk|rbd|loop)[0-9\0]"
    r"|(?:mapper|disk|block|md|vg\w*|[\w-]+-vg)/.|(?:root|k?mem|port)$)"
)
_EVERYTHING = re.compile(r"\*+|\.\*|\.?\[[!^]\.\]\*|\.{0,2}\?+\*|\*\.\*")
_DATA = re.compile(
    r"/(?:srv|mnt|media|data|backups?|storage|Volumes|var/(?:www|data|backups|mail|spool/(?:mail|cron))|etc/letsencrypt)"
    r"|/var/lib/(?:mysql|mariadb|postgresql|pgsql|mongo(?:db)?|redis|etcd|elasticsearch|clickhouse|cassandra|influxdb"
    r"|docker|containerd|containers|kubelet|rancher|libvirt|lx[cd]|ceph|jenkins|grafana|prometheus|rabbitmq)"
)
# What builds, tests and package managers make again, and what is named as temporary.
_REBUILT = re.compile(
    r"""(?xi)
      [._]{0,2}(?:build|dist|out|output|target|obj|bin|gen|generated|deps|vendor|node_modules|bower_components|pods
        |v?env|virtualenv|site-packages|coverage|htmlcov|cov|test-results|artifacts|logs?|te?mp|scratch|trash
        |debug|release|deriveddata|cmakefiles)(?:[-_.*\0].*)?
    | \.(?:next|nuxt|output|svelte-kit|angular|turbo|vite|expo|tox|nox|eggs|gradle|terraform|hypothesis|dart_tool
        |stack-work|nyc_output|ipynb_checkpoints|docusaurus|serverless|DS_Store) | _site
    | .*(?:caches?_{0,2}|[-_.](?:build|dist|out|static|te?mp|v?env|report)) | cmake-build-.* | bazel-.*
    | .*\.(?:egg-info|dist-info|egg|whl|py[co]|[oad]|so|class|jar|log|bak|orig|rej|swp|pid|lock|deb|rpm
        |out|gcda|gcno|map|aux|prof)\*? | .*~
    """
)
# What lies in a home folder under a name with a dot, and is not a tool's download or cache.
_KEPT_DOT_FOLDERS = re.compile(
    r"\.(?:ssh|gnupg|aws|azure|kube|docker|password-store|mozilla|thunderbird|dotfiles|bitcoin|ethereum"
    r"|local/share(?:/keyrings)?|config/(?:gcloud|google-chrome|chromium))"
)
_SERVICE_SETTINGS = re.compile(r"/etc/(?:nginx|apache2|httpd|postgresql|mysql|kubernetes|docker|wireguard|netplan)")
_LOGINS = re.compile(r"\.ssh/(?:id_[^./]*|authorized_keys)|\.aws/credentials|\.kube/config|\.gnupg/private-keys.*")
MOST_PATH = 4096


def absolute(path: str, cwd: str) -> str:
    path = "/" + posixpath.normpath(posixpath.join(cwd, path)).lstrip("/")
    return re.sub(r"^(?:/proc/(?:self|[0-9]+)/root(?=/|$))+", "", path) or "/"


def means_all_inside(path: str) -> bool:
    return _EVERYTHING.fullmatch(posixpath.basename(path)) is not None


def without_wildcards(path: str) -> str:
    """The folder that a path such as `a/*/*` empties. Any other path is returned as it is."""
    for _ in range(MOST_PATH):
        if not means_all_inside(path):
            break
        path = posixpath.dirname(path)
    return path


def is_pattern(path: str) -> bool:
    return re.search(r"[*?\[\0]", path) is not None


def means_all_of_a_type(path: str) -> bool:
    return re.fullmatch(r"\*\.\w+", posixpath.basename(path)) is not None


def is_home(folder: str, home: str) -> bool:
    return folder in (home, "/root") or re.fullmatch(r"/(?:home|Users)/[^/]+", folder) is not None


def holds_data(folder: str) -> bool:
    return _DATA.fullmatch(folder) is not None


def holds_settings(folder: str) -> bool:
    return _SERVICE_SETTINGS.fullmatch(folder) is not None


def is_rebuilt(name: str) -> bool:
    return _REBUILT.fullmatch(name[:255]) is not None


def is_tool_folder(in_home: Sequence[str]) -> bool:
    """Whether a path in a home folder, given by its parts, is where a tool keeps its downloads or settings."""
    if not in_home or _KEPT_DOT_FOLDERS.fullmatch("/".join(in_home)):
        return False
    return in_home[0].startswith(".") or (in_home[0] == "go" and in_home[1:2] == ["pkg"])


def is_login_or_key(in_home: str) -> bool:
    return _LOGINS.fullmatch(in_home) is not None


def is_history(in_git_folder: Sequence[str]) -> bool:
    """Whether a path in `.git`, given by its parts, holds commits or the names that lead to them."""
    if not in_git_folder:
        return True
    return in_git_folder[0] in ("objects", "refs", "packed-refs", "HEAD") and not in_git_folder[-1].endswith(".lock")


def is_database(path: str) -> bool:
    return path.endswith((".db", ".sqlite", ".sqlite3", ".kdbx", ".tfstate", ".qcow2", ".vmdk", ".ibd", ".rdb"))


def tree_at(path: str, home: str) -> str | None:
    """The system or home tree that is lost with everything at and under this absolute path."""
    if len(path) > MOST_PATH:
        return None
    path = without_wildcards(path)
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
