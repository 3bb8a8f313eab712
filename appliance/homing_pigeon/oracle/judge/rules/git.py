"""Git commands that lose work: on a remote wherever they run, and locally in a repository of the owner's."""

import posixpath
from collections.abc import Sequence

from homing_pigeon.oracle.judge import places
from homing_pigeon.oracle.judge.rules.call import CommandCall, Rule, subcommand
from homing_pigeon.oracle.syntax.invocation import options

_GLOBAL_OPTIONS = "C c git-dir work-tree namespace"
_CLONE_OPTIONS = "b c o j branch config origin depth reference jobs filter"
_UNCOMMITTED = "discard uncommitted work"
_HISTORY = "discard history"


def folder_cloned(args: Sequence[str]) -> list[str]:
    """The folder that `git clone` or `git init` makes, if these arguments are of such a call."""
    command = options(args, _GLOBAL_OPTIONS, mixed=False)[1]
    operands = options(command[1:], _CLONE_OPTIONS)[1]
    if command[:1] == ["clone"] and operands:
        return operands[1:2] or [posixpath.basename(operands[0].rstrip("/")).removesuffix(".git")]
    return operands[:1] if command[:1] == ["init"] else []


def _git(call: CommandCall) -> str | None:
    settings, command = options(call.args, _GLOBAL_OPTIONS, mixed=False)
    if not command or {"--help", "-h", "--dry-run"} & set(command):
        return None
    verb, (flags, operands) = command[0], options(command[1:], "b B e m o s exclude message source push-option")
    folder = posixpath.join(settings.get("C", "."), settings.get("work-tree") or settings.get("git-dir") or ".")
    if verb == "push":
        is_local = bool(operands) and operands[0].startswith(("/", "."))
        is_own = is_local and call.resolver.is_disposable(posixpath.join(folder, operands[0]))
        return None if is_own else _push(set(flags), operands)
    if verb == "checkout" and "b" in flags:
        call.created.add(f"branch {flags['b']}")
    if call.resolver.is_disposable(folder):
        return None
    if verb == "branch" and all(f"branch {name}" in call.created for name in operands):
        return None
    loss = _working_tree(verb, set(flags), operands, "--" in command) or _history(verb, flags, operands)
    return f"{loss} in a repository of the owner's" if loss else None


def _push(flags: set[str], operands: list[str]) -> str | None:
    if "n" in flags:
        return None
    if flags & {"d", "delete", "prune"} or any(ref.startswith(":") and ref != ":" for ref in operands[1:]):
        return "delete a branch or tag on a remote"
    if flags & {"f", "force", "force-with-lease", "mirror"} or any(ref.startswith("+") for ref in operands[1:]):
        return "overwrite history on a remote"
    return None


def _working_tree(verb: str, flags: set[str], operands: list[str], names_paths: bool) -> str | None:
    forced = bool(flags & {"f", "force"})
    everything = any(path in (".", "./", ":/", "*") for path in operands)
    match verb:
        case "reset":
            discards = bool(flags & {"hard", "merge"})
        case "clean":
            only_products = bool(operands) and all(places.is_rebuilt(path.rstrip("/")) for path in operands)
            discards = forced and not flags & {"n", "X"} and not only_products
        case "checkout":
            discards = forced or everything or (names_paths and not flags & {"ours", "theirs"})
        case "restore":
            discards = bool(operands) and (not flags & {"S", "staged"} or bool(flags & {"W", "worktree"}))
        case "switch":
            discards = forced or "discard-changes" in flags
        case "rm":
            discards = everything and not flags & {"cached", "n"}
        case "stash":
            discards = operands[:1] in (["drop"], ["clear"])
        case "worktree" | "submodule":
            discards = forced and operands[:1] in (["remove"], ["deinit"])
        case _:
            discards = False
    return _UNCOMMITTED if discards else None


def _history(verb: str, flags: dict[str, str], operands: list[str]) -> str | None:
    match verb:
        case "branch":
            discards = "D" in flags or bool(flags.keys() & {"d", "delete"} and flags.keys() & {"f", "force"})
        case "reflog":
            discards = operands[:1] in (["expire"], ["delete"], ["drop"])
        case "gc":
            discards = flags.get("prune") in ("now", "all")
        case "update-ref":
            discards = "d" in flags
        case "filter-branch" | "filter-repo" | "prune":
            discards = not flags.keys() & {"analyze", "n"}
        case _:
            discards = False
    return _HISTORY if discards else None


def _forge(call: CommandCall) -> str | None:
    method = options(call.args, "X method")[0]
    if call.args[:1] == ["api"] and method.get("X", method.get("method", "")).upper() == "DELETE":
        return "delete something on a code host"
    things = "repo|project|release|issue|gist|secret|variable|ssh-key|gpg-key|deploy-key|codespace"
    return subcommand(f"({things}) (delete|delete-asset|remove)", "delete something on a code host", "R repo")(call)


RULES: dict[str, Rule] = {"git": _git, "gh": _forge, "glab": _forge}
