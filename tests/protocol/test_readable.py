"""Unsealed requests that mail has damaged, and replies in their readable form."""

import base64
import json
import re
import textwrap
from urllib.parse import quote_plus

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from homing_pigeon.protocol import readable
from homing_pigeon.protocol.errors import Unverified
from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.protocol.repair import named_key
from homing_pigeon.protocol.sealing import open_message, seal
from homing_pigeon.protocol.signing import sign

KEY = Key("chat", "chat secret")
KEYS = Keyring([KEY])
SCRIPTS = st.text(st.sampled_from("ab  \n\t\"'\\{}<>&+%-.~ž\u201c\u2019\u2014"), max_size=120)
OUTPUT = st.text(st.sampled_from('ab -:"\\\n\r\t\x1b\0\u240d\u2028ž'), max_size=30)


def job(script, ident="a"):
    return {"v": 1, "type": "job", "job_id": ident, "key_id": "chat", "script": script}


def mail_form(payload):
    return quote_plus(sign(payload, KEY.secret), "{}[]():,/=$|;&*'\"\\")


def curled(text):
    text = re.sub(r'(?<=[\s{:,\[])"', "\u201c", text).replace('"', "\u201d")
    return text.replace("'", "\u2019").replace("--", "\u2014").replace("...", "\u2026")


@given(SCRIPTS, st.integers(5, 100), st.sampled_from(["", "> ", ">> ", "\xa0"]), st.sampled_from([str, curled]))
def test_the_mail_form_survives_any_wrapping_quoting_and_curling(script, width, prefix, style):
    lines = textwrap.wrap(style(mail_form(job(script))), width)
    body = "Here it is, 100% signed:\r\n" + "".join(f"{prefix}{line} \r\n" for line in lines) + "Bye {"
    assert open_message(body, "a", KEYS).payload == job(script)


@pytest.mark.parametrize("style", [str, curled])
@pytest.mark.parametrize(
    ("words", "wrap"),
    [
        (8, lambda text: textwrap.fill(text, 72)),
        (90, lambda text: textwrap.fill(text, 72, break_long_words=False, break_on_hyphens=False)),
        (90, lambda text: "\r\n".join(re.findall(".{1,76}", text))),
    ],
)
def test_plain_signed_json_survives_the_usual_wrapping(style, words, wrap):
    payload = job('echo "it\'s" --all ' * words + "done")
    assert open_message(wrap(style(sign(payload, KEY.secret))), "a", KEYS).payload == payload


@given(SCRIPTS, st.sampled_from([mail_form, lambda payload: sign(payload, KEY.secret)]), st.data())
def test_whatever_verifies_after_an_edit_is_exactly_what_was_signed(script, form, data):
    body = form(job(script))
    start = data.draw(st.integers(0, len(body)))
    edited = body[:start] + data.draw(SCRIPTS)[:3] + body[start + data.draw(st.integers(0, 3)) :]
    try:
        opened = open_message(edited, "a", KEYS)
    except Unverified:
        return
    assert opened.payload == job(script)


@pytest.mark.parametrize("changed", ["rm+-r+/+tmp/x", "rm+-r/tmp/x", "rm+-r++/tmp/x", "rm+-R+/tmp/x"])
def test_a_changed_script_does_not_verify(changed):
    with pytest.raises(Unverified):
        open_message(mail_form(job("rm -r /tmp/x")).replace("rm+-r+/tmp/x", changed), "a", KEYS)


def test_the_message_that_the_subject_names_is_preferred_to_one_that_is_quoted():
    status = job("") | {"type": "status"}
    body = "\n> ".join([mail_form(status), sign(job("earlier"), KEY.secret), sign(job("other", "b"), KEY.secret)])
    assert open_message(body, "a", KEYS, "status").payload == status


def test_the_named_key_is_found_in_each_form():
    bodies = curled(mail_form(job("a"))), json.dumps(job("a"), indent=2), seal(job("a" * 300_000), "wrong", "a", "chat")
    assert [named_key(body) for body in (*bodies, "{}")] == ["chat", "chat", "chat", None]


@given(OUTPUT, OUTPUT, st.lists(OUTPUT, max_size=3), st.binary(max_size=8), st.sampled_from(["\n", "\r\n"]))
def test_a_readable_reply_gives_back_every_member(stdout, other, lines, content, line_end):
    files = [{"name": other, "content_b64": base64.b64encode(raw).decode()} for raw in (content, other.encode())]
    reply = {"stdout": stdout, "steps": [{"stderr": other}], "answers": [{"lines": lines}], "outputs": files}
    reply |= {"refused": {"a.b": {"stdout": other}}, "reason": other}
    text = readable.render(reply, KEY.secret)
    assert not re.search(r"[\0-\x08\x0b-\x1f]", text)
    assert readable.parse(f"Subject\n\n{text}\n".replace("\n", line_end), KEYS) == reply


@given(st.data())
def test_no_change_to_a_readable_reply_goes_unnoticed(data):
    text = readable.render({"exit_code": 1, "stdout": "one\ntwo\n"}, KEY.secret)
    place, other = data.draw(st.integers(0, len(text) - 1)), data.draw(st.sampled_from("0a \n-"))
    assume(other != text[place])
    with pytest.raises(Unverified):
        readable.parse(text[:place] + other + text[place + 1 :], KEYS)


def test_output_and_text_files_are_plain_lines_and_cannot_pass_for_a_reply():
    earlier = readable.render({"exit_code": 0, "stdout": "all is well"}, KEY.secret)
    report = {"name": "r.txt", "content_b64": base64.b64encode(b'said "ok"\nbye').decode()}
    text = readable.render({"exit_code": 1, "stdout": earlier, "outputs": [report]}, KEY.secret)
    assert '\nsaid "ok"\nbye\n' in text
    assert readable.parse(text, KEYS) == {"exit_code": 1, "stdout": earlier, "outputs": [report]}
