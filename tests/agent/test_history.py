"""Conversation files, and their compaction. The stand-in refuses any request that parts a call from its result."""

import pytest

from homing_pigeon.agent.history import ConversationFile, finished_turns
from tests.support.agents import chat_command, make_home, talk
from tests.support.providers import Call, Failure

SHORT = {"history_chars": 2000}


def is_compaction(request):
    return not request.tools


def test_a_line_torn_at_any_place_costs_only_its_own_turn(tmp_path, provider):
    home = make_home(tmp_path, provider)
    first, _, last = talk(home, "One.", "Twö.", "Three.")
    path, file = home.conversations / "terminal.jsonl", ConversationFile(home, "terminal")
    whole, torn, _ = path.read_bytes().splitlines(keepends=True)
    for length in (0, 1, torn.index("ö".encode()) + 1, len(torn) // 2, len(torn) - 2):
        path.write_bytes(whole + torn[:length])
        file.append(last)
        assert [turn.id for turn in file.read()[1]] == [first.id, last.id]
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_long_conversation_is_summed_up_by_whole_turns(tmp_path, provider, agent_box):
    def answer(request):
        if is_compaction(request):
            return "They counted."
        return [Call("run_script", script="echo $((6 * 1111))")] if request.last.startswith("Count") else "Done."

    home, provider.default = make_home(tmp_path, provider, agent_box, limits=SHORT), answer
    turns = talk(home, *(f"Count {number}. {'pad ' * 60}" for number in range(8)))
    assert not [turn.reply for turn in turns if turn.failed]
    first, *_, latest = filter(is_compaction, provider.requests)
    assert "Count 0." in first.text
    assert "6666" not in first.text
    assert "They counted." in latest.text
    sent = provider.requests[-1].text
    assert "They counted." in sent
    assert "Count 0." not in sent
    assert "Count 6." in sent
    assert [turn.id for turn in finished_turns(home)] == [turn.id for turn in turns]


def test_a_failed_compaction_loses_nothing(tmp_path, provider):
    home = make_home(tmp_path, provider, limits=SHORT)
    provider.default = lambda request: Failure(400) if is_compaction(request) else "Noted."
    assert talk(home, "heron " * 400, "And?")[1].reply == "Noted."
    assert "heron" in provider.requests[-1].text


@pytest.mark.parametrize("code", ["context_length_exceeded", "exceed_context_size_error"])
def test_a_conversation_too_long_for_the_model_is_summed_up_and_tried_again(code, tmp_path, provider):
    too_long = Failure(400, "It does not fit.", code)
    provider.script = ["Noted.", too_long, "About a bird."]
    assert talk(make_home(tmp_path, provider), "A heron.", "And?")[1].reply == "Heard: And?"
    assert "About a bird." in provider.requests[-1].text
    assert "heron" not in provider.requests[-1].text


def test_new_starts_afresh_and_keeps_the_record(tmp_path, provider):
    home = make_home(tmp_path, provider)
    talk(home, "A heron.")
    assert chat_command(home, "/new is a folder") is None
    assert "new conversation" in chat_command(home, " /New ")
    talk(home, "And?")
    assert "heron" not in provider.requests[-1].text
    assert [turn.owner_text for turn in finished_turns(home)] == ["A heron.", "And?"]
