"""List and choose the folders that last between one key's jobs, and the owner's own folders offered by name."""

import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.workspaces.exposure import JobWritable, protect
from homing_pigeon.workspaces.trees import tree_bytes
from homing_pigeon.workspaces.workdir import Workdir

_HOMES = "homes-"


@dataclass(frozen=True)
class Workspace:
    """One key's lasting folder. `path` holds its `files` and its jobs' `home`, and no job can touch `path` itself."""

    key: str  # the key holder's id
    name: str
    path: Path

    @property
    def files(self) -> Path:
        return self.path / "files"

    @property
    def used_at(self) -> float:
        return self.path.stat().st_mtime

    def size(self) -> int:
        return tree_bytes(self.files) + tree_bytes(self.path / "home")

    def set_aside(self) -> Path:
        """Rename it, which frees its name at once. The caller then removes the folder that this returns."""
        return self.path.rename(self.path.parents[1] / f".removed-{secrets.token_hex(8)}")


def list_workspaces(settings: Settings) -> list[Workspace]:
    return [Workspace(path.parent.name, path.name, path) for path in sorted(_root(settings).glob("k-*/*"))]


def list_homes(settings: Settings) -> list[Workspace]:
    """The $HOME that each key has for each offered folder. They expire as workspaces do."""
    paths = _root(settings).glob(f"{_HOMES}*/*")
    return [Workspace(path.parent.name.removeprefix(_HOMES), path.name, path) for path in paths]


def lasting_bytes(workdir: Workdir) -> int:
    """The disk space that counts towards `workdir.max_bytes`."""
    return sum(map(tree_bytes, _lasting_folders(workdir)))


def lane(key: str, workspace: str | None, settings: Settings) -> str | None:
    """Jobs with the same lane run one at a time, in order. An offered folder is one lane for all keys."""
    if workspace is None:
        return None
    return workspace if workspace in settings.folders else f"{key}/{workspace}"


def choose_workdir(
    job_folder: Path,
    key: str,
    workspace: str | None,
    settings: Settings,
    private: Sequence[Path],
    *,
    keep_home: bool = False,
) -> Workdir:
    """Where a job will work, with the runner's `private` paths hidden. It changes nothing. Raises Rejection."""
    if workspace is None:
        return Workdir(job_folder, job_folder / "work")
    keep_home &= settings.sandboxed  # otherwise the job has the runner's own
    most = settings.max_workspace_bytes
    if offer := settings.folders.get(workspace):
        what = f"the folder offered as {workspace}"
        root = JobWritable(settings).real_path(offer.path, what)
        if not root.is_dir():
            raise Rejection(f"{what} is not there now; ask the owner")
        hidden = [root / name for name in offer.hidden]
        protection = protect(root, settings, what, writable=offer.writable, hidden=hidden, private=private)
        return Workdir(
            job_folder,
            root,
            lasting=True,
            offered=True,
            writable=offer.writable,
            own_path=root,
            home=_root(settings) / f"{_HOMES}{key}" / workspace / "home" if keep_home else None,
            max_bytes=most if keep_home else None,
            **vars(protection),
        )
    path = _root(settings) / key / workspace
    if not path.exists() and len(others := sorted(path.parent.glob("*"))) >= settings.max_workspaces:
        names = ", ".join(other.name for other in others)
        raise Rejection(
            f"this key already has max_workspaces ({settings.max_workspaces}); reuse one of: {names}", "quota"
        )
    return Workdir(job_folder, path / "files", lasting=True, home=path / "home" if keep_home else None, max_bytes=most)


def prepare_workdir(workdir: Workdir) -> None:
    """Make a job's folders. A working folder that does not last is made later, since a pooled sandbox brings one."""
    for folder in (workdir.job_folder, *workdir.scratch.values()):
        folder.mkdir(parents=True, exist_ok=True)
    if workdir.lasting:
        workdir.script_folder.mkdir(exist_ok=True)
    for folder in _lasting_folders(workdir):
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o755)  # in case an earlier job locked itself out
        os.utime(folder.parent)  # the time of last use


def _lasting_folders(workdir: Workdir) -> list[Path]:
    """Those of a job's folders that are kept in the state folder after it ends."""
    own_files = [workdir.path] if workdir.lasting and not workdir.offered else []
    return [*own_files, workdir.home] if workdir.home else own_files


def _root(settings: Settings) -> Path:
    return settings.base_dir.resolve() / "workspaces"
