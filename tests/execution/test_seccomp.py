"""The filter for each machine, run by a small interpreter of classic BPF. test_sandbox.py tries it in the kernel."""

import errno
import struct

import pytest

from homing_pigeon.execution import seccomp

ALLOW, KILL, REFUSE, ABSENT = 0x7FFF0000, 0x80000000, 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS
TESTS = {0x15: int.__eq__, 0x35: int.__ge__, 0x45: int.__and__}


def verdict(program, architecture, number, first=0, second=0):
    call, place = struct.pack("=IIQQQ", number, architecture, 0, first, second), 0
    while True:
        code, if_so, if_not, operand = struct.unpack_from("=HBBI", program, place * 8)
        place += 1
        if code == 0x06:
            return operand
        if code == 0x20:
            (loaded,) = struct.unpack_from("=I", call, operand)
        else:
            place += if_so if TESTS[code](loaded, operand) else if_not


@pytest.fixture(params=sorted(seccomp._MACHINES))
def machine(request, monkeypatch):
    monkeypatch.setattr(seccomp.platform, "machine", lambda: request.param)
    return seccomp.seccomp_program.__wrapped__(), *seccomp._MACHINES[request.param]


def test_every_call_number_gets_what_the_tables_say(machine):
    program, architecture, column = machine
    denied = [*(numbers[column] for numbers in seccomp._DENIED.values()), *seccomp._DENIED_EVERYWHERE]
    stopped = {number: said for number in range(1024) if (said := verdict(program, architecture, number)) != ALLOW}
    assert stopped == dict.fromkeys(denied, REFUSE) | {435: ABSENT}


def test_another_calling_convention_gets_nothing(machine):
    program, architecture, _ = machine
    assert verdict(program, 0x40000003, 1) == KILL
    assert verdict(program, architecture, 0x40000001) == ABSENT


def test_three_calls_are_judged_by_an_argument(machine):
    program, architecture, column = machine
    clone, ioctl, socket = seccomp._CLONE[column], seccomp._IOCTL[column], seccomp._SOCKET[column]
    refused = [(clone, 0x10000011), (ioctl, 0, 0x5412), (ioctl, 0, 0x541C), (ioctl, 0, 1 << 32 | 0x5412)]
    refused += [(socket, 38), (socket, 40)]
    allowed = [(clone, 0x11), (ioctl, 0x5412, 0x5401), (socket, 2, 40)]
    assert {verdict(program, architecture, *call) for call in refused} == {REFUSE}
    assert {verdict(program, architecture, *call) for call in allowed} == {ALLOW}
