"""`pigeon-deploy exec`: run one of the owner's `pigeon` commands on a deployed machine.

The files that `backup`, `restore` and `--sender-config` name are on this computer.
"""

import tempfile
from pathlib import Path

from homing_pigeon.cli.container import RESTORE_REPORT, RESTORE_REQUEST
from homing_pigeon.errors import Unavailable, UsageError
from homing_pigeon.system.home import expand_home
from pigeon_deploy import console
from pigeon_deploy.providers.target import RemoteCommand, Target, poll

# Runs a command in an empty folder, and prints the file that it leaves there.
_PRINT_FILE = """\
folder=$(mktemp -d) || exit
trap 'rm -rf "$folder"' EXIT
trap 'exit 130' HUP INT PIPE TERM
file=$1
shift
cd "$folder" && "$@" >&2 && cat "./$file"
"""
_IN_STATE = 'cd "$PIGEON_BASE_DIR" && '
_UPLOAD = f"umask 077 && rm -f {RESTORE_REPORT} && cat >.restore-upload && mv .restore-upload {RESTORE_REQUEST}"
_NOT_REMOTE = {
    "run": "The runner is already running there.",
    "service": "pigeon-deploy manages the service there. `pigeon-deploy destroy` removes it.",
    "console": "`pigeon-deploy tunnel` brings its console to this computer.",
    "init": "The box is already set up. Change it with `pigeon-deploy exec -- config set KEY VALUE`.",
}
_SENDER_CONFIG = "--sender-config"


def run(target: Target, args: list[str]) -> int:
    """Run `pigeon ARGS` there, and return its exit code."""
    _refuse_misplaced(target, args)
    args = [part for arg in args for part in (arg.split("=", 1) if arg.startswith(f"{_SENDER_CONFIG}=") else [arg])]
    if not {"-h", "--help"} & set(args):
        if args[0] == "backup":
            return _back_up(target, args)
        if args[0] == "restore":
            return _restore(target, args)
        if _SENDER_CONFIG in args[:-1]:
            return _fetch_sender_config(target, args)
    streams = "--follow" in args or args[:2] == ["config", "edit"]
    return target.attach(RemoteCommand(["pigeon", *args], needs_stream=streams))


def _refuse_misplaced(target: Target, args: list[str]) -> None:
    name, command = target.record.name, args[0]
    if command == "connect" and "mail" not in map(str.lower, args):
        raise UsageError(
            "There, `pigeon connect` would set up an assistant inside the container. For one on this computer, run "
            f"`{target.record.exec_line} key add NAME --sender-config NAME.json`, and give it the MCP server "
            f"`pigeon mcp --config NAME.json`. For the web, run `pigeon-deploy gateway fly --box {name}`."
        )
    if reason := _NOT_REMOTE.get(command):
        raise UsageError(f"`pigeon {command}` is not for a deployed box. {reason}")
    if target.record.gateway and command not in ("gateway", "--version"):
        raise UsageError(f"{name} is a gateway, and takes only `gateway` commands. Name the box instead.")
    if not target.record.gateway and command == "gateway":
        raise UsageError(f"{name} is a box. Deploy a gateway for it with `pigeon-deploy gateway`.")


def _only_file(args: list[str]) -> str:
    """The FILE of `backup` or `restore`."""
    rest = [arg for arg in args[1:] if arg != "--force"]
    if len(rest) != 1 or rest[0].startswith("--"):
        raise UsageError(f"On a deployed box, `{args[0]}` takes one file on this computer, and no flag but --force.")
    return rest[0]


def _back_up(target: Target, args: list[str]) -> int:
    words = ["pigeon", "backup", "-"]
    if (file := _only_file(args)) == "-":
        return target.attach(RemoteCommand(words, needs_stream=True))
    return _save_output(target, words, Path(file), replace="--force" in args, needs_stream=True)


def _fetch_sender_config(target: Target, args: list[str]) -> int:
    place = args.index(_SENDER_CONFIG) + 1
    file = Path(args[place])
    there = [*args[:place], f"./{file.name}", *args[place + 1 :]]
    return _save_output(target, ["sh", "-c", _PRINT_FILE, "sh", file.name, "pigeon", *there], file)


def _save_output(
    target: Target, words: list[str], file: Path, *, replace: bool = False, needs_stream: bool = False
) -> int:
    """Write a command's output to a private file, which gets its name only if the command succeeds."""
    file = expand_home(file)
    if (file.exists() or file.is_symlink()) and not (replace and file.is_file()):
        raise UsageError(f"{file} exists. Choose another path.")
    if not file.parent.is_dir():
        raise UsageError(f"There is no folder {file.parent} on this computer.")
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".pigeon-") as scratch:
        (partial := Path(scratch, "part")).touch(0o600)
        with partial.open("wb") as output:
            code = target.attach(RemoteCommand(words, output=output, needs_stream=needs_stream))
        if code == 0:
            partial.replace(file)
            console.say(f"Saved as {file} on this computer.", err=True)
    return code


def _restore(target: Target, args: list[str]) -> int:
    """A restore needs a stopped runner, so the container does it at its next start and leaves a report."""
    file = _only_file(args)
    if "--force" not in args:
        raise UsageError("This replaces the box's config and state, and restarts it. Pass --force to do that.")
    with target.record.locked(), expand_home("/dev/stdin" if file == "-" else file).open("rb") as backup:
        if not target.capture(["pigeon", "restore", "--help"])[0]:
            raise Unavailable("The box is down, or too old to restore a backup. See `pigeon-deploy status`.")
        if code := target.attach(RemoteCommand(["sh", "-c", _IN_STATE + _UPLOAD], input=backup, needs_stream=True)):
            return code
        console.step(f"Restarting {target.record.name}, which restores the backup first")
        target.restart_container()
        if not (report := poll(lambda: _restore_report(target), tries=900)):
            raise Unavailable("The restore has not ended in half an hour. See `pigeon-deploy logs`.")
        status, _, said = report.partition("\n")
        console.say(said, err=status != "0")
        target.await_health()
    console.say("The runner is running again.")
    return 0 if status == "0" else 1


def _restore_report(target: Target) -> str | None:
    found, report = target.capture(["sh", "-c", f"{_IN_STATE}cat {RESTORE_REPORT}"])
    return report if found else None
