"""Keep a job from the Unix sockets and named pipes in read-only folders, which a read-only mount does not do.

Landlock refuses to open a pipe for writing (from Linux 5.19), and to connect to a socket that the job did not make
(from Linux 7.1). On an older kernel the seccomp filter refuses the job all Unix sockets but connected pairs.
"""

from functools import cache

from homing_pigeon.execution.backends.launcher import CREATE_RULESET, REFER, RESOLVE_UNIX, WRITE_FILE
from homing_pigeon.execution.environment import JobEnvironment

_ASK_VERSION = 1
# Version 1 knows WRITE_FILE too, but would refuse every move of a file to another folder.
_SINCE_VERSION = {WRITE_FILE | REFER: 2, RESOLVE_UNIX: 9}


@cache
def landlock_rights() -> int:
    """Those of the rights above that this kernel can take away."""
    import ctypes

    version = ctypes.CDLL(None).syscall(*map(ctypes.c_long, (CREATE_RULESET, 0, 0, _ASK_VERSION)))
    return sum(rights for rights, since in _SINCE_VERSION.items() if version >= since)


def landlock_guards_sockets() -> bool:
    return bool(landlock_rights() & RESOLVE_UNIX)


def landlock_rules(environment: JobEnvironment) -> tuple[int, list[str]] | None:
    """The rights to take away, and where they stay: in writable mounts, and on a socket or pipe bound by itself."""
    if not landlock_rights():
        return None
    return landlock_rights(), [
        mount.target
        for mount in environment.mounts
        if environment.mount_of(mount.target) is mount
        if mount.writable or (mount.verified and mount.source and (mount.source.is_socket() or mount.source.is_fifo()))
    ]
