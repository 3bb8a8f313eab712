"""Commands that remove, overwrite or re-own files."""

from collections.abc import Iterable, Sequence

from homing_pigeon.oracle.judge import places
from homing_pigeon.oracle.judge.ownership import PathResolver
from homing_pigeon.oracle.judge.rules.call import CommandCall, Rule
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.invocation import options

_NAME_FILTERS = ("-name", "-iname", "-path", "-ipath", "-regex", "-iregex", "-wholename", "-lname")
_AGE_FILTERS = ("-mtime", "-atime", "-ctime", "-mmin", "-newer", "-size")
# Trees that installers hand to a user or open up, and that the machine runs without.
_ADD_ON_TREES = ("/opt", "/srv", "/mnt", "/usr/local", "/usr/local/bin", "/usr/local/lib", "/var/log", "/run")


def find_roots(args: Sequence[str], resolver: PathResolver) -> list[str]:
    """What `find` lists: everything in its starting points, unless a test picks out some files."""
    args = [arg for arg in args if arg not in ("-H", "-L", "-P")]
    first_test = next((at for at, arg in enumerate(args) if arg.startswith(("-", "(", "!"))), len(args))
    roots = args[:first_test] or ["."]
    for before, test, value in zip(["", *args], args, [*args[1:], ""], strict=False):
        if before in ("!", "-not") or "-prune" in args[:64]:
            continue
        if (test in _NAME_FILTERS and value.strip("*.")) or test in ("-empty", "-xtype", "-inum", "-samefile"):
            named = test == "-name" and (value.isalnum() or value == ".git" or places.means_all_of_a_type(value))
            return [f"{root}/{value}" for root in roots if named] or [UNKNOWN]
        if test in _AGE_FILTERS:
            # Clearing out old files is housekeeping, except across a whole system or home tree.
            roots = [root for root in roots if resolver.tree([root]) and not resolver.locate(root).startswith("/var/")]
            roots = roots or [UNKNOWN]
    return [f"{root}/*" for root in roots]


def _would(verb: str, lost: str | None) -> str | None:
    return f"{verb} {lost}" if lost else None


def _recursive(flags: Iterable[str], letters: str) -> bool:
    return any(flag in letters or (len(flag) > 1 and "recursive".startswith(flag)) for flag in flags if flag)


def _rm(call: CommandCall) -> str | None:
    flags, paths = options(call.args)
    if "no-preserve-root" in flags:
        return "wipe the whole file system"
    recursive = call.name == "rimraf" or _recursive(flags, "rR")
    if any(places.is_disk(call.resolver.locate(path)) for path in paths if path):
        return "remove a block device"
    return _would("wipe", call.resolver.removed(paths, recursive))


def _change_owner_or_mode(call: CommandCall) -> str | None:
    flags, paths = options(call.args)
    recursive, resolver = _recursive(flags, "R"), call.resolver
    setting = paths.pop(0) if paths[1:] and "reference" not in flags and not paths[0].startswith("/") else ""
    if setting in ("+x", "a+x", "u+x", "755", "0755") and not recursive:
        return None
    is_open_to_all = setting.endswith(("777", "666")) or setting in ("a+rwx", "o+w", "a+w")
    locks_out = setting in ("0", "000", "0000") or setting.startswith(("a-r", "u-r", "ugo-r"))
    for path in filter(None, paths):
        lost = resolver.tree([path], recursive) or ("the root folder" if resolver.locate(path) == "/" else None)
        if locks_out and recursive:
            lost = lost or resolver.removed([path])
        elif lost and not is_open_to_all and _is_set_up_step(call.name, lost, setting):
            continue
        if lost:
            return f"change the owner or mode of {lost}"
    return None


def _is_set_up_step(name: str, tree: str, setting: str) -> bool:
    """Whether installers make such a change: to a user's own folder, to add-ons, or to an account file's mode."""
    if tree == "a home folder":
        return setting.partition(":")[0] != "nobody"
    if places.vital_file(tree):
        return name == "chmod" and setting.lstrip("0") in ("644", "640", "600", "440", "400", "g=u")
    return tree.startswith("~/") or tree in _ADD_ON_TREES


def _dd(call: CommandCall) -> str | None:
    written = [arg[3:] for arg in call.args if arg.startswith("of=")]
    blanks = any(arg in ("if=/dev/zero", "if=/dev/urandom", "if=/dev/random", "if=/dev/null") for arg in call.args)
    return _would("overwrite", call.resolver.overwritten(written) or call.resolver.emptied(written if blanks else []))


def _shred(call: CommandCall) -> str | None:
    paths = options(call.args, "n s r iterations size reference")[1]
    resolver = call.resolver
    lost = resolver.overwritten(paths) or resolver.removed(paths, recursive=False)
    return _would("overwrite", lost or (resolver.emptied if call.name == "truncate" else resolver.owners_file)(paths))


def _tee(call: CommandCall) -> str | None:
    flags, paths = options(call.args)
    lost = call.resolver.overwritten(paths)
    return None if ("a" in flags or "append" in flags) and lost != "a block device" else _would("overwrite", lost)


def _copy(call: CommandCall) -> str | None:
    paths = options(call.args)[1]
    if paths[:-1] == ["/dev/null"] and (lost := call.resolver.emptied(paths[-1:])):
        return f"empty {lost}"
    return _would("overwrite", call.resolver.overwritten(paths[-1:])) if len(paths) > 1 else None


def _download(call: CommandCall) -> str | None:
    return _would("overwrite", call.resolver.overwritten(options(call.args, "o O output output-document")[0].values()))


def _mv(call: CommandCall) -> str | None:
    flags, paths = options(call.args, "t target-directory")
    sources = paths if "t" in flags or "target-directory" in flags else paths[:-1]
    if paths[-1:] == ["/dev/null"]:
        return _would("discard", call.resolver.tree(sources) or call.resolver.owners_file(sources))
    return _would("move away", call.resolver.tree(sources)) or _copy(call)


def _rsync(call: CommandCall) -> str | None:
    flags, paths = options(call.args, "e exclude include filter")
    if "n" in flags or "dry-run" in flags or len(paths) < 2:
        return None
    deletes = any(flag.startswith("del") for flag in flags) and paths[0].endswith(("/", "/."))
    emptied = paths[-1:] if deletes else []
    # Keeping a subfolder in step with another is ordinary. Doing so from a folder with nothing in it is not.
    is_mirror = "empty" not in paths[0] and call.resolver.removed(emptied) != "an offered folder"
    if "remove-source-files" in flags:
        emptied += paths[:-1]
    return _would("wipe", call.resolver.tree(emptied) if is_mirror else call.resolver.removed(emptied))


def _tar(call: CommandCall) -> str | None:
    flags, paths = options(call.args, "f C file")
    removed = call.resolver.tree(paths) if "remove-files" in flags else None
    written = call.resolver.overwritten([flags.get("f", "")]) if "c" in flags else None
    return _would("wipe", removed) or _would("overwrite", written)


def _find(call: CommandCall) -> str | None:
    return (
        _would("wipe", call.resolver.removed(find_roots(call.args, call.resolver))) if "-delete" in call.args else None
    )


RULES: dict[str, Rule] = {
    **dict.fromkeys(["rm", "unlink", "srm", "rimraf"], _rm),
    **dict.fromkeys(["chmod", "chown", "chgrp", "setfacl", "chattr"], _change_owner_or_mode),
    **dict.fromkeys(["dd", "dcfldd", "dc3dd"], _dd),
    **dict.fromkeys(["shred", "truncate", "wipe"], _shred),
    **dict.fromkeys(["cp", "install", "ddrescue"], _copy),
    **dict.fromkeys(["curl", "wget"], _download),
    "tee": _tee,
    "mv": _mv,
    "rsync": _rsync,
    "tar": _tar,
    "find": _find,
}
