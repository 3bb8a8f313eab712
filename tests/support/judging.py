"""Scripted judges for the agent's evals and quality, and its commands run in the test's own process."""

import json
from datetime import UTC, datetime
from unittest.mock import patch
from uuid import uuid4

from pydantic_ai.messages import ModelRequest, ModelResponse, ToolCallPart, ToolReturnPart
from typer.testing import CliRunner

from homing_pigeon.agent.history import ConversationFile
from homing_pigeon.agent.turns import Turn
from homing_pigeon.cli.main import app
from tests.support.providers import Call

CRITERIA = ("grounding", "instructions", "completion")


def command(home, *words):
    """Run `pigeon agent ...` without the seconds of imports that a new process takes. An error is raised."""
    with patch("homing_pigeon.cli.agent_home.start_logging"):
        return CliRunner().invoke(app, ["agent", *map(str, words), "--home", str(home.path)], catch_exceptions=False)


def answer(**members):
    """A structured answer."""
    return Call("final_result", **members)


def add_turn(home, reply="All 3 tests pass.", output="1 of 3 tests failed", conversation="terminal", **more):
    """Record a turn with one job, as the assistant would."""
    call = ToolCallPart("run_script", {"script": "sh test.sh"}, "call_1")
    result = ToolReturnPart("run_script", json.dumps({"exit_code": 1, "stdout": output}), "call_1")
    about = {"id": uuid4().hex, "conversation": conversation, "at": datetime.now(UTC), "owner_text": "Run the tests."}
    turn = Turn(reply=reply, messages=[ModelResponse([call]), ModelRequest([result])], **about | more)
    ConversationFile(home, conversation).append(turn)
    return turn


def passage(request, kind):
    """The last passage of that kind which a judge was sent."""
    return [each for each in json.loads(request.last)["passages"] if each["kind"] == kind][-1]


def judge(score=1.0, confidence=0.9, quotes=None, reason="As quoted."):
    """Gives each criterion this score. It quotes the whole reply, or `quotes`: pairs of a passage's kind and a text."""

    def scores(request):
        pairs = [("reply", passage(request, "reply")["text"][:100])] if quotes is None else quotes
        evidence = [{"passage": passage(request, kind)["id"], "text": text} for kind, text in pairs]
        each = {"score": score, "confidence": confidence, "reason": reason, "evidence": evidence}
        return answer(**dict.fromkeys(CRITERIA, each))

    return scores


def reviews(home):
    """By turn, as `status --json` prints them."""
    return {each["turn"]: each for each in json.loads(command(home, "quality", "status", "--json").stdout)["reviews"]}
