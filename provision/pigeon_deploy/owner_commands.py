"""`pigeon-deploy exec`: run one of the owner's `pigeon` commands on a deployed machine."""

import tempfile
from pathlib import Path

from homing_pigeon.errors import UsageError
from pigeon_deploy import console
from pigeon_deploy.providers.target import RemoteCommand, Target

# Runs a command in an empty folder, and prints the file that it leaves there. The folder is on the volume, because
# the container's /tmp is memory.
_PRINT_FILE = """\
folder=$(mktemp -d "$PIGEON_BASE_DIR/.transfer.XXXXXX") || exit
trap 'rm -rf "$folder"' EXIT
trap 'exit 130' HUP INT PIPE TERM
file=$1
shift
cd "$folder" && "$@" >&2 && cat "./$file"
"""
_NOT_REMOTE = {
    "run": "The runner is already running there.",
    "service": "pigeon-deploy manages the service there. `pigeon-deploy destroy` removes it.",
    "init": "The box is already set up. Change it with `pigeon-deploy exec -- config set KEY VALUE`.",
}
_SENDER_CONFIG = "--sender-config"


def run(target: Target, args: list[str]) -> int:
    """Run `pigeon ARGS` there, and return its exit code. A file that the command is asked to make is saved here."""
    if reason := _NOT_REMOTE.get(args[0]):
        raise UsageError(f"`pigeon {args[0]}` is not for a deployed box. {reason}")
    if target.record.gateway and args[0] not in ("gateway", "--version"):
        raise UsageError(f"{target.record.name} is a gateway, and takes only `gateway` commands. Name the box instead.")
    if not target.record.gateway and args[0] == "gateway":
        raise UsageError(f"{target.record.name} is a box. Deploy a gateway for it with `pigeon-deploy gateway`.")
    args = [part for arg in args for part in (arg.split("=", 1) if arg.startswith(f"{_SENDER_CONFIG}=") else [arg])]
    if (place := _output_argument(args)) is None:
        streams = "--follow" in args or args[:2] == ["config", "edit"]
        return target.attach(RemoteCommand(["pigeon", *args], needs_stream=streams))
    return _run_and_save(target, args, place)


def _output_argument(args: list[str]) -> int | None:
    """The position of the argument that names a file for the command to make."""
    if {"-h", "--help"} & set(args):
        return None
    if _SENDER_CONFIG in args[:-1]:
        return args.index(_SENDER_CONFIG) + 1
    if args[0] == "backup":
        return next((place for place, arg in enumerate(args) if place and not arg.startswith("-")), None)
    return None


def _run_and_save(target: Target, args: list[str], place: int) -> int:
    file = Path(args[place]).expanduser()
    if file.exists() or file.is_symlink():
        raise UsageError(f"{file} exists. Choose another path.")
    if not file.parent.is_dir():
        raise UsageError(f"There is no folder {file.parent} on this computer.")
    words = ["sh", "-c", _PRINT_FILE, "sh", file.name, "pigeon", *args[:place], f"./{file.name}", *args[place + 1 :]]
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".pigeon-") as scratch:
        (partial := Path(scratch, "part")).touch(0o600)
        with partial.open("wb") as output:
            code = target.attach(RemoteCommand(words, output=output, needs_stream=args[0] == "backup"))
        if code == 0:
            partial.rename(file)
            console.say(f"Saved as {file} on this computer. No copy stays on the box.", err=True)
    return code
