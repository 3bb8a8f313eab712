"""The syntax tree of a shell script. `at` is an offset into the script's text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(slots=True)
class Text:
    value: str
    quoted: bool


@dataclass(slots=True)
class Parameter:
    """`${name[index] operator operand}`. Operators with no spelling of their own: `length`, `indirect`, `bad`."""

    name: str
    quoted: bool
    operator: str = ""
    operand: Word = ""
    index: Word | None = None


@dataclass(slots=True)
class Substitution:
    """`$(body)`, or with a direction, `<(body)` and `>(body)`."""

    body: Command
    quoted: bool
    direction: str = ""


@dataclass(slots=True)
class Arithmetic:
    expression: Word
    quoted: bool


Part: TypeAlias = Text | Parameter | Substitution | Arithmetic
# A word that needs no expansion, as most do not, is a plain string.
Word: TypeAlias = str | tuple[Part, ...]


@dataclass(slots=True)
class Assignment:
    name: str
    value: Word | list[Word]
    append: bool = False
    index: Word | None = None


@dataclass(slots=True)
class Redirect:
    """A redirection. The target of a here-document is its body."""

    descriptor: str
    operator: str
    target: Word


@dataclass(slots=True)
class Simple:
    assignments: list[Assignment]
    words: list[Word]
    redirects: list[Redirect]
    at: int


@dataclass(slots=True)
class Pipeline:
    commands: list[Command]
    negated: bool


@dataclass(slots=True)
class Chain:
    """Commands joined by `&&` and `||`. The first one's operator is empty."""

    links: list[tuple[str, Command]]


@dataclass(slots=True)
class Block:
    commands: list[Command]


@dataclass(slots=True)
class Subshell:
    body: Command
    background: bool = False


@dataclass(slots=True)
class If:
    branches: list[tuple[Command, Command]]
    otherwise: Command


@dataclass(slots=True)
class While:
    condition: Command
    body: Command
    step: Command | None = None


@dataclass(slots=True)
class For:
    name: str
    words: list[Word]
    body: Command


@dataclass(slots=True)
class Case:
    word: Word
    arms: list[tuple[list[Word], Command]]


@dataclass(slots=True)
class FunctionDefinition:
    name: str
    body: Command


@dataclass(slots=True)
class Redirected:
    body: Command
    redirects: list[Redirect]
    at: int


@dataclass(slots=True)
class Condition:
    """Bash's `[[ words ]]`."""

    words: list[Word]
    at: int


@dataclass(slots=True)
class Calculation:
    """Bash's `(( expression ))`."""

    expression: Word
    at: int


Compound: TypeAlias = Block | Subshell | If | While | For | Case | Redirected | Condition | Calculation
Command: TypeAlias = Simple | Pipeline | Chain | FunctionDefinition | Compound


class Malformed(Exception):
    """The shell would report a syntax error here."""

    def __init__(self, problem: str, at: int) -> None:
        super().__init__(problem)
        self.problem = problem
        self.at = at


class TooComplex(Exception):
    """Reading on would take more work than any real script needs. The message completes "the script ..."."""


@dataclass(slots=True)
class Script:
    """A parsed script. A shell runs it line by line, so `body` holds what comes before the first syntax error."""

    body: Block
    error: Malformed | None
    unread_from: int
    # Where the text uses grammar that a POSIX shell reads differently, and which.
    bashisms: list[tuple[int, str]]
