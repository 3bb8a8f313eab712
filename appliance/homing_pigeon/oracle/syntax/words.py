"""The lexical half of the shell parser: quotes, expansions and here-documents."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Self

from homing_pigeon.oracle.syntax.escapes import unescape
from homing_pigeon.oracle.syntax.tree import (
    Arithmetic,
    Command,
    Malformed,
    Parameter,
    Part,
    Redirect,
    Substitution,
    Text,
    TooComplex,
    Word,
)

MOST_PARTS = 200_000
MOST_DEPTH = 50

_PLAIN = re.compile(r"""(?:[^ \t\n|&;<>()$`\\"'*?\[{~]++|\[\[?|\{)(?=[ \t\n|&;)]|\Z)""")
_EXPANDS = re.compile(r"[*?\[{]|^~|^\w+=.*~")
_BARE = re.compile(r"""[^ \t\n|&;<>()$`\\"']+""")
_REGEX = re.compile(r"""[^ \t\n$`\\"']+""")
_QUOTED = re.compile(r"""[^$`\\"]+""")
_DOCUMENT = re.compile(r"[^$`\\]+")
_OPERAND = re.compile(r"""[^}$`\\"']+""")
_QUOTED_OPERAND = re.compile(r"""[^}$`\\"]+""")
_INDEX = re.compile(r"""[^\]$`\\"']+""")
_ARITHMETIC = re.compile(r"""[^()$`\\"]+""")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]")
_BRACED = re.compile(r"([#!](?=[\w@*]))?([A-Za-z_][A-Za-z0-9_]*|[0-9]+|[@*#?$!-])")
_OPERATOR = re.compile(r":?[-=?+]|##?|%%?")
_BASH_OPERATOR = re.compile(r"/[/#%]?|\^\^?|,,?|[:@*]")
_BACKTICKS = re.compile(r"((?:[^`\\]|\\.)*+)`", re.S)
_ANSI = re.compile(r"'((?:[^'\\]|\\.)*+)'", re.S)
_EXTENDED_GLOB = re.compile(r"(?<=[?*+@!])\([^()\n$`]*\)")


@dataclass
class ParseState:
    """What the readers of a script and of the texts nested in it have in common."""

    bash: bool
    parts: int = 0
    depth: int = 0
    bashisms: list[tuple[int, str]] = field(default_factory=list)


class WordReader(ABC):
    def __init__(self, text: str, state: ParseState, origin: int | None = None) -> None:
        self.text = text
        self.at = 0
        self.state = state
        self.origin = origin
        self.documents: list[tuple[Redirect, str, bool]] = []
        self._not_arithmetic: set[int] = set()

    @abstractmethod
    def commands_until(self, closer: str) -> Command:
        """Read commands and then the closer, which is empty for the end of the text."""

    @property
    def place(self) -> int:
        return self.at if self.origin is None else self.origin

    def malformed(self, problem: str) -> Malformed:
        return Malformed(problem, self.place)

    def take(self, token: str) -> bool:
        found = self.text.startswith(token, self.at)
        if found:
            self.at += len(token)
        return found

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def bashism(self, name: str) -> bool:
        """Whether this grammar has the feature. If so, its use is recorded."""
        if self.state.bash:
            self.state.bashisms.append((self.place, name))
        return self.state.bash

    def descend(self) -> None:
        self.state.depth += 1
        if self.state.depth > MOST_DEPTH:
            raise TooComplex(f"nests more than {MOST_DEPTH} levels deep")

    def count(self) -> None:
        self.state.parts += 1
        if self.state.parts > MOST_PARTS:
            raise TooComplex(f"has more than {MOST_PARTS} words")

    def word(self) -> Word:
        """The next word, or the empty string if none starts here."""
        if plain := self.match(_PLAIN):
            self.count()
            return plain[0]
        parts = self._parts(_BARE, quoted=False)
        while self.state.bash and (more := self._bash_part()):
            parts += [more, *self._parts(_BARE, quoted=False)]
        bare = [part.value for part in parts if isinstance(part, Text) and not part.quoted]
        if len(bare) == len(parts) and not _EXPANDS.search(joined := "".join(bare)):
            return joined
        return tuple(parts)

    def regex(self) -> Word:
        return tuple(self._parts(_REGEX, quoted=False))

    def index(self) -> Word:
        parts = self._parts(_INDEX, quoted=False)
        if not self.take("]"):
            raise self.malformed("a `[` is never closed")
        return tuple(parts)

    def arithmetic(self) -> Word | None:
        """The inside of `(( ))`, from just after the opening. None if it turns out to be two nested `(`."""
        start, level = self.at, 0
        parts: list[Part] = []
        while start not in self._not_arithmetic:
            parts += self._parts(_ARITHMETIC, quoted=True)
            if level == 0 and self.take("))"):
                return tuple(parts)
            bracket = self.text[self.at : self.at + 1]
            level += 1 if bracket == "(" else -1
            if level < 0 or not bracket:
                self._not_arithmetic.add(start)
            parts.append(Text(bracket, True))
            self.at += 1
        self.at = start
        return None

    def read_documents(self) -> None:
        """Read the bodies of the here-documents that the line just ended has opened."""
        waiting, self.documents = self.documents, []
        for redirect, delimiter, literal in waiting:
            indent = r"\t*" if redirect.operator == "<<-" else ""
            end = re.compile(f"^{indent}{re.escape(delimiter)}$\n?", re.M).search(self.text, self.at)
            body = self.text[self.at : end.start() if end else None]
            body = re.sub(r"(?m)^\t+", "", body) if indent else body
            redirect.target = body if literal else tuple(self._nested(body)._parts(_DOCUMENT, quoted=True))
            self.at = end.end() if end else len(self.text)

    def _nested(self, text: str) -> Self:
        return type(self)(text, self.state, self.place)

    def _bash_part(self) -> Part | None:
        opening = self.text[self.at : self.at + 2]
        if opening in ("<(", ">(") and self.bashism("process substitution"):
            self.at += 2
            return Substitution(self.commands_until(")"), True, opening[0])
        if "extglob" in self.text[:2000] and (group := self.match(_EXTENDED_GLOB)):
            self.bashism("an extended pattern")
            return Text(group[0], False)
        return None

    def _parts(self, literal: re.Pattern[str], quoted: bool) -> list[Part]:
        parts: list[Part] = []
        while True:
            self.count()
            if run := self.match(literal):
                parts.append(Text(run[0], quoted))
            mark = self.text[self.at : self.at + 1]
            if not mark or mark not in "$`\\\"'" or (mark == '"' and literal is _QUOTED):
                return parts
            self.at += 1
            if mark == "$":
                parts.append(self._dollar(quoted))
            elif mark == "`":
                parts.append(self._backticks(quoted, literal is _QUOTED))
            elif mark == "\\":
                parts += self._escaped(quoted, literal is _DOCUMENT)
            else:
                parts += self._string(mark)

    def _escaped(self, quoted: bool, in_document: bool) -> list[Part]:
        character = self.text[self.at : self.at + 1]
        self.at += len(character)
        if character == "\n":
            return []
        kept = quoted and character not in ("$`\\" if in_document else '$`\\"')
        return [Text("\\" + character if kept else character, True)]

    def _string(self, quote: str) -> list[Part]:
        start = self.at
        if quote == '"':
            parts = self._parts(_QUOTED, quoted=True) or [Text("", True)]
        else:
            self.at = max(self.text.find("'", start), start)
            parts = [Text(self.text[start : self.at], True)]
        if not self.take(quote):
            self.at = start
            raise self.malformed(f"a {quote} quote is never closed")
        return parts

    def _backticks(self, quoted: bool, in_string: bool) -> Part:
        if not (found := self.match(_BACKTICKS)):
            raise self.malformed("a backtick is never closed")
        inner = re.sub(r'\\([$`\\"])' if in_string else r"\\([$`\\])", r"\1", found[1])
        return Substitution(self._nested(inner).commands_until(""), quoted)

    def _dollar(self, quoted: bool) -> Part:
        if name := self.match(_NAME):
            return Parameter(name[0], quoted)
        self.descend()
        part = self._bracketed(quoted)
        self.state.depth -= 1
        return part

    def _bracketed(self, quoted: bool) -> Part:
        if self.take("{"):
            return self._braced(quoted)
        if self.take("(("):
            if (expression := self.arithmetic()) is not None:
                return Arithmetic(expression, quoted)
            if not self.bashism("`$((` as two brackets"):
                raise self.malformed("`))` is missing")
            self.at -= 2
        if self.take("("):
            return Substitution(self.commands_until(")"), quoted)
        if not quoted and self.text.startswith("'", self.at) and self.bashism("`$'...'`"):
            if not (found := self.match(_ANSI)):
                raise self.malformed("a ' quote is never closed")
            return Text(unescape(found[1], quotes=True), True)
        translated = not quoted and self.text.startswith('"', self.at) and self.bashism('`$"..."`')
        return Text("" if translated else "$", quoted)

    def _braced(self, quoted: bool) -> Part:
        head = self.match(_BRACED)
        parameter = Parameter(head[2] if head else "", quoted)
        if self.text.startswith("[", self.at) and self.bashism("an array"):
            self.at += 1
            parameter.index = self.index()
        if (operator := self.match(_OPERATOR)) or (
            (operator := self.match(_BASH_OPERATOR)) and self.bashism(f"`${{name{operator[0]}...}}`")
        ):
            parameter.operator = operator[0]
        elif operator or not head or not self.text.startswith("}", self.at):
            parameter.operator = "bad"
        if head and head[1] == "#":
            parameter.operator = parameter.operator or "length"
        elif head and head[1]:
            parameter.operator = "indirect" if self.bashism("`${!name}`") else "bad"
        as_string = quoted and parameter.operator[-1:] in "-=?+"
        parameter.operand = tuple(self._parts(_QUOTED_OPERAND if as_string else _OPERAND, as_string))
        if not self.take("}"):
            raise self.malformed("a `${` is never closed")
        return parameter
