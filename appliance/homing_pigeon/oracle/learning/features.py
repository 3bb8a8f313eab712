"""The features by which lessons recognise the same job, in the same environment, as before."""

import hashlib
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from homing_pigeon.execution.environment import JobEnvironment, Program
from homing_pigeon.oracle.syntax.invocation import SHELLS, is_python
from homing_pigeon.protocol.messages import Job
from homing_pigeon.store.jobs import JobRecord

_ABSOLUTE_PATH = re.compile(r"(?<![\w./~-])/[\w.+-][\w./+-]{0,200}")
_MOST_PATHS = 16


@dataclass(frozen=True)
class JobFeatures:
    record: JobRecord
    job: Job
    programs: Sequence[Program]
    environment: JobEnvironment

    @cached_property
    def written(self) -> str:
        """What the sender wrote in the job. Quoting this back reveals nothing."""
        job = self.job
        script = job.script if job.script_url is None else None
        steps = (text for step in job.steps for text in (step.name, step.run, step.check))
        names = (file.name for file in job.files)
        parts = (script, *steps, *(job.interpreter or ()), *job.args, *job.env, *job.env.values(), *names)
        return "\n".join(filter(None, parts))

    @property
    def language(self) -> str:
        """`shell`, `python`, or the name of any other interpreter."""
        names = [posixpath.basename(word) for word in self.programs[0].interpreter]
        name = next((name for name in names if name != "env" and not name.startswith("-")), names[0])
        if name in SHELLS:
            return "shell"
        return "python" if is_python(name) else name

    @property
    def is_all_written(self) -> bool:
        """Whether the sender wrote all of the job's text: it has no download, recipe, file or workspace."""
        return not (self.job.script_url or self.job.recipe or self.job.files or self.record.workspace)

    @cached_property
    def digest(self) -> str:
        """A hash of all that the job brings. Empty when some of that can change unseen: a workspace or a download."""
        job = self.job
        if job.workspace or self.record.workspace or any(file.url and not file.sha384 for file in job.files):
            return ""
        programs = [(each.interpreter, _hash(each.script), each.args) for each in self.programs]
        files = sorted((file.name, file.sha384 or _hash(file.content or b"")) for file in job.files)
        return _hash(repr((programs, files, sorted(job.env.items()), job.timeout_sec)).encode())

    @cached_property
    def environment_digest(self) -> str:
        """A hash that changes with the sandbox, the network, the folders on PATH and the files that the job names."""
        environment = self.environment
        named = (match[0] for match in _ABSOLUTE_PATH.finditer(self.written))
        paths = [*environment.env.get("PATH", "").split(":")[:_MOST_PATHS], *islice(named, _MOST_PATHS)]
        mounts = [(mount.target, mount.writable) for mount in environment.mounts]
        stamps = [self._stamp(path) for path in paths]
        return _hash(repr((mounts, environment.network, environment.allowed_hosts, paths, stamps)).encode())

    def _stamp(self, path: str) -> tuple[int, ...] | None:
        if not path.startswith(("/dev/", "/proc/")) and (found := self.environment.host_path(path)):
            with suppress(OSError):
                status = found.stat()
                return status.st_ino, status.st_size, status.st_ctime_ns
        return None


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
