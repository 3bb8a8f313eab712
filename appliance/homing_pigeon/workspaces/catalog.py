"""List and choose the folders that last between one key's jobs, and the owner's own folders offered by name."""

import hashlib
import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from homing_pigeon.config.settings import Settings
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.system import LINUX
from homing_pigeon.workspaces.exposure import JobWritable, protect
from homing_pigeon.workspaces.trees import tree_bytes
from homing_pigeon.workspaces.workdir import Workdir

_HOMES = "homes-"
_OFFERED = "offered"
_RECORDS = "changes"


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


def has_had_workspaces(settings: Settings) -> bool:
    """Whether a job has ever used a workspace or an offered folder."""
    return _root(settings).exists()


def record_folders(settings: Settings) -> list[Path]:
    """Every folder in which the changes of a workspace or an offered folder are recorded."""
    return [*_root(settings).glob(f"k-*/*/{_RECORDS}"), *_root(settings).glob(f"{_OFFERED}/*")]


def concurrency_key(key: str, workspace: str | None, settings: Settings) -> str | None:
    """Name what a job needs to itself.

    Jobs with the same name run one at a time, in order. An offered folder has one name for all keys.
    """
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
        workdir = Workdir(
            job_folder,
            root,
            lasting=True,
            offered=True,
            writable=offer.writable,
            own_path=root,
            home=_root(settings) / f"{_HOMES}{key}" / workspace / "home" if keep_home else None,
            max_bytes=most if keep_home else None,
            records=_offered_records(settings, workspace, root, review=offer.review) if offer.writable else None,
            **vars(protection),
        )
        return _under_review(workdir, settings, what) if offer.review and offer.writable else workdir
    path = _root(settings) / key / workspace
    if not LINUX and path.exists() and workspace not in (other.name for other in path.parent.iterdir()):
        raise Rejection(f"this disk takes {workspace} for a workspace whose name differs only in case; use that name")
    if not path.exists() and len(others := sorted(path.parent.glob("*"))) >= settings.max_workspaces:
        names = ", ".join(other.name for other in others)
        raise Rejection(
            f"this key already has max_workspaces ({settings.max_workspaces}); reuse one of: {names}", "quota"
        )
    home = path / "home" if keep_home else None
    return Workdir(job_folder, path / "files", lasting=True, home=home, max_bytes=most, records=path / _RECORDS)


def _offered_records(settings: Settings, name: str, root: Path, *, review: bool) -> Path:
    """A name that is pointed at another folder gets new records, so nothing is undone or applied in the wrong one."""
    place = hashlib.sha256(bytes(root)).hexdigest()[:12]
    return _root(settings) / _OFFERED / f"{name}-{place}{'-review' if review else ''}"


def _under_review(workdir: Workdir, settings: Settings, what: str) -> Workdir:
    """The same folder's private copy, protected in the same way. Raises Rejection if a job could get past the copy."""
    if not settings.sandboxed:
        fix = "the owner must set security.modes.confinement to enforce, or turn its `review` off"
        raise Rejection(f"{what} is under review, which needs the sandbox; {fix}")
    real = workdir.path
    for source, _ in settings.security.confinement.extra_rw_binds:
        if real.is_relative_to(bound := source.resolve()) or bound.is_relative_to(real):
            raise Rejection(f"{what} is under review, but extra_rw_binds lets jobs write there; ask the owner")
    assert workdir.records
    copy = workdir.records / "copy"

    def in_copy(paths: Sequence[Path]) -> tuple[Path, ...]:
        return tuple(copy / path.relative_to(real) for path in paths if path.is_relative_to(real))

    return replace(
        workdir,
        path=copy,
        reviewed=real,
        max_bytes=settings.max_workspace_bytes,
        hidden=(*workdir.hidden, *in_copy(workdir.hidden)),
        read_only=in_copy(workdir.read_only),
        pinned=in_copy(workdir.pinned),
    )


def prepare_workdir(workdir: Workdir) -> None:
    """Make a job's folders. The script's folder is made later, since a pooled sandbox brings one."""
    for folder in (workdir.job_folder, *workdir.scratch.values()):
        folder.mkdir(parents=True, exist_ok=True)
    for folder in _lasting_folders(workdir):
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o755)  # in case an earlier job locked itself out
        os.utime(folder.parent)  # the time of last use


def _lasting_folders(workdir: Workdir) -> list[Path]:
    """Those of a job's folders that are kept in the state folder after it ends."""
    own_files = [workdir.path] if workdir.lasting and not workdir.offered else []
    return [*own_files, workdir.home] if workdir.home else own_files


def _root(settings: Settings) -> Path:
    return settings.real_base_dir / "workspaces"
