"""Trying the sandbox with its real flags, and naming the fix when it will not start."""

import sys
import tempfile
from pathlib import Path

from homing_pigeon.config.loading import Loaded
from homing_pigeon.config.sections import Confinement, Modes
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import PigeonError
from homing_pigeon.execution.builder import SandboxBuilder
from homing_pigeon.execution.environment import Program
from homing_pigeon.execution.executor import Execution, ExecutionPlan
from homing_pigeon.execution.lifetime import CancelToken, PeriodicCheck
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.workspaces.catalog import choose_workdir
from homing_pigeon.workspaces.exposure import JobWritable, private_paths
from homing_pigeon.workspaces.trees import remove_tree
from homing_pigeon.workspaces.workdir import Workdir

_DOCKER = "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
_APPARMOR = (
    "On Ubuntu 24.04 and later, allow bubblewrap its user namespace: sudo apt install apparmor-profiles && sudo ln -s"
    " /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && sudo systemctl reload apparmor."
)
_NAMESPACES = f"Allow user namespaces (sysctl user.max_user_namespaces). In Docker, add {_DOCKER}."
_FIXES = {
    "mount proc": f"In podman, add --security-opt 'unmask=/proc/*'. In Docker, add {_DOCKER}.",
    "max_user_namespaces": f"In podman, add --security-opt 'unmask=/proc/*'. {_NAMESPACES}",
    "uid map": _APPARMOR,
    "RTM_NEWADDR": _APPARMOR,
    "Unknown option": "Install bubblewrap 0.10 or later, or your system's security update of 0.8 or 0.9.",
    "source path": "Correct the path in security.confinement.",
    "namespace": _NAMESPACES,
    "slave": f"In Docker, add {_DOCKER}.",
}


def sandbox_fault(settings: Settings, builder: SandboxBuilder | None = None) -> str | None:
    """None if a job can run in the sandbox, whether or not the settings turn it on. Otherwise the cause and the fix."""
    if sys.platform != "linux":
        return "The sandbox needs Linux. Run the appliance image in podman or Docker instead."
    if JobWritable(settings).which("bwrap") is None:
        return (
            "bubblewrap (bwrap) is not installed, or only where jobs can write. Install it with your package manager:"
            " sudo apt install bubblewrap."
        )
    folder = Path(tempfile.mkdtemp(prefix="trial-", dir=settings.base_dir if builder else None))
    cancel_token = CancelToken()
    try:
        security = settings.security.model_copy(update={"modes": Modes(confinement="enforce")})
        builder = builder or SandboxBuilder(settings.replacing({"security": security}), folder / "stage")
        workdir = Workdir(folder, folder / "work")
        workdir.path.mkdir()
        try:
            environment = builder.environment(workdir, {})
        except Rejection:  # each job is refused, with the reason; see `folder_faults`
            security = security.model_copy(update={"confinement": Confinement()})
            environment = builder.environment(workdir, {}, (), settings.replacing({"security": security}))
        plan = ExecutionPlan([Program(("sh",), b":")], (), workdir, environment, builder, 30, 65536)
        run = Execution(plan, cancel_token, PeriodicCheck()).run()
        said = b"".join(run.output.stream("stderr").read()).decode(errors="replace").strip()
    except PigeonError as error:
        return str(error)
    finally:
        cancel_token.close()
        remove_tree(folder)
    if run.ending.exit_code == 0:
        return None
    cause = said or run.ending.detail or f"exit code {run.ending.exit_code}"
    fixes = (fix for sign, fix in _FIXES.items() if sign in cause)
    return f"The sandbox cannot start ({cause}). {next(fixes, 'Check the limits and binds in security.confinement.')}"


def folder_faults(loaded: Loaded) -> list[str]:
    """Why jobs would be refused: for each offered folder, and for the binds that all jobs get."""
    settings, faults = loaded.settings, []
    with tempfile.TemporaryDirectory(prefix="trial-") as folder:
        builder = SandboxBuilder(settings, Path(folder, "sandbox"), private_paths(loaded))
        for name in (None, *settings.folders):
            try:
                builder.environment(choose_workdir(Path(folder), "", name, settings, builder.private_within), {})
            except Rejection as rejection:
                faults.append(str(rejection))
    return list(dict.fromkeys(faults))
