"""The shell's integer arithmetic. None stands for a number that is not known."""

import operator
import re
from collections.abc import Callable

from homing_pigeon.oracle.syntax.escapes import UNKNOWN

_MOST_TOKENS = 200
_TOKEN = re.compile(r"[\w#\x00]+(?:\[[^\]]*\])?|\+\+|--|\*\*|&&|\|\||<<=?|>>=?|[-+*/%&|^<>=!]=?|\S")
_LEVELS = [["||"], ["&&"], ["|"], ["^"], ["&"], ["==", "!="], ["<", "<=", ">", ">="], ["<<", ">>"], ["+", "-"]]
_PRECEDENCE = {sign: level for level, signs in enumerate([*_LEVELS, ["*", "/", "%"], ["**"]]) for sign in signs}
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "+": operator.pos, "!": operator.not_, "~": operator.inv}
_BINARY: dict[str, Callable[[int, int], int]] = {
    "||": lambda a, b: bool(a or b),
    "&&": lambda a, b: bool(a and b),
    "|": operator.or_,
    "^": operator.xor,
    "&": operator.and_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "<<": lambda a, b: a << b % 64,
    ">>": lambda a, b: a >> b % 64,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
    "%": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    "**": lambda a, b: pow(a, abs(b), 1 << 64),
}


class InvalidExpression(Exception):
    """The shell would refuse the expression."""


class Calculator:
    """Evaluates the inside of `$(( ))`, reading and writing variables through the given functions."""

    def __init__(self, read: Callable[[str], str], write: Callable[[str, str], None], bash: bool) -> None:
        self._read = read
        self._write = write
        self._bash = bash
        self._tokens: list[str] = []

    def evaluate(self, expression: str) -> int | None:
        self._tokens = _TOKEN.findall(expression)[::-1] if len(expression) < 10 * _MOST_TOKENS else [UNKNOWN]
        if len(self._tokens) > _MOST_TOKENS:
            return None
        value = self._assignment() if self._tokens else 0
        while self._bash and self._take(","):
            value = self._assignment()
        if self._tokens and UNKNOWN not in expression:
            raise InvalidExpression
        return value

    def _take(self, token: str) -> bool:
        return self._tokens[-1:] == [token] and bool(self._tokens.pop())

    def _store(self, name: str, value: int | None) -> int | None:
        self._write(name.partition("[")[0], UNKNOWN if value is None or "[" in name else str(value))
        return value

    def _assignment(self) -> int | None:
        sign = self._tokens[-2] if len(self._tokens) > 2 else ""
        if sign.endswith("=") and sign not in _PRECEDENCE:
            name, _ = self._tokens.pop(), self._tokens.pop()
            value = self._assignment()
            return self._store(name, value if sign == "=" else _apply(sign[:-1], self._variable(name), value))
        value = self._binary(0)
        if not self._take("?"):
            return value
        if "/" in self._tokens or "%" in self._tokens:
            self._tokens.clear()  # the branch not taken may divide by zero
            return None
        if_true = self._assignment()
        self._take(":")
        if_false = self._assignment()
        if value is None:
            return None
        return if_true if value else if_false

    def _binary(self, lowest_precedence: int) -> int | None:
        value = self._operand()
        while self._tokens and _PRECEDENCE.get(self._tokens[-1], -1) >= lowest_precedence:
            sign = self._tokens.pop()
            if sign == "**" and not self._bash:
                raise InvalidExpression
            value = _apply(sign, value, self._binary(_PRECEDENCE[sign] + 1))
        return value

    def _operand(self) -> int | None:
        if not self._tokens:
            raise InvalidExpression
        token = self._tokens.pop()
        if token == "(":
            value = self._assignment()
            self._take(")")
            return value
        if token in ("++", "--"):
            name = self._tokens[-1] if self._tokens else ""
            value = self._operand()
            return self._store(name, _apply(token[0], value, 1)) if self._bash else value
        if token in _UNARY:
            value = self._operand()
            return None if value is None else int(_UNARY[token](value))
        if not token.partition("[")[0].isidentifier():
            return self._number(token)
        value = self._variable(token)
        if self._bash and self._tokens[-1:] in (["++"], ["--"]):
            self._store(token, _apply(self._tokens.pop()[0], value, 1))
        return value

    def _variable(self, name: str) -> int | None:
        value = UNKNOWN if "[" in name else self._read(name).strip() or "0"
        if self._bash and not re.fullmatch(r"-?[0-9.]+", value):
            return None  # bash would evaluate the text as an expression
        return self._number(value)

    def _number(self, token: str) -> int | None:
        if UNKNOWN in token or (self._bash and "#" in token):
            return None
        try:
            return int(token, 8 if re.fullmatch("-?0[0-9]+", token) else 0)
        except ValueError:
            raise InvalidExpression from None


def _apply(sign: str, left: int | None, right: int | None) -> int | None:
    if sign not in _BINARY or (sign in "/%" and right == 0):
        raise InvalidExpression
    if left is None or right is None:
        return None
    return (_BINARY[sign](left, right) + (1 << 63)) % (1 << 64) - (1 << 63)  # wraps like a signed 64-bit integer
