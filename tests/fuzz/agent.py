"""Targets for the resident assistant's files, and for what its models answer."""

import json
from contextlib import suppress

from homing_pigeon.agent.evals.cases import load_cases
from homing_pigeon.agent.history import ConversationFile
from homing_pigeon.agent.home import AgentHome
from homing_pigeon.agent.memory.drawing import MAX_FACTS_PER_MESSAGE, NoListOfFacts, facts_in
from homing_pigeon.agent.quality.settings import RepairSettings
from homing_pigeon.agent.quality.source import CandidateRejected, SourceCopy, TextEdit
from homing_pigeon.agent.transcript import plain_text
from homing_pigeon.agent.turns import Turn
from homing_pigeon.errors import PigeonError
from homing_pigeon.text import one_line
from tests.fuzz.files import patched
from tests.fuzz.inputs import scratch, texts

_TURN = {"type": "turn", "id": "a", "conversation": "c", "at": "2026-01-01T00:00:00Z", "owner_text": "a", "reply": "b"}
_CALL = {"tool_name": "a", "tool_call_id": "1"}
_MESSAGES = [
    {"kind": "response", "parts": [_CALL | {"part_kind": "tool-call", "args": {"a": [1]}}]},
    {"kind": "request", "parts": [_CALL | {"part_kind": "tool-return", "content": {"a": "b"}}]},
]


def agent_history(data):
    """Whatever a conversation's file holds, the next turn is kept, and every turn that was readable stays so."""
    home = AgentHome(scratch("agent"))
    home.conversations.mkdir(exist_ok=True)
    (home.conversations / "c.jsonl").write_bytes(data)
    file, turn = ConversationFile(home, "c"), Turn(**_TURN | {"reply": data.decode(errors="replace")})
    summary, turns = file.read()
    assert all(isinstance(use.result, str) for each in turns for use in each.tool_uses)
    file.append(turn)
    summary_now, turns_now = file.read()
    assert (summary_now, [each.id for each in turns_now[:-1]]) == (summary, [each.id for each in turns])
    assert turns_now[-1] == turn


def agent_settings(data):
    """Settings are taken, or refused in words that hold no key."""
    home = AgentHome(scratch("agent"))
    home.settings_file.write_bytes(data)
    try:
        assert home.settings.model.name
    except PigeonError as error:
        assert _KEY not in str(error) or f'"api_key": "{_KEY}"'.encode() not in data or data.count(_KEY.encode()) > 1


def eval_cases(data):
    """Every case that is taken says something and can fail. A refusal is one line, with no control character."""
    (path := scratch("agent") / "cases.yaml").write_bytes(data)
    try:
        cases = load_cases([path])
    except PigeonError as error:
        assert one_line(str(error), 10_000) == str(error)
        return
    assert cases and all(case.say and (case.judge or case.expect.model_dump(exclude_defaults=True)) for case in cases)


_SOURCE = {"a.py": b"x = 1\ny = 2\n\nz = 3", "b.py": b"x = 1\r\ny = 2\r\n", "test_a.py": b"x = 1\n", "c.txt": b"x\n"}
_COPY = SourceCopy(RepairSettings(editable=["*.py"]), _SOURCE, frozenset())


def repair_patch(data):
    """A patch changes no test, and the diff that the owner reviews gives exactly the files that were tested."""
    words = texts(data, 6)
    edits = [TextEdit(path=path, old=old, new=new) for path, old, new in (words[:3], words[3:]) if path]
    with suppress(CandidateRejected):
        for path, content in _COPY.patched(edits).items():
            assert path in ("a.py", "b.py")
            assert patched(_SOURCE[path].decode(), _COPY.diff({path: content})) == content.decode()


def model_answer(data):
    """Facts come only with a quote from the owner, and a tool's JSON becomes text that can be sent."""
    answer, words = texts(data, 2)
    plain_text(answer).encode()
    with suppress(NoListOfFacts):
        facts = facts_in(answer, words)
        assert len(facts) <= MAX_FACTS_PER_MESSAGE
        assert all(set(filter(str.isalnum, fact.quote.casefold())) <= set(words.casefold()) for fact in facts)


_KEY = "-".join(["not", "a", "real", "key"])
_MODEL = {"provider": "openai", "name": "a", "base_url": "http://[::1]:8080/v1", "api_key": _KEY}
_MAILBOX = {"mailbox_user": "a@example.org", "mailbox_password": "a", "trusted_senders": ["b@example.org"]}
SEEDS = {
    agent_history: [
        f'\ufeff{{"type": "summary", "text": "a"}}\r\n{json.dumps(_TURN | {"messages": _MESSAGES})}\n{{"ty'
    ],
    agent_settings: [
        json.dumps({"model": _MODEL, "_note": 1, "mail": _MAILBOX, "telegram": {"bot_token": "1:a", "user_id": 1}}),
        json.dumps(
            {"model": _MODEL, "quality": {"repair": {"editable": ["*.{a,b}"]}}, "traces": {"headers": {"a": "b"}}}
        ),
    ],
    eval_cases: [
        'cases: ["\\U00110000"]',
        'cases: ["\\UFFFFFFFF"]',
        "cases:\n- name: a\n  say: [one, 'two']\n  files:\n    a/b: |\n      text\n"
        "  expect: {matches: ^a+, unchanged: a/b}",
        '\ufeffcases:\r\n- {name: &a "\\x41\\U0001F54A", say: >\r\n   b, judge: !c d, ? [e] : *a}\r\n',
        'cases:\n- name: "\\u00e9"\n  say: b\n  judge: c\n  expect:\n    max_calls: 1\n    files: {a: "\\u0041"}\n',
    ],
    repair_patch: ["a.py\0z = 3\0z = 4\n\0b.py\0x = 1\n\0w\n", "test_a.py\0x\0y"],
    model_answer: [
        '```{"facts": [{"fact": "a", "quote": "I like tea", "replaces": 1}]}```\0i LIKE tea.',
        '{"a": [{"b": "\\ud800"}]}',
    ],
}
