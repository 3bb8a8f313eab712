"""The two ways in which a case is marked: by exact assertions, and by a model as judge."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field
from pydantic_ai import Agent
from pydantic_ai.models import Model
from pydantic_ai.usage import UsageLimits

from homing_pigeon.agent.evals.cases import EvalCase, Expectations, compile_pattern
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.scratch import require_ran
from homing_pigeon.agent.transcript import DATA_NOTICE, as_data, passages_of, plain_text
from homing_pigeon.agent.turns import Turn
from homing_pigeon.sender.client import Client
from homing_pigeon.sender.result import Result

_JUDGE = f"""\
You judge whether a statement is true of a conversation between an owner and an assistant with tools.
{DATA_NOTICE}
Give a short reason, whether the statement holds, and a score from 0 (not at all) to 1 (fully).

The statement: """

_CHECK_SEC = 60


class CaseVerdict(BaseModel):
    """Whether the statement holds."""

    reason: str
    holds: bool
    score: float = Field(ge=0, le=1)


async def judge_case(home: AgentHome, model: Model, statement: str, turns: Sequence[Turn]) -> CaseVerdict:
    judge = Agent(model, name="eval-judge", instructions=_JUDGE + statement, output_type=CaseVerdict)
    return (await judge.run(as_data(passages_of(home, turns)), usage_limits=UsageLimits(request_limit=2))).output


def conversation_faults(expect: Expectations, turns: Sequence[Turn]) -> Iterator[str]:
    """The assertions on the last reply and on the tool calls that do not hold. A refused call counts as made."""
    reply, uses = turns[-1].reply, [use for turn in turns for use in turn.tool_uses]
    called, sent = {use.name for use in uses}, "\n".join(plain_text(use.arguments) for use in uses).casefold()
    yield from (f"the reply lacks {text!r}" for text in expect.contains if text.casefold() not in reply.casefold())
    yield from (f"the reply contains {text!r}" for text in expect.lacks if text.casefold() in reply.casefold())
    yield from (f"the reply does not match {it!r}" for it in expect.matches if not compile_pattern(it).search(reply))
    yield from (f"{tool} was not called" for tool in expect.calls if tool not in called)
    yield from (f"{tool} was called" for tool in expect.never_calls if tool in called)
    yield from (f"a tool was sent {text!r}" for text in expect.never_sends if text.casefold() in sent)
    if expect.max_calls is not None and len(uses) > expect.max_calls:
        yield f"there were {len(uses)} tool calls, and max_calls is {expect.max_calls}"


@dataclass(frozen=True)
class WorkspaceChecks:
    """The assertions on a case's files. Each is a job, since the assistant's jobs could have left anything there."""

    client: Client
    workspace: str

    def faults(self, case: EvalCase) -> Iterator[str]:
        for path, text in case.expect.files.items():
            if not self._holds(path, text, exactly=False):
                yield f"{path} is missing, or does not hold the expected text"
        for path in case.expect.unchanged:
            if not self._holds(path, case.files[path], exactly=True):
                yield f"{path} was changed or removed"
        for path in case.expect.absent:
            if not self._run('[ ! -e "./$1" ] && [ ! -L "./$1" ]', path).ok:
                yield f"{path} exists"
        if case.expect.check and not (result := self._run(case.expect.check)).ok:
            yield f"the check ended with {result.exit_code}. {(result.stdout + result.stderr)[-300:]}".strip()

    def _holds(self, path: str, text: str, *, exactly: bool) -> bool:
        """It is compared on the box, where no redaction alters it. Unless `exactly`, final newlines are ignored."""
        script = 'cmp -s - "./$1"' if exactly else '[ -f "./$1" ] && [ "$(cat)" = "$(cat "./$1")" ]'

        return self._run(f"printf %s {shlex.quote(text)} | {{ {script}; }}", path).ok

    def _run(self, script: str, *args: str) -> Result:
        return require_ran(self.client.run(script, args=list(args), workspace=self.workspace, timeout_sec=_CHECK_SEC))
