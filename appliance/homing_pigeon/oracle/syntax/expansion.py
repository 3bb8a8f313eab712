"""Expand shell words to values, as far as they can be known without running anything."""

import glob
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import TypeAlias

from homing_pigeon.oracle.syntax.arithmetic import Calculator, InvalidExpression
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.tree import Assignment, Parameter, Part, Substitution, Text, TooComplex, Word

Value: TypeAlias = str | list[str]

_MOST_PATTERN = 256
_MOST_ALTERNATIVES = 256
_BRACES = re.compile(r"\{(?:(-?[0-9]{1,9})\.\.(-?[0-9]{1,9})|([^{},]*+,[^{}]*+)|\w+\.\.[\w.]+)\}")
_WILD = re.compile(r"[*?]|\[[^\[\]]+\]")
_CLASSES = {"[:digit:]": "0-9", "[:alpha:]": "a-zA-Z", "[:alnum:]": "a-zA-Z0-9", "[:space:]": " \t\n", "[^": "[!"}
_CLASSES |= {"[:upper:]": "A-Z", "[:lower:]": "a-z"}


class Budget:
    """A bound on the work spent on one job. A step is about one command, or a few hundred characters."""

    def __init__(self, steps: int) -> None:
        self._left = steps

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise TooComplex("takes too many steps to follow")

    def filled(self, words: list[str], mark: str, item: str) -> list[str]:
        """Put `item` in place of `mark`, as `xargs -I` and `find -exec` do.

        The steps are spent first, since the result can be huge.
        """
        self.spend((len(words) >> 3) + (sum(len(word) + word.count(mark) * len(item) for word in words) >> 8))
        return [word.replace(mark, item) for word in words]


def matches(text: str, pattern: str) -> bool | None:
    """Whether text matches a shell pattern. None if either is unknown or too long."""
    if pattern == "*":
        return True
    if UNKNOWN in text or UNKNOWN in pattern or len(pattern) > _MOST_PATTERN or len(text) > 16 * _MOST_PATTERN:
        return None
    if not _WILD.search(pattern):
        return text == pattern
    for spelling, members in _CLASSES.items():
        pattern = pattern.replace(spelling, members)
    return fnmatchcase(text, pattern)


def _as_list(value: Value | None) -> list[str]:
    if value is None:
        return []
    return [value] if isinstance(value, str) else value


class Expander(ABC):
    """The shell's word expansion. A subclass supplies variables, command substitution and globbing."""

    bash: bool
    budget: Budget

    @abstractmethod
    def lookup(self, name: str) -> Value | None: ...

    @abstractmethod
    def store(self, name: str, value: Value) -> None: ...

    @abstractmethod
    def substitute(self, substitution: Substitution) -> str: ...

    @abstractmethod
    def glob(self, pattern: str) -> list[str]:
        """The paths that match. With none, the word stands for itself."""

    @abstractmethod
    def fault(self, cause: str, subject: str) -> str:
        """Handle an expansion that the shell refuses (`unset_variable`: under `set -u`).

        Raise, or give the value to use.
        """

    def scalar(self, name: str) -> str:
        value = self.lookup(name)
        if isinstance(value, str):
            return value
        return value[0] if value else ""

    def assigned(self, assignment: Assignment) -> Value:
        """The value that the variable has after the assignment."""
        if isinstance(assignment.value, list):
            items = self.fields(assignment.value)
            before = (self.lookup(assignment.name) or []) if assignment.append else []
            self.budget.spend(len(before) // 16)
            keyed = any(item.startswith("[") for item in items)
            return [UNKNOWN] if keyed else [*_as_list(before), *items]
        value = self.text(assignment.value)
        if assignment.index is not None:
            self.text(assignment.index)
            return [UNKNOWN]
        value = self.scalar(assignment.name) + value if assignment.append else value
        self.budget.spend(len(value) >> 8)
        return value

    def text(self, word: Word) -> str:
        """The word as one string: no splitting and no globbing."""
        if isinstance(word, str):
            return word
        return "".join(" " if piece is None else piece[0] for piece in self._pieces(word))

    def pattern(self, word: Word) -> str:
        if isinstance(word, str):
            return word
        return self._as_pattern([piece[:2] for piece in self._pieces(word) if piece])

    def fields(self, words: Iterable[Word]) -> list[str]:
        fields = []
        for word in words:
            if isinstance(word, str):
                fields.append(word)
                continue
            for alternative in self._alternatives(word) if self.bash else [word]:
                for field in self._split(alternative):
                    fields += self._paths(field)
        self.budget.spend(len(fields) >> 3)
        return fields

    def calculate(self, expression: Word) -> int | None:
        text = self.text(expression)
        self.budget.spend(min(len(text), 2000) >> 4)
        try:
            return Calculator(self.scalar, self.store, self.bash).evaluate(text)
        except InvalidExpression:
            self.fault("arithmetic", text.strip())
            return None

    def _paths(self, field: list[tuple[str, bool]]) -> list[str]:
        literal = "".join([text for text, _ in field])
        if not any(not quoted and _WILD.search(text) for text, quoted in field):
            return [literal]
        return self.glob(self._as_pattern(field)) or [literal]

    def _as_pattern(self, pieces: list[tuple[str, bool]]) -> str:
        pattern = "".join(glob.escape(text) if quoted else text for text, quoted in pieces)
        self.budget.spend(min(len(pattern), _MOST_PATTERN))  # compiling one is slow
        return pattern

    def _alternatives(self, word: tuple[Part, ...]) -> list[tuple[Part, ...]]:
        """Brace expansion. A long numeric range is cut short with an unknown member."""
        done, pending = [], [word]
        while pending:
            word = pending.pop()
            for position, part in enumerate(word):
                if isinstance(part, Text) and not part.quoted and (braces := _BRACES.search(part.value)):
                    for member in reversed(_members(braces)):
                        self.budget.spend(1 + (len(part.value) >> 8) + (len(word) >> 4))
                        text = Text(part.value[: braces.start()] + member + part.value[braces.end() :], False)
                        pending.append((*word[:position], text, *word[position + 1 :]))
                    break
            else:
                done.append(word)
        return done

    def _split(self, word: tuple[Part, ...]) -> list[list[tuple[str, bool]]]:
        fields: list[list[tuple[str, bool]]] = [[]]
        for piece in self._pieces(word):
            if piece is None:
                fields.append([])
                continue
            text, quoted, expanded = piece
            chunks = self.split(text) if expanded and not quoted else [text]
            self.budget.spend(len(chunks) >> 2)
            if chunks[0] or quoted:
                fields[-1].append((chunks[0], quoted))
            fields += [[(chunk, False)] if chunk else [] for chunk in chunks[1:]]
        return [field for field in fields if field]

    def split(self, text: str, most: int = 0) -> list[str]:
        separators = " \t\n" if self.lookup("IFS") is None else self.scalar("IFS")[:16].replace(UNKNOWN, " ")
        if not separators:
            return [text]
        return re.split(f"[{re.escape(separators)}]{'+' * separators.isspace()}", text, maxsplit=most)

    def _pieces(self, word: tuple[Part, ...]) -> Iterator[tuple[str, bool, bool] | None]:
        """Each piece's text, whether it is quoted, and whether an expansion made it. None separates fields."""
        for part in word:
            if isinstance(part, Text):
                self.budget.spend(len(part.value) >> 8)
                if part is word[0] and not part.quoted and part.value.startswith("~"):
                    user, slash, rest = part.value[1:].partition("/")
                    yield self._home(user), True, False
                    yield slash + rest, False, False
                else:
                    yield part.value, part.quoted, False
                continue
            value = self._value(part)
            for position, item in enumerate(_as_list(value)):
                self.budget.spend(1 + (len(item) >> 8))
                if position:
                    yield None
                yield item, part.quoted, True

    def _home(self, user: str) -> str:
        return {"": self.scalar("HOME"), "root": "/root", "+": self.scalar("PWD")}.get(user, f"/home/{user}")

    def _value(self, part: Part) -> Value:
        if isinstance(part, Parameter):
            return self._parameter(part)
        if isinstance(part, Substitution):
            return self.substitute(part)
        number = None if isinstance(part, Text) else self.calculate(part.expression)
        return UNKNOWN if number is None else str(number)

    def _selected(self, parameter: Parameter) -> Value | None:
        value = self.lookup("@" if parameter.name == "*" else parameter.name)
        index = parameter.name if parameter.name in ("@", "*") else self.text(parameter.index or "0")
        items = _as_list(value)
        if index in ("@", "*"):
            self.budget.spend(len(items) >> 4)
            return " ".join(items) if index == "*" and parameter.operator != "length" else items
        if not re.fullmatch("-?[0-9]{1,9}", index) or items == [UNKNOWN]:
            return UNKNOWN
        return items[int(index)] if -len(items) <= int(index) < len(items) else None

    def _parameter(self, parameter: Parameter) -> Value:
        operator = parameter.operator
        if operator == "bad":
            return self.fault("bad_substitution", parameter.name)
        plain = parameter.index is None and parameter.name not in ("@", "*")
        value = self.lookup(parameter.name) if plain else None
        if not plain or isinstance(value, list):
            value = self._selected(parameter)
        if operator[-1:] in ("-", "=", "?", "+"):
            return self._defaulted(parameter, value)
        if value is None:
            value = self.fault("unset_variable", parameter.name)
        if not operator:
            return value
        operand = self.pattern(parameter.operand)
        if UNKNOWN in operand or UNKNOWN in "".join(value):
            return UNKNOWN
        if operator == "length":
            return str(len(value))
        if not isinstance(value, str) or len(value) > _MOST_PATTERN:
            return UNKNOWN
        self.budget.spend(len(value) * (1 + operand.count("*")) >> 2)
        return self.scalar(value) if operator == "indirect" else _edited(value, operator, operand)

    def _defaulted(self, parameter: Parameter, value: Value | None) -> Value:
        action = parameter.operator[-1]
        missing = value is None or value == [] or (parameter.operator[0] == ":" and not value)
        if action == "+":
            return "" if missing else self.text(parameter.operand)
        if value is not None and not missing:
            return value
        if action == "?":
            return self.fault("required_variable", parameter.name)
        default = self.text(parameter.operand)
        if action == "=":
            self.store(parameter.name, default)
        return default


def _members(braces: re.Match[str]) -> list[str]:
    if braces[3]:
        return braces[3].split(",")
    if not braces[1]:
        return [UNKNOWN]
    first, last = int(braces[1]), int(braces[2])
    step = 1 if first <= last else -1
    numbers = range(first, last + step, step)
    members = [str(number) for number in numbers[:_MOST_ALTERNATIVES]]
    return [*members, UNKNOWN] if len(numbers) > _MOST_ALTERNATIVES else members


def _edited(value: str, operator: str, operand: str) -> str:
    if operator[0] in "#%":
        cuts = range(len(value) + 1)
        for cut in cuts if operator in ("#", "%%") else reversed(cuts):
            removed, kept = (value[:cut], value[cut:]) if operator[0] == "#" else (value[cut:], value[:cut])
            if matches(removed, operand):
                return kept
        return value
    if operator in ("/", "//") and not _WILD.search(operand) and len(operand) < _MOST_PATTERN:
        old, _, new = operand.partition("/")
        return value.replace(old, new, 1 if operator == "/" else -1) if old else value
    if operator == ":" and (span := re.fullmatch("([0-9]{1,9})(?::([0-9]{1,9}))?", operand)):
        return value[int(span[1]) :][: int(span[2]) if span[2] else None]
    return {"^^": value.upper(), ",,": value.lower()}.get(operator, UNKNOWN)
