"""Folders that last between one key's jobs, and the owner's own folders offered by name."""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.workspaces.exposure import JobWritable, protect
from homing_pigeon.workspaces.trees import tree_bytes
from homing_pigeon.workspaces.workdir import Workdir


@dataclass(frozen=True)
class Workspace:
    key: str  # the fingerprint
    name: str
    home: Path  # holds `files`. No job can touch it, so its time of change is the time of last use.

    @property
    def files(self) -> Path:
        return self.home / "files"

    @property
    def used_at(self) -> float:
        return self.home.stat().st_mtime

    def size(self) -> int:
        return tree_bytes(self.files)

    def set_aside(self) -> Path:
        """Free its name at once. The caller removes the folder that this returns, however long that takes."""
        return self.home.rename(self.home.parents[1] / f".removed-{secrets.token_hex(8)}")


def list_workspaces(settings: Settings) -> list[Workspace]:
    return [Workspace(home.parent.name, home.name, home) for home in sorted(_root(settings).glob("k-*/*"))]


def lane(key: str, workspace: str | None, settings: Settings) -> str | None:
    """Jobs with the same lane run one at a time, in order. An offered folder is one lane for all keys."""
    if workspace is None:
        return None
    return workspace if workspace in settings.folders else f"{key}/{workspace}"


def choose_workdir(
    job_folder: Path, key: str, workspace: str | None, settings: Settings, private_within: Callable[[Path], list[Path]]
) -> Workdir:
    if workspace is None:
        return Workdir(job_folder, job_folder / "work")
    if offer := settings.folders.get(workspace):
        what = f"the folder offered as {workspace}"
        root = JobWritable(settings).real_path(offer.path, what)
        if not root.is_dir():
            raise Rejection(f"{what} is not there now; ask the owner")
        hidden = [root / name for name in offer.hidden]
        protection = protect(root, settings, what, writable=offer.writable, hidden=hidden, private=private_within(root))
        return Workdir(job_folder, root, lasting=True, offered=True, writable=offer.writable, **vars(protection))
    home = _root(settings) / key / workspace
    if not home.exists() and len(list(home.parent.glob("*"))) >= settings.max_workspaces:
        names = ", ".join(sorted(other.name for other in home.parent.glob("*")))
        raise Rejection(
            f"this key already has max_workspaces ({settings.max_workspaces}); reuse one of: {names}", "quota"
        )
    return Workdir(job_folder, home / "files", lasting=True, max_bytes=settings.max_workspace_bytes)


def prepare_workdir(workdir: Workdir) -> None:
    """A job's own working folder is left to whoever first needs it, since a spare sandbox brings one."""
    for folder in (
        workdir.job_folder,
        *workdir.scratch.values(),
        *([workdir.script_folder] if workdir.lasting else ()),
    ):
        folder.mkdir(parents=True, exist_ok=True)
    if workdir.lasting and not workdir.offered:
        workdir.path.mkdir(parents=True, exist_ok=True)
        workdir.path.chmod(0o755)  # in case an earlier job locked itself out
        os.utime(workdir.path.parent)


def _root(settings: Settings) -> Path:
    return settings.base_dir.resolve() / "workspaces"
