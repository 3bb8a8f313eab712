"""Which script, if any, a mail from the owner proposes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.transports.email.conversation import read_owner_mail
from homing_pigeon.transports.email.parsing import parse_mail
from homing_pigeon.transports.email.proposals import ProposedScript
from tests.support.mail import OWNER, make_mail


def proposal_in(text, **content):
    raw = bytes(make_mail("Run this", text, **content))
    return read_owner_mail(parse_mail(raw), raw, OWNER).proposal


@given(st.lists(st.sampled_from(["> out", "-- ", "", "  indented  ", "On Monday I wrote:", "```", "_" * 12, "ž"])))
def test_a_block_is_taken_exactly_whatever_its_lines_look_like(lines):
    script = "".join(f"{line}\n" for line in ["true", *lines])
    assert proposal_in(f"Please:\n\n````sh\n{script}````\nThanks") == ProposedScript(script, "sh")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("```\ndate\n```", ProposedScript("date\n")),
        (
            "  ``` Python workspace=App timeout=60 \n  if 1:\n    pass\n  ``` ",
            ProposedScript("if 1:\n  pass\n", "python3", "App", 60),
        ),
        ("It said\n```text\nno\n```\nso run\n```bash\ndate\n```", ProposedScript("date\n", "bash")),
        ("What does ```sh``` mean?", None),
        ("Thanks.\n> ```sh\n> date\n> ```", None),
        ("Thanks.\n\nFrom: Me\nSent: Monday\n\n```sh\ndate\n```", None),
        ("Look\n---------- Forwarded message ---------\n```sh\ndate\n```", None),
    ],
)
def test_only_a_new_block_in_a_known_language_is_a_proposal(text, expected):
    assert proposal_in(text) == expected


def test_a_block_in_html_keeps_its_signs_and_indentation():
    page = "<div>```sh</div><div>&nbsp; echo a &amp;&amp; date &gt; b<br>true</div><div>```</div>"
    assert proposal_in(page, subtype="html").script == "  echo a && date > b\ntrue\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("```sh\na\n```\n```sh\nb\n```", "2 blocks"),
        ("```sh\nrm -r /tmp/", "no closing"),
        ("```sh\n" + "true\n" * 50_000 + "```", "too long"),
        ("```sh timeout=soon\na\n```", "timeout=SECONDS"),
        ("```sh\n\n```", "empty"),
    ],
    ids=range(5),
)
def test_a_mail_that_is_unclear_proposes_no_script(text, words):
    proposal = proposal_in(text)
    assert words in proposal.fault
    assert not proposal.script
