"""One sandbox made ahead of time, and the checks that it is still what a new one would be.

Time passes between its making and its use. The owner may replace a folder, or save a hidden file anew, which lifts
the mask on it. So a job gets it only if every mount is still in place and still shows the file that it names.
"""

import os
import re
import select
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from homing_pigeon.execution.backends.bubblewrap import WaitingPlace, start_sandbox
from homing_pigeon.execution.backends.cgroups import CgroupTree
from homing_pigeon.execution.backends.mount_points import mount_points
from homing_pigeon.execution.builder import SandboxBuilder
from homing_pigeon.execution.environment import JobEnvironment, Mount
from homing_pigeon.execution.mounts import overlaps

_ESCAPED = re.compile(rb"\\([0-7]{3})")  # how mountinfo writes a space, tab, line break or backslash


@dataclass(frozen=True)
class SandboxSetup:
    """All that shapes a sandbox, except which folder holds the script. Jobs with equal setups can swap sandboxes."""

    argv: tuple[str, ...]
    environment: JobEnvironment  # in which the script's mount has no source
    script_target: str

    @classmethod
    def of(cls, argv: Sequence[str], environment: JobEnvironment, script_target: str) -> Self:
        mounts = _with_source(environment.mounts, script_target, None)
        return cls(tuple(argv), replace(environment, mounts=mounts, staged={}), script_target)

    def environment_with(self, script_folder: Path) -> JobEnvironment:
        mounts = _with_source(self.environment.mounts, self.script_target, script_folder)
        return replace(self.environment, mounts=mounts)


def _with_source(mounts: Sequence[Mount], target: str, source: Path | None) -> tuple[Mount, ...]:
    return tuple(Mount(target, source, mount.writable) if mount.target == target else mount for mount in mounts)


class ReadySandbox:
    """A sandbox that waits just before it would run its script. Its `folder` is empty until a job takes it."""

    def __init__(
        self,
        setup: SandboxSetup,
        plain: SandboxSetup,
        folder: Path,
        builder: SandboxBuilder,
        cgroups: CgroupTree | None,
    ) -> None:
        """`plain` is the setup that shows only the system. Raises LaunchError or OSError."""
        self.folder, self._script_target = folder, setup.script_target
        environment = setup.environment_with(folder)
        self._may_change = [
            mount
            for mount in (() if setup is plain else setup.environment.mounts)
            if mount not in plain.environment.mounts and not mount.link and mount.target != setup.script_target
            if environment.mount_of(mount.target) is mount
        ]
        with ExitStack() as held:
            self._host_mounts = held.enter_context(Path("/proc/self/mountinfo").open("rb", buffering=0))
            folder.mkdir(exist_ok=True)
            with mount_points(environment.mounts, builder.folder, make=False):
                self.process = start_sandbox(
                    setup.argv, environment, builder, cgroups, waits_in=_waiting_place(setup, plain)
                )
            held.callback(self.process.close)
            self._held = held.pop_all()

    def is_set_up(self) -> bool:
        return self._shows(self.folder, self._script_target)

    def is_current(self) -> bool:
        """Whether a sandbox that was made now would show the same. Call it once `is_set_up`."""
        changes = select.poll()
        changes.register(self._host_mounts, select.POLLPRI)
        if changes.poll(0):  # a new mount would appear in a read-only folder as a writable one
            return False
        if not self._may_change:
            return True
        try:
            table = Path(f"/proc/{self.process.tree.root_pid}/mountinfo").read_bytes()
        except OSError:
            return False
        mounted = {_unescaped(line.split(b" ", 5)[4]) for line in table.splitlines()}
        return all(self._is_in_place(mount, mounted) for mount in self._may_change)

    def keep_namespace(self) -> None:
        """Keep its mounts until `close`. Taking them down is slow, and the job's result need not wait for that."""
        with suppress(OSError):
            self._held.callback(os.close, os.open(f"/proc/{self.process.tree.root_pid}/ns/mnt", os.O_RDONLY))

    def discard(self) -> None:
        """End it unused, and remove its folder."""
        with self._held:
            self.process.tree.kill()
            self.process.tree.wait()
        with suppress(OSError):
            self.folder.rmdir()

    def close(self) -> None:
        """Release what it holds, after its job has ended."""
        self._held.close()

    def _is_in_place(self, mount: Mount, mounted: set[str]) -> bool:
        return mount.target in mounted and (mount.source is None or self._shows(mount.source, mount.target))

    def _shows(self, source: Path, target: str) -> bool:
        try:
            return os.path.samestat(os.lstat(source), os.lstat(f"/proc/{self.process.tree.root_pid}/root{target}"))
        except OSError:
            return False


def _waiting_place(setup: SandboxSetup, plain: SandboxSetup) -> WaitingPlace:
    """The cheapest place in which nothing that a job could have written runs before the next job begins.

    bubblewrap runs its command if the runner dies while it waits, which only the plain `sh` without its script makes
    harmless. Waiting there takes the least work, so it suits a burst. The launcher is a Python, of several megabytes.
    """
    if setup is plain:
        return "bwrap"
    ours, its = plain.environment, setup.environment
    system = [mount for mount in ours.mounts if mount.source]
    if overlaps([mount for mount in its.mounts if mount not in ours.mounts], system):
        return "launcher"  # a bind of the owner's could hold another `sh`, or a library that it loads
    if not any(mount.target == its.cwd for mount in its.mounts):
        return "launcher"  # it enters the folder again, which may have been replaced
    is_plain_sh = setup.argv[:-1] == ("sh",) and f"{its.env['PATH']}:".startswith(f"{ours.env['PATH']}:")
    return "shell" if is_plain_sh and {**its.env, "PATH": ""} == {**ours.env, "PATH": ""} else "launcher"


def _unescaped(field: bytes) -> str:
    return os.fsdecode(_ESCAPED.sub(lambda code: bytes([int(code[1], 8)]), field) if b"\\" in field else field)
