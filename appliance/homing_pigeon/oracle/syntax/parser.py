"""The grammar of the POSIX shell and of bash. They differ, so a script may parse in one and fail in the other."""

import re
from functools import lru_cache

from homing_pigeon.oracle.syntax import tree
from homing_pigeon.oracle.syntax.tree import Block, Command, Malformed, Parameter, Redirect, Script, Text, Word
from homing_pigeon.oracle.syntax.words import ParseState, WordReader

# After one of these, `name=value` is kept among the command's assignments, and `name` among its words.
DECLARATIONS = ("declare", "typeset", "local", "export", "readonly")

_MOST_CACHED = 32_768
_BLANKS = re.compile(r"(?:[ \t]++|\\\n)*+(?:#[^\n]*+)?")
_LINES = re.compile(r"(?:[ \t\n]++|\\\n|#[^\n]*+)*+")
_KEYWORD = re.compile(r"(?:[a-z]++|[{}!]|\[\[|\]\])(?=[ \t\n;&|<>()]|\Z)|;;&?|;&|[()]")
_CLOSERS = frozenset(["then", "elif", "else", "fi", "do", "done", "esac", "}", ")", ";;", ";&", ";;&"])
_JOIN = re.compile(r"&&|\|\|")
_PIPE = re.compile(r"\|(?!\|)")
_END = re.compile(r";(?![;&])|&")
_REDIRECT = re.compile(r"([0-9]*+|\{\w+\})(<<<|<<-?|<[&>]|>[>&|]|[<>](?!\()|(?<![0-9}])&>>?)")
_ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*+)(?:(\+?)=|(?=\[[^\]\n]{0,200}\]\+?=)\[)")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_BRACKETS = re.compile(r"\([ \t]*\)")
_TEST_OPERATOR = re.compile(r"&&|\|\||[()<>]")
_TOKEN = re.compile(r"then|elif|else|fi|done|do|esac|[;&|<>(){}!]")
_ALL_ARGUMENTS: Word = (Parameter("@", True),)


def decode(script: bytes) -> str:
    """Decode a script, skipping NUL bytes as shells do."""
    return script.decode(errors="replace").replace("\0", "")


def parse(text: str, bash: bool) -> Script:
    """Parse a script, or raise TooComplex past the limits. Trees are shared between callers: never change one."""
    read = _read_cached if len(text) <= _MOST_CACHED else _read
    script = read(text, True)
    return read(text, False) if script.bashisms and not bash else script


def line_of(text: str, at: int) -> int:
    return text.count("\n", 0, min(at, len(text) - 1)) + 1


def _read(text: str, bash: bool) -> Script:
    return _Parser(text, ParseState(bash)).script()


_read_cached = lru_cache(maxsize=4)(_read)


class _Parser(WordReader):
    def script(self) -> Script:
        commands: list[Command] = []
        start = 0
        try:
            while self._skip_lines() < len(self.text):
                start = self.at
                line = self._line()
                if self.at < len(self.text) and self.text[self.at] != "\n":
                    raise self._unexpected()
                self._skip_lines()
                commands += line
        except Malformed as error:
            return Script(Block(commands), error.with_traceback(None), start, self.state.bashisms)
        return Script(Block(commands), None, len(self.text), self.state.bashisms)

    def commands_until(self, closer: str) -> Command:
        body = self._list(may_be_empty=True)
        if closer:
            self._expect(closer)
        elif self.at < len(self.text):
            raise self._unexpected()
        return body

    def _skip_lines(self) -> int:
        while self.documents:
            self.match(_BLANKS)
            if not self.take("\n"):
                return self.at
            self.read_documents()
        self.match(_LINES)
        return self.at

    def _keyword(self) -> str:
        self.match(_BLANKS)
        found = _KEYWORD.match(self.text, self.at)
        return found[0] if found else ""

    def _accept(self, keyword: str) -> bool:
        return self._keyword() == keyword and self.take(keyword)

    def _expect(self, keyword: str) -> None:
        if not self._accept(keyword):
            raise self.malformed(f"`{keyword}` is missing")

    def _unexpected(self) -> Malformed:
        token = _TOKEN.match(self.text, self.at)
        return self.malformed(f"`{token[0]}` is unexpected" if token else "a command is incomplete")

    def _list(self, may_be_empty: bool = False) -> Command:
        self.descend()
        commands: list[Command] = []
        while self._skip_lines() < len(self.text) and self._keyword() not in _CLOSERS:
            commands += self._line()
        if not commands and not may_be_empty:
            raise self._unexpected()
        self.state.depth -= 1
        return commands[0] if len(commands) == 1 else Block(commands)

    def _line(self) -> list[Command]:
        commands = []
        while True:
            command = self._chain()
            end = self.match(_END)
            commands.append(tree.Subshell(command, background=True) if end and end[0] == "&" else command)
            if self._keyword() in _CLOSERS or self.text[self.at : self.at + 1] in ("", "\n"):
                return commands
            if not end:
                raise self._unexpected()

    def _chain(self) -> Command:
        links = [("", self._pipeline())]
        while join := self.match(_JOIN):
            self._skip_lines()
            links.append((join[0], self._pipeline()))
        return tree.Chain(links) if len(links) > 1 else links[0][1]

    def _pipeline(self) -> Command:
        if self._keyword() == "time" and self.bashism("`time`"):
            self.take("time -p ") or self.take("time")
        negated = self._accept("!")
        commands = [self._command()]
        while self.match(_PIPE):
            if self.text.startswith("&", self.at) and self.bashism("`|&`"):
                self.at += 1
            self._skip_lines()
            commands.append(self._command())
        return tree.Pipeline(commands, negated) if negated or len(commands) > 1 else commands[0]

    def _command(self) -> Command:
        keyword = self._keyword()
        if keyword in _CLOSERS:
            raise self._unexpected()
        compound = _COMPOUNDS.get(keyword)
        if compound is None or (keyword in ("[[", "function", "select") and not self.bashism(f"`{keyword}`")):
            return self._simple()
        at = self.place
        self.take(keyword)
        command = compound(self)
        redirects: list[Redirect] = []
        while self.match(_BLANKS) and self._redirect(redirects):
            pass
        return tree.Redirected(command, redirects, at) if redirects else command

    def _simple(self) -> Command:
        command = tree.Simple([], [], [], self.place)
        words = command.words
        while self.match(_BLANKS):
            if self._redirect(command.redirects):
                continue
            if (not words or words[0] in DECLARATIONS) and (assignment := self._assignment()):
                command.assignments.append(assignment)
                words += [assignment.name] if words else []
            elif word := self.word():
                words.append(word)
            else:
                break
        if len(words) == 1 and isinstance(words[0], str) and self.match(_BRACKETS):
            return self._function_body(words[0])
        if not (words or command.assignments or command.redirects):
            raise self._unexpected()
        return command

    def _assignment(self) -> tree.Assignment | None:
        found = _ASSIGNMENT.match(self.text, self.at)
        if not found or (found[2] != "" and not self.bashism("`+=`" if found[2] else "an array")):
            return None
        self.at = found.end()
        assignment = tree.Assignment(found[1], "", bool(found[2]))
        if found[2] is None:
            assignment.index, assignment.append = self.index(), self.take("+")
            self.take("=")
        if self.text.startswith("(", self.at) and self.bashism("an array"):
            self.at += 1
            assignment.value = self._words(across_lines=True)
            self._expect(")")
        else:
            assignment.value = self.word()
        return assignment

    def _words(self, across_lines: bool = False) -> list[Word]:
        words = []
        while self.match(_LINES if across_lines else _BLANKS) and (word := self.word()):
            words.append(word)
        return words

    def _required_word(self) -> Word:
        self.match(_BLANKS)
        if not (word := self.word()):
            raise self._unexpected()
        return word

    def _redirect(self, redirects: list[Redirect]) -> bool:
        found = _REDIRECT.match(self.text, self.at)
        if not found:
            return False
        descriptor, operator = found.groups()
        if operator in ("<<<", "&>", "&>>") and not self.bashism(f"`{operator}`"):
            return False
        if len(descriptor) > 1 and not self.bashism("a long or named file descriptor"):
            return False
        self.at = found.end()
        self.match(_BLANKS)
        start = self.at
        redirects.append(Redirect(descriptor, operator, self._required_word()))
        if operator in ("<<", "<<-"):
            delimiter, quotes = re.subn(r"""["'\\]""", "", self.text[start : self.at])
            redirects[-1].target = ""
            self.documents.append((redirects[-1], delimiter, quotes > 0))
        return True

    def _function(self) -> Command:
        name = self._required_word()
        self.match(_BLANKS)
        self.match(_BRACKETS)
        return self._function_body(name if isinstance(name, str) else "")

    def _function_body(self, name: str) -> Command:
        if not _NAME.fullmatch(name) and not self.bashism("punctuation in a function's name"):
            raise self.malformed("a function's name may hold only letters, digits and `_`")
        self._skip_lines()
        self.descend()
        function = tree.FunctionDefinition(name, self._command())
        self.state.depth -= 1
        return function

    def _enclosed(self, closer: str) -> Command:
        body = self._list()
        self._expect(closer)
        return body

    def _group(self) -> Command:
        return Block([self._enclosed("}")])

    def _subshell(self) -> Command:
        if self.state.bash and self.take("("):
            at = self.place
            if (expression := self.arithmetic()) is not None and self.bashism("`(( ))`"):
                return tree.Calculation(expression, at)
            self.at -= 1
        return tree.Subshell(self._enclosed(")"))

    def _if(self) -> Command:
        branches = [(self._enclosed("then"), self._list())]
        while self._accept("elif"):
            branches.append((self._enclosed("then"), self._list()))
        otherwise = self._list() if self._accept("else") else Block([])
        self._expect("fi")
        return tree.If(branches, otherwise)

    def _while(self) -> Command:
        return tree.While(self._enclosed("do"), self._enclosed("done"))

    def _until(self) -> Command:
        return tree.While(tree.Pipeline([self._enclosed("do")], negated=True), self._enclosed("done"))

    def _for(self) -> Command:
        if self._keyword() == "(" and self.bashism("`for (( ))`") and self.take("(("):
            return self._counting_loop()
        if not (name := self.match(_NAME)):
            raise self.malformed("`for` needs a variable's name")
        self._skip_lines()
        return tree.For(name[0], self._words() if self._accept("in") else [_ALL_ARGUMENTS], self._loop_body())

    def _counting_loop(self) -> Command:
        at = self.place
        clauses: list[list[tree.Part]] = [[]]
        for part in self.arithmetic() or ():
            if isinstance(part, Text):
                first, *others = part.value.split(";")
                clauses[-1].append(Text(first, True))
                clauses += [[Text(other, True)] for other in others]
            elif not isinstance(part, str):
                clauses[-1].append(part)
        if len(clauses) != 3:
            raise self.malformed("`for (( ))` needs three clauses")
        start, condition, step = (tree.Calculation(tuple(clause), at) for clause in clauses)
        endless = all(isinstance(part, Text) and not part.value.strip() for part in clauses[1])
        loop = tree.While(Block([]) if endless else condition, self._loop_body(), step)
        return tree.If([(start, loop)], loop)  # the first clause's status does not count

    def _loop_body(self) -> Command:
        self.match(_BLANKS)
        self.take(";")
        self._skip_lines()
        if self._keyword() == "{" and self.bashism("`{ }` as a loop's body"):
            return self._command()
        self._expect("do")
        return self._enclosed("done")

    def _case(self) -> Command:
        case = tree.Case(self._required_word(), [])
        self._skip_lines()
        self._expect("in")
        while self._skip_lines() < len(self.text) and self._keyword() != "esac":
            self.take("(")
            patterns = [self._required_word()]
            while self.match(_BLANKS) and self.take("|"):
                patterns.append(self._required_word())
            self._expect(")")
            case.arms.append((patterns, self._list(may_be_empty=True)))
            end = self._keyword()
            if end != ";;" and not (end in (";&", ";;&") and self.bashism(f"`{end}`")):
                break
            self.take(end)
        self._expect("esac")
        return case

    def _condition(self) -> Command:
        condition = tree.Condition([], self.place)
        while self._skip_lines() and not self._accept("]]"):
            self.count()
            if condition.words[-1:] == ["=~"]:
                condition.words.append(self.regex())
            elif operator := self.match(_TEST_OPERATOR):
                condition.words.append(operator[0])
            else:
                condition.words.append(self._required_word())
        return condition


_COMPOUNDS = {
    "{": _Parser._group,
    "(": _Parser._subshell,
    "if": _Parser._if,
    "while": _Parser._while,
    "until": _Parser._until,
    "for": _Parser._for,
    "select": _Parser._for,
    "case": _Parser._case,
    "function": _Parser._function,
    "[[": _Parser._condition,
}
