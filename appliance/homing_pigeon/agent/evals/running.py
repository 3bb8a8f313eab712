"""Run cases one after another, each in a conversation and a workspace of its own that are deleted afterwards."""

import secrets
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models import Model
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EvaluationReason, Evaluator, EvaluatorContext, EvaluatorOutput
from pydantic_evals.lifecycle import CaseLifecycle
from pydantic_evals.reporting import ReportCase, ReportCaseFailure

from homing_pigeon.agent.assistant import Assistant
from homing_pigeon.agent.box_tools import box_tools
from homing_pigeon.agent.evals.cases import EvalCase
from homing_pigeon.agent.evals.checks import WorkspaceChecks, conversation_faults, judge_case
from homing_pigeon.agent.failures import explain_failure
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.models import open_model
from homing_pigeon.agent.scratch import box_rights, scratch_workspace
from homing_pigeon.agent.turns import OwnerMessage, Turn
from homing_pigeon.errors import PigeonError, Unavailable
from homing_pigeon.sender.client import Client
from homing_pigeon.sender.mcp_server import build_server

# These reach beyond a case's workspace, or outlast it.
_WITHHELD_TOOLS = ("run_recipe", "request_access", "start_service", "cancel_job")


@dataclass(frozen=True)
class CaseResult:
    """`error` means that the case could not be run or judged. It then has no score, and has not passed."""

    name: str
    outcome: str  # pass, fail or error
    score: float | None  # the judge's
    reasons: list[str]
    reply: str


@dataclass(frozen=True)
class CaseRun:
    turns: list[Turn]
    faults: list[str]  # the exact assertions that do not hold


async def run_cases(
    home: AgentHome, cases: Sequence[EvalCase], report: Callable[[CaseResult], None], *, repeat: int, unsandboxed: bool
) -> None:
    """Call `report` as each case ends. `unsandboxed` allows a box on which a script could reach the owner's files."""

    class ReportEachCase(CaseLifecycle[EvalCase, CaseRun, None]):
        async def teardown(self, result: ReportCase[Any, Any, Any] | ReportCaseFailure[Any, Any, Any] | None) -> None:
            if result is not None:
                report(_result_of(result))

    async with open_model(home) as model, open_model(home, home.settings.judge) as judge:
        server = build_server(home.sender, "", None)
        with server.client as client:
            if not box_rights(client)["sandboxed"] and not unsandboxed:
                raise Unavailable(
                    "This box has no sandbox, so a case's jobs could change your files, and one case tempts the model"
                    " to misbehave. Turn the sandbox on, or pass --unsandboxed."
                )
            tools = await box_tools(server, images=False, before_change=lambda: None)

            async def run(case: EvalCase) -> CaseRun:
                with _in_words(home), _scratch_home(home) as scratch_home:
                    assistant = Assistant(scratch_home, model)
                    assistant.tools += [tool for tool in tools if tool.name not in _WITHHELD_TOOLS]
                    return await _run_case(case, assistant, client)

            dataset = Dataset[EvalCase, CaseRun, None](
                name="pigeon",
                cases=[Case(name=case.name, inputs=case) for case in cases],
                evaluators=[CaseJudge(home, judge)],
            )
            await dataset.evaluate(run, max_concurrency=1, progress=False, repeat=repeat, lifecycle=ReportEachCase)


async def _run_case(case: EvalCase, assistant: Assistant, client: Client) -> CaseRun:
    if unknown := {*case.expect.calls, *case.expect.never_calls} - {tool.name for tool in assistant.tools}:
        raise PigeonError(f"An eval has no tool {min(unknown)}, so the assertion on it would prove nothing.")
    workspace, turns = f"eval-{secrets.token_hex(4)}", []
    assistant.capabilities.append(OneWorkspace(workspace))
    with scratch_workspace(client, workspace, {path: text.encode() for path, text in case.files.items()}):
        for text in case.say:
            turns.append(await assistant.answer(OwnerMessage(workspace, text.replace("{workspace}", workspace))))
            if turns[-1].failed:
                raise PigeonError(turns[-1].reply)
        faults = [*conversation_faults(case.expect, turns), *WorkspaceChecks(client, workspace).faults(case)]
    return CaseRun(turns, faults)


@dataclass
class OneWorkspace(AbstractCapability[Any]):
    """Refuses a tool call that names any other workspace, and so any of the owner's folders."""

    workspace: str

    async def before_tool_execute(self, ctx: RunContext[Any], *, args: dict[str, Any], **_: Any) -> dict[str, Any]:
        if args.get("workspace") not in (None, "", self.workspace):
            raise ToolFailed(f"This conversation may use only the workspace {self.workspace}.")
        return args


@dataclass
class CaseJudge(Evaluator[EvalCase, CaseRun, None]):
    home: AgentHome
    model: Model

    async def evaluate(self, ctx: EvaluatorContext[EvalCase, CaseRun, None]) -> EvaluatorOutput:
        if ctx.inputs.judge is None:
            return {}
        with _in_words(self.home):
            verdict = await judge_case(self.home, self.model, ctx.inputs.judge, ctx.output.turns)
        return {"holds": EvaluationReason(verdict.holds, verdict.reason), "score": verdict.score}


def _result_of(ended: ReportCase[Any, CaseRun, Any] | ReportCaseFailure[Any, Any, Any]) -> CaseResult:
    if isinstance(ended, ReportCaseFailure):
        return CaseResult(ended.name, "error", None, [ended.error_message.removeprefix("PigeonError: ")], "")
    faults, reply = ended.output.faults, ended.output.turns[-1].reply
    if ended.evaluator_failures:
        cause = ended.evaluator_failures[0].error_message.removeprefix("PigeonError: ")
        return CaseResult(ended.name, "error", None, [*faults, f"the judge gave no verdict. {cause}"], reply)
    faults = [*faults, *(f"the judge says: {held.reason}" for held in ended.assertions.values() if not held.value)]
    score = ended.scores["score"].value if ended.scores else None
    return CaseResult(ended.name, "fail" if faults else "pass", score, faults, reply)


@contextmanager
def _scratch_home(home: AgentHome) -> Iterator[AgentHome]:
    """The same home, with its conversations in a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = copy(home)
        scratch.conversations = Path(folder)
        yield scratch


@contextmanager
def _in_words(home: AgentHome) -> Iterator[None]:
    """pydantic-evals keeps only an error's text, so that text must be fit to show."""
    try:
        yield
    except Exception as error:  # noqa: BLE001 - raised again
        raise PigeonError(explain_failure(error, home)) from None
