"""`pigeon` as the container image starts it: the same commands, with a config that they can change.

docs/appliance.md describes the two variables that this module reads.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from homing_pigeon.atomic import write_atomically
from homing_pigeon.cli.entry import main as run_command
from homing_pigeon.config.file import ENV_PREFIX, default_config_path, read_config, write_config
from homing_pigeon.config.layers import Layers
from homing_pigeon.config.loading import load
from homing_pigeon.config.seed import BOX_CONFIG, REVISION, Config, apply_seed
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError
from homing_pigeon.text import printable

SEED_VARIABLE = "PIGEON_SEED"
WAIT_VARIABLE = "PIGEON_WAIT_ON_BAD_CONFIG"
FROM_ENVIRONMENT = "environment"
NEW_BOX_WORKERS = 2
# In the state folder: a backup that waits for the next start, and the exit status and output of restoring it.
RESTORE_REQUEST = ".restore-request"
RESTORE_REPORT = ".restore-report"
_LOOK_EVERY_SEC = 1


def main() -> None:
    original = dict(os.environ)
    starts_runner = sys.argv[1:2] == ["run"]
    variables = {}
    if source := os.environ.pop(SEED_VARIABLE, ""):
        os.environ["PIGEON_CONFIG"] = str(Path(os.environ["PIGEON_BASE_DIR"], BOX_CONFIG))
        variables = _take_settings_from_environment() if source == FROM_ENVIRONMENT else {}
        os.environ["PIGEON_SECURITY__MODES__CONFINEMENT"] = "enforce"  # no edit turns a deployed box's sandbox off
    try:
        if starts_runner and source:
            _restore_if_asked(Path(os.environ["PIGEON_BASE_DIR"]))
        if starts_runner:
            _prepare_config(source, variables)
        run_command()
    except SystemExit as ended:
        if starts_runner and ended.code == ConfigError.exit_code and original.get(WAIT_VARIABLE):
            _restart_after_edit(default_config_path(), original)
        raise


def _take_settings_from_environment() -> dict[str, str]:
    """Remove the variables that hold settings, and return them. Left in place, they would override every edit."""
    taken = {}
    for name in [name for name in os.environ if name.startswith(ENV_PREFIX) and name != "PIGEON_BASE_DIR"]:
        key = name.removeprefix(ENV_PREFIX).lower().partition("__")[0]
        if {key, key.removesuffix("_file"), key.removesuffix("_files")} & {*Settings.model_fields, REVISION}:
            taken[name] = os.environ.pop(name)
    return taken


def _restore_if_asked(state: Path) -> None:
    if not (state / RESTORE_REQUEST).exists():
        return
    backup = (state / RESTORE_REQUEST).replace(state / ".restore-running")  # first, so that it is tried only once
    command = [sys.executable, "-P", "-m", "homing_pigeon", "restore", "--force", str(backup)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    backup.unlink()
    write_atomically(state / RESTORE_REPORT, b"%d\n%s" % (done.returncode, done.stdout))


def _prepare_config(source: str, variables: dict[str, str]) -> None:
    path = default_config_path()
    try:
        if source:
            apply_seed(seed_in(variables) if source == FROM_ENVIRONMENT else read_config(Path(source)), path)
        elif path.parent.is_mount() and not path.exists():
            # An empty config volume gets a file for `key add` to edit. The runner itself reports what is wrong.
            with suppress(ConfigError):
                load()
                write_config(path, {"workers": NEW_BOX_WORKERS})
    except ConfigError as error:
        print(f"pigeon: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)


def seed_in(variables: dict[str, str]) -> Config:
    """The seed that these environment variables hold."""
    layers = Layers()
    layers.add_environment(variables)
    if layers.faults:
        raise ConfigError("\n  - ".join(["The settings in the environment cannot be used:", *layers.faults]))
    revision = variables.get(ENV_PREFIX + REVISION.upper())
    return layers.values | ({REVISION: revision} if revision else {})


def _restart_after_edit(config_file: Path, environment: dict[str, str]) -> NoReturn:
    """Keep the container up, with no runner, until the config changes.

    A container engine restarts after any exit status, and runs no command in a container that has stopped.
    """
    signal.signal(signal.SIGTERM, lambda *_: os._exit(ConfigError.exit_code))
    refused = _content(config_file)
    print(f"pigeon: stopped until {config_file} changes, or the container is restarted.", file=sys.stderr, flush=True)
    while _content(config_file) == refused:
        time.sleep(_LOOK_EVERY_SEC)
    os.execve(sys.executable, sys.orig_argv, environment)


def _content(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except OSError:
        return None


if __name__ == "__main__":
    main()
