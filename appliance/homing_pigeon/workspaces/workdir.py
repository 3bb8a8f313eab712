"""The folder that one job works in."""

from dataclasses import dataclass
from pathlib import Path

JOB_HOME = "/home/job"


@dataclass(frozen=True)
class Workdir:
    """Where a job works."""

    job_folder: Path
    path: Path
    lasting: bool = False  # a workspace or an offered folder
    offered: bool = False
    writable: bool = True
    hidden: tuple[Path, ...] = ()
    several_processes: bool = False  # a runbook, whose steps share /tmp and their home

    @property
    def script_folder(self) -> Path:
        """A lasting folder gets no script, which could replace a file of the same name."""
        return self.job_folder / "script" if self.lasting else self.path

    @property
    def scratch(self) -> dict[str, Path]:
        return {"/tmp": self.job_folder / "tmp", JOB_HOME: self.job_folder / "home"} if self.several_processes else {}
