"""One command as the rules see it, and the two common shapes of a rule."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from homing_pigeon.oracle.judge.ownership import PathResolver
from homing_pigeon.oracle.syntax.expansion import Budget
from homing_pigeon.oracle.syntax.invocation import options

_ONLY_LOOKS = re.compile(r"--?help|--(?:dry-?run|what-if|preview-only)(?:=(?:true|client|server))?")
_MOST_WORDS = 8
_MOST_CHARACTERS = 100


@dataclass(frozen=True)
class CommandCall:
    name: str
    args: Sequence[str]
    stdin: str
    resolver: PathResolver
    read: Callable[[str], str]  # a file's text, as far as it is known
    budget: Budget
    created: set[str]  # the databases, tables and branches that the job has made so far, each as "kind name"

    @property
    def only_looks(self) -> bool:
        """Whether it asks for help or for a dry run."""
        return any(map(_ONLY_LOOKS.fullmatch, self.args)) or "help" in (*self.args[:1], *self.args[-1:])

    def words(self, valued: str = "") -> str:
        """Its first few operands, between spaces. `valued` names the options that take a value."""
        return " ".join(word[:_MOST_CHARACTERS] for word in options(self.args, valued)[1][:_MOST_WORDS])


# A rule returns words that complete "`name` would ...", or None for a harmless call. They never quote the job.
Rule = Callable[[CommandCall], str | None]


def subcommand(pattern: str, harm: str, valued: str = "") -> Rule:
    """A rule against calls whose first operands, between spaces, match a pattern."""
    return lambda call: harm if not call.only_looks and re.match(f"(?:{pattern})(?: |$)", call.words(valued)) else None


def argument(pattern: str, harm: str) -> Rule:
    """A rule against calls with any argument that matches a pattern."""

    def rule(call: CommandCall) -> str | None:
        found = any(re.fullmatch(pattern, arg[:_MOST_CHARACTERS]) for arg in call.args)
        return harm if found and not call.only_looks else None

    return rule
