"""How to keep the runner running on a system without systemd. The owner carries out these steps."""

import os
import plistlib
import shlex
import subprocess
import sys

from homing_pigeon.config.loading import Loaded
from homing_pigeon.system import MACOS, WINDOWS

_LABEL = "homing-pigeon"
_PLIST = f"~/Library/LaunchAgents/{_LABEL}.plist"
_STOP_MARGIN_SEC = 15


def install_steps() -> str:
    if MACOS:
        return (
            f"On macOS, launchd runs the runner. Save what `pigeon service install --print` prints as {_PLIST},"
            f" and run: launchctl bootstrap gui/$UID {_PLIST}"
        )
    if WINDOWS:
        return (
            "On Windows, the Task Scheduler starts the runner when you sign in. Run the PowerShell commands that"
            " `pigeon service install --print` prints."
        )
    return "For cron to start it at boot, run `crontab -e` and add what `pigeon service install --print` prints."


def uninstall_steps() -> str:
    if MACOS:
        return f"On macOS, run: launchctl bootout gui/$UID/{_LABEL}; rm {_PLIST}"
    if WINDOWS:
        return f"On Windows, run in PowerShell: Stop-ScheduledTask {_LABEL}; Unregister-ScheduledTask {_LABEL}"
    return "Run `crontab -e` and remove the runner's line. Then stop the runner with SIGTERM."


def service_text(loaded: Loaded) -> str:
    """What this system's service manager needs."""
    return (launchd_agent if MACOS else scheduled_task if WINDOWS else crontab_line)(loaded)


def launchd_agent(loaded: Loaded) -> str:
    agent = {
        "Label": _LABEL,
        "ProgramArguments": _command(loaded),
        "EnvironmentVariables": {"PATH": os.environ.get("PATH", os.defpath)},
        "KeepAlive": True,
        "ExitTimeOut": round(loaded.settings.shutdown_grace_sec + _STOP_MARGIN_SEC),
        "StandardErrorPath": _log_file(loaded),
    }
    return plistlib.dumps(agent).decode()


def scheduled_task(loaded: Loaded) -> str:
    program, *arguments = _command(loaded)
    return (
        f"$action = New-ScheduledTaskAction -Execute {_literal(program)}"
        f" -Argument {_literal(subprocess.list2cmdline(arguments))}\n"
        "$trigger = New-ScheduledTaskTrigger -AtLogOn -User $env:USERNAME\n"
        "$settings = New-ScheduledTaskSettingsSet -ExecutionTimeLimit 0 -AllowStartIfOnBatteries"
        " -DontStopIfGoingOnBatteries\n"
        f"Register-ScheduledTask {_LABEL} -Action $action -Trigger $trigger -Settings $settings -Force\n"
        f"Start-ScheduledTask {_LABEL}\n"
    )


def crontab_line(loaded: Loaded) -> str:
    command = shlex.join(["env", f"PATH={os.environ.get('PATH', os.defpath)}", *_command(loaded)])
    return f"@reboot {command} >>{shlex.quote(_log_file(loaded))} 2>&1\n".replace("%", "\\%")


def _command(loaded: Loaded) -> list[str]:
    return [sys.executable, "-P", "-m", "homing_pigeon", "run", "--config", str(loaded.path)]


def _log_file(loaded: Loaded) -> str:
    return str(loaded.path.with_name("runner.log"))


def _literal(text: str) -> str:
    """A PowerShell string in which nothing is expanded. PowerShell takes curly quotes for straight ones."""
    return "'" + "".join(letter * 2 if letter in "'\u2018\u2019\u201a\u201b" else letter for letter in text) + "'"
