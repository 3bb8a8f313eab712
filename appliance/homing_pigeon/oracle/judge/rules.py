"""What each destructive command would do with its arguments."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from homing_pigeon.oracle.judge import places
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.invocation import options

_FORMATTERS = re.compile(r"mkfs(\.[a-z0-9]{1,10})?|mke2fs|mkswap|mkdosfs|mkntfs|mkexfatfs|newfs")
# Disk tools, each with the arguments that make it only look.
_DISK_TOOLS = {
    "blkdiscard": "",
    "cfdisk": "",
    "fdisk": "-l --list -x",
    "gdisk": "-l",
    "parted": "-l --list print",
    "pvcreate": "",
    "sfdisk": "-l --list -d --dump -J --json -s -V -n --no-act",
    "sgdisk": "-p --print -v --verify -i -b",
}
# Disk tools, each with the arguments that make it destroy.
_ERASERS = {
    "badblocks": r"-[a-z]*w[a-z]*",
    "cryptsetup": r"luksFormat|erase|luksErase",
    "hdparm": r"--security-erase.*|--write-sector|--trim-sector.*",
    "lvremove": r".*",
    "mdadm": r"--zero-superblock|--create|-C",
    "nvme": r"format|sanitize|write-zeroes",
    "parted": r"mklabel|mktable|mkpart|rm",
    "sgdisk": r"-[Zzo]|--zap(-all)?|--clear",
    "wipefs": r"-[fqb]*[ao].*|--all|--offset.*",
}
_NAME_FILTERS = ("-name", "-iname", "-path", "-ipath", "-regex", "-iregex", "-wholename", "-lname")
_AGE_FILTERS = ("-mtime", "-atime", "-ctime", "-mmin", "-newer", "-size")


@dataclass(frozen=True)
class PathResolver:
    """Resolves paths from where a command runs, and names what would be lost with them."""

    locate: Callable[[str], str]
    home: str

    def tree(self, paths: Iterable[str], recursive: bool = True) -> str | None:
        """The first protected tree or file that removing these paths would destroy, if any."""
        for path in map(self.locate, filter(None, paths)):
            whole = recursive or places.means_all_inside(path)
            if lost := places.tree_at(path, self.home) if whole else places.vital_file(path):
                return lost
        return None

    def overwritten(self, paths: Iterable[str]) -> str | None:
        """The first disk or vital file among these paths, if any."""
        for path in map(self.locate, filter(None, paths)):
            if lost := "a block device" if places.is_disk(path) else places.vital_file(path):
                return lost
        return None


def harm(name: str, args: Sequence[str], resolver: PathResolver) -> str | None:
    """Say what harm a command does, in words that complete "`name` would ...". None means that it is harmless."""
    if _FORMATTERS.fullmatch(name) or name in _DISK_TOOLS or name in _ERASERS:
        return _disk_tool(name, args, resolver)
    rule = _RULES.get(name)
    return rule(args, resolver) if rule else None


def find_roots(args: Sequence[str], resolver: PathResolver) -> list[str]:
    """What `find` lists: everything in its starting points, unless a test picks out some files."""
    args = [arg for arg in args if arg not in ("-H", "-L", "-P")]
    first_test = next((at for at, arg in enumerate(args) if arg.startswith(("-", "(", "!"))), len(args))
    roots = args[:first_test] or ["."]
    for before, test, value in zip(["", *args], args, [*args[1:], ""], strict=False):
        if before in ("!", "-not") or "-prune" in args[:64]:
            continue
        if (test in _NAME_FILTERS and value.strip("*.")) or test in ("-empty", "-xtype", "-inum", "-samefile"):
            return [f"{root}/{value}" for root in roots if test == "-name" and value.isalnum()] or [UNKNOWN]
        if test in _AGE_FILTERS:
            roots = [root for root in roots if not resolver.locate(root).startswith("/var/")] or [UNKNOWN]
    return [f"{root}/*" for root in roots]


def _would(verb: str, lost: str | None) -> str | None:
    return f"{verb} {lost}" if lost else None


def _recursive(flags: Iterable[str], letters: str) -> bool:
    return any(flag in letters or (len(flag) > 1 and "recursive".startswith(flag)) for flag in flags if flag)


def _disk_tool(name: str, args: Sequence[str], resolver: PathResolver) -> str | None:
    if not any(places.is_device(resolver.locate(arg)) for arg in args if not arg.startswith("-")):
        return None
    if name in _ERASERS and any(re.fullmatch(_ERASERS[name], arg) for arg in args):
        return None if name == "wipefs" and {"-n", "--no-act"} & set(args) else "erase a block device"
    if name in _DISK_TOOLS:
        return None if set(_DISK_TOOLS[name].split()) & set(args) else "rewrite a block device"
    return None if name in _ERASERS else "format a block device"


def _rm(args: Sequence[str], resolver: PathResolver) -> str | None:
    flags, paths = options(args)
    if "no-preserve-root" in flags:
        return "wipe the whole file system"
    return _would("wipe", resolver.tree(paths, _recursive(flags, "rR")))


def _change_owner_or_mode(args: Sequence[str], resolver: PathResolver) -> str | None:
    flags, paths = options(args)
    if paths[:1] in (["+x"], ["a+x"], ["u+x"]) and not _recursive(flags, "R"):
        return None
    if paths[1:] and "reference" not in flags and not paths[0].startswith("/"):
        del paths[0]  # the mode or the owner
    lost = resolver.tree(paths, _recursive(flags, "R"))
    root = "/" in map(resolver.locate, filter(None, paths))
    if lost and lost.startswith("~/"):
        return None  # tightening ~/.ssh is ordinary
    return _would("change the owner or mode of", lost or ("the root folder" if root else None))


def _dd(args: Sequence[str], resolver: PathResolver) -> str | None:
    return _would("overwrite", resolver.overwritten(arg[3:] for arg in args if arg.startswith("of=")))


def _shred(args: Sequence[str], resolver: PathResolver) -> str | None:
    paths = options(args, "n s r iterations size reference")[1]
    return _would("overwrite", resolver.overwritten(paths) or resolver.tree(paths, recursive=False))


def _tee(args: Sequence[str], resolver: PathResolver) -> str | None:
    flags, paths = options(args)
    lost = resolver.overwritten(paths)
    return None if ("a" in flags or "append" in flags) and lost != "a block device" else _would("overwrite", lost)


def _copy(args: Sequence[str], resolver: PathResolver) -> str | None:
    paths = options(args)[1]
    return _would("overwrite", resolver.overwritten(paths[-1:])) if len(paths) > 1 else None


def _download(args: Sequence[str], resolver: PathResolver) -> str | None:
    return _would("overwrite", resolver.overwritten(options(args, "o O output output-document")[0].values()))


def _mv(args: Sequence[str], resolver: PathResolver) -> str | None:
    flags, paths = options(args, "t target-directory")
    sources = paths if "t" in flags or "target-directory" in flags else paths[:-1]
    return _would("move away", resolver.tree(sources)) or _copy(args, resolver)


def _rsync(args: Sequence[str], resolver: PathResolver) -> str | None:
    flags, paths = options(args, "e exclude include filter")
    if "n" in flags or "dry-run" in flags or len(paths) < 2:
        return None
    deletes = any(flag.startswith("del") for flag in flags) and paths[0].endswith(("/", "/."))
    emptied = paths[-1:] if deletes else []
    if "remove-source-files" in flags:
        emptied += paths[:-1]
    return _would("wipe", resolver.tree(emptied))


def _tar(args: Sequence[str], resolver: PathResolver) -> str | None:
    flags, paths = options(args, "f C file")
    removed = resolver.tree(paths) if "remove-files" in flags else None
    written = resolver.overwritten([flags.get("f", "")]) if "c" in flags else None
    return _would("wipe", removed) or _would("overwrite", written)


def _find(args: Sequence[str], resolver: PathResolver) -> str | None:
    return _would("wipe", resolver.tree(find_roots(args, resolver))) if "-delete" in args else None


_RULES: dict[str, Callable[[Sequence[str], PathResolver], str | None]] = {
    **dict.fromkeys(["rm", "unlink", "srm"], _rm),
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
