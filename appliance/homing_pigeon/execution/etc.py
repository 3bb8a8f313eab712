"""The sandbox's /etc: what everyday tools need, and nothing that tells about the machine's users or secrets."""

import shutil
import socket
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from homing_pigeon.execution.environment import Mount, Network
from homing_pigeon.execution.network.variables import NODE_PRELOAD
from homing_pigeon.workspaces.workdir import JOB_HOME

JOB_UID = 1000
JOB_USER = "job"

_ETC = Path("/etc")
_COPIED = (
    *("debian_version", "localtime", "timezone", "services", "protocols", "mime.types", "magic"),
    *("ld.so.conf", "ld.so.conf.d", "ld-musl-*.path", "ssl/openssl.cnf", "crypto-policies", "terminfo", "fonts"),
    *("*-release", "gai.conf", "netconfig", "shells", "inputrc", "locale.alias", "papersize"),
    *("python3*", "perl", "R", "php", "mono", "julia", "dotnet", "ocamlfind.conf", "clang", "gnutls", "dpkg/origins"),
    # Debian 13's pip does not start without the authorities' bundle, even to make a virtual environment offline.
    "ssl/certs/ca-certificates.crt",
    # Not Maven's settings.xml, pip.conf or npmrc, which may hold a password.
    *("java", "java-*", "maven/m2.conf", "maven/logging", "maven/toolchains.xml", "groovy", "ant.conf", "ant.d"),
    *("texmf", "groff", "xml", "sgml", "ghostscript", "ImageMagick-*", "matplotlibrc", "libreoffice", "chromium.d"),
)
_CERTIFICATES = ("ssl/certs", "ssl/cert.pem", "ca-certificates", "pki/tls/certs", "pki/tls/cert.pem", "pki/ca-trust")


def build_etc(folder: Path, binds: Sequence[Mount]) -> list[Mount]:
    """Fill the empty `folder`, and return the mounts that make it /etc. It has mount points for the owner's `binds`."""
    written = {
        "passwd": f"{JOB_USER}:x:{JOB_UID}:{JOB_UID}::{JOB_HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
        "group": f"{JOB_USER}:x:{JOB_UID}:\nnogroup:x:65534:\n",
        "hosts": f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        # git's check of ownership keeps one user from running another's hooks. Here there is only the job.
        "gitconfig": f"[user]\n\tname = {JOB_USER}\n\temail = {JOB_USER}@localhost\n[safe]\n\tdirectory = *\n",
        Path(NODE_PRELOAD).name: (Path(__file__).parent / "network" / "node_proxy.cjs").read_text(),
    }
    for name, text in written.items():
        (folder / name).write_text(text)
    for source in (found for pattern in _COPIED for found in _ETC.glob(pattern)):
        for file in source.rglob("*") if source.is_dir() else [source]:
            _copy_if_public(file, folder / file.relative_to(_ETC))
    (folder / "mtab").symlink_to("/proc/self/mounts")
    in_etc = [bind for bind in binds if _ETC in Path(bind.target).parents and ".." not in Path(bind.target).parts]
    for mount in (*network_files("open"), *in_etc):
        point = folder / Path(mount.target).relative_to(_ETC)
        point.parent.mkdir(parents=True, exist_ok=True)
        if mount.source and mount.source.is_dir():
            point.mkdir(exist_ok=True)
        else:
            point.touch()
    return [Mount("/etc", folder)]


def network_files(network: Network) -> list[Mount]:
    """The mounts in /etc that only a job with a network needs."""
    if network == "none":
        return []
    return _host_files(*_CERTIFICATES, *(["resolv.conf"] if network == "open" else []))


@cache
def _host_files(*names: str) -> list[Mount]:
    return [Mount(f"/etc/{name}", (_ETC / name).resolve()) for name in names if (_ETC / name).exists()]


def _copy_if_public(source: Path, target: Path) -> None:
    with suppress(FileNotFoundError, PermissionError):
        mode = source.stat().st_mode
        if stat.S_ISREG(mode) and mode & stat.S_IROTH:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
