"""Trying the sandbox with its real flags, and naming the fix when it will not start."""

import sys
import tempfile
from pathlib import Path

from homing_pigeon.config.sections import Modes
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import PigeonError
from homing_pigeon.execution.backends.bubblewrap import bwrap_path
from homing_pigeon.execution.builder import SandboxBuilder
from homing_pigeon.execution.environment import Program
from homing_pigeon.execution.executor import Execution, ExecutionPlan
from homing_pigeon.execution.lifetime import CancelToken, PeriodicCheck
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
    "Unknown option": "Install bubblewrap 0.8 or later.",
    "source path": "Correct the path in security.confinement.",
    "namespace": _NAMESPACES,
    "slave": f"In Docker, add {_DOCKER}.",
}


def sandbox_fault(settings: Settings, builder: SandboxBuilder | None = None) -> str | None:
    """None if a job can run in the sandbox, whether or not the settings turn it on. Otherwise the cause and the fix."""
    if sys.platform != "linux":
        return "The sandbox needs Linux. Run the appliance image in podman or Docker instead."
    if bwrap_path() is None:
        return "bubblewrap (bwrap) is not installed. Install it: sudo apt install bubblewrap, or your system's like."
    folder = Path(tempfile.mkdtemp(prefix="trial-", dir=settings.base_dir if builder else None))
    cancel_token = CancelToken()
    try:
        security = settings.security.model_copy(update={"modes": Modes(confinement="enforce")})
        builder = builder or SandboxBuilder(settings.replacing({"security": security}), folder / "stage")
        workdir = Workdir(folder, folder / "work")
        workdir.path.mkdir()
        plan = ExecutionPlan(
            [Program(("sh",), b":")], (), workdir, builder.environment(workdir, {}), builder, 30, 65536
        )
        run = Execution(plan, cancel_token, PeriodicCheck()).run()
        said = b"".join(run.output.stream("stderr").read()).decode(errors="replace").strip()
    except PigeonError as error:
        return str(error)
    finally:
        cancel_token.close()
        remove_tree(folder)
    if run.ending.exit_code == 0:
        return None
    fix = next(
        (fix for sign, fix in _FIXES.items() if sign in said), "Check the limits and binds in security.confinement."
    )
    return f"The sandbox cannot start ({said or run.ending.detail or f'exit code {run.ending.exit_code}'}). {fix}"
