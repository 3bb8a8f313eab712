"""The folder that one job works in."""

from dataclasses import dataclass
from pathlib import Path

JOB_HOME = "/home/job"


@dataclass(frozen=True, kw_only=True)
class Protection:
    """What a job may not do in a folder of the owner's. All paths are the host's."""

    hidden: tuple[Path, ...] = ()  # cannot be read, changed or made
    read_only: tuple[Path, ...] = ()  # the runner's own code
    pinned: tuple[Path, ...] = ()  # cannot be renamed or removed, since a path that the runner uses passes through
    itemized: bool = False  # a secret is at the top, so only the other entries that are there at the start are shown


@dataclass(frozen=True)
class Workdir(Protection):
    """Where a job works. `job_folder` is the job's own place in the state folder."""

    job_folder: Path
    path: Path
    lasting: bool = False  # a workspace or an offered folder
    offered: bool = False
    writable: bool = True
    own_path: Path | None = None  # where the owner has an offered folder, and so where the job finds it
    home: Path | None = None  # the job's $HOME, if that lasts
    max_bytes: int | None = None  # for a workspace's files and the lasting home together
    records: Path | None = None  # where its changes are recorded, if it lasts and jobs may change it
    reviewed: Path | None = None  # the owner's folder, if `path` is the private copy of one that is under review
    several_processes: bool = False  # a runbook, whose steps share /tmp and their home

    @property
    def script_folder(self) -> Path:
        """Where the script is put. In a lasting folder it could replace a file of the same name."""
        return self.job_folder / "script" if self.lasting else self.path

    @property
    def scratch(self) -> dict[str, Path]:
        """The folders on disk that stand in for /tmp and the home folder, which are otherwise in memory."""
        folders = (
            {"/tmp": self.job_folder / "tmp", JOB_HOME: self.job_folder / "home"} if self.several_processes else {}
        )
        return folders | ({JOB_HOME: self.home} if self.home else {})
