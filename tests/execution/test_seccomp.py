"""The seccomp filter, tried in the kernel from inside a job."""

import json
import platform
import subprocess

import pytest

from homing_pigeon.execution.backends import seccomp
from tests.support.runners import SANDBOX, Runner

pytestmark = pytest.mark.needs("bwrap", "scmp_sys_resolver")

REFUSED = """
    acct add_key bpf chroot delete_module finit_module init_module kexec_file_load kexec_load keyctl mount
    open_by_handle_at perf_event_open pivot_root process_vm_readv process_vm_writev ptrace quotactl reboot request_key
    setns swapoff swapon syslog umount2 unshare userfaultfd io_uring_setup io_uring_enter io_uring_register open_tree
    move_mount fsopen fsconfig fsmount fspick pidfd_getfd mount_setattr"""

# Each call gets arguments that no kernel accepts, so it does nothing even if the filter lets it through. It then
# fails with EINVAL, EFAULT or EBADF, except for the few that first ask for a capability, which a job never has.
CALL = """
import ctypes, errno, json, sys
libc = ctypes.CDLL(None, use_errno=True)
for call in json.loads(sys.argv[1]):
    failed = libc.syscall(*map(ctypes.c_long, call + [-1] * (7 - len(call)))) < 0
    print(errno.errorcode[ctypes.get_errno()] if failed else "ok")
"""


def number(name, *options):
    return int(subprocess.check_output(["scmp_sys_resolver", *options, "-t", name]))


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    running = Runner(tmp_path_factory.mktemp("box"), security=SANDBOX).start()
    yield running
    running.stop()


def answers(runner, *calls):
    numbered = [[number(name) if isinstance(name, str) else name, *arguments] for name, *arguments in calls]
    return runner.run(CALL, interpreter=["python3"], args=[json.dumps(numbered)])["stdout"].split()


def test_dangerous_calls_are_refused(runner):
    names = REFUSED.split()
    assert dict(zip(names, answers(runner, *([name] for name in names)), strict=True)) == dict.fromkeys(names, "EPERM")


def test_some_calls_are_judged_by_an_argument(runner):
    clone_sighand, new_user, tiocsti, tioclinux = 0x800, 0x10000000, 0x5412, 0x541C  # CLONE_SIGHAND alone is invalid
    refused = [("clone", clone_sighand | new_user), ("socket", 38), ("socket", 40)]
    refused += [("ioctl", -1, request) for request in (tiocsti, tioclinux, 1 << 32 | tiocsti)]
    assert answers(runner, *refused) == ["EPERM"] * 6
    passed = [("clone", clone_sighand), ("ioctl", -1, 0x5401), ("socket", 2, 1, 0), ("socket", 1, 1, 0)]
    assert answers(runner, *passed) == ["EINVAL", "EBADF", "ok", "ok"]


def test_clone3_looks_absent_so_that_threads_still_start(runner):
    assert answers(runner, ["clone3"]) == ["ENOSYS"]
    script = "import threading; threading.Thread(target=print, args=['thread']).start()"
    assert runner.run(script, interpreter=["python3"])["stdout"] == "thread\n"


@pytest.mark.needs("cc")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_a_32_bit_call_ends_the_process(runner):
    getpid = 'int main(void) { __asm__("mov $20, %eax; int $0x80"); return 0; }'
    result = runner.run(f"echo '{getpid}' > a.c && cc a.c && exec ./a.out")
    assert result["signal"] in (31, 11)  # SIGSYS, or SIGSEGV from a kernel with no 32-bit calls


@pytest.mark.parametrize("machine", sorted(seccomp._MACHINES))
def test_call_numbers_for_each_machine_agree_with_libseccomp(machine):
    by_argument = {"clone": seccomp._CLONE, "ioctl": seccomp._IOCTL}
    by_argument |= {"socket": seccomp._SOCKET, "socketpair": seccomp._SOCKETPAIR}
    for name, numbers in (seccomp._DENIED | by_argument).items():
        assert numbers[seccomp._MACHINES[machine][1]] == number(name, "-a", machine), name
