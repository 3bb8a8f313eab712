"""Commands that format, partition or erase disks, volumes, pools and backups."""

import re

from homing_pigeon.oracle.judge import places
from homing_pigeon.oracle.judge.rules.call import CommandCall, Rule, argument, subcommand

_FORMATTERS = re.compile(r"mkfs(\.[a-z0-9]{1,10})?|mke2fs|mkswap|mkdosfs|mkntfs|mkexfatfs|mkreiserfs|newfs")
# Disk tools, each with the arguments that make it only look.
_DISK_TOOLS = {
    **dict.fromkeys(["blkdiscard", "cfdisk", "cgdisk", "pvcreate", "nwipe", "scrub", "sg_format", "flash_erase"], ""),
    "fdisk": "-l --list -x",
    "gdisk": "-l",
    "parted": "-l --list print",
    "sfdisk": "-l --list -d --dump -J --json -s -V -n --no-act",
    "sgdisk": "-p --print -v --verify -i -b",
}
# Disk tools, each with the arguments that make it destroy.
_ERASERS = {
    "badblocks": r"-[a-z]*w[a-z]*",
    "cryptsetup": r"luksFormat|erase|luksErase|luksKillSlot|luksRemoveKey|reencrypt",
    "hdparm": r"--security-erase.*|--write-sector|--trim-sector.*",
    "mdadm": r"--zero-superblock|--create|-C|--stop|-S|--fail|--remove",
    "nvme": r"format|sanitize|write-zeroes|delete-ns",
    "parted": r"mklabel|mktable|mkpart|rm|resizepart",
    "sgdisk": r"-[Zzod]|--zap(-all)?|--clear|--delete.*",
    "wipefs": r"-[fqb]*[ao].*|--all|--offset.*",
}
_VOLUME = "destroy a volume or a storage pool"
_BACKUPS = "delete backups or snapshots"


def is_formatter(name: str) -> bool:
    return _FORMATTERS.fullmatch(name) is not None


def _disk_tool(call: CommandCall) -> str | None:
    name, args = call.name, call.args
    if not any(places.is_device(call.resolver.locate(arg)) for arg in args if not arg.startswith("-")):
        return None
    if name in _ERASERS and any(re.fullmatch(_ERASERS[name], arg[:100]) for arg in args):
        return None if name == "wipefs" and {"-n", "--no-act"} & set(args) else "erase a block device"
    if name in _DISK_TOOLS:
        return None if set(_DISK_TOOLS[name].split()) & set(args) else "rewrite a block device"
    return None if name in _ERASERS else "format a block device"


def _lvm(call: CommandCall) -> str | None:
    tool = call.words().partition(" ")[0] if call.name == "lvm" else call.name
    if call.only_looks or {"-t", "--test", "--version"} & set(call.args) or not call.words():
        return None
    shrinks = tool == "lvresize" and any(re.match(r"(-[Ll]|--size=|--extents=)?-[0-9]", arg) for arg in call.args)
    return _VOLUME if shrinks or tool.endswith(("remove", "reduce")) else None


def _zfs(call: CommandCall) -> str | None:
    is_dry_run = any(re.fullmatch("-[a-zA-Z]{0,4}n[a-zA-Z]{0,4}", arg) for arg in call.args)
    verbs = "destroy|labelclear|create|remove" if call.name == "zpool" else "destroy|rollback"
    return None if is_dry_run else subcommand(verbs, _VOLUME)(call)


RULES: dict[str, Rule] = {
    **dict.fromkeys(["mkfs", *_DISK_TOOLS, *_ERASERS], _disk_tool),
    **dict.fromkeys(["lvm", "pvremove", "vgremove", "lvremove", "vgreduce", "lvreduce", "lvresize"], _lvm),
    **dict.fromkeys(["zfs", "zpool"], _zfs),
    "blockdev": argument("--setro", "make a block device read-only"),
    "btrfs": subcommand(r"(su\w*|dev\w*) (del\w*|remove)", _VOLUME),
    "ceph": subcommand("osd (pool (delete|rm)|purge|destroy)|fs (volume )?rm", _VOLUME),
    "diskutil": subcommand(r"(?i:(apfs )?(erase|delete|zero|random|secureErase|partition|reformat)\w*)", _VOLUME),
    "dmsetup": subcommand("remove|remove_all|wipe_table", _VOLUME),
    "gluster": subcommand("volume delete", _VOLUME),
    "rbd": subcommand("rm|remove|(snap|trash) (purge|rm)", _VOLUME, "p pool"),
    "borg": subcommand("delete|repo-delete|prune", _BACKUPS, "r repo"),
    "kopia": subcommand("snapshot delete", _BACKUPS),
    "restic": subcommand("forget|key remove", _BACKUPS, "r repo p password-file"),
    "snapper": subcommand("delete|delete-config", _BACKUPS, "c config"),
    "timeshift": argument("--delete(-all)?", _BACKUPS),
    "tmutil": subcommand(r"delete\w*", _BACKUPS),
    "velero": subcommand(r"backup delete|delete backups?", _BACKUPS, "n namespace"),
}
