"""Turns against a real box, with each provider's stand-in."""

import pytest

from homing_pigeon.agent.history import finished_turns
from tests.support.agents import make_home, talk
from tests.support.providers import Call

KEY = "sk-test-5f1c9a7e3b2d4c68"


@pytest.mark.parametrize("kind", ["anthropic", "openai", "compatible"])
def test_a_turn_runs_a_job_and_the_next_one_recalls_it(kind, tmp_path, provider, agent_box):
    home = make_home(tmp_path, provider, agent_box, model=provider.settings(kind, api_key=KEY))
    provider.script = [Call("run_script", script="echo $((1000 + 42)); env")]
    (first,), (second,) = talk(home, "Add it up."), talk(home, "Thanks.")
    assert "1042" in first.reply
    assert [(use.name, use.failed) for use in first.tool_uses] == [("run_script", False)]
    assert first.usage.model_dump() == {"requests": 2, "input_tokens": 22, "output_tokens": 14}
    assert second.reply == "Heard: Thanks."
    assert "1042" in provider.requests[-1].text
    assert KEY in str(provider.requests[0].headers)
    assert KEY not in provider.requests[-1].text
    assert [turn.id for turn in finished_turns(home)] == [first.id, second.id]
