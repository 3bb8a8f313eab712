"""Follows a shell script's control flow to its exit status."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

from homing_pigeon.oracle.opinion import conditions, diagnosis
from homing_pigeon.oracle.opinion.process import Input
from homing_pigeon.oracle.opinion.redirects import redirecting
from homing_pigeon.oracle.opinion.state import Leave, State
from homing_pigeon.oracle.opinion.status import OK, UNSURE, Failed, Status, agreed, truth
from homing_pigeon.oracle.syntax import tree
from homing_pigeon.oracle.syntax.escapes import UNKNOWN
from homing_pigeon.oracle.syntax.expansion import matches
from homing_pigeon.oracle.syntax.parser import DECLARATIONS, line_of, parse

_MOST_CALLS = 12
_NO_ARM: tuple[list[tree.Word], tree.Command] = (["*"], tree.Block([]))
# An error in one of these ends a POSIX shell.
SPECIAL = frozenset(
    [":", ".", "eval", "exec", "exit", "export", "local", "readonly", "return", "set", "shift", "unset"]
)
_BUSYBOX_LACKS = ("an array", "`<<<`", "`for (( ))`", "`(( ))`")


class Shell(State):
    # Above zero where a failure is being tested for, and so does not trip `set -e`.
    _tested = 0
    _at = 0
    _text = ""
    _substituted = OK

    @abstractmethod
    def builtin(self, name: str) -> Callable[["Shell", list[str]], Status] | None:
        """The built-in command of that name, if this dialect has one."""

    def main(self, text: str) -> Status:
        status = self.to_the_end(lambda: self.source(text))
        return diagnosis.refine(status, text, self.bash) if status.failed else status

    def source(self, text: str) -> Status:
        self.budget.spend(len(text) >> 8)
        script = parse(text, self.bash)
        if self.dialect.name == "busybox" and any(name in _BUSYBOX_LACKS for _, name in script.bashisms):
            script = parse(text, bash=False)
        outer, self._text = (self._text, self._at), text
        try:
            status = OK if "noexec" in self.options else self.run(script.body)
            if script.error:
                self._at = script.error.at
                raise Leave("exit", Status(2, "syntax_error", script.error.problem))
        except Leave as leave:
            leave.status = self._placed(leave.status)
            raise
        finally:
            self._text, self._at = outer
        return status

    def include(self, text: str) -> Status:
        """For `eval`, `.` and traps. A failure inside is reported at the line that asked for it."""
        if UNKNOWN in text:
            self.options.add("sourced_unknown")
            return OK
        try:
            return self.source(text)._replace(line=0)
        except Leave as leave:
            leave.status = leave.status._replace(line=0)
            raise

    def to_the_end(self, body: Callable[[], Status]) -> Status:
        try:
            status = body()
        except Leave as leave:
            status = self._placed(leave.status)
        if status.cause in ("failing_exit", "endless_loop"):
            status = agreed([status, *(leave.status for leave in self.passed if leave.how == "exit")])
        if trap := self.traps.pop("EXIT", ""):
            self.last, self._tested = status, 0
            try:
                self.include(trap)
            except Leave as leave:
                return status if leave.status.failed and status.failed else leave.status
        return status

    def run(self, command: tree.Command) -> Status:
        self.budget.spend()
        status: Status = getattr(self, f"_{type(command).__name__.lower()}")(command)
        self.last = status
        return status

    def substitute(self, substitution: tree.Substitution) -> str:
        child = self.fork()
        child.process.stdout = []
        child.process.stdin = Input(UNKNOWN) if substitution.direction == ">" else child.process.stdin
        if self.dialect.name == "bash":
            child.options.discard("errexit")
        status = child.to_the_end(lambda: child.run(substitution.body))
        output = "".join(child.process.stdout)
        if not substitution.direction:
            self._substituted = status
            return output.rstrip("\n")
        self.process.files.put(path := f"/dev/fd/{self.process.world.next_number()}", output)
        return path

    def start(self, argv: list[str]) -> Status:
        """A builtin or a program, but not a function."""
        if (action := self.builtin(argv[0])) is None:
            if "sourced_unknown" in self.options and not self.process.which(argv[0]):
                return OK
            return self.process.spawn(argv)
        try:
            return action(self, argv)
        except Failed as failure:
            if argv[0] in SPECIAL and self.dialect.name != "bash":
                raise Leave("exit", failure.status) from None
            return failure.status

    def _placed(self, status: Status) -> Status:
        if not status.failed or status.line or not self._text:
            return status
        self.budget.spend(self._at >> 14)
        return status._replace(line=line_of(self._text, self._at))

    def _checked(self, status: Status) -> Status:
        if not status.failed:
            return status
        self.last = status = self._placed(status)
        if not self._tested:
            if trap := self.traps.pop("ERR", ""):
                self.include(trap)
                self.traps["ERR"] = trap
            if "errexit" in self.options:
                raise Leave("exit", status)
        return status

    def _test(self, command: tree.Command) -> Status:
        self._tested += 1
        try:
            return self.run(command)
        finally:
            self._tested -= 1

    def _block(self, block: tree.Block) -> Status:
        status = OK
        for command in block.commands:
            status = self.run(command)
        return status

    def _subshell(self, subshell: tree.Subshell) -> Status:
        child, world = self.fork(), self.process.world
        slept = world.slept
        status = child.to_the_end(lambda: child.run(subshell.body))
        if not subshell.background:
            return self._checked(status)
        self.variables["!"] = world.next_number()
        self.jobs[self.scalar("!")] = status
        world.slept, world.serving = slept, True
        return OK

    def _pipeline(self, pipeline: tree.Pipeline) -> Status:
        statuses = self._stages(pipeline.commands) if pipeline.commands[1:] else [self._test(pipeline.commands[0])]
        status = statuses[-1]
        if "pipefail" in self.options:
            status = next((builder for builder in statuses if builder.failed), agreed(statuses))
        if pipeline.negated:
            return self._placed(truth(None if status.code is None else status.failed, "!"))
        return self._checked(status)

    def _stages(self, commands: list[tree.Command]) -> list[Status]:
        statuses, stdin = [], self.process.stdin
        for command in commands:
            child = self.fork()
            child.process.stdin, child.process.stdout = stdin, []
            statuses.append(child.to_the_end(partial(child.run, command)))
            stdin = Input("".join(child.process.stdout))
        self.process.say(stdin.text)
        if diagnosis.breaks_pipe(commands):
            statuses[0] = Status(141, "broken_pipe", "head")
        if self.bash:
            self.variables["PIPESTATUS"] = [
                UNKNOWN if builder.code is None else str(builder.code) for builder in statuses
            ]
        return statuses

    def _chain(self, chain: tree.Chain) -> Status:
        status = OK
        for link in chain.links:
            operator, command = link
            follow = partial(self.run if link is chain.links[-1] else self._test, command)
            if status.code is None:
                status = self.either(follow, (lambda: OK) if operator == "||" else (lambda: UNSURE))
            elif status.failed == (operator == "||"):
                status = _blamed(follow, status)
        return status

    def _if(self, choice: tree.If) -> Status:
        status = OK
        for position, (test, body) in enumerate(choice.branches):
            status = self._test(test)
            if status.code is None:
                rest = tree.If(choice.branches[position + 1 :], choice.otherwise)
                return self.either(partial(self.run, body), partial(self.run, rest))
            if not status.failed:
                return self.run(body)
        return _blamed(partial(self.run, choice.otherwise), status)

    def _case(self, case: tree.Case) -> Status:
        subject, possible = self.text(case.word), []
        for patterns, body in [*case.arms, _NO_ARM]:
            answers = [matches(subject, self.pattern(pattern)) for pattern in patterns]
            self.budget.spend(len(answers))
            if any(answer is not False for answer in answers):
                possible.append(partial(self.run, body))
            if any(answers):
                break
        return self.either(*possible) if possible[1:] else possible[0]()

    def _round(self, body: tree.Command, certain: bool) -> tuple[Status, bool]:
        """One pass through a loop's body, and whether it surely ends the loop."""
        self.process.world.rounds -= 1
        try:
            return self.run(body) if certain else self.either(partial(self.run, body), lambda: OK), False
        except Leave as leave:
            if leave.how not in ("break", "continue"):
                raise
            if leave.levels > 1:
                raise Leave(leave.how, OK, leave.levels - 1) from None
            return OK, leave.how == "break"

    def _while(self, loop: tree.While) -> Status:
        status, passed, vague = OK, len(self.passed), False
        while not (test := self._test(loop.condition)).failed:
            if vague:
                endless = test.code == 0 and len(self.passed) == passed and not self.process.world.serving
                if endless:
                    raise Leave("exit", Status(124, "endless_loop"))
                break
            vague = test.code is None or self.process.world.rounds <= 0 or len(self.passed) > passed + 2
            status, ended = self._round(loop.body, certain=not vague)
            if ended:
                break
            if loop.step:
                self.either(partial(self._test, loop.step), lambda: OK) if vague else self._test(loop.step)
        return status

    def _for(self, loop: tree.For) -> Status:
        status = OK
        for position, value in enumerate(self.fields(loop.words)):
            spent = self.process.world.rounds <= 0 and position > 0
            self.store(loop.name, UNKNOWN if spent else value)
            status, ended = self._round(loop.body, certain=not spent and UNKNOWN not in value)
            if ended or spent:
                break
        return status

    def _functiondefinition(self, function: tree.FunctionDefinition) -> Status:
        self.functions[function.name] = function.body
        return OK

    def _call(self, argv: list[str]) -> Status:
        if len(self.frames) > _MOST_CALLS or (self.process.files.doubt > 3 and len(self.frames) > 3):
            self.process.say(UNKNOWN)
            return UNSURE
        self.frames.append({"@": self.variables["@"]})
        self.variables["@"], passed = argv[1:], len(self.passed)
        try:
            status = self.run(self.functions[argv[0]])
        except Leave as leave:
            if leave.how != "return":
                raise
            status = leave.status
        finally:
            for name, value in self.frames.pop().items():
                self.readonly.discard(name)
                self.store(name, value)
        returns = [leave.status for leave in self.passed[passed:] if leave.how == "return"]
        self.passed[passed:] = [leave for leave in self.passed[passed:] if leave.how == "exit"]
        return agreed([status, *returns])

    def _condition(self, condition: tree.Condition) -> Status:
        self._at = condition.at
        try:
            return self._checked(truth(conditions.extended(self, condition.words), "[["))
        except Failed as failure:
            return self._checked(failure.status)

    def _calculation(self, calculation: tree.Calculation) -> Status:
        self._at = calculation.at
        try:
            value = self.calculate(calculation.expression)
        except Leave as leave:
            return self._checked(leave.status)
        return self._checked(truth(None if value is None else value != 0, "(("))

    def _redirected(self, command: tree.Redirected) -> Status:
        self._at = command.at
        try:
            with redirecting(self, command.redirects):
                return self.run(command.body)
        except Failed as failure:
            return self._checked(failure.status)

    def _simple(self, command: tree.Simple) -> Status:
        self._at, self._substituted = command.at, OK
        argv = self.fields(command.words)
        try:
            if command.redirects:
                with redirecting(self, command.redirects):
                    status = self._assign_and_start(command, argv)
            else:
                status = self._assign_and_start(command, argv)
        except Failed as failure:
            status = failure.status
            if argv and argv[0] in SPECIAL and self.dialect.name != "bash":
                raise Leave("exit", status) from None
        self._at = command.at
        return self._checked(status)

    def _assign_and_start(self, command: tree.Simple, argv: list[str]) -> Status:
        if not argv:
            for item in command.assignments:
                self.store(item.name, self.assigned(item))
            return self._substituted
        if command.words[0] in DECLARATIONS:
            self.declared = {item.name: self.assigned(item) for item in command.assignments}
            return self.start(argv)
        hidden = [
            (item.name, self.variables.get(item.name), item.name in self.process.env) for item in command.assignments
        ]
        for item in command.assignments:
            self.process.env.setdefault(item.name, "")
            self.store(item.name, self.assigned(item))
        status = self._call(argv) if argv[0] in self.functions else self.start(argv)
        for name, before, exported in hidden:
            self.store(name, before)
            if not exported and name != "PATH":
                self.process.env.pop(name, None)
        return status


def _blamed(follow: Callable[[], Status], test: Status) -> Status:
    """In `check || exit 1`, the reason why the check failed says more than the `exit` does."""
    try:
        return follow()
    except Leave as leave:
        if leave.status.cause == "failing_exit" and test.failed and test.cause not in ("false_condition", ""):
            leave.status = test._replace(code=leave.status.code)
        raise
