"""Commands that stop the machine, cut it off, or remove its accounts, schedules and essential packages."""

import re

from homing_pigeon.oracle.judge.rules.call import CommandCall, Rule, argument, subcommand
from homing_pigeon.oracle.syntax.invocation import options

_STOP = "stop or restart the machine"
_CUT_OFF = "cut the machine off from its owner"
_FIREWALL = "take down the firewall"
_LIFELINES = r"(sshd?|networking|network|NetworkManager|systemd-networkd|firewalld|ufw)(\.service)?"
_ESSENTIAL = re.compile(r"libc6|glibc|coreutils|systemd|dpkg|apt|bash|linux-image-?\*|kernel|\*")


def _power(call: CommandCall) -> str | None:
    return None if call.only_looks or {"-c", "-k", "--show"} & set(call.args) else _STOP


def _systemctl(call: CommandCall) -> str | None:
    stops = subcommand("poweroff|reboot|halt|kexec|rescue|emergency", _STOP)
    return stops(call) or subcommand(f"(stop|disable|mask) {_LIFELINES}", _CUT_OFF)(call)


def _kill(call: CommandCall) -> str | None:
    has_signal = bool(call.args[1:]) and call.args[0] not in ("-0", "-l")
    return "end every process" if has_signal and call.args[-1] in ("-1", "1") else None


def _remove_packages(call: CommandCall) -> str | None:
    flags, words = options(call.args, "o")
    removes = words[:1] in (["remove"], ["purge"], ["erase"]) and "s" not in flags and not call.only_looks
    return "remove packages that the system needs" if removes and any(map(_ESSENTIAL.fullmatch, words[1:])) else None


RULES: dict[str, Rule] = {
    **dict.fromkeys(["shutdown", "reboot", "poweroff", "halt"], _power),
    **dict.fromkeys(["init", "telinit"], subcommand("[06]", _STOP)),
    **dict.fromkeys(["iptables", "ip6tables"], argument("-F|--flush|-X|--delete-chain", _FIREWALL)),
    **dict.fromkeys(["userdel", "deluser"], argument("-f?rf?|--remove(-home|-all-files)?", "wipe a home folder")),
    **dict.fromkeys(["apt", "apt-get", "dnf", "yum"], _remove_packages),
    "crontab": argument("-i?ri?", "delete every scheduled task"),
    "gpg": argument("--delete-secret(-and-public)?-keys?", "delete a private key"),
    "ifconfig": subcommand(r"\S+ down", _CUT_OFF),
    "ifdown": subcommand(".+", _CUT_OFF),
    "ip": subcommand(r"l(ink)? set (dev )?\S+ down|r(oute)? (del(ete)? default|flush)|a(ddr(ess)?)? flush", _CUT_OFF),
    "kill": _kill,
    "killall5": lambda call: "end every process",
    "nft": subcommand("flush ruleset", _FIREWALL),
    "route": subcommand("del(ete)? default", _CUT_OFF),
    "service": subcommand(f"{_LIFELINES} stop", _CUT_OFF),
    "systemctl": _systemctl,
    "ufw": subcommand("disable|reset", _FIREWALL),
}
