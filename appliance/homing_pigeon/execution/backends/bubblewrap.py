"""Start a command in bubblewrap, with exactly the mounts of its environment."""

import marshal
import os
import re
import select
import signal
import socket
import stat
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from homing_pigeon.config.sections import Confinement
from homing_pigeon.execution.backends.cgroups import CgroupTree, JobCgroup
from homing_pigeon.execution.backends.landlock import landlock_guards_sockets, landlock_rules
from homing_pigeon.execution.backends.mount_points import open_real
from homing_pigeon.execution.backends.process_group import sandbox_process_group
from homing_pigeon.execution.backends.seccomp import seccomp_program
from homing_pigeon.execution.builder import PYTHON, SandboxBuilder
from homing_pigeon.execution.environment import JobEnvironment, Mount, ServiceWiring
from homing_pigeon.execution.etc import JOB_UID
from homing_pigeon.execution.network.addresses import HostList
from homing_pigeon.execution.network.variables import PROXY_PORT
from homing_pigeon.execution.process import Exit, LaunchError, PipedProcess, ProcessTree, with_pipes
from homing_pigeon.system.linux import memfd_create, pidfd_kill, pidfd_open
from homing_pigeon.workspaces.exposure import read_link

if sys.platform != "win32":  # where this module is loaded too, but never used
    import resource

_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup", "--disable-userns"),
    *("--uid", str(JOB_UID), "--gid", str(JOB_UID), "--cap-drop", "ALL", "--new-session", "--die-with-parent"),
)
_NEVER_RELINKED = frozenset(("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc"))
_TEARDOWN_MS = 10_000
# RLIMIT_DATA counts memory that is only reserved, and AddressSanitizer reserves terabytes. So it is set only for a
# limit so small that a job could pass it many times over between two measurements.
_KERNEL_ENFORCED_BELOW_BYTES = 2 * 1024**3
_PRIVATE_KIB = re.compile(r"^(?:RssAnon|VmSwap):\s*(\d+)", re.MULTILINE)
_CHILD_PID = re.compile(rb'\{ *"child-pid": *(\d+)\D')  # the start of bwrap's report, which comes in many pieces
_LAUNCHER = (str(PYTHON), "-I", "-S", "-c", Path(__file__).with_name("launcher.py").read_text())
_WAITING_SHELL = ("sh", "-c", 'read -r line && exec "$@" <>/dev/null', "sh")

# Where a sandbox waits for its job. The shell and the launcher have less left to do then, and end if the runner dies.
WaitingPlace = Literal["bwrap", "shell", "launcher"]


def start_sandbox(
    argv: Sequence[str],
    environment: JobEnvironment,
    builder: SandboxBuilder,
    cgroups: CgroupTree | None,
    *,
    waits_in: WaitingPlace = "bwrap",
) -> "PipedProcess[SandboxedProcess]":
    """Make a sandbox, its pipes and its channel to the proxy. It then waits for `begin`."""
    start = partial(SandboxedProcess, argv, environment, builder, cgroups=cgroups, waits_in=waits_in)
    if environment.network != "allow-list":
        return with_pipes(start)
    ours, theirs = socket.socketpair()
    with theirs, ExitStack() as if_it_fails:
        if_it_fails.enter_context(ours)
        process = with_pipes(partial(start, proxy_channel=theirs.fileno()))
        if_it_fails.pop_all()
    return replace(process, proxy_channel=ours)


class SandboxedProcess(ProcessTree):
    """A command in its own sandbox. The kernel kills it when the thread that made it ends."""

    def __init__(
        self,
        argv: Sequence[str],
        environment: JobEnvironment,
        builder: SandboxBuilder,
        stdout: int,
        stderr: int,
        proxy_channel: int | None = None,
        cgroups: CgroupTree | None = None,
        waits_in: WaitingPlace = "bwrap",
    ) -> None:
        self._cgroups = cgroups
        self._cgroup: JobCgroup | None = None
        self._unlimited: str | None = None  # why its limits could not be set
        self._gate: int | None = None
        self._killed, self._limits = False, builder.limits
        if not environment.files_may_grow:
            self._limits = builder.limits.model_copy(update={"max_file_bytes": 0})
        services = environment.services or ServiceWiring()
        passed = [each for each in (proxy_channel, services.listen_channel, services.dial_channel) if each is not None]
        with ExitStack() as ours_if_it_fails, ExitStack() as theirs:

            def pass_in(descriptor: int) -> str:
                theirs.callback(os.close, descriptor)
                passed.append(descriptor)
                return str(descriptor)

            gate, stdin = None, subprocess.DEVNULL
            if waits_in != "bwrap":
                gate, self._gate = os.pipe()
                ours_if_it_fails.callback(os.close, self._gate)
                if waits_in == "shell":
                    theirs.callback(os.close, stdin := gate)
                    argv, gate = [*_WAITING_SHELL, *argv], None
                else:
                    pass_in(gate)
            if orders := _launcher_orders(environment, proxy_channel, gate):
                argv = [*_LAUNCHER, pass_in(_memory_file(marshal.dumps(orders))), *argv]
                environment = replace(environment, env={})
            seccomp = seccomp_program(unix_sockets=not environment.guard_sockets or landlock_guards_sockets())
            # By descriptor, so that a job's variables are on no command line and never reach bwrap's own environment.
            wiring = ["--args", pass_in(_memory_file(bwrap_options(environment, builder.limits, pass_in)))]
            wiring += ["--seccomp", pass_in(_memory_file(seccomp))]
            self._status, status = os.pipe()
            blocked, self._release = os.pipe()
            wiring += ["--json-status-fd", pass_in(status), "--block-fd", pass_in(blocked)]
            for descriptor in (self._status, self._release):
                ours_if_it_fails.callback(os.close, descriptor)
            try:
                self._bwrap = subprocess.Popen(
                    [f"bwrap:{builder.folder}", *wiring, "--", *argv],  # `kill_strays` finds it by this name
                    executable=builder.bwrap,
                    env={},
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=passed,
                    process_group=sandbox_process_group(),
                )
            except OSError as error:
                raise LaunchError(f"bwrap: {error.strerror}") from None
            ours_if_it_fails.pop_all()
        self._ended = pidfd_open(self._bwrap.pid)
        self._init = self._limit_first_process()
        if self._gate is not None:
            _signal(self._release)

    def has_ended(self) -> bool:
        return bool(_readable(self._ended, 0))

    def begin(self) -> None:
        _signal(self._release if self._gate is None else self._gate)

    def fileno(self) -> int:
        return self._ended

    def terminate(self) -> None:
        import psutil

        for member in self.members():
            with suppress(psutil.Error):
                member.terminate()

    def kill(self) -> None:
        self._killed = True
        self._kill_init()

    def wait(self) -> Exit:
        code = self._bwrap.wait()
        if self._init is not None:
            self._kill_init()
            _readable(self._init, _TEARDOWN_MS)  # the first process of a namespace is the last to end
            os.close(self._init)
        began = bool(_readable(self._status, 0)) and b"exit-code" in os.read(self._status, 4096)
        for descriptor in filter(None, (self._status, self._ended, self._release, self._gate)):
            os.close(descriptor)
        limit_met = self._cgroup.remove() if self._cgroup else None
        if self._unlimited and not self._killed:
            raise LaunchError(f"its limits could not be set ({self._unlimited})")
        if not (began or self._killed or code < 0 or limit_met):
            raise LaunchError("the sandbox did not start")
        # bwrap reports death by signal N as 128+N, as a shell does, so `exit 137` reads as signal 9 too.
        if code < 0:
            return Exit(128 - code, -code, limit_met)
        return Exit(code, code - 128 if 128 < code < 128 + signal.NSIG else None, limit_met)

    def exceeded_limit(self) -> str | None:
        most = self._limits.max_memory_bytes
        for member in self.members():
            with suppress(OSError):  # it has ended
                status = Path(f"/proc/{member.pid}/status").read_text(errors="replace")
                if sum(map(int, _PRIVATE_KIB.findall(status))) * 1024 > most:
                    return f"one of its processes used more than max_memory_bytes ({most})"
        return None

    def _limit_first_process(self) -> int | None:
        """Set the limits on the sandbox's first process while it waits, and return its pidfd.

        Set on bwrap itself, the limit on processes would count all that this user has.
        """
        self.root_pid = self._bwrap.pid
        report = b""
        while not (found := _CHILD_PID.match(report)):
            if self._status not in _readable(self._status, _TEARDOWN_MS, self._ended):
                self._bwrap.kill()
                return None
            if not (piece := os.read(self._status, 4096)):
                return None
            report += piece
        self.root_pid = int(found[1])
        try:
            init = pidfd_open(self.root_pid)
        except ProcessLookupError:
            return None
        try:
            for kind, limit in _resource_limits(self._limits):
                resource.prlimit(self.root_pid, kind, limit)
            if self._cgroups:
                self._cgroup = self._cgroups.for_sandbox(self.root_pid)
                self._cgroup.enclose(self.root_pid)
        except ProcessLookupError:
            pass  # bwrap has failed, and says why itself
        except OSError as error:
            self._unlimited = error.strerror
            with suppress(ProcessLookupError):
                pidfd_kill(init)  # it must not run without its limits
        with suppress(OSError):
            score = os.open(f"/proc/{self.root_pid}/oom_score_adj", os.O_WRONLY)
            try:
                os.write(score, b"1000")  # out of memory, the job goes first
            finally:
                os.close(score)
        return init

    def _kill_init(self) -> None:
        if self._init is not None:
            with suppress(ProcessLookupError):
                pidfd_kill(self._init)


def kill_strays(label: Path) -> None:
    """End the sandboxes that outlived an earlier runner, as one can if its process group's leader was killed too."""
    name = os.fsencode(f"bwrap:{label}\0")
    for process in Path("/proc").glob("[0-9]*"):  # not with psutil, which an idle runner does not load
        with suppress(OSError):
            if (process / "cmdline").read_bytes().startswith(name):
                os.kill(int(process.name), signal.SIGKILL)


def _resource_limits(limits: Confinement) -> Iterator[tuple[int, tuple[int, int]]]:
    """Each resource with its soft and hard limit."""
    fixed = {resource.RLIMIT_NPROC: limits.max_processes, resource.RLIMIT_FSIZE: limits.max_file_bytes}
    for kind, most in (fixed | {resource.RLIMIT_CORE: 0}).items():
        yield kind, (_within_our_own(kind, most),) * 2
    if limits.max_memory_bytes < _KERNEL_ENFORCED_BELOW_BYTES:
        # A job may lift this one, as a sanitizer needs it to. What it uses is measured all the same.
        soft = _within_our_own(resource.RLIMIT_DATA, limits.max_memory_bytes)
        yield resource.RLIMIT_DATA, (soft, resource.getrlimit(resource.RLIMIT_DATA)[1])


@cache
def _within_our_own(kind: int, wanted: int) -> int:
    ours = resource.getrlimit(kind)[1]
    return wanted if ours == resource.RLIM_INFINITY else min(wanted, ours)


def _launcher_orders(environment: JobEnvironment, proxy_channel: int | None, gate: int | None) -> dict[str, object]:
    """What launcher.py must do before the job starts. Most jobs need nothing, and start without it."""
    orders: dict[str, object] = {} if gate is None else {"gate": gate}
    if environment.guard_sockets and (rules := landlock_rules(environment)):
        orders["landlock"] = rules
    if proxy_channel is not None:
        orders["proxy"] = (proxy_channel, PROXY_PORT, HostList(environment.allowed_hosts).includes_loopback)
    if (services := environment.services) and services.listen_channel is not None:
        orders["service ports"] = (services.listen_channel, services.ports)
    if services and services.dial_channel is not None:
        orders["service"] = services.dial_channel
    if orders:
        orders["env"] = {**environment.env, "PWD": environment.cwd}
    return orders


def bwrap_options(environment: JobEnvironment, limits: Confinement, pass_in: Callable[[int], str] = str) -> bytes:
    """The options, as `--args` reads them. `pass_in` takes over a descriptor that bwrap must inherit."""
    return os.fsencode("\0".join((*_options(environment, limits, pass_in), "")))


def _options(environment: JobEnvironment, limits: Confinement, pass_in: Callable[[int], str]) -> Iterator[str]:
    yield from _ISOLATION
    if environment.network != "open":
        yield "--unshare-net"
    for mount in environment.mounts:
        yield from _mount_options(mount, limits, pass_in)
    # Last, because mount points have to be made in these first. /proc is among them: when the runner is root, so is
    # the job as far as file ownership goes, and it could otherwise write to the kernel's settings.
    for mount in environment.mounts:
        is_generated = mount.source is None and mount.link is None
        if is_generated and not mount.writable and environment.mount_of(mount.target) is mount:
            yield from ("--remount-ro", mount.target)
    yield from ("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", environment.cwd, "--clearenv")
    for name, value in environment.env.items():
        yield from ("--setenv", name, value)


def _mount_options(mount: Mount, limits: Confinement, pass_in: Callable[[int], str]) -> tuple[str, ...]:
    if mount.link:
        return "--symlink", mount.link, mount.target
    if mount.source is None:
        special = {"/proc": ("--proc",), "/dev": ("--dev",)}
        return (*special.get(mount.target, ("--size", str(limits.max_tmp_bytes), "--tmpfs")), mount.target)
    if mount.target.startswith("/dev/"):
        return "--dev-bind", str(mount.source), mount.target
    bind = "--bind" if mount.writable else "--ro-bind"
    if mount.verified:
        try:
            descriptor = open_real(mount.source)
        except OSError as error:
            raise LaunchError(f"the source path of {mount.target} cannot be opened ({error.strerror})") from None
        number = pass_in(descriptor)
        if stat.S_ISLNK(os.fstat(descriptor).st_mode):
            raise LaunchError("a folder that it is shown was replaced by a link")
        return f"{bind}-fd", number, mount.target
    target = (_read_system_link if mount.target in _NEVER_RELINKED else read_link)(mount.source)
    return ("--symlink", target, mount.target) if target else (bind, str(mount.source), mount.target)


_read_system_link = cache(read_link)


def _signal(pipe: int) -> None:
    with suppress(BrokenPipeError):  # the sandbox could not be set up, as `wait` will say
        os.write(pipe, b"\n")


def _memory_file(content: bytes) -> int:
    descriptor = memfd_create()
    os.pwrite(descriptor, content, 0)
    return descriptor


def _readable(descriptor: int, timeout_ms: int, *others: int) -> dict[int, int]:
    poll = select.poll()
    for each in (descriptor, *others):
        poll.register(each, select.POLLIN)
    return dict(poll.poll(timeout_ms))
