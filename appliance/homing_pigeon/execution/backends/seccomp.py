"""The seccomp filter: system calls that ordinary work never needs and that kernel exploits often do."""

import errno
import platform
import struct
import sys
from collections.abc import Sequence
from functools import cache

from homing_pigeon.errors import Unavailable

# The audit id of each machine, and its column in the tables below.
_MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1), "arm": (0x40000028, 2)}
_CLONE, _IOCTL, _SOCKET, _CLONE3 = (56, 220, 120), (16, 29, 54), (41, 198, 281), 435
_SOCKETPAIR = (53, 199, 288)
_DENIED = {
    "acct": (163, 89, 51),
    "add_key": (248, 217, 309),
    "bpf": (321, 280, 386),
    "chroot": (161, 51, 61),
    "delete_module": (176, 106, 129),
    "finit_module": (313, 273, 379),
    "init_module": (175, 105, 128),
    "kexec_file_load": (320, 294, 401),
    "kexec_load": (246, 104, 347),
    "keyctl": (250, 219, 311),
    "mount": (165, 40, 21),
    "open_by_handle_at": (304, 265, 371),
    "perf_event_open": (298, 241, 364),
    "pivot_root": (155, 41, 218),
    "process_vm_readv": (310, 270, 376),
    "process_vm_writev": (311, 271, 377),
    "ptrace": (101, 117, 26),
    "quotactl": (179, 60, 131),
    "reboot": (169, 142, 88),
    "request_key": (249, 218, 310),
    "setns": (308, 268, 375),
    "swapoff": (168, 225, 115),
    "swapon": (167, 224, 87),
    "syslog": (103, 116, 103),
    "umount2": (166, 39, 52),
    "unshare": (272, 97, 337),
    "userfaultfd": (323, 282, 388),
}
# The same on every machine: io_uring, the new mount calls, pidfd_getfd and mount_setattr.
_DENIED_EVERYWHERE = (*range(425, 434), 438, 442)

_CLONE_NEWUSER, _TIOCSTI, _TIOCLINUX, _AF_ALG, _AF_VSOCK, _X32 = 0x10000000, 0x5412, 0x541C, 38, 40, 0x40000000
_AF_UNIX, _DATAGRAM_TYPES = 1, 2  # that bit is set in SOCK_DGRAM and SOCK_RAW, and in no other type of Unix socket
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _KILL, _REFUSE, _ABSENT = 0x7FFF0000, 0x80000000, 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS
_INSTRUCTION = struct.Struct("=HBBI")
_FEW = 6


@cache
def seccomp_program(*, unix_sockets: bool = True) -> bytes:
    """The filter as classic BPF. Without `unix_sockets`, the only ones allowed are pairs that stay connected."""
    machine = platform.machine()
    if machine.startswith("arm") or (machine == "aarch64" and sys.maxsize < 2**32):
        machine = "arm"
    if machine not in _MACHINES:
        raise Unavailable(f"The sandbox has no seccomp filter for {machine}; it runs on x86-64 and ARM.")
    audit_id, column = _MACHINES[machine]
    denied = (*(numbers[column] for numbers in _DENIED.values()), *_DENIED_EVERYWHERE)
    calls = dict.fromkeys(denied, _op(_RETURN, _REFUSE))
    # A filter cannot read clone3's flags. Told that it is absent, libc falls back to clone.
    calls[_CLONE3] = _op(_RETURN, _ABSENT)
    calls[_CLONE[column]] = _refuse_by_argument(_FIRST_ARGUMENT, _IF_ANY_BIT, _CLONE_NEWUSER)
    calls[_IOCTL[column]] = _refuse_by_argument(_SECOND_ARGUMENT, _IF_EQUAL, _TIOCSTI, _TIOCLINUX)
    # A network namespace does not confine vsock, which reaches a virtual machine's host.
    families = [_AF_ALG, _AF_VSOCK]
    if not unix_sockets:
        families.append(_AF_UNIX)
        # One of a datagram pair could still send to any path.
        calls[_SOCKETPAIR[column]] = _refuse_by_argument(_SECOND_ARGUMENT, _IF_ANY_BIT, _DATAGRAM_TYPES)
    calls[_SOCKET[column]] = _refuse_by_argument(_FIRST_ARGUMENT, _IF_EQUAL, *families)
    program = _op(_LOAD, _ARCHITECTURE) + _op(_IF_EQUAL, audit_id, skip_if_so=1) + _op(_RETURN, _KILL)
    program += _op(_LOAD, _NUMBER) + _when(_IF_AT_LEAST, _X32, _op(_RETURN, _ABSENT))
    return program + _search(sorted(calls.items()))


def _search(calls: Sequence[tuple[int, bytes]]) -> bytes:
    """A binary search for the call's number. Loading a filter runs it on every number, so a list would be slow."""
    if len(calls) <= _FEW:
        return b"".join(_when(_IF_EQUAL, number, verdict) for number, verdict in calls) + _op(_RETURN, _ALLOW)
    lower, upper = calls[: len(calls) // 2], calls[len(calls) // 2 :]
    return _when(_IF_AT_LEAST, upper[0][0], _search(upper)) + _search(lower)


def _op(code: int, operand: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return _INSTRUCTION.pack(code, skip_if_so, skip_if_not, operand)


def _when(test: int, operand: int, then: bytes) -> bytes:
    """`then` must end in a return on every path."""
    return _op(test, operand, skip_if_not=len(then) // _INSTRUCTION.size) + then


def _refuse_by_argument(argument: int, test: int, *operands: int) -> bytes:
    refusals = b"".join(_when(test, operand, _op(_RETURN, _REFUSE)) for operand in operands)
    return _op(_LOAD, argument) + refusals + _op(_RETURN, _ALLOW)
