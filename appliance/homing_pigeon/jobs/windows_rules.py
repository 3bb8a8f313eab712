"""What a job may not ask for on Windows, although the protocol and the key's policy allow it on other systems."""

from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.policy import DANGEROUS_ENV, is_listed
from homing_pigeon.system.names import windows_name_fault

# Variables by which Windows, .NET or PowerShell runs code that is not in the script.
_DANGEROUS_ON_WINDOWS = (
    *("PATHEXT", "COMSPEC", "SYSTEMROOT", "WINDIR", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "PROGRAMFILES"),
    *("PSMODULE*", "COR_*", "CORECLR_*", "COMPLUS_*", "DOTNET_*", "APPDOMAIN_*", "DEVPATH", "__COMPAT_LAYER"),
)


def check_for_windows(spec: JobSpec) -> None:
    """Raise Rejection for a name that Windows would read in another way than the policy did."""
    job = spec.job
    for name in () if spec.policy.allow_dangerous_env else job.env:
        if is_listed(name.upper(), (*DANGEROUS_ENV, *_DANGEROUS_ON_WINDOWS)):  # variables have no letter case there
            raise Rejection(f"this key may not set {name} (allow_dangerous_env)", "policy")
    for path in filter(None, (spec.workspace, spec.cwd, *spec.outputs, *(file.name for file in spec.files))):
        for part in path.split("/"):
            if fault := windows_name_fault(part):
                raise Rejection(f"{path[:200]}: {fault}")
