"""Try the sandbox with a real job, and name the fix if it does not start."""

import sys
import tempfile
from pathlib import Path

from homing_pigeon.config.sections import Confinement, Modes
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import PigeonError
from homing_pigeon.execution.backends.sandboxed import SandboxedBackend
from homing_pigeon.execution.environment import Program
from homing_pigeon.execution.executor import Execution, ExecutionPlan
from homing_pigeon.execution.lifetime import CancelToken, PeriodicCheck
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.workspaces.exposure import JobWritable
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


def sandbox_fault(settings: Settings, backend: SandboxedBackend | None = None) -> str | None:
    """Why the sandbox cannot run a job, with the fix, or None if it can. The settings need not turn it on."""
    if sys.platform != "linux":
        return "The sandbox needs Linux. Run the appliance image in podman or Docker instead."
    if JobWritable(settings).which("bwrap") is None:
        return (
            "bubblewrap (bwrap) is not installed, or only where jobs can write. Install it with your package manager:"
            " sudo apt install bubblewrap."
        )
    folder = Path(tempfile.mkdtemp(prefix="trial-", dir=backend.folder if backend else None))  # emptied at each start
    cancel_token = CancelToken()
    try:
        security = settings.security.model_copy(update={"modes": Modes(confinement="enforce")})
        settings = settings.replacing({"security": security})
        backend = backend or SandboxedBackend(settings, folder / "sandbox")
        workdir = Workdir(folder, folder / "work")
        workdir.path.mkdir()
        try:
            environment = backend.environment(workdir, settings)
        except Rejection:  # a bind is unsafe, which each job is told, and `doctor` too
            security = security.model_copy(update={"confinement": Confinement()})
            environment = backend.environment(workdir, settings.replacing({"security": security}))
        plan = ExecutionPlan([Program(("sh",), b":")], (), workdir, environment, backend, 30, 65536)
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
