"""Find what would keep jobs from using the owner's folders, so that the owner can be told before a job fails."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from homing_pigeon.config.loading import Loaded
from homing_pigeon.execution.backends.landlock import landlock_guards_sockets
from homing_pigeon.execution.builder import SandboxBuilder
from homing_pigeon.execution.environment import JobEnvironment
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.workspaces.catalog import choose_workdir
from homing_pigeon.workspaces.exposure import private_paths
from homing_pigeon.workspaces.nofollow import open_nofollow

_VIRTUAL_ENVIRONMENTS = (".venv", "venv")
_NO_UNIX_SOCKETS = (
    "On this kernel, a job that is shown a read-only folder can use no Unix sockets, not even its own."
    " security.confinement.allow_sockets allows them, with any that are in the folder."
)


@dataclass
class FolderReport:
    refusals: list[str] = field(default_factory=list)  # why jobs are refused
    warnings: list[str] = field(default_factory=list)  # what will not work in a job


def check_folders(loaded: Loaded) -> FolderReport:
    """Look at each offered folder, and at the binds that all jobs get, as a sandboxed job would find them."""
    settings, report = loaded.settings, FolderReport()
    with tempfile.TemporaryDirectory(prefix="trial-") as scratch:
        builder = SandboxBuilder(settings, Path(scratch, "sandbox"), lambda: private_paths(loaded))
        for name in (None, *settings.folders):
            try:
                workdir = choose_workdir(Path(scratch), "", name, settings, builder.private_paths())
                environment = builder.environment(workdir, settings)
            except Rejection as rejection:
                report.refusals.append(str(rejection))
                continue
            if environment.guard_sockets and not landlock_guards_sockets():
                report.warnings.append(_NO_UNIX_SOCKETS)
            if name:
                root = workdir.own_path or workdir.path  # under review, `path` is the private layer
                report.warnings += _outside_repository(name, root, environment)
                report.warnings += _outside_python(name, root, environment)
    return FolderReport(list(dict.fromkeys(report.refusals)), list(dict.fromkeys(report.warnings)))


def _outside_repository(name: str, root: Path, environment: JobEnvironment) -> Iterator[str]:
    """A job can rewrite `.git`, so the repository that it names is never mounted without the owner's word."""
    pointer = _first_line(root, ".git")
    if not pointer.startswith("gitdir: ") or environment.exists(written := pointer.removeprefix("gitdir: ")):
        return
    git_dir = Path(os.path.normpath(root / written))
    if git_dir.is_relative_to(root):
        return  # the owner has hidden it
    # Only the repository's own record of the worktree shows that the pointer is the owner's and not a job's.
    if (
        git_dir.parent.name == "worktrees"
        and os.path.normpath(git_dir / _first_line(git_dir, "gitdir")) == f"{root}/.git"
    ):
        yield (
            f"{name} is a git worktree whose repository is outside it, so git fails in jobs. To allow it, add"
            f" {git_dir.parents[1]} to security.confinement.extra_ro_binds, or to extra_rw_binds for commits."
            " Every key's jobs then get it, and a writable one includes its hooks."
        )
    else:
        yield (
            f"The .git file in {name} names a repository outside it, so git fails in jobs. That repository does not"
            " list it as a worktree, and a job may have written the file: check it before you bind what it names."
        )


def _outside_python(name: str, root: Path, environment: JobEnvironment) -> Iterator[str]:
    for folder in _VIRTUAL_ENVIRONMENTS:
        python = f"{folder}/bin/python"
        if environment.exists(f"{folder}/pyvenv.cfg") and (root / python).exists() and not environment.exists(python):
            yield (
                f"{folder} in {name} uses a Python that jobs are not shown. If you made it, add that Python's"
                " installation to security.confinement.extra_ro_binds."
            )


def _first_line(folder: Path, name: str) -> str:
    with suppress(OSError, ValueError), open_nofollow(folder, name) as file:
        return os.fsdecode(file.readline(4096)).strip()
    return ""
