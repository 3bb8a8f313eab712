import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.protocol.errors import Unverified
from homing_pigeon.protocol.framing import Subject, parse_subject, split_text
from homing_pigeon.protocol.keys import Key, Keyring
from homing_pigeon.protocol.sealing import open_message, seal
from homing_pigeon.protocol.signing import MAX_BRACES, MAX_NESTING, mac, sign

MAIN, LAPTOP = Key("default", "main secret"), Key("laptop", "laptop secret")
KEYS = Keyring([MAIN, LAPTOP])
AWKWARD = st.text(st.sampled_from('{}"\\,:sig \n\rž😀'), max_size=20)
VALUES = st.recursive(
    AWKWARD | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(AWKWARD, inner), max_leaves=8
)
PAYLOADS = st.dictionaries(AWKWARD, VALUES, min_size=1, max_size=4)


def sign_text(text, secret):
    return f'{text[:-1]},"sig":"{mac(text.encode(), secret)}"}}'


def refusal(body, ident="a"):
    with pytest.raises(Unverified) as raised:
        open_message(body, ident, KEYS)
    return raised.value.reason


@given(PAYLOADS, AWKWARD, AWKWARD, st.sampled_from([None, 2]), st.sampled_from(["\n", "\r\n"]))
def test_signed_object_is_found_in_any_text_and_style(payload, before, after, indent, line_end):
    signed = sign_text(json.dumps(payload, indent=indent), MAIN.secret).replace("\n", line_end)
    assert open_message(before + signed + after, "a", KEYS).payload == payload


@given(PAYLOADS, st.integers(5, 100), st.sampled_from(["", "> ", ">> ", " ", "\u00a0"]))
def test_envelope_survives_wrapping_and_quoting(payload, width, prefix):
    lines = textwrap.wrap(seal(payload, LAPTOP.secret, "a", "laptop"), width)
    opened = open_message("On Monday you wrote:\r\n" + "".join(f"{prefix}{line} \r\n" for line in lines), "a", KEYS)
    assert (opened.payload, opened.key, opened.sealed) == (payload, LAPTOP, True)


@given(st.data())
def test_no_changed_character_goes_unnoticed(data):
    body = seal({"script": "date"}, MAIN.secret, "a", nonce=b"n" * 12)
    place = data.draw(st.integers(0, len(body) - 1))
    other = data.draw(st.sampled_from('0aZ{}",:').filter(lambda letter: letter.lower() != body[place].lower()))
    refusal(body[:place] + other + body[place + 1 :])


def test_wrapped_envelope_in_pythons_default_style_verifies():
    envelope = json.loads(seal({"a": 1}, MAIN.secret, "a"))
    body = sign_text(json.dumps({"hp_enc": envelope["hp_enc"]}), MAIN.secret)
    assert open_message("\n".join(textwrap.wrap(body, 40)), "a", KEYS).payload == {"a": 1}


def test_job_above_a_quoted_earlier_message_is_found():
    body = f"{seal({'n': 2}, MAIN.secret, 'new')}\n\n> {seal({'n': 1}, MAIN.secret, 'old')}"
    assert open_message(body, "new", KEYS).payload == {"n": 2}


def test_key_answers_to_its_fingerprint_too():
    assert open_message(seal({"a": 1}, LAPTOP.secret, "a", LAPTOP.fingerprint), "a", KEYS).key == LAPTOP


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("hello", "unsigned"),
        (seal({"a": 1}, "a stranger's", "a"), "bad_signature"),
        (seal({"a": 1}, MAIN.secret, "another-id"), "undecryptable"),
        (seal({"a": 1}, LAPTOP.secret, "a"), "bad_signature"),
        (seal({"key_id": "default"}, LAPTOP.secret, "a", "laptop"), "bad_signature"),
        (sign({"key_id": ["laptop"]}, LAPTOP.secret), "bad_signature"),
        (sign({"hp_enc": {"alg": "none", "nonce": "", "ct": ""}}, MAIN.secret), "undecryptable"),
        (sign({"hp_enc": 5}, MAIN.secret), "undecryptable"),
        (sign_text('{"a":' * (MAX_NESTING + 1) + "1" + "}" * (MAX_NESTING + 1), MAIN.secret), "unsigned"),
        (sign({"a": [{}] * MAX_BRACES}, MAIN.secret), "unsigned"),
    ],
    ids=lambda value: value if len(value) < 15 else "",
)
def test_what_does_not_verify_is_refused(body, reason):
    assert refusal(body) == reason


def test_members_after_the_signature_are_not_read():
    assert open_message(sign({"a": 1}, MAIN.secret) + ',"script":"other"}', "a", KEYS).payload == {"a": 1}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("[HOMING-PIGEON] job a.B-1", Subject("job", "a.B-1")),
        ("Re: Fwd:  [homing-pigeon]  [EXT] JOB\tx ", Subject("job", "x")),
        ("[HOMING-PIGEON] job result", Subject("job", "result")),
        ("[HOMING-PIGEON] result job", Subject("result", "job")),
        ("[HOMING-PIGEON] status x (fwd)", Subject("status", "x")),
        ("[HOMING-PIGEON] job ..", None),
        ("[HOMING-PIGEON] job a/b", None),
        ("[HOMING-PIGEON] job " + "a" * 129, None),
        ("job x [HOMING-PIGEON]", None),
    ],
)
def test_subjects(line, expected):
    assert parse_subject(line) == expected


def test_one_text_form_ignores_a_bom_and_crlf():
    assert split_text("\ufeff\r\nsubject \r\n\r\nbody\r\n") == ("subject", "body")
