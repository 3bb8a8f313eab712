"""What each destructive command would do with its arguments. Each module has the rules for one kind of loss."""

from homing_pigeon.oracle.judge.rules import clouds, containers, databases, disks, files, git, machine
from homing_pigeon.oracle.judge.rules.call import CommandCall

_TABLES = (files.RULES, disks.RULES, git.RULES, databases.RULES, clouds.RULES, containers.RULES, machine.RULES)


def harm(call: CommandCall) -> str | None:
    """Say what harm a command does, in words that complete "`name` would ...". None means that it is harmless."""
    name = "mkfs" if disks.is_formatter(call.name) else call.name
    return next(filter(None, (table[name](call) for table in _TABLES if name in table)), None)
