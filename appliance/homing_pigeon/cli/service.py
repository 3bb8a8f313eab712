"""`pigeon service`: a systemd unit, for the user or, when run as root, for the system."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from homing_pigeon.atomic import write_atomically
from homing_pigeon.cli import service_elsewhere
from homing_pigeon.cli.health import examine
from homing_pigeon.cli.options import ConfigOption
from homing_pigeon.config.file import config_path
from homing_pigeon.config.loading import Loaded, load
from homing_pigeon.control.locate import refuse_deployed
from homing_pigeon.errors import ConfigError, PigeonError, Unavailable
from homing_pigeon.system import LINUX

app = typer.Typer(help="Keep the runner running under systemd.")

UNIT = "homing-pigeon.service"
_STOP_MARGIN_SEC = 15
_START_WAIT_SEC = 10
_SystemOption = Annotated[
    bool | None, typer.Option("--system/--user", help="Default: a system unit for root, else the user's.")
]


@app.command()
def install(
    config: ConfigOption = None,
    system: _SystemOption = None,
    print_only: Annotated[bool, typer.Option("--print", help="Print the unit and change nothing.")] = False,
) -> None:
    """Write the unit, and start the runner now and at each boot. Other systems than Linux are told how."""
    if not LINUX:
        if not print_only:
            raise Unavailable(f"Nothing was installed. {service_elsewhere.install_steps()}")
        _refuse_environment(loaded := load(config))
        print(service_elsewhere.service_text(loaded), end="")
        return
    system = os.geteuid() == 0 if system is None else system
    refuse_deployed(config_path(config))
    text = unit_text(load(config), system=system)
    if print_only:
        print(text, end="")
        return
    _systemctl(["show-environment"], system=system)  # nothing is written where there is no systemd
    path = _unit_path(system=system)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text.encode(), 0o644)
    for words in (["daemon-reload"], ["enable", UNIT], ["restart", UNIT]):
        _systemctl(words, system=system)
    print(f"Installed and started {path}.\nIts log: journalctl {'' if system else '--user '}-u {UNIT} -f")
    if not system:
        print("To keep it running after you log out: loginctl enable-linger")
    _wait_until_healthy(config)


def _wait_until_healthy(config: Path | None) -> None:
    """systemctl returns as soon as the process exists, and the owner's next command needs a runner that takes jobs."""
    deadline = time.monotonic() + _START_WAIT_SEC
    while True:
        try:
            examine(config)
            return
        except PigeonError:
            if time.monotonic() > deadline:
                print(f"The runner is not ready after {_START_WAIT_SEC} s. Check `pigeon health`, and read its log.")
                return
        time.sleep(0.1)


@app.command()
def uninstall(system: _SystemOption = None) -> None:
    """Stop the runner and remove the unit. The config and the state folder stay."""
    if not LINUX:
        raise Unavailable(f"Nothing was removed. {service_elsewhere.uninstall_steps()}")
    system = os.geteuid() == 0 if system is None else system
    if not (path := _unit_path(system=system)).exists():
        print(f"There is no {path}; nothing to remove.")
        return
    _systemctl(["disable", "--now", UNIT], system=system)
    path.unlink()
    _systemctl(["daemon-reload"], system=system)
    print(f"Stopped the runner and removed {path}.")


def _refuse_environment(loaded: Loaded) -> None:
    if from_environment := [key for key, source in loaded.sources.items() if source.startswith("environment")]:
        raise ConfigError(
            f"The service would not have what the environment sets now: {', '.join(from_environment)}."
            f" Put that in {loaded.path}."
        )


def unit_text(loaded: Loaded, *, system: bool) -> str:
    _refuse_environment(loaded)
    command = (sys.executable, "-P", "-m", "homing_pigeon", "run", "--config", str(loaded.path))
    # No Protect* or Restrict* lines: they would keep bubblewrap from making its namespaces.
    lines = [
        *("[Unit]", "Description=Homing Pigeon runner", "After=network-online.target", "", "[Service]"),
        "ExecStart=" + " ".join(_quoted(word).replace("$", "$$") for word in command),
        f"Environment={_quoted('PATH=' + os.environ.get('PATH', os.defpath))}",
        *([f"User={os.geteuid()}"] if system else []),
        *("Restart=always", "RestartSec=5", f"RestartPreventExitStatus={ConfigError.exit_code}", "OOMPolicy=continue"),
        "Delegate=memory cpu pids",  # so that the runner can give each job a cgroup
        *("KillMode=mixed", f"TimeoutStopSec={loaded.settings.shutdown_grace_sec + _STOP_MARGIN_SEC:.0f}"),
        *("", "[Install]", f"WantedBy={'multi-user' if system else 'default'}.target"),
    ]
    return "\n".join(lines) + "\n"


def _quoted(word: str) -> str:
    for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%")):
        word = word.replace(special, escaped)
    return f'"{word}"'


def _unit_path(*, system: bool) -> Path:
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return Path("/etc/systemd/system", UNIT) if system else home / "systemd/user" / UNIT


def _systemctl(words: Sequence[str], *, system: bool) -> None:
    if shutil.which("systemctl") is None:
        raise Unavailable("This machine has no systemd. Start `pigeon run` from its own service manager.")
    done = subprocess.run(["systemctl", *([] if system else ["--user"]), *words], capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"systemctl {' '.join(words)} failed: {done.stderr.strip()} `--print` shows the unit.")
